"""Splits a GGUF file into its experts and the rest of the model."""

import copy
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import torch
from transformers import modeling_gguf_pytorch_utils as older
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key
from transformers.integrations.gguf import utils

from .._mapped import CheckpointError, MappedFiles
from .._modules import ExpertsModule
from .banks import Sorter
from .from_pretrained import Deferred, Split
from .gguf_file import GgufTensor, read_gguf
from .naming import Place

_EXPERTS = re.compile(r"blk\.(?P<layer>\d+)\.ffn_(?P<field>gate_up|gate|up|down)_exps\.weight")
# What the gguf package and transformers do not call by the same name.
_OTHER_NAMES = {
    "self_attn.sinks": "attn_sinks.weight",
    "block_sparse_moe.router.weight": "ffn_gate_inp.weight",
}

Maker = Callable[[], torch.Tensor]


def split_gguf(
    files: MappedFiles, path: str, model: Any, modules: Mapping[str, ExpertsModule], *_: Any
) -> Split:
    metadata, tensors = read_gguf(files, path)
    architecture = metadata["general.architecture"]
    by_layer = {re.findall(r"\.(\d+)\.", name)[-1]: name for name in modules}
    sorter = Sorter(modules)
    for key in list(tensors):
        if (found := _EXPERTS.fullmatch(key)) and found["layer"] in by_layer:
            bias = tensors.pop(key.replace(".weight", ".bias"), None)
            place = Place(by_layer[found["layer"]], found["field"])
            sorter.add(key, place, tensors.pop(key).weight(), bias.floats() if bias else None)
    convert = _by_conversions if utils.is_gguf_arch_supported(architecture) else _by_processor
    makers = convert(model, architecture, tensors)
    layers = model.config.get_text_config().num_hidden_layers
    unused = range(layers, metadata.get(f"{architecture}.block_count", layers))
    # What is left belongs to no parameter, and llama.cpp would not ignore it.
    for key in tensors:
        layer = re.match(r"blk\.(\d+)\.", key)
        if not layer or int(layer[1]) not in unused:
            raise CheckpointError(f"transformers has no place for {key} of GGUF's {architecture}")
    files.release()
    return Split(sorter.finish(), {key: Deferred(make, files) for key, make in makers.items()}, [])


def _by_conversions(
    model: Any, architecture: str, tensors: dict[str, GgufTensor]
) -> dict[str, Maker]:
    """Takes the tensors that the model has a use for. Conversions run before any rounding."""
    transforms = utils.get_gguf_conversion_mapping(architecture, model.config)
    renamings = [t for t in transforms if isinstance(t, WeightRenaming)]
    converters = [t for t in transforms if isinstance(t, WeightConverter)]

    def convert(tensor: GgufTensor, target: str, pattern: str) -> torch.Tensor:
        converter: Any = copy.deepcopy(next(c for c in converters if pattern in c.source_patterns))
        converter.add_tensor(target, tensor.name, pattern, tensor.floats)
        (values,) = converter.convert(target, model=model, config=model.config).values()
        return torch.as_tensor(values)

    state = model.state_dict()
    makers: dict[str, Maker] = {}
    for key in list(tensors):
        target, pattern = rename_source_key(
            key, renamings, converters, model.base_model_prefix, state
        )
        if target in state and pattern is None:
            makers[target] = _plain(tensors.pop(key), state[target].dtype)
        elif target in state and pattern is not None:
            makers[target] = functools.partial(convert, tensors.pop(key), target, pattern)
    return makers


def _by_processor(
    model: Any, architecture: str, tensors: dict[str, GgufTensor]
) -> dict[str, Maker]:
    """The same, for the architectures that transformers still reads in its older way."""
    # llama.cpp reorders Granite's queries and keys as it does Llama's.
    processors: dict[str, Any] = {
        "gpt-oss": older.TensorProcessor,
        "gemma4": older.TensorProcessor,
        "granitemoe": older.LlamaTensorProcessor,
        **older.TENSOR_PROCESSORS,
    }
    if architecture not in processors:
        raise CheckpointError(f"transformers cannot load GGUF's architecture {architecture}")
    processor = processors[architecture](model.config.to_dict())
    model_type = architecture if architecture == "llama" else None
    names = older.get_gguf_hf_weights_map(model, processor, model_type)
    state = model.state_dict()
    for name in state:
        if (found := re.fullmatch(r".*layers\.(\d+)\.(.+)", name)) and found[2] in _OTHER_NAMES:
            names[f"blk.{found[1]}.{_OTHER_NAMES[found[2]]}"] = name

    def process(tensor: GgufTensor) -> torch.Tensor:
        values = torch.from_numpy(processor.process(tensor.floats().numpy(), tensor.name).weights)
        # A processor gives a matrix of one row an axis that newer files have already.
        return values[0] if values.shape == (1, *state[names[tensor.name]].shape) else values

    makers: dict[str, Maker] = {}
    for key in [key for key in tensors if key in names]:
        # No processor changes the two largest, which would be twice their size in f32.
        if key in ("token_embd.weight", "output.weight"):
            makers[names[key]] = _plain(tensors.pop(key), state[names[key]].dtype)
        else:
            makers[names[key]] = functools.partial(process, tensors.pop(key))
    return makers


def _plain(tensor: GgufTensor, dtype: torch.dtype) -> Maker:
    """Small ones stay f32, since transformers may want to keep them so."""
    return functools.partial(tensor.floats, dtype if len(tensor.shape) > 1 else torch.float32)
