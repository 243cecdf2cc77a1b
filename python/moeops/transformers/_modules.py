"""Finds a model's experts modules, and reads the layouts that their flags describe."""

import contextlib
from collections.abc import Iterator
from typing import Any, NamedTuple, TypeAlias

import torch

from moeops import Weight

from . import _adapters, _families

IMPLEMENTATION = _families.IMPLEMENTATION

# A module decorated with transformers' `use_experts_implementation`. They share no base class.
ExpertsModule: TypeAlias = Any


class Dense(NamedTuple):
    """A projection, with its outputs in the module's order."""

    data: torch.Tensor  # [E, N, K]
    bias: torch.Tensor | None


def is_experts(module: torch.nn.Module) -> bool:
    return hasattr(module, "is_concatenated")


def find_experts(model: torch.nn.Module, adapt: bool = False) -> dict[str, ExpertsModule]:
    """The experts modules by name. There is at least one.

    `adapt` readies the model for new weights: it converts the blocks that `_families` knows, and
    refuses adapters.
    """
    blocks = _families.stock_blocks(model)
    if adapt:
        _adapters.check_idle(model, filter(is_experts, model.modules()), merged=True)
        owners = (owner for block in blocks for owner in _families.owners(block))
        _adapters.check_idle(model, owners, merged=False)
        for block in blocks:
            _families.adapt(block)
    found = {name: module for name, module in model.named_modules() if is_experts(module)}
    if not found:
        advice = ": moeops runs this family only after quantize_experts, load_experts or load_model"
        raise ValueError(
            f"{type(model).__name__} has no experts that use transformers' ExpertsInterface"
            + (advice if blocks else "")
        )
    return found


@contextlib.contextmanager
def adapted(model: torch.nn.Module) -> Iterator[dict[str, ExpertsModule]]:
    """`find_experts` with `adapt`. Afterwards, blocks that were not quantized are stock again."""
    with contextlib.ExitStack() as undo:
        for block in _families.stock_blocks(model):
            undo.callback(_families.restore, block)
        yield find_experts(model, adapt=True)


def weighs_inputs(module: ExpertsModule) -> bool:
    """Whether the router's weights multiply each expert's input, and not its output."""
    return getattr(module, "weighs_inputs", False)


def projections(module: ExpertsModule) -> tuple[str, str]:
    """The fields of a Bank that the module fills."""
    return "gate_up" if module.has_gate else "up", "down"


def parameter_names(module: ExpertsModule) -> list[str]:
    suffixes = ("_proj", "_proj_bias") if module.has_bias else ("_proj",)
    return [projection + suffix for projection in projections(module) for suffix in suffixes]


def parameters(module: ExpertsModule) -> dict[str, torch.Tensor]:
    return {name: getattr(module, name).detach() for name in parameter_names(module)}


def check_supported(module: ExpertsModule) -> None:
    """Refuses a module that computes with more than its projections."""
    _adapters.check_running(module)
    kind = type(module).__name__
    if module.has_post_expert_norm:
        raise NotImplementedError(f"moeops cannot run {kind}: it has a norm after each expert")
    if extra := dict(module.named_parameters()).keys() - parameter_names(module):
        raise NotImplementedError(f"moeops cannot run {kind}: it would ignore {min(extra)}")


def check_readable(module: ExpertsModule) -> None:
    """Refuses weights that are not in this process's memory."""
    check_tensors(module, parameters(module))


def check_tensors(module: ExpertsModule, tensors: dict[str, torch.Tensor]) -> None:
    for name, tensor in tensors.items():
        if type(tensor) is not torch.Tensor or not tensor.is_cpu:
            raise ValueError(
                f"moeops needs plain tensors on the CPU, but {type(module).__name__}.{name} "
                f"is a {type(tensor).__name__} on {tensor.device}"
            )


def dense_weights(module: ExpertsModule, tensors: dict[str, torch.Tensor]) -> dict[str, Dense]:
    """Views of the module's `parameters`."""
    weights = {}
    for projection in projections(module):
        data = tensors[f"{projection}_proj"]
        bias = tensors.get(f"{projection}_proj_bias")
        weights[projection] = Dense(data.mT if module.is_transposed else data, bias)
    return weights


def dense_fields(module: ExpertsModule, tensors: dict[str, torch.Tensor]) -> dict[str, Any]:
    """The weights of a Bank, by the names of its fields."""
    weights = dense_weights(module, tensors)
    if _interleaves(module, projections(module)[0]):
        both = weights.pop("gate_up")
        for first, name in enumerate(("gate", "up")):
            bias = None if both.bias is None else both.bias[:, first::2]
            weights[name] = Dense(both.data[:, first::2], bias)
    return {name: Weight("dense", w.data, bias=w.bias) for name, w in weights.items()}


def to_bank_order(module: ExpertsModule, projection: str, outputs: torch.Tensor) -> torch.Tensor:
    """Reorders [E, N, ...] so that the gate half comes first."""
    if not _interleaves(module, projection):
        return outputs
    return torch.unflatten(outputs, 1, (-1, 2)).transpose(1, 2).flatten(1, 2)


def to_module_order(module: ExpertsModule, projection: str, outputs: torch.Tensor) -> torch.Tensor:
    """Undoes `to_bank_order`."""
    if not _interleaves(module, projection):
        return outputs
    return torch.unflatten(outputs, 1, (2, -1)).transpose(1, 2).flatten(1, 2)


def _interleaves(module: ExpertsModule, projection: str) -> bool:
    return projection == "gate_up" and not module.is_concatenated
