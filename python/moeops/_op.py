"""`layer` as a PyTorch operator. It is imported only once torch.compile has met a call."""

from typing import Any

import numpy as np
import torch

from ._arrays._torch import NEEDS_GRADIENT
from ._errors import MoeError
from ._experts import Experts, run_layer
from ._handles import owner_of


@torch.library.custom_op("moeops::layer", mutates_args=("out",))
def _layer(
    experts: torch.Tensor,
    x: torch.Tensor,
    expert_ids: torch.Tensor,
    weights: torch.Tensor | None,
    expert_map: torch.Tensor | None,
    accumulate: bool,
    precision: str,
    out: torch.Tensor,
    weigh_inputs: bool,
) -> None:
    arrays = x, expert_ids, weights, expert_map
    run_layer(owner_of(experts), *arrays, accumulate, precision, out, weigh_inputs)


def trace_layer(
    experts: Experts,
    x: Any,
    expert_ids: Any,
    weights: Any,
    expert_map: Any,
    accumulate: bool,
    precision: str,
    out: Any,
    weigh_inputs: bool,
) -> Any:
    """Refuses what the operator could no longer see, and leaves the other checks to it."""
    if not isinstance(experts, Experts):
        kind = type(experts).__name__
        raise TypeError(f"moe_layer: experts is of type {kind}, but must be an Experts")
    if accumulate and out is None:
        message = "moe_layer: accumulate is set, but there is no out to add to"
        raise MoeError(message, "MOE_ERR_ARGUMENT")
    for name, array in (("x", x), ("weights", weights), ("out", out)):
        if isinstance(array, torch.Tensor) and array.requires_grad and torch.is_grad_enabled():
            raise MoeError(f"moe_layer: {name} {NEEDS_GRADIENT}", "MOE_ERR_UNSUPPORTED")
    out = x.new_empty(x.shape) if out is None else out
    arrays = experts._handle.number, x, expert_ids, weights, expert_map, out
    *inputs, target = [torch.from_numpy(a) if isinstance(a, np.ndarray) else a for a in arrays]
    _layer(*inputs, bool(accumulate), precision, target, bool(weigh_inputs))
    return out
