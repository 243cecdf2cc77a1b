"""The folder that `moeops quantize` writes. docs/formats.md specifies it."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import safetensors
import torch

from moeops import Weight, storage
from moeops._arrays import dtype_name
from moeops._replacing import writing
from moeops._safetensors import Spec, lay_out

from .._mapped import CheckpointError, MappedFiles
from .._modules import ExpertsModule
from . import ernie
from .experts_file import by_module
from .from_pretrained import Split
from .other_tensors import Defer, Stored, as_tensor
from .scheme import FOLDER_METHOD, FOLDER_VERSION
from .sizes import EXPERTS, LAYERS, cite

# The index has a name that from_pretrained does not look for unasked, since it would make the
# experts random.
VARIANT = "moeops"
_INDEX = f"model.safetensors.index.{VARIANT}.json"
_REST = "model-rest.safetensors"
_PIECE = 1 << 22


def experts_name(number: int, format: str) -> str:
    return f"moeops-experts-{number:03}-{format}.safetensors"


def write(
    folder: Path,
    config_path: Path,
    rest: Mapping[str, Stored],
    experts: Iterable[Path],
    files: MappedFiles,
) -> None:
    """Adds the rest of the model, the index and the config to the experts' files."""
    config = json.loads(config_path.read_bytes())
    config |= ernie.defaults_for(str(config_path.parent), config)
    _write_rest(folder / _REST, rest, _dtype_of(config), files)
    index: dict[str, str] = {}
    for path in (folder / _REST, *experts):
        with safetensors.safe_open(path, "numpy") as file:
            index |= dict.fromkeys(file.keys(), path.name)
    _write_json(folder / _INDEX, {"metadata": {}, "weight_map": index})
    (config.get("text_config") or {}).pop("quantization_config", None)
    config.pop("transformers_weights", None)
    config["quantization_config"] = {"quant_method": FOLDER_METHOD, "version": FOLDER_VERSION}
    _write_json(folder / "config.json", config)


def _write_json(path: Path, value: object) -> None:
    with writing(path):
        path.write_text(json.dumps(value, indent=2))


def _dtype_of(config: dict[str, Any]) -> torch.dtype:
    owners = (config, config.get("text_config") or {})
    names = (owner.get(key) for owner in owners for key in ("dtype", "torch_dtype"))
    dtype: torch.dtype = getattr(torch, next(filter(None, names), "float32"))
    return dtype


def _write_rest(
    path: Path, rest: Mapping[str, Stored], dtype: torch.dtype, files: MappedFiles
) -> None:
    specs = {
        key: Spec(str(dtype).removeprefix("torch."), stored.shape)
        if isinstance(stored, Weight)
        else Spec(dtype_name(stored), tuple(stored.shape))
        for key, stored in rest.items()
    }
    head, starts = lay_out(specs, {"format": "pt"})
    with writing(path), path.open("wb") as file:
        file.write(head)
        for key in starts:
            for piece in as_tensor(key, rest[key], dtype).flatten().split(_PIECE):
                file.write(storage._bytes(piece).data)
                files.release()


def split_folder(
    files: MappedFiles,
    defer: Defer,
    model: Any,
    modules: Mapping[str, ExpertsModule],
    paths: Sequence[str],
    transforms: list[Any],
) -> Split:
    weights: dict[str, Weight] = {}
    tensors: dict[str, torch.Tensor] = {}
    for path in paths:
        if Path(path).name == _REST:
            tensors = files.read_shards([path])
        else:
            weights |= _read_experts(files, path)
    try:
        experts = by_module(modules, _renamed(weights, modules))
    except LookupError as error:
        fault = f"the moeops checkpoint does not fit its config: {error}"
        raise CheckpointError(fault + cite(model.config, f"{LAYERS}|{EXPERTS}")) from error
    return Split(experts, defer(tensors, model.config.dtype), transforms)


def _renamed(weights: Mapping[str, Weight], modules: Iterable[str]) -> dict[str, Weight]:
    """A family's classes for text and for images put different prefixes before the layers."""
    prefixes = [{name.partition("layers.")[0] for name in names} for names in (weights, modules)]
    if any(len(found) != 1 for found in prefixes):
        return dict(weights)
    (old,), (new,) = prefixes
    return {new + name.removeprefix(old): weight for name, weight in weights.items()}


def _read_experts(files: MappedFiles, path: str) -> dict[str, Weight]:
    tensors = files.read_shards([path])
    with safetensors.safe_open(path, "numpy") as file:
        metadata = file.metadata() or {}
    try:
        return storage._contents(path, metadata, tensors, verify=True).weights
    except storage.StorageError as error:
        raise CheckpointError(str(error)) from error
    finally:
        files.release()
