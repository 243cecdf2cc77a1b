"""Mapped files that also hold whatever a checkpoint's tensors must be copied to."""

import mmap
import tempfile
import threading
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import IO

import torch

from moeops._replacing import writing
from moeops.transformers._mapped import MappedFiles, bytes_of
from moeops.transformers.load.from_pretrained import Deferred
from moeops.transformers.load.other_tensors import Stored, as_tensor

_FILE_BYTES = 1 << 30  # at least, since every mapping holds a file descriptor
_PIECE = 1 << 22


class SpillingFiles(MappedFiles):
    """The copies are in temporary files in `scratch`."""

    def __init__(self, scratch: Path, exits: ExitStack) -> None:
        super().__init__()
        self.rest: dict[str, Stored] = {}  # all but the experts, by the checkpoint's names
        self.used: set[str] = set()
        self._scratch, self._exits = scratch, exits
        self._lock = threading.Lock()  # transformers loads on several threads
        self._free = memoryview(b"")

    def aligned(self, flat: torch.Tensor) -> torch.Tensor:
        return self._spill(flat, torch.uint8)

    def defer(self, rest: Mapping[str, Stored], dtype: torch.dtype) -> dict[str, Deferred]:
        self.rest = dict(rest)
        makers: dict[str, Callable[[], torch.Tensor]] = {
            key: partial(self._use, key, dtype) for key in rest
        }
        return {key: Deferred(make, self) for key, make in makers.items()}

    def _use(self, key: str, dtype: torch.dtype) -> torch.Tensor:
        with self._lock:
            self.used.add(key)
            tensor = as_tensor(key, self.rest[key], dtype)
            return self._spill(tensor, dtype if tensor.is_floating_point() else tensor.dtype)

    def _spill(self, tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
        size = tensor.numel() * dtype.itemsize
        if size == 0:
            return tensor.to(dtype)
        with writing(f"a temporary file in {self._scratch}"):
            if size > len(self._free):
                self._file = tempfile.TemporaryFile(dir=self._scratch)  # noqa: SIM115
                self._exits.callback(_discard, self._file)
                self._file.truncate(max(size, _FILE_BYTES))
                self._free = memoryview(self.track(mmap.mmap(self._file.fileno(), 0)))
            # Not through the mapping, where a full disk would end the process.
            for piece in tensor.flatten().split(_PIECE):
                self._file.write(piece.to(dtype).contiguous().numpy().data)
                self.release()
            self._file.write(bytes(-size % 64))
            self._file.flush()
        memory, self._free = self._free[:size], self._free[size + -size % 64 :]
        return bytes_of(memory).view(dtype).view(tensor.shape)


def _discard(file: IO[bytes]) -> None:
    """Closing would repeat the error of a write that failed."""
    with suppress(OSError):
        file.close()
