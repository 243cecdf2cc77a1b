"""Opens a model so that all its weights are in files, and only those in use are in memory."""

import mmap
import shutil
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import huggingface_hub
import torch

from moeops.transformers._checkpoint import Stored, as_tensor
from moeops.transformers._load import load_from
from moeops.transformers._mapped import MappedFiles, bytes_of
from moeops.transformers._modules import find_experts

# What a model's folder holds besides its weights.
_SMALL_FILES = (
    "*.json",
    "*.txt",
    "*.model",
    "*.tiktoken",
    "*.jinja",
    "*.py",
    "LICENSE*",
    "NOTICE*",
)
_SPILL_BYTES = 1 << 30  # in one file, since every mapping holds a file descriptor
_PIECE = 1 << 22


def find_folder(model: str) -> Path:
    """The folder with the model's small files, which are downloaded if need be."""
    path = Path(model)
    if path.is_file():
        raise ValueError(f"{model} is a file, but must be a model's folder or its name on the hub")
    if not path.is_dir():
        try:
            path = Path(huggingface_hub.snapshot_download(model, allow_patterns=[*_SMALL_FILES]))
        except (OSError, ValueError) as error:
            raise OSError(f"{model} is no folder, and is not to be had from the hub") from error
    if not (path / "config.json").is_file():
        raise ValueError(f"{model} has no config.json")
    return path


def copy_small_files(folder: Path, to: Path) -> None:
    for path in {path for pattern in _SMALL_FILES for path in folder.glob(pattern)}:
        if path.is_file() and path.name != "config.json" and ".index." not in path.name:
            shutil.copyfile(path, to / path.name)


class Source:
    """The experts are mapped from the checkpoint, and the rest from f32 copies in `scratch`.

    f32 adds no error of its own, and most CPUs multiply it faster than bf16.
    """

    def __init__(self, model: str, scratch: Path, exits: ExitStack) -> None:
        self.files = MappedFiles()
        self.rest: dict[str, Stored] = {}  # what the model uses, by the checkpoint's names
        self._scratch, self._exits = scratch, exits
        self._lock = threading.Lock()
        self._free = memoryview(b"")
        self.model: Any = load_from(
            self.files, self._spill, model, False, None, dtype=torch.float32
        )
        self.modules = find_experts(self.model)

    def _spill(self, key: str, stored: Stored, dtype: torch.dtype) -> torch.Tensor:
        with self._lock:
            self.rest[key] = stored
            tensor = as_tensor(key, stored, dtype)
            if not tensor.is_floating_point() or tensor.numel() == 0:
                return tensor.clone()
            size = 4 * tensor.numel()
            if size > len(self._free):
                self._start_file(max(size, _SPILL_BYTES))
            # Not through the mapping, where a full disk would end the process.
            for piece in tensor.flatten().split(_PIECE):
                self._file.write(piece.float().numpy().data)
                self.files.release()
            self._file.write(bytes(-size % 64))
            self._file.flush()
            memory, self._free = self._free[:size], self._free[size + -size % 64 :]
            return bytes_of(memory).view(torch.float32).view(tensor.shape)

    def _start_file(self, size: int) -> None:
        self._file = self._exits.enter_context(tempfile.TemporaryFile(dir=self._scratch))  # noqa: SIM115
        self._file.truncate(size)
        self._free = memoryview(self.files.track(mmap.mmap(self._file.fileno(), size)))
