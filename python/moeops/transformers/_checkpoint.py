"""Splits a safetensors checkpoint into its experts and the rest of the model."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from transformers.core_model_loading import dot_natural_key

from moeops import Weight, dequantize

from ._banks import Sorter
from ._filling import Deferred, Split
from ._layouts import checked_shape, take_quantized
from ._mapped import MappedFiles
from ._modules import ExpertsModule
from ._naming import Namer
from ._scheme import Scheme, unsupported

# A tensor of the rest of the model, which may be quantized too.
Stored = torch.Tensor | Weight
# Gives one the memory that the model will keep it in, given its name and the model's dtype.
Keep = Callable[[str, Stored, torch.dtype], torch.Tensor]


def split_checkpoint(
    files: MappedFiles,
    keep: Keep,
    scheme: Scheme,
    model: Any,
    modules: Mapping[str, ExpertsModule],
    paths: Sequence[str],
    transforms: list[Any],
) -> Split:
    tensors = files.read_shards(paths)
    quantized = take_quantized(tensors, scheme)
    namer, sorter = Namer(model, modules, transforms), Sorter(modules)
    stems = set()
    # Some renamings depend on the order in which transformers shows them the names.
    for key in sorted([*tensors, *quantized], key=dot_natural_key):
        if key.endswith("bias") or not (place := namer.place(key)):
            continue
        weight = quantized.pop(key) if key in quantized else Weight("dense", tensors.pop(key))
        stem = key.removesuffix(".weight")
        bias = tensors.pop(f"{key}_bias" if stem == key else f"{stem}.bias", None)
        sorter.add(key, place, weight, bias)
        stems.add(stem)
    for key in tensors:
        owner = key.rpartition(".")[0]
        if owner in stems or key.partition("_scale")[0] in stems:
            raise unsupported(f"{scheme.name} with {key}, which it would ignore")
    files.release()

    rest = defer(files, keep, {**tensors, **quantized}, model.config.dtype)
    return Split(sorter.finish(), rest, transforms)


def defer(
    files: MappedFiles, keep: Keep, rest: Mapping[str, Stored], dtype: torch.dtype
) -> dict[str, Deferred]:
    return {key: Deferred(partial(keep, key, stored, dtype), files) for key, stored in rest.items()}


def keep_in_memory(key: str, stored: Stored, dtype: torch.dtype) -> torch.Tensor:
    """Widens at once, to save a second copy. Only transformers knows what it may narrow."""
    if isinstance(stored, Weight):
        return as_tensor(key, stored, dtype)
    widens = stored.is_floating_point() and stored.itemsize < dtype.itemsize
    return stored.to(dtype if widens else stored.dtype, copy=True)


def as_tensor(key: str, stored: Stored, dtype: torch.dtype) -> torch.Tensor:
    """`dtype` is only for one that is quantized."""
    if not isinstance(stored, Weight):
        return stored
    checked_shape(key, stored)
    return torch.as_tensor(dequantize(stored, dtype=dtype))
