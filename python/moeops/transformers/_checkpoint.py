"""Splits a safetensors checkpoint into its experts and the rest of the model."""

from collections.abc import Mapping, Sequence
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


def split_checkpoint(
    files: MappedFiles,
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

    dtype = model.config.dtype
    makers = {key: partial(_copy, tensor, dtype) for key, tensor in tensors.items()}
    makers |= {key: partial(_decode, key, weight, dtype) for key, weight in quantized.items()}
    rest = {key: Deferred(make, files) for key, make in makers.items()}
    return Split(sorter.finish(), rest, transforms)


def _copy(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """Widens at once, to save a second copy. Only transformers knows what it may narrow."""
    widens = tensor.is_floating_point() and tensor.itemsize < dtype.itemsize
    return tensor.to(dtype if widens else tensor.dtype, copy=True)


def _decode(key: str, weight: Weight, dtype: torch.dtype) -> torch.Tensor:
    checked_shape(key, weight)
    return torch.as_tensor(dequantize(weight, dtype=dtype))
