"""The function that transformers calls in place of an experts module's forward."""

import ctypes
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import torch

from moeops import Experts, layer
from moeops._torch import has_tangent

from . import _modules
from ._activation import activation_key, recognise
from ._modules import ExpertsModule
from ._quantized import quantized_weights, shapes_of

_NO_BACKWARD = (
    "moeops has no backward pass. For inference, call model.eval() or use torch.no_grad(); to "
    "train, use another experts_implementation, on experts that are not quantized."
)


class _Plan(NamedTuple):
    """What a call needs, good for as long as `key` describes the module."""

    key: list[object]
    experts: Experts
    expert_map: torch.Tensor


# By the module that owns the weights. Being outside it, a plan is never copied or pickled.
_plans: WeakKeyDictionary[torch.nn.Module, _Plan] = WeakKeyDictionary()


def set_precision(model: torch.nn.Module, precision: str) -> None:
    """Chooses "fast", the default, which may round activations, or "exact", which keeps f32."""
    if str(precision).lower() not in ("fast", "exact"):
        raise ValueError(f"precision is {precision!r}, but must be 'fast' or 'exact'")
    for module in _modules.find_experts(model).values():
        module.moeops_precision = precision.lower()


@torch.compiler.disable  # type: ignore[untyped-decorator]
def experts_forward(
    module: ExpertsModule,
    hidden_states: torch.Tensor,
    top_k_index: torch.Tensor,
    top_k_weights: torch.Tensor,
) -> torch.Tensor:
    inputs = (hidden_states, top_k_weights, *module.parameters())
    if any(map(has_tangent, inputs)):
        raise RuntimeError("moeops has no forward-mode derivatives, but was given a tangent")
    if torch.is_grad_enabled() and any(tensor.requires_grad for tensor in inputs):
        if module.training:
            raise RuntimeError(_NO_BACKWARD)
        out: torch.Tensor = _ForwardOnly.apply(module, top_k_index, *inputs)
        return out
    return _run(module, hidden_states, top_k_index, top_k_weights)


class _ForwardOnly(torch.autograd.Function):
    """Inference often runs with autograd on. It works, and only asking for a gradient fails."""

    @staticmethod
    def forward(
        ctx: Any, module: ExpertsModule, ids: torch.Tensor, *inputs: torch.Tensor
    ) -> torch.Tensor:
        return _run(module, inputs[0].detach(), ids, inputs[1].detach())

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> None:
        raise RuntimeError(_NO_BACKWARD)


def _run(
    module: ExpertsModule, x: torch.Tensor, ids: torch.Tensor, weights: torch.Tensor
) -> torch.Tensor:
    quantized = quantized_weights(module)
    tensors = {} if quantized else _modules.parameters(module)  # alive until the call returns
    key: list[object] = [
        activation_key(module),
        list(module._parameters),
        *[(t.data_ptr(), t.dtype, t.shape, t.stride()) for t in tensors.values()],
    ]
    owner = quantized or module
    plan = _plans.get(owner)
    if plan is None or plan.key != key:
        plan = _plans[owner] = _make_plan(module, tensors, key)
    precision = vars(module).get("moeops_precision", "fast")
    out: torch.Tensor = layer(
        plan.experts,
        x,
        ids,
        weights,
        expert_map=plan.expert_map,
        precision=precision,
        weigh_inputs=_modules.weighs_inputs(module),
    )
    return out


def _make_plan(module: ExpertsModule, tensors: dict[str, torch.Tensor], key: list[object]) -> _Plan:
    _modules.check_supported(module)
    if quantized := quantized_weights(module):
        if assigned := list(module._parameters):
            raise RuntimeError(
                f"{assigned[0]} was assigned to experts that are quantized, and would be ignored: "
                "call moeops.transformers.dequantize_experts first"
            )
        banks = quantized.banks()
    else:
        _modules.check_readable(module)
        banks = [_modules.dense_bank(module, {name: _alias(t) for name, t in tensors.items()})]
    count, _, width = shapes_of(module)["down"]
    # To transformers, the id after the last expert's means "skip".
    expert_map = torch.tensor([*range(count), -1], dtype=torch.int32, device="cpu")
    return _Plan(key, Experts(banks, **recognise(module, width)._asdict()), expert_map)


def _alias(tensor: torch.Tensor) -> torch.Tensor:
    """A view that does not own its memory, so that a plan never keeps replaced weights alive.

    It is read only by a call that holds a live tensor of the same address and layout.
    """
    storage = tensor.untyped_storage()
    memory = (ctypes.c_byte * storage.nbytes()).from_address(storage.data_ptr())
    flat = torch.frombuffer(memory, dtype=tensor.dtype, count=len(memory) // tensor.itemsize)
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())
