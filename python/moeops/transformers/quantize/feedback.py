"""Quantizes one layer's experts with a rotation and error feedback, from the tokens that reach it.

It goes an expert at a time, because a large layer's Hessians would not fit in memory together.
"""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import torch

from moeops import Weight, project, quantize

from .._activation import activate
from .._modules import Dense, ExpertsModule, projections, to_module_order, weighs_inputs
from .._quantized import by_name, shapes_of
from .._views import some_experts
from .observe import Routed

ROTATION = 32  # divides every K that the formats take, and wider ones do no better
SHARED = 0.5  # what the layer's Hessian counts for, beside an expert's own
# The inputs of `down` are one expert's own, and few tokens say little about them.
DOWN_DAMPING, DOWN_DAMPING_TOKENS = 0.3, 128
RIDGE, RIDGE_TOKENS = 0.1, 2  # the tokens for each input
STRIP = 256
GAIN_TOKENS = 64  # for each expert
MOST_GAIN = 1.25


class Pass(NamedTuple):
    """One expert, and its tokens on their way through it."""

    first: Dense  # [N, K], with the gate half first
    down: Dense
    tokens: torch.Tensor
    router: torch.Tensor
    x: torch.Tensor  # what goes into `first`
    inner: torch.Tensor  # and into `down`


def passes(
    module: ExpertsModule,
    experts: Iterable[Mapping[str, Dense]],
    routed: Routed,
    out: torch.Tensor | None = None,
) -> Iterator[Pass]:
    """It adds the layer's output to `out`, which takes a third of the time of a forward."""
    for expert, floats in enumerate(experts):
        first, down = (floats[name] for name in projections(module))
        tokens, router = routed.to_expert(expert)
        x = tokens * router if weighs_inputs(module) else tokens
        inner = _inner(module, Weight("dense", first.data, bias=first.bias), x)
        if out is not None:
            y = project(Weight("dense", down.data, bias=down.bias), inner)
            rows, _ = torch.where(routed.top_k_index == expert)
            out.index_add_(0, rows, y if weighs_inputs(module) else y.mul_(router))
        yield Pass(first, down, tokens, router, x, inner)


def quantize_layer(
    module: ExpertsModule, experts: Iterable[Pass], format: str, routed: Routed
) -> dict[str, Weight]:
    """One bank, unless plain rounding serves some expert better. Each such has its own."""
    first_name, _ = projections(module)
    count, hidden, width = shapes_of(module)["down"]
    first_signs, down_signs = _signs(hidden), _signs(width)
    # A layer's experts all read the same features, so each can learn from all the tokens too.
    shared = _products(routed.hidden_states.float())
    firsts, downs, ratios = _Stack(count), _Stack(count), []
    rivals: dict[int, tuple[dict[str, Weight], torch.Tensor, torch.Tensor]] = {}
    for expert, (first, down, tokens, router, x, inner) in enumerate(experts):
        weights = router / router.square().mean().sqrt().clamp(min=1e-20)
        new_first = quantize(
            first.data,
            format,
            hessian=_products(tokens * weights).add_(shared, alpha=SHARED),
            input_signs=first_signs,
            rotation=ROTATION,
        )
        new_first = dataclasses.replace(new_first, bias=first.bias)
        new_inner = _inner(module, new_first, x)
        emphasis = torch.ones_like(weights) if weighs_inputs(module) else weights
        weighted = new_inner * emphasis
        hessian = _products(weighted)
        new_down = quantize(
            _refit(down.data, inner * emphasis, weighted, hessian),
            format,
            hessian=hessian,
            damping=DOWN_DAMPING + DOWN_DAMPING_TOKENS / max(len(x), 1),
            input_signs=down_signs,
            rotation=ROTATION,
        )
        del hessian, weighted
        firsts.put(expert, new_first)
        downs.put(expert, dataclasses.replace(new_down, bias=down.bias))
        before, after = project(down.data, inner), project(new_down, new_inner)
        some = slice(None, None, len(x) // GAIN_TOKENS + 1)
        ratios.append(before[some].norm(dim=1) / after[some].norm(dim=1))

        plain_first = dataclasses.replace(quantize(first.data, format), bias=first.bias)
        plain_down = quantize(down.data, format)
        plain_after = project(plain_down, _inner(module, plain_first, x))
        bar = _error_terms(before, plain_after, emphasis)[0]
        terms = _error_terms(before, after, emphasis)
        if _exceeds(terms, 1, bar) or _exceeds(terms, _most_gain(new_down), bar):
            plain = {
                first_name: plain_first,
                "down": dataclasses.replace(plain_down, bias=down.bias),
            }
            rivals[expert] = plain, terms, bar

    gain = _gain(downs.weight, torch.cat(ratios))
    stack = {first_name: firsts.weight, "down": _amplify(downs.weight, gain)}
    spared = {e: plain for e, (plain, terms, bar) in rivals.items() if _exceeds(terms, gain, bar)}
    edges = sorted({0, count, *spared, *(expert + 1 for expert in spared)})
    return by_name(
        [
            spared.get(start) or {name: some_experts(w, start, end) for name, w in stack.items()}
            for start, end in itertools.pairwise(edges)
        ]
    )


def _error_terms(right: torch.Tensor, got: torch.Tensor, emphasis: torch.Tensor) -> torch.Tensor:
    """[3, 2]: the squared error of `(1 + g) * got` as a polynomial in g, with the tokens counted
    alike and by `emphasis`.
    """
    error = got - right
    products = [(error * error).sum(1), 2 * (error * got).sum(1), (got * got).sum(1)]
    return torch.stack(products) @ torch.cat([torch.ones_like(emphasis), emphasis.square()], 1)


def _exceeds(terms: torch.Tensor, gain: float, bar: torch.Tensor) -> bool:
    """Whether either error is over the bar."""
    return bool((terms[0] + (gain - 1) * (terms[1] + (gain - 1) * terms[2]) > bar).any())


class _Stack:
    """Gathers the experts' weights into one, without holding them twice."""

    weight: Weight

    def __init__(self, count: int) -> None:
        self.count = count

    def put(self, expert: int, weight: Weight) -> None:
        parts: dict[str, Any] = {f: a for f, a in weight.arrays.items() if f != "input_signs"}
        if expert == 0:
            empty = {f: a.new_empty(self.count, *a.shape) for f, a in parts.items()}
            self.weight = dataclasses.replace(weight, **empty)
        for field, array in parts.items():
            getattr(self.weight, field)[expert] = array


def _signs(count: int) -> torch.Tensor:
    generator = torch.Generator().manual_seed(0)
    return torch.randint(2, (count,), generator=generator, dtype=torch.int8, device="cpu") * 2 - 1


def _products(x: torch.Tensor) -> torch.Tensor:
    """The mean product of each two columns, in the lower triangle, which is all that is read."""
    products = x.new_zeros(x.shape[1], x.shape[1])
    for end in range(STRIP, x.shape[1] + STRIP, STRIP):
        products[end - STRIP : end, :end] = x[:, end - STRIP : end].T @ x[:, :end]
    return products.div_(max(len(x), 1))


def _inner(module: ExpertsModule, first: Weight, x: torch.Tensor) -> torch.Tensor:
    """What goes into `down`."""
    return activate(module, to_module_order(module, projections(module)[0], project(first, x)))


def _refit(
    down: torch.Tensor, inner: torch.Tensor, new_inner: torch.Tensor, hessian: torch.Tensor
) -> torch.Tensor:
    """By ridge regression, the matrix that best gives the old outputs from the new inputs."""
    if len(inner) == 0:
        return down
    system = hessian.double()
    ridge = RIDGE + RIDGE_TOKENS * len(system) / len(inner)
    # A typical unit sets its scale, which neither a few huge ones nor many faint ones may do.
    levels = system.diagonal().sort().values
    level = max(levels[(len(levels) - 1) // 2], levels[: len(levels) - len(levels) // 16].mean())
    system.diagonal().add_(ridge * level)
    # Transposed, it is in LAPACK's order, and is factored where it lies.
    factor, singular = system.mT, torch.empty((), dtype=torch.int32, device="cpu")
    torch.linalg.cholesky_ex(factor, upper=True, out=(factor, singular))
    if singular:
        return down
    change = torch.linalg.multi_dot([new_inner.T, inner - new_inner, down.T]).double() / len(inner)
    change = torch.linalg.solve_triangular(factor.mT, change, upper=False)
    change = torch.linalg.solve_triangular(factor, change, upper=True)
    return torch.add(down, change.T.float())


def _most_gain(down: Weight) -> float:
    return 1 if down.super_scale is None else MOST_GAIN


def _gain(down: Weight, ratios: torch.Tensor) -> float:
    """Two bits shrink an expert's output. This gives the median token its length back."""
    ratios = ratios[ratios.isfinite()]
    return float(ratios.median().clamp(1, _most_gain(down))) if len(ratios) else 1


def _amplify(down: Weight, gain: float) -> Weight:
    if down.super_scale is None:
        return down
    return dataclasses.replace(down, super_scale=down.super_scale * gain)
