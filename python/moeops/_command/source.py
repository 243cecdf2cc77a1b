"""Opens a model so that all its weights are in files, and only those in use are in memory."""

import re
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import huggingface_hub
import torch

from moeops._replacing import writing
from moeops.transformers._modules import find_experts
from moeops.transformers.load.model import load_from
from moeops.transformers.load.other_tensors import Stored

from .spilling import SpillingFiles

# What a model's folder holds besides its weights.
_SMALL_FILES = (
    "*.json",
    "*.txt",
    "*.model",
    "*.tiktoken",
    "*.jinja",
    "additional_chat_templates/*.jinja",
    "*.py",
    "LICENSE*",
    "NOTICE*",
)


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
            copy = to / path.relative_to(folder)
            copy.parent.mkdir(exist_ok=True)
            with writing(copy):
                shutil.copyfile(path, copy)


class Source:
    """The experts are mapped from the checkpoint, and the rest from f32 copies in `scratch`.

    f32 adds no error of its own, and most CPUs multiply it faster than bf16.
    """

    def __init__(self, model: str, scratch: Path, exits: ExitStack) -> None:
        files = self.files = SpillingFiles(scratch, exits)
        self.model: Any = load_from(
            files, files.defer, model, False, True, None, dtype=torch.float32
        )
        self.modules = find_experts(self.model)

    def rest(self) -> dict[str, Stored]:
        """With what text does not use, such as a vision tower, but for layers that have experts."""
        stored = self.files.rest
        idle = (
            re.match(r"(.*?\.\d+\.).*experts\.", key) for key in stored.keys() - self.files.used
        )
        spare = tuple({found[1] for found in idle if found})
        return {k: t for k, t in stored.items() if k in self.files.used or not k.startswith(spare)}
