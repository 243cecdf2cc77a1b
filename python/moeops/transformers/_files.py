"""Saves a model's quantized experts, and loads them into a model."""

import os

import torch

from moeops import Weight, storage
from moeops._call import Call
from moeops._weights import pack_together, with_own_bias

from ._modules import ExpertsModule, adapted, find_experts, projections
from ._quantize import check_runnable, install
from ._quantized import QuantizedWeights, origin_of, quantized_weights, shapes_of


def save_experts(model: torch.nn.Module, path: str | os.PathLike[str]) -> None:
    """Saves the quantized experts, and nothing else of the model, to one safetensors file."""
    weights: dict[str, Weight] = {}
    notes = {}
    for name, module in find_experts(model).items():
        if not (quantized := quantized_weights(module)):
            raise ValueError(f"{name} is not quantized: call quantize_experts first")
        weights |= {f"{name}.{key}": weight for key, weight in quantized.weights.items()}
        if quantized.origin is not None:
            notes[f"{name}.origin"] = quantized.origin
    storage.save(path, weights, notes)


def load_experts(
    model: torch.nn.Module,
    path: str | os.PathLike[str],
    *,
    verify: bool = True,
    check_origin: bool = True,
    pack: bool = False,
) -> None:
    """Maps a file from `save_experts` in place of the model's experts, or changes nothing.

    `verify=False` skips the checksum. `check_origin=False` accepts a file that was made from other
    weights than the model has now. `pack=True` makes packed copies, which are faster, and lets go
    of the file.
    """
    with adapted(model) as modules:
        install(model, _read(modules, path, verify, check_origin, pack))


def _read(
    modules: dict[str, ExpertsModule],
    path: str | os.PathLike[str],
    verify: bool,
    check_origin: bool,
    pack: bool,
) -> dict[ExpertsModule, QuantizedWeights]:
    for module in modules.values():
        check_runnable(module)
    weights, notes = storage.load(path, verify=verify)

    def mismatch(reason: str) -> storage.StorageError:
        return storage.StorageError(f"{path} does not match the model: {reason}")

    wanted = {f"{name}.{key}" for name, module in modules.items() for key in projections(module)}
    if missing := wanted - weights.keys():
        raise mismatch(f"it lacks {min(missing)}")
    if extra := weights.keys() - wanted:
        raise mismatch(f"the model has no {min(extra)}")
    new = {}
    for name, module in modules.items():
        own = {key: weights[f"{name}.{key}"] for key in projections(module)}
        if reason := _misfit(module, own):
            raise mismatch(f"{name}.{reason}")
        origins = notes.get(f"{name}.origin"), origin_of(module)
        if check_origin and None not in origins and origins[0] != origins[1]:
            raise mismatch(
                f"{name} was quantized from other weights (check_origin=False loads it anyway)"
            )
        new[module] = QuantizedWeights(module, own, origins[0])
    if pack:
        for quantized in new.values():
            quantized.weights = _packed(quantized.weights)
    return new


def _packed(weights: dict[str, Weight]) -> dict[str, Weight]:
    """Even a bias would keep the whole file mapped."""
    call = Call("moe_pack")
    packed = pack_together(call, list(weights.values()))
    return {name: with_own_bias(call, weight) for name, weight in zip(weights, packed, strict=True)}


def _misfit(module: ExpertsModule, weights: dict[str, Weight]) -> str | None:
    for name, wanted in shapes_of(module).items():
        if (found := weights[name].shape) != wanted:
            return f"{name} has (experts, outputs, inputs) {found}, but the model's has {wanted}"
        if (weights[name].bias is not None) != module.has_bias:
            return f"{name} {'lacks' if module.has_bias else 'has'} a bias, unlike the model's"
    return None
