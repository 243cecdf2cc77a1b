"""A checkpoint's files, mapped so that the pages which have been read can be let go."""

import json
import mmap
import os
import warnings
import weakref
from bisect import bisect_left
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import safetensors
import torch

_DTYPES = {
    "BOOL": torch.bool,
    "U8": torch.uint8,
    "I8": torch.int8,
    "U16": torch.uint16,
    "I16": torch.int16,
    "U32": torch.uint32,
    "I32": torch.int32,
    "U64": torch.uint64,
    "I64": torch.int64,
    "F4": torch.uint8,  # two to a byte
    "F8_E8M0": torch.uint8,
    "F8_E4M3": torch.float8_e4m3fn,
    "F8_E5M2": torch.float8_e5m2,
    "F16": torch.float16,
    "BF16": torch.bfloat16,
    "F32": torch.float32,
    "F64": torch.float64,
}


class CheckpointError(ValueError):
    """The checkpoint is damaged or incomplete, or in a layout that moeops cannot run."""


def unsupported(layout: str) -> CheckpointError:
    return CheckpointError(
        f"moeops cannot run this checkpoint's layout, {layout}. It takes floats, FP8 (E4M3), "
        "MXFP4, NVFP4, compressed-tensors' INT4 and INT8, GPTQ in 4 or 8 bits, AWQ (gemm), "
        "Paddle's WINT2, WINT4 and WINT8, and GGUF."
    )


class Stamp:
    """A file as it was when it was mapped. Writing into it would change the tensors."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path, self._descriptor = path, os.open(path, os.O_RDONLY)
        weakref.finalize(self, os.close, self._descriptor)
        self.status = os.fstat(self._descriptor)

    def check(self) -> None:
        now, then = os.fstat(self._descriptor), self.status
        if (now.st_size, now.st_mtime_ns) != (then.st_size, then.st_mtime_ns):
            raise RuntimeError(
                f"{self._path} was written to while weights were mapped from it: load again"
            )


class MappedFiles:
    """A mapping lasts for as long as a tensor points into it, and no longer."""

    def __init__(self) -> None:
        self._mappings: list[weakref.ref[mmap.mmap]] = []
        self.paths: list[Path] = []  # of the shards
        self._places: list[tuple[weakref.ref[mmap.mmap], int, Stamp]] = []

    def map(self, path: str) -> mmap.mmap:
        with open(path, "rb") as file:
            mapping = self.track(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        start = bytes_of(memoryview(mapping)).data_ptr()
        self._places.append((weakref.ref(mapping), start, Stamp(path)))
        return mapping

    def stamps_behind(self, tensors: Iterable[Any]) -> list[Stamp]:
        """Of the files that any of them lies in."""
        addresses = sorted(tensor.data_ptr() for tensor in tensors)
        return [
            stamp
            for mapping, start, stamp in self._places
            if mapping() is not None
            and bisect_left(addresses, start) < bisect_left(addresses, start + stamp.status.st_size)
        ]

    def track(self, mapping: mmap.mmap) -> mmap.mmap:
        """It must be a shared mapping of a file, or `release` would lose its bytes."""
        self._mappings.append(weakref.ref(mapping))
        return mapping

    def release(self) -> None:
        """Takes the pages out of the process. The tensors stay valid."""
        for reference in self._mappings:
            if (mapping := reference()) is not None:
                mapping.madvise(mmap.MADV_DONTNEED)

    def read_shards(self, paths: Iterable[str]) -> dict[str, torch.Tensor]:
        tensors: dict[str, torch.Tensor] = {}
        for path in paths:
            self.paths.append(Path(path))
            if path.endswith(".safetensors"):
                tensors |= self.read_safetensors(path)
            else:
                tensors |= torch.load(path, map_location="cpu", weights_only=True, mmap=True)
        return tensors

    def read_safetensors(self, path: str) -> dict[str, torch.Tensor]:
        try:
            with safetensors.safe_open(path, "numpy"):  # It checks the header, but hides offsets.
                pass
        except safetensors.SafetensorError as error:
            raise CheckpointError(f"{path} is damaged: {error}") from error
        mapping = self.map(path)
        base = 8 + int.from_bytes(mapping[:8], "little")
        header = json.loads(mapping[8:base])
        header.pop("__metadata__", None)
        tensors = {}
        for name, entry in header.items():
            if (dtype := _DTYPES.get(entry["dtype"])) is None:
                raise CheckpointError(f"moeops cannot read {name}, which is {entry['dtype']}")
            start, end = (base + offset for offset in entry["data_offsets"])
            shape = entry["shape"]
            if entry["dtype"] == "F4":
                shape[-1] //= 2
            flat = bytes_of(memoryview(mapping)[start:end])
            if start % dtype.itemsize:
                flat = self.aligned(flat)
                self.release()
            tensors[name] = (flat.view(dtype) if end > start else flat.to(dtype)).view(shape)
        return tensors

    def aligned(self, flat: torch.Tensor) -> torch.Tensor:
        """A large copy gets pages of its own, since the heap would keep them after it is packed."""
        if len(flat) < 1 << 16:
            return flat.clone()
        return bytes_of(memoryview(mmap.mmap(-1, len(flat), flags=mmap.MAP_PRIVATE))).copy_(flat)


def bytes_of(memory: memoryview) -> torch.Tensor:
    """Its storage is this memory alone, so that copying or pickling it leaves the rest out."""
    if not memory.nbytes:
        return torch.empty(0, dtype=torch.uint8, device="cpu")
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given buffer is not writable")
        return torch.frombuffer(memory, dtype=torch.uint8)
