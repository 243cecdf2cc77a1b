"""The function that transformers calls in place of an experts module's forward."""

from typing import Any

import torch

from moeops._arrays._torch import has_tangent

from .. import _modules
from .._modules import ExpertsModule
from .._quantized import quantized_weights
from .linear import is_traced
from .op import trace
from .plans import NO_BACKWARD, run


def set_precision(model: torch.nn.Module, precision: str) -> None:
    """Chooses "fast", the default, which may round activations, or "exact", which keeps f32."""
    if str(precision).lower() not in ("fast", "exact"):
        raise ValueError(f"precision is {precision!r}, but must be 'fast' or 'exact'")
    _modules.find_experts(model)
    for module in model.modules():  # Any of them may be an attention.
        vars(module)["moeops_precision"] = precision.lower()


def experts_forward(
    module: ExpertsModule,
    hidden_states: torch.Tensor,
    top_k_index: torch.Tensor,
    top_k_weights: torch.Tensor,
) -> torch.Tensor:
    inputs = (hidden_states, top_k_weights, *module.parameters())
    if any(map(has_tangent, inputs)):
        raise RuntimeError("moeops has no forward-mode derivatives, but was given a tangent")
    followed = torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs)
    if followed and module.training:
        _modules.check_supported(module)  # An adapter is the more useful thing to hear of.
        raise RuntimeError(NO_BACKWARD)
    if is_traced():
        return trace(module, hidden_states, top_k_index, top_k_weights)
    if followed:
        out: torch.Tensor = _ForwardOnly.apply(module, top_k_index, *inputs)
    else:
        out = _run(module, hidden_states, top_k_index, top_k_weights)
    return out


class _ForwardOnly(torch.autograd.Function):
    """Inference often runs with autograd on. It works, and only asking for a gradient fails."""

    @staticmethod
    def forward(ctx: Any, module: ExpertsModule, ids: torch.Tensor, *inputs: torch.Tensor) -> Any:
        return _run(module, inputs[0].detach(), ids, inputs[1].detach())

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> None:
        raise RuntimeError(NO_BACKWARD)


@torch.compiler.disable  # type: ignore[untyped-decorator]
def _run(
    module: ExpertsModule, x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    """Eager calls are spared the operator's cost."""
    tensors = {} if quantized_weights(module) else _modules.parameters(module)
    return run(module, tensors, x, ids, weights)
