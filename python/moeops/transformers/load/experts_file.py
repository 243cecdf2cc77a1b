"""Saves a model's quantized experts, and loads them into a model."""

import os
from collections.abc import Mapping

import torch

from moeops import Weight, storage

from .._mapped import Stamp
from .._modules import ExpertsModule, adapted, find_experts
from .._origin import differ, origin_in, origin_of
from .._quantized import QuantizedWeights, misfit, quantized_weights
from ..quantize.experts import check_runnable, install
from .packing import packed


def save_experts(model: torch.nn.Module, path: str | os.PathLike[str]) -> None:
    """Saves the quantized experts, and nothing else of the model, to one safetensors file."""
    weights: dict[str, Weight] = {}
    notes: dict[str, str] = {}
    for name, module in find_experts(model).items():
        if not (quantized := quantized_weights(module)):
            raise ValueError(f"{name} is not quantized: call quantize_experts first")
        quantized.check_files()
        weights |= {f"{name}.{key}": weight for key, weight in quantized.weights.items()}
        notes |= {f"{name}.{key}": checksum for key, checksum in quantized.origin.items()}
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

    try:
        owned = by_module(modules, weights)
    except LookupError as error:
        raise mismatch(str(error)) from None
    new = {}
    for name, module in modules.items():
        origin = origin_in(notes, name)
        if check_origin and differ(origin, origin_of(module)):
            raise mismatch(
                f"{name} was quantized from other weights (check_origin=False loads it anyway)"
            )
        new[module] = QuantizedWeights(module, owned[name], origin)
    stamp = Stamp(path)
    for quantized in new.values():
        if pack:
            quantized.weights = packed(quantized.weights)
        else:
            quantized.stamps = [stamp]
    return new


def by_module(
    modules: Mapping[str, ExpertsModule], weights: Mapping[str, Weight]
) -> dict[str, dict[str, Weight]]:
    """Each module's share of a file's weights. A LookupError says why they do not fit."""
    owned: dict[str, dict[str, Weight]] = {name: {} for name in modules}
    for name in weights:
        owner = name.rpartition(".")[0]
        outer, _, bank = owner.rpartition(".")
        if owner not in modules and bank.isdecimal():
            owner = outer
        if owner not in modules:
            raise LookupError(f"the model has no {name}")
        owned[owner][name.removeprefix(f"{owner}.")] = weights[name]
    if lacking := [name for name in modules if not owned[name]]:
        raise LookupError(f"it lacks {lacking[0]}")
    for name, module in modules.items():
        if reason := misfit(name, module, owned[name]):
            raise LookupError(reason)
    return owned
