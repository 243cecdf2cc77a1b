"""Splits a GGUF file into its experts and the rest of the model."""

import copy
import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from transformers import modeling_gguf_pytorch_utils as older
from transformers.core_model_loading import WeightConverter, WeightRenaming, rename_source_key
from transformers.integrations.gguf import utils

from moeops import Weight

from .._mapped import CheckpointError, MappedFiles
from .._modules import ExpertsModule
from .banks import Sorter
from .from_pretrained import Deferred, Split
from .gguf_file import GgufTensor, read_gguf
from .matrices import can_keep
from .naming import Place

# The first files of Mixtral have a tensor for each expert.
_EXPERTS = re.compile(
    r"blk\.(?P<layer>\d+)\.ffn_(?P<field>gate_up|gate|up|down)(_exps|\.(?P<expert>\d+))\.weight"
)
# What the gguf package and transformers do not call by the same name.
_OTHER_NAMES = {
    "self_attn.sinks": "attn_sinks.weight",
    "block_sparse_moe.router.weight": "ffn_gate_inp.weight",
    "mlp.gate.e_score_correction_bias": "exp_probs_b.bias",
    "mlp.gate.moe_statics.e_score_correction_bias": "exp_probs_b.bias",
}
# llama.cpp reorders Granite's queries and keys as it does Llama's.
_PROCESSORS: dict[str, Any] = {
    **dict.fromkeys(
        ("deepseek2", "ernie4_5-moe", "gemma4", "glm4moe", "gpt-oss"), older.TensorProcessor
    ),
    "granitemoe": older.LlamaTensorProcessor,
    **older.TENSOR_PROCESSORS,
}

Maker = Callable[[], torch.Tensor]
# Asked to keep a tensor's bytes, with their rows in the model's order, for the named parameter.
Keeper = Callable[[str, Weight], bool]


def is_readable(architecture: str) -> bool:
    return architecture in _PROCESSORS or utils.is_gguf_arch_supported(architecture)


def split_gguf(
    files: MappedFiles,
    path: str,
    keeps: bool,
    model: Any,
    modules: Mapping[str, ExpertsModule],
    *_: Any,
) -> Split:
    metadata, tensors = read_gguf(files, path)
    architecture = metadata["general.architecture"]
    if not is_readable(architecture):
        raise CheckpointError(f"transformers cannot load GGUF's architecture {architecture}")
    matrices: dict[str, Weight] = {}

    def keep(name: str, weight: Weight) -> bool:
        """Floats that are already of the model's dtype become ordinary parameters."""
        if keeps and weight.data.dtype != model.config.dtype and can_keep(model, name, weight):
            matrices[name] = weight
        return name in matrices

    by_layer = {re.findall(r"\.(\d+)\.", name)[-1]: name for name in modules}
    sorter = Sorter(modules)
    for key in list(tensors):
        if (found := _EXPERTS.fullmatch(key)) and found["layer"] in by_layer:
            bias = tensors.pop(key.replace(".weight", ".bias"), None)
            expert = None if found["expert"] is None else int(found["expert"])
            place = Place(by_layer[found["layer"]], found["field"], expert)
            sorter.add(key, place, tensors.pop(key).weight(), bias.floats() if bias else None)
    convert = _by_conversions if utils.is_gguf_arch_supported(architecture) else _by_processor
    makers = convert(model, architecture, tensors, keep)
    layers = model.config.get_text_config().num_hidden_layers
    unused = range(layers, metadata.get(f"{architecture}.block_count", layers))
    # What is left belongs to no parameter, and llama.cpp would not ignore it.
    for key in tensors:
        layer = re.match(r"blk\.(\d+)\.", key)
        if not layer or int(layer[1]) not in unused:
            raise CheckpointError(f"transformers has no place for {key} of GGUF's {architecture}")
    files.release()
    rest = {key: Deferred(make, files) for key, make in makers.items()}
    return Split(sorter.finish(), rest, [], matrices)


def _by_conversions(
    model: Any, architecture: str, tensors: dict[str, GgufTensor], keep: Keeper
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
            if not keep(target, (tensor := tensors.pop(key)).weight()):
                makers[target] = _plain(tensor, state[target].dtype)
        elif target in state and pattern is not None:
            makers[target] = functools.partial(convert, tensors.pop(key), target, pattern)
    return makers


def _by_processor(
    model: Any, architecture: str, tensors: dict[str, GgufTensor], keep: Keeper
) -> dict[str, Maker]:
    """The same, for the architectures that transformers still reads in its older way."""
    processor = _PROCESSORS[architecture](model.config.to_dict())
    names = older.get_gguf_hf_weights_map(model, processor, architecture)
    state = model.state_dict()
    for name in state:
        if (found := re.fullmatch(r".*layers\.(\d+)\.(.+)", name)) and found[2] in _OTHER_NAMES:
            names[f"blk.{found[1]}.{_OTHER_NAMES[found[2]]}"] = name

    def process(tensor: GgufTensor) -> torch.Tensor:
        values = torch.from_numpy(processor.process(tensor.floats().numpy(), tensor.name).weights)
        # Files and models disagree on whether a single row is a matrix.
        shape = state[names[tensor.name]].shape
        return values.view(shape) if values.squeeze().shape == _squeezed(shape) else values

    def stored(tensor: GgufTensor) -> Weight:
        """Of a linear layer, a processor changes at most the order of the rows."""
        weight = tensor.weight()
        if isinstance(processor, older.LlamaTensorProcessor) and re.search(
            "attn_[qk]", tensor.name
        ):
            order = processor.process(np.arange(tensor.shape[0]), tensor.name).weights  # type: ignore[no-untyped-call]
            return Weight(weight.format, weight.data[torch.from_numpy(order)])
        return weight

    makers: dict[str, Maker] = {}
    for key in [key for key in tensors if key.endswith("attn_k_b.weight")]:
        whole, values = key.replace("k_b", "kv_b"), key.replace("k_b", "v_b")
        if whole in names and values in tensors:
            halves = tensors.pop(key), tensors.pop(values)
            if whole not in tensors:
                makers[names[whole]] = functools.partial(_latent_heads, *halves)
    for key in [key for key in tensors if key in names]:
        tensor = tensors.pop(key)
        if (
            tensor.shape == state[names[key]].shape[-2:]
            and len(tensor.shape) == 2
            and keep(names[key], stored(tensor))
        ):
            continue
        # No processor changes the two largest, which would be twice their size in f32.
        if key in ("token_embd.weight", "output.weight"):
            makers[names[key]] = _plain(tensor, state[names[key]].dtype)
        else:
            makers[names[key]] = functools.partial(process, tensor)
    return makers


def _squeezed(shape: torch.Size) -> tuple[int, ...]:
    return tuple(length for length in shape if length != 1)


def _latent_heads(keys: GgufTensor, values: GgufTensor) -> torch.Tensor:
    """llama.cpp takes each head's keys, transposed, and its values out of kv_b_proj."""
    return torch.cat([keys.floats().mT, values.floats()], 1).flatten(0, 1)


def _plain(tensor: GgufTensor, dtype: torch.dtype) -> Maker:
    """Small ones stay f32, since transformers may want to keep them so."""
    return functools.partial(tensor.floats, dtype if len(tensor.shape) > 1 else torch.float32)
