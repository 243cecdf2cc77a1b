"""Quantizes one layer's experts with a rotation and error feedback, from the tokens that reach it.

It goes an expert at a time, because a large layer's Hessians would not fit in memory together.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from moeops import Weight, project, quantize

from ._activation import activate
from ._modules import Dense, ExpertsModule, projections, to_module_order, weighs_inputs
from ._observe import Routed

ROTATION = 32  # divides every K that the formats take, and wider ones do no better
# The inputs of `down` are one expert's own, and few tokens say little about them.
DOWN_DAMPING, DOWN_DAMPING_TOKENS = 0.5, 128
GAIN_TOKENS = 64  # for each expert
MOST_GAIN = 1.25


def quantize_layer(
    module: ExpertsModule, floats: Mapping[str, Dense], format: str, routed: Routed
) -> dict[str, Weight]:
    """`floats` has the gate half first. The result is without biases."""
    first_name, _ = projections(module)
    first, down = floats[first_name], floats["down"]
    experts, hidden, width = down.data.shape
    first_signs, down_signs = _signs(hidden), _signs(width)
    # A layer's experts all read the same features, so each can learn from all the tokens too.
    shared = _products(routed.hidden_states.float())
    firsts, downs, ratios = [], [], []
    for expert in range(experts):
        tokens, router = routed.to_expert(expert)
        weights = router / router.square().mean().sqrt().clamp(min=1e-20)
        x = tokens * router if weighs_inputs(module) else tokens
        bias = None if first.bias is None else first.bias[expert]
        inner = _inner(module, Weight("dense", first.data[expert], bias=bias), x)
        new_first = quantize(
            first.data[expert],
            format,
            hessian=_products(tokens * weights) + shared,
            input_signs=first_signs,
            rotation=ROTATION,
        )
        new_down = quantize(
            down.data[expert],
            format,
            hessian=_products(inner if weighs_inputs(module) else inner * weights),
            damping=DOWN_DAMPING + DOWN_DAMPING_TOKENS / max(len(x), 1),
            input_signs=down_signs,
            rotation=ROTATION,
        )
        firsts.append(new_first)
        downs.append(new_down)
        some = slice(None, None, len(x) // GAIN_TOKENS + 1)
        new_inner = _inner(module, dataclasses.replace(new_first, bias=bias), x[some])
        before, after = project(down.data[expert], inner[some]), project(new_down, new_inner)
        ratios.append(before.norm(dim=1) / after.norm(dim=1))
    return {first_name: _stack(firsts), "down": _amplify(_stack(downs), torch.cat(ratios))}


def _signs(count: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randint(2, (count,), generator=generator, dtype=torch.int8, device="cpu") * 2 - 1


def _products(x: torch.Tensor) -> torch.Tensor:
    """The mean product of each two columns."""
    return x.T @ x / max(len(x), 1)


def _inner(module: ExpertsModule, first: Weight, x: torch.Tensor) -> torch.Tensor:
    """What goes into `down`."""
    return activate(module, to_module_order(module, projections(module)[0], project(first, x)))


def _stack(weights: Sequence[Weight]) -> Weight:
    fields = weights[0].arrays.keys() - {"input_signs"}
    stacked: dict[str, Any] = {f: torch.stack([getattr(w, f) for w in weights]) for f in fields}
    return dataclasses.replace(weights[0], **stacked)


def _amplify(down: Weight, ratios: torch.Tensor) -> Weight:
    """Two bits shrink an expert's output. This gives the median token its length back."""
    ratios = ratios[ratios.isfinite()]
    if down.super_scale is None or len(ratios) == 0:
        return down
    gain = float(ratios.median().clamp(1, MOST_GAIN))
    return dataclasses.replace(down, super_scale=down.super_scale * gain)
