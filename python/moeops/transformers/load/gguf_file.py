"""The metadata and the mapped tensors of a GGUF file."""

import dataclasses
import math
import re
import struct
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers.integrations.gguf import reader

from moeops import MoeError, Weight, dequantize, ggml_weight

from .._mapped import CheckpointError, MappedFiles, bytes_of

_F16, _BF16 = 1, 30


@dataclasses.dataclass(frozen=True)
class GgufTensor:
    name: str
    type: int
    shape: tuple[int, ...]
    memory: memoryview  # to the end of the file

    def weight(self) -> Weight:
        """Unless it has three axes, it is read as one matrix."""
        shape = self.shape if len(self.shape) == 3 else (math.prod(self.shape[:-1]), self.shape[-1])
        # NumPy has no bfloat16 of its own, and f16 takes the same bytes.
        type = _F16 if self.type == _BF16 else self.type
        try:
            weight = ggml_weight(type, np.frombuffer(self.memory, np.uint8), shape)
        except (MoeError, OverflowError) as error:
            raise CheckpointError(f"cannot read GGUF's {self.name}: {error}") from error
        dtype = "bfloat16" if self.type == _BF16 else str(weight.data.dtype)
        data = bytes_of(self.memory[: weight.nbytes]).view(getattr(torch, dtype))
        return Weight(weight.format, data.view(weight.data.shape))

    def floats(self, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        values: torch.Tensor = dequantize(self.weight(), dtype=dtype)
        return values.view(self.shape)


Header = tuple[dict[str, Any], dict[str, GgufTensor]]


def _read_part(files: MappedFiles, path: Path) -> Header:
    """transformers' own header would refuse a later part, and types such as MXFP4."""
    try:
        memory = memoryview(files.map(str(path)))
        blob = np.frombuffer(memory, np.uint8)
        magic, version, count, keys = struct.unpack_from("<4sIQQ", memory)
        if magic != b"GGUF" or version not in (2, 3):
            raise ValueError(
                f"it starts with {bytes(blob[:8])!r}, not a little-endian version 2 or 3"
            )
        metadata, position = {}, 24
        for _ in range(keys):
            key, position = reader._read_string(blob, position)
            (kind,) = struct.unpack_from("<I", memory, position)
            metadata[key], position = reader._read_value(blob, position + 4, kind)
        entries, position = reader._read_tensor_table(blob, count, position)
        base = position + -position % metadata.get("general.alignment", 32)
    except (struct.error, ArithmeticError, TypeError, ValueError) as error:
        raise CheckpointError(f"{path} is damaged, or not a GGUF file: {error}") from error
    return metadata, {
        name: GgufTensor(name, type, shape or (1,), memory[base + offset :])
        for name, shape, type, offset in entries
    }


def _paths(path: Path, metadata: dict[str, Any]) -> list[Path]:
    if (count := metadata.get("split.count", 1)) in (0, 1):
        return [path]
    found = re.fullmatch(r"(.*)-\d{5}-of-(\d{5})(\.gguf)", path.name, re.IGNORECASE)
    if not found or int(found[2]) != count:
        raise CheckpointError(
            f"{path} is one of {count} parts, but the others cannot be found, since its name does "
            f"not end in -NNNNN-of-{count!s:0>5}.gguf"
        )
    return [path.with_name(f"{found[1]}-{i + 1:05}-of-{count:05}{found[3]}") for i in range(count)]


def parts_of(path: str) -> list[Path]:
    """All the files of a model, in order, given any one."""
    return _paths(Path(path), _read_part(MappedFiles(), Path(path))[0])


def read_gguf(files: MappedFiles, path: str, *, check: bool = True) -> Header:
    """`check` finds a file cut short, or an unknown type, before anything is read."""
    given = _read_part(files, Path(path))
    paths = _paths(Path(path), given[0])
    if missing := [str(part) for part in paths if not part.exists()]:
        raise CheckpointError(f"the model has {len(paths)} parts; missing: {', '.join(missing)}")
    parts = [given if part == Path(path) else _read_part(files, part) for part in paths]
    for number, (own, _) in enumerate(parts):
        if len(parts) > 1 and own.get("split.no") != number:
            raise CheckpointError(f"{paths[number]} does not say that it is part {number + 1}")
    if "general.architecture" not in parts[0][0]:
        raise CheckpointError(f"{paths[0]} is damaged: it has no general.architecture")
    tensors = {name: tensor for _, own in parts for name, tensor in own.items()}
    for tensor in tensors.values() if check else ():
        tensor.weight()
    return parts[0][0], tensors
