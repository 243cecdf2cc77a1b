"""Finds a model's experts modules, and reads the layouts that their flags describe."""

from typing import Any, NamedTuple, TypeAlias

import torch

from moeops import Bank, Weight

IMPLEMENTATION = "moeops"

# A module decorated with transformers' `use_experts_implementation`. They share no base class.
ExpertsModule: TypeAlias = Any


class Dense(NamedTuple):
    """A projection, with its outputs in the module's order."""

    data: torch.Tensor  # [E, N, K]
    bias: torch.Tensor | None


def find_experts(model: torch.nn.Module) -> dict[str, ExpertsModule]:
    """The experts modules by name. There is at least one."""
    found = {name: m for name, m in model.named_modules() if hasattr(m, "is_concatenated")}
    if not found:
        raise ValueError(
            f"{type(model).__name__} has no experts that use transformers' ExpertsInterface"
        )
    return found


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
    kind = type(module).__name__
    if module.has_post_expert_norm:
        raise NotImplementedError(f"moeops cannot run {kind}: it has a norm after each expert")
    if extra := dict(module.named_parameters()).keys() - parameter_names(module):
        raise NotImplementedError(f"moeops cannot run {kind}: it would ignore {min(extra)}")


def check_readable(module: ExpertsModule) -> None:
    """Refuses weights that are not in this process's memory."""
    for name, tensor in parameters(module).items():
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


def bank_of(weights: dict[str, Any]) -> Bank:
    """From weights by their fields' names."""
    return Bank(**weights)


def dense_bank(module: ExpertsModule, tensors: dict[str, torch.Tensor]) -> Bank:
    weights = dense_weights(module, tensors)
    if _interleaves(module, projections(module)[0]):
        both = weights.pop("gate_up")
        for first, name in enumerate(("gate", "up")):
            bias = None if both.bias is None else both.bias[:, first::2]
            weights[name] = Dense(both.data[:, first::2], bias)
    return bank_of({name: Weight("dense", w.data, bias=w.bias) for name, w in weights.items()})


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
