"""Finds one layer's experts in a GGUF model, by the names that llama.cpp gives them."""

import dataclasses
import math
import re
from typing import Any

import moeops
from gguf import GGMLQuantizationType
from gguf_files import Model, ModelError

PROJECTIONS = ("gate_up", "gate", "up", "down")

CLAMPED = {"activation": "swiglu", "alpha": 1.702, "limit": 7, "up_offset": 1}

# A file does not name its activation: that goes with the architecture. The rest use SwiGLU.
ACTIVATIONS: dict[str, dict[str, Any]] = {
    "gemma4": {"activation": "geglu"},
    "gpt-oss": CLAMPED,
    "grok": {"activation": "geglu"},
    "minimax-m3": CLAMPED,
    "smallthinker": {"activation": "reglu"},
}
UNSUPPORTED_ACTIVATIONS = {
    "inkling2": "SiTU",
    "inkling2_loop": "SiTU",
    "kimi-k3": "SiTU",
    "kimi-k31": "SiTU",
    "nomic-bert-moe": "GELU",
}


@dataclasses.dataclass(frozen=True)
class Layer:
    index: int
    architecture: str
    weights: dict[str, moeops.Weight]  # by their fields in a Bank
    scales: dict[str, Any]  # likewise
    types: dict[str, str]  # by the names of the tensors that are used
    settings: dict[str, Any]  # for Experts
    top_k: Any  # as the metadata has it
    left_out: list[str]

    def experts(self, *, pack: bool) -> moeops.Experts:
        fields: dict[str, Any] = {**self.weights, **self.scales}
        return moeops.Experts(moeops.Bank(**fields), pack=pack, **self.settings)


def type_name(number: int, unknown: str) -> str:
    return next((type.name for type in GGMLQuantizationType if type == number), unknown)


def view(model: Model, name: str, axes: int) -> moeops.Weight:
    tensor = model.tensors[name]
    if len(tensor.shape) != axes or 0 in tensor.shape:
        raise ModelError(
            f"{name} has shape {list(tensor.shape)}, but needs {axes} axes, none empty"
        )
    try:
        return moeops.ggml_weight(tensor.type, tensor.memory, tensor.shape)
    except moeops.MoeError as error:
        type = f"type {tensor.type} ({type_name(tensor.type, 'unknown to the gguf package')})"
        if error.status == "MOE_ERR_UNSUPPORTED":
            raise ModelError(f"{name} has {type}, which libmoeops does not read") from error
        raise ModelError(f"{name}, of {type}, is truncated or damaged: {error}") from error


def scales_of(model: Model, name: str) -> Any:
    """One for each expert."""
    tensor = model.tensors[name]
    try:
        return moeops.ggml_weight(tensor.type, tensor.memory, (1, math.prod(tensor.shape))).data[0]
    except moeops.MoeError as error:
        raise ModelError(f"{name} is truncated or damaged: {error}") from error


def choose_layer(model: Model, architecture: str, wanted: int | None) -> int:
    stack = re.compile(rf"blk\.(\d+)\.ffn_(?:{'|'.join(PROJECTIONS)})_exps\.weight")
    layers = sorted({int(match[1]) for match in map(stack.fullmatch, model.tensors) if match})
    if not layers and any(re.match(r"blk\.\d+\.ffn_down\.\d", name) for name in model.tensors):
        raise ModelError(
            "the file has a tensor for each expert, a layout that llama.cpp has dropped; "
            "convert the model again"
        )
    if not layers:
        raise ModelError(
            f"this {architecture} model has no experts: "
            f"none of its {len(model.tensors)} tensors is a blk.N.ffn_down_exps.weight"
        )
    if wanted is not None and wanted not in layers:
        raise ModelError(f"layer {wanted} has no experts; these do: {', '.join(map(str, layers))}")
    return layers[0] if wanted is None else wanted


def for_layer(model: Model, key: str, index: int) -> Any:
    """A key may have one value for the model, or one for each layer."""
    value = model.get(key)
    return dict(enumerate(value)).get(index) if isinstance(value, list) else value


def find_layer(model: Model, wanted: int | None) -> Layer:
    """The layer numbered `wanted`, or the first that has experts."""
    architecture = str(model.get("general.architecture") or "unnamed")
    index = choose_layer(model, architecture, wanted)
    prefix = f"blk.{index}.ffn_"
    present = [p for p in PROJECTIONS if f"{prefix}{p}_exps.weight" in model.tensors]
    for projection in ["down"] if "gate_up" in present else ["down", "up"]:
        if projection not in present:
            raise ModelError(f"{prefix}{projection}_exps.weight is missing")

    weights, types = {}, {}
    scales: dict[str, Any] = {}
    for projection in present:
        name, bias = (f"{prefix}{projection}_exps.{kind}" for kind in ("weight", "bias"))
        weight = view(model, name, 3)
        types[name] = type_name(model.tensors[name].type, weight.format.upper())
        if bias in model.tensors:
            weight = dataclasses.replace(weight, bias=view(model, bias, 2).data)
            types[bias] = type_name(model.tensors[bias].type, "float")
        weights[projection] = weight
        if (scale := f"{prefix}{projection}_exps.scale") in model.tensors:
            scales |= {f"{half}_scale": scales_of(model, scale) for half in projection.split("_")}
            types[scale] = type_name(model.tensors[scale].type, "float")

    settings = ACTIVATIONS.get(architecture, {"activation": "swiglu"})
    if present == ["up", "down"]:
        settings = {"activation": "relu2"}

    # The router and shared experts.
    others = re.compile(rf"{re.escape(prefix)}(gate_inp|.*exp)")
    left_out = [name for name in model.tensors if others.match(name) and name not in types]
    if for_layer(model, clamp := f"{architecture}.swiglu_clamp_exp", index):
        left_out.append(clamp)
    if activation := UNSUPPORTED_ACTIVATIONS.get(architecture):
        left_out.append(f"the model's {activation}, for which {settings['activation']} stands in")

    top_k = for_layer(model, f"{architecture}.expert_used_count", index)
    return Layer(index, architecture, weights, scales, types, settings, top_k, left_out)
