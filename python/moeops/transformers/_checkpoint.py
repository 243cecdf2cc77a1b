"""Splits a safetensors checkpoint into its experts and the rest of the model."""

from collections.abc import Callable, Mapping, Sequence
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
from ._scheme import Scheme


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
    # Some renamings depend on the order in which transformers shows them the names.
    for key in sorted([*tensors, *quantized], key=dot_natural_key):
        if key.endswith("bias") or not (place := namer.place(key)):
            continue
        weight = quantized.pop(key) if key in quantized else Weight("dense", tensors.pop(key))
        stem = key.removesuffix(".weight")
        bias = tensors.pop(f"{key}_bias" if stem == key else f"{stem}.bias", None)
        sorter.add(key, place, weight, bias)
    files.release()

    def decoder(key: str, weight: Weight) -> Callable[[], torch.Tensor]:
        def decode() -> Any:
            checked_shape(key, weight)
            return dequantize(weight, dtype=model.config.dtype)

        return decode

    rest = {key: Deferred(tensor.clone, files) for key, tensor in tensors.items()}
    rest |= {key: Deferred(decoder(key, weight), files) for key, weight in quantized.items()}
    return Split(sorter.finish(), rest, transforms)
