"""Runs a layer on a module's weights, through an Experts that is kept from call to call."""

import ctypes
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch

from moeops import Bank, Experts
from moeops._experts import run_layer

from .. import _modules
from .._activation import activation_key, recognise
from .._modules import ExpertsModule
from .._quantized import quantized_weights, shapes_of

NO_BACKWARD = (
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


def run(
    module: ExpertsModule,
    tensors: dict[str, torch.Tensor],
    x: torch.Tensor,
    ids: torch.Tensor,
    weights: torch.Tensor,
) -> torch.Tensor:
    """`tensors` are the module's `parameters`, or none if it is quantized."""
    key: list[object] = [
        activation_key(module),
        list(module._parameters),
        *[(t.data_ptr(), t.dtype, t.shape, t.stride()) for t in tensors.values()],
    ]
    if quantized := quantized_weights(module):
        quantized.check_files()
    owner = quantized or module
    plan = _plans.get(owner)
    if plan is None or plan.key != key:
        plan = _plans[owner] = _make_plan(module, tensors, key)
    precision = vars(module).get("moeops_precision", "fast")
    weighs = _modules.weighs_inputs(module)
    return run_layer(plan.experts, x, ids, weights, plan.expert_map, False, precision, None, weighs)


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
        _modules.check_tensors(module, tensors)
        aliases = {name: _alias(tensor) for name, tensor in tensors.items()}
        banks = [Bank(**_modules.dense_fields(module, aliases))]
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
