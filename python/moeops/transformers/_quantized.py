"""The child module that stands in for an experts module's parameters once they are quantized."""

import copy
import zlib
from collections.abc import Mapping
from typing import Any

import torch

from moeops import Bank, Weight
from moeops._call import Call
from moeops._weights import describe_unpacked

from ._modules import IMPLEMENTATION, ExpertsModule, dense_weights, parameter_names, parameters

_CHILD = "moeops_weights"


class QuantizedWeights(torch.nn.Module):
    """Its tensors are neither parameters nor buffers, so that a cast cannot round their scales.

    `weights` goes by the fields of a Bank: "down" for one stacked bank, or "0.down", "1.down" and
    so on for several.
    """

    def __init__(
        self, module: ExpertsModule, weights: dict[str, Weight], origin: str | None
    ) -> None:
        super().__init__()
        self.weights = weights
        self.origin = origin
        self.shapes = shapes_of(module)

    def banks(self) -> list[Bank]:
        """In the order of their experts."""
        return [Bank(**fields) for fields in by_bank(self.weights)]

    def extra_repr(self) -> str:
        first = by_bank(self.weights)[0]
        return ", ".join(f"{name}={_plain_format(weight)}" for name, weight in first.items())

    def attach(self, module: ExpertsModule) -> None:
        """Takes the place of the module's weights, whether dense or quantized."""
        if previous := quantized_weights(module):
            previous.detach(module)
        else:
            for name in parameter_names(module):
                delattr(module, name)
        # No other implementation can read these weights, so the module stops following the model's.
        self.model_config = module.config
        module.config = copy.copy(module.config)
        module.config._experts_implementation_internal = IMPLEMENTATION
        self.load_hook = module.register_load_state_dict_pre_hook(_refuse_dense)
        module.add_module(_CHILD, self)

    def detach(self, module: ExpertsModule) -> None:
        """Leaves the module without weights."""
        delattr(module, _CHILD)
        self.load_hook.remove()
        module.config = self.model_config

    def _save_to_state_dict(self, *args: Any, **kwargs: Any) -> None:
        raise RuntimeError(
            "A state dict cannot hold experts that moeops has quantized, and from_pretrained would "
            "fill the gap with random ones. Save them with moeops.transformers.save_experts, or "
            "call dequantize_experts first."
        )


def by_bank(weights: Mapping[str, Weight]) -> list[dict[str, Any]]:
    """Each bank's weights, by the names of its fields."""
    banks: dict[int, dict[str, Weight]] = {}
    for name, weight in weights.items():
        number, _, field = name.rpartition(".")
        banks.setdefault(int(number or 0), {})[field] = weight
    return [banks[number] for number in sorted(banks)]


def _plain_format(weight: Weight) -> str:
    if weight.format != "packed":
        return weight.format
    return describe_unpacked(Call("moe_unpack"), weight)[0]


def quantized_weights(module: ExpertsModule) -> QuantizedWeights | None:
    child: QuantizedWeights | None = module._modules.get(_CHILD)
    return child


def shapes_of(module: ExpertsModule) -> dict[str, tuple[int, ...]]:
    """Each projection's (E, N, K)."""
    if quantized := quantized_weights(module):
        return quantized.shapes
    weights = dense_weights(module, parameters(module))
    return {name: tuple(weight.data.shape) for name, weight in weights.items()}


def origin_of(module: ExpertsModule) -> str | None:
    """Tells checkpoints of one shape apart, by a sample of signs, which no cast changes."""
    if quantized := quantized_weights(module):
        return quantized.origin
    sample = dense_weights(module, parameters(module))["down"].data[:, 0]
    if sample.is_meta:
        return None
    return f"{zlib.crc32(sample.signbit().cpu().numpy().tobytes()):08x}"


def _refuse_dense(
    module: ExpertsModule, state_dict: Mapping[str, Any], prefix: str, *reports: Any
) -> None:
    """With strict=False, load_state_dict would pass over the experts' weights in silence."""
    errors = reports[-1]
    for key in (prefix + name for name in parameter_names(module)):
        if key in state_dict:
            errors.append(f"{key} is quantized: call moeops.transformers.dequantize_experts first")
