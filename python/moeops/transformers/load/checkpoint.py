"""A model's weights as its files have them, for any architecture, without building the model."""

import dataclasses
import json
import math
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import torch

from moeops import Weight

from .._mapped import CheckpointError, MappedFiles, unsupported
from .banks import check_alike
from .ernie import with_floats
from .gguf_file import GgufTensor, parts_of, read_gguf
from .layouts import take_quantized
from .parts import checked_shape
from .scheme import Scheme, read_scheme

_OF_ACTIVATIONS = re.compile(r"[._](input|output)_(global_scale|scale|quantizer)")
_NESTED = ("thinker_config", "llm_config", "language_config", "text_config", "ffn_config")


class Checkpoint:
    """Maps a folder, an index, safetensors shards, or any part of a GGUF model.

    `names` lists the tensors, and `config` is config.json or GGUF's metadata. Of a sharded model,
    only the shards that hold the weights which you ask for need to be there.
    """

    def __init__(self, path: str | os.PathLike[str], *more: str | os.PathLike[str]) -> None:
        self._files = MappedFiles()
        self._tensors: dict[str, Any] = {}
        self._shards: dict[str, Path] = {}
        paths = [Path(each) for each in (path, *more)]
        self.is_gguf = _is_gguf(paths[0])
        if self.is_gguf:
            parts = [_place(part) for part in parts_of(str(path))]
            if strangers := [each for each in paths if _place(each) not in parts]:
                raise CheckpointError(f"{strangers[0]} is not a part of {path}")
            metadata, self._tensors = read_gguf(self._files, str(path), check=False)
            self.family = str(metadata["general.architecture"])
            self.config = {key.removeprefix(f"{self.family}."): v for key, v in metadata.items()}
        else:
            for each in paths:
                self._add(each)
            self.config = _read_config(paths[0] if paths[0].is_dir() else paths[0].parent)
            self.family = str(self.setting("model_type") or "")
        self.names = list({**self._shards, **self._tensors})

    def setting(self, keys: str, layer: int = 0) -> Any:
        """The language model's value of the first of these keys that it has, or None."""
        scopes = [self.config]
        for name in _NESTED:
            scopes += [inner] if isinstance(inner := scopes[-1].get(name), dict) else []
        values = (scope.get(key) for scope in reversed(scopes) for key in keys.split())
        value = next((value for value in values if value is not None), None)
        if isinstance(value, list) and value:  # by layer; or in ERNIE-VL, for text and images
            value = value[layer if layer < len(value) else 0]
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        return None if value in (math.inf, {"__float__": "Infinity"}) else value

    def weights(self, names: Iterable[str]) -> dict[str, Weight]:
        """Gathers those tensors into weights with their scales and biases, and copies none.

        A weight has the name that it would have as floats.
        """
        tensors = {name: self._tensor(name) for name in names if not _OF_ACTIVATIONS.search(name)}
        tensors = tensors if self.is_gguf else with_floats(tensors)
        weights = {} if self.is_gguf else take_quantized(tensors, self._scheme(tensors))
        for name in [name for name in tensors if not name.endswith("bias")]:
            if isinstance(tensor := tensors.pop(name), GgufTensor):
                weights[name] = tensor.weight()
            elif tensor.is_floating_point() and tensor.ndim > 1 and "scale" not in name:
                weights[name] = Weight("dense", tensor)
            else:
                raise unsupported(f"one with {name} in {tensor.dtype}")
        for name, weight in weights.items():
            checked_shape(name, weight)
            stem = name.removesuffix(".weight")
            bias = tensors.get(f"{stem}.bias", tensors.get(f"{stem}_bias"))
            if bias is not None:
                bias = bias.floats() if isinstance(bias, GgufTensor) else bias
                weights[name] = dataclasses.replace(weight, bias=bias)
        check_alike(weights)
        return weights

    def _add(self, path: Path) -> None:
        if path.is_dir():
            # A folder may hold the same weights again, under other names.
            usual = [path / "model.safetensors", path / "model.safetensors.index.json"]
            found = [each for each in usual if os.path.lexists(each)][:1]
            if not (found := found or sorted(path.glob("[!.]*.safetensors"))):
                raise CheckpointError(f"{path} has no .safetensors file")
            for each in found:
                self._add(each)
        elif path.suffix != ".json":
            self._tensors |= self._files.read_safetensors(str(path))
        elif isinstance(index := _read_json(path).get("weight_map"), dict):
            self._shards |= {name: path.parent / str(shard) for name, shard in index.items()}
        else:
            raise CheckpointError(f"{path} has no weight_map: name the model's folder")

    def _tensor(self, name: str) -> Any:
        if name not in self._tensors and name in self._shards:
            self._tensors |= self._files.read_safetensors(str(self._shards[name]))
        if name not in self._tensors:
            raise CheckpointError(f"{self._shards.get(name, 'the checkpoint')} lacks {name}")
        return self._tensors[name]

    def _scheme(self, tensors: dict[str, torch.Tensor]) -> Scheme:
        """Under another label than moeops knows, or none, the tensors tell the layout."""
        settings = dict(self.setting("quantization_config compression_config") or {})
        if all(t.is_floating_point() and t.itemsize > 1 for t in tensors.values()):
            return read_scheme(None)
        settings = _for_modules(settings, {name.rpartition(".")[0] for name in tensors})
        if settings.get("quant_method") not in ("gptq", "awq", "compressed-tensors", "auto-round"):
            settings["quant_method"] = "fp8"
            stem = next((n.removesuffix("qweight") for n in tensors if n.endswith("qweight")), "")
            if (scales := tensors.get(f"{stem}scales")) is not None:
                as_wide = tensors[f"{stem}qweight"].shape[-1:] == scales.shape[-1:]
                settings |= {"quant_method": "gptq" if as_wide else "awq", "version": None}
        return read_scheme(settings)


def _for_modules(settings: dict[str, Any], modules: set[str]) -> dict[str, Any]:
    """Without the rules for other modules, whose layouts need not be ones that moeops runs."""

    def applies(pattern: str) -> bool:
        return any(re.match(re.sub(r"^(re|[+-]):", "", pattern), module) for module in modules)

    groups = settings.get("config_groups") or {}
    own = {key: g for key, g in groups.items() if any(map(applies, g.get("targets", ())))}
    usual = {key: g for key, g in groups.items() if "Linear" in g.get("targets", ())}
    rules = {key: rule for key, rule in (settings.get("dynamic") or {}).items() if applies(key)}
    return settings | {"config_groups": own or usual or groups, "dynamic": rules}


def _is_gguf(path: Path) -> bool:
    """Some model stores keep GGUF files under names with no extension."""
    if path.suffix.lower() == ".gguf" or not path.is_file():
        return path.suffix.lower() == ".gguf"
    with path.open("rb") as file:
        return file.read(4) == b"GGUF"


def _place(path: Path) -> tuple[Path, str]:
    """A store may link each part to a file of another name, so only folders are resolved."""
    return path.parent.resolve(), path.name


def _read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except ValueError as error:
        raise CheckpointError(f"{path} is not JSON: {error}") from error
    if not isinstance(value, dict):
        raise CheckpointError(f"{path} is not a JSON object")
    return value


def _read_config(folder: Path) -> dict[str, Any]:
    config = _read_json(path) if (path := folder / "config.json").exists() else {}
    # Older GPTQ models have these in a file of their own.
    if "quantization_config" not in config and (path := folder / "quantize_config.json").exists():
        config["quantization_config"] = _read_json(path)
    return config
