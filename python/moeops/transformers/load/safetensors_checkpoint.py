"""Splits a safetensors checkpoint into its experts and the rest of the model."""

from collections.abc import Mapping, Sequence
from typing import Any

from transformers.core_model_loading import dot_natural_key

from moeops import Weight

from .._mapped import MappedFiles, unsupported
from .._modules import ExpertsModule
from . import ernie
from .banks import Sorter
from .from_pretrained import Split
from .layouts import take_quantized
from .matrices import can_keep
from .naming import Namer
from .other_tensors import Defer
from .parts import checked_shape
from .scheme import Scheme
from .sizes import check_no_layer_is_left


def split_checkpoint(
    files: MappedFiles,
    defer: Defer,
    scheme: Scheme,
    whole: bool,
    keep: bool,
    model: Any,
    modules: Mapping[str, ExpertsModule],
    paths: Sequence[str],
    transforms: list[Any],
) -> Split:
    """`whole` says that the caller has not asked for fewer layers, and `keep` that the other
    matrices are to keep their format too.
    """
    tensors = files.read_shards(paths)
    if paddle := any(key.startswith("ernie.") for key in tensors):
        tensors = ernie.with_floats(tensors)
    quantized = take_quantized(tensors, scheme)
    if paddle:
        ernie.translate(tensors, quantized, model.config, scheme)
    namer, sorter = Namer(model, modules, transforms), Sorter(modules)
    stems, matrices = set(), {}
    # Some renamings depend on the order in which transformers shows them the names.
    for key in sorted([*tensors, *quantized], key=dot_natural_key):
        if key.endswith("bias") or not (place := namer.place(key)):
            if keep and key in quantized and (name := namer.parameter(key)):
                checked_shape(key, quantized[key])
                if can_keep(model, name, quantized[key]):
                    matrices[name] = quantized.pop(key)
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
    if whole:
        check_no_layer_is_left(model.config, [*tensors, *quantized])

    rest = defer({**tensors, **quantized}, model.config.dtype)
    return Split(sorter.finish(), rest, transforms, matrices)
