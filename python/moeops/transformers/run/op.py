"""An experts module's forward as a PyTorch operator, for torch.compile."""

from typing import Any
from weakref import WeakKeyDictionary

import torch

from moeops._handles import Handle, owner_of

from .. import _modules
from .._modules import ExpertsModule
from .._quantized import quantized_weights
from .plans import NO_BACKWARD, run

_late_handles: WeakKeyDictionary[torch.nn.Module, Handle] = WeakKeyDictionary()


def trace(
    module: ExpertsModule, x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    handle = getattr(module, "moeops_handle", None)
    number = torch.tensor(_late_number(module), device="cpu") if handle is None else handle.number
    parameters = [getattr(module, name) for name in _names(module)]
    out: torch.Tensor = _experts(x, weights, parameters, ids, number)
    return out


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _late_number(module: ExpertsModule) -> int:
    """For a module that is outside a model, and got no handle. The graph then serves it alone."""
    return int(_late_handles.setdefault(module, Handle(module)).number)


def _names(module: ExpertsModule) -> list[str]:
    return [] if quantized_weights(module) else _modules.parameter_names(module)


@torch.library.custom_op("moeops::experts", mutates_args=())
def _experts(
    x: torch.Tensor,
    weights: torch.Tensor,
    parameters: list[torch.Tensor],
    ids: torch.Tensor,
    handle: torch.Tensor,
) -> torch.Tensor:
    """The parameters are arguments so that the compiler knows them to be read."""
    module = owner_of(handle)
    tensors = {name: p.detach() for name, p in zip(_names(module), parameters, strict=True)}
    return run(module, tensors, x.detach(), ids, weights.detach())


@torch.library.custom_op("moeops::no_backward", mutates_args=())
def _no_backward(gradient: torch.Tensor) -> torch.Tensor:
    """The compiler traces a backward pass that may never be wanted, so only running it may fail."""
    raise RuntimeError(NO_BACKWARD)


def _note_shapes(ctx: Any, inputs: tuple[Any, ...], output: torch.Tensor) -> None:
    x, weights, parameters, _, _ = inputs
    ctx.shapes = [tensor.shape for tensor in (x, weights, *parameters)]


def _backward(ctx: Any, gradient: torch.Tensor) -> tuple[Any, ...]:
    failure = _no_backward(gradient)
    x, weights, *parameters = (failure.expand(shape) for shape in ctx.shapes)
    return x, weights, parameters, None, None


_experts.register_fake(lambda x, *others: x.new_empty(x.shape))
_experts.register_autograd(_backward, setup_context=_note_shapes)
_no_backward.register_fake(lambda gradient: gradient.new_empty(()))
