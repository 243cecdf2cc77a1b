"""Works out which of the library's activations a module computes.

No flag names it, and a family may override `_apply_gate` with anything. So the module's own code
is run on a grid of values, and compared with each formula that its attributes suggest.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import torch

from ._modules import ExpertsModule, to_module_order

_ALPHAS = ("alpha", "swiglu_alpha")
_LIMITS = ("limit", "swiglu_limit")
_SETTINGS = ("act_fn", "_apply_gate", "limit_after_act", *_ALPHAS, *_LIMITS)
# Close enough to tell GELU from its tanh form, and wide enough to meet any clamp.
_MAGNITUDES = (0.1, 0.5, 1, 2, 2.7, 4, 6, 9, 20, 100, 10_000)


class Activation(NamedTuple):
    """The keyword arguments of `Experts`."""

    activation: str
    alpha: float = 1
    limit: float = 0
    up_offset: float = 0
    limit_after: bool = False

    def apply(self, gate: torch.Tensor, up: torch.Tensor) -> torch.Tensor:
        if self.activation == "relu2":
            return up.relu().square()
        limit = self.limit or math.inf
        up = up.clamp(-limit, limit) + self.up_offset
        if self.limit_after:
            return self._activate(gate).clamp(max=limit) * up
        return self._activate(gate.clamp(max=limit)) * up

    def _activate(self, gate: torch.Tensor) -> torch.Tensor:
        if self.activation == "geglu":
            return torch.nn.functional.gelu(gate, approximate="tanh")
        if self.activation == "reglu":
            return gate.relu()
        return gate * torch.sigmoid(self.alpha * gate)


def activate(module: ExpertsModule, projected: torch.Tensor) -> torch.Tensor:
    """The module's own step between its two projections."""
    result: torch.Tensor = (module._apply_gate if module.has_gate else module.act_fn)(projected)
    return result


def activation_key(module: ExpertsModule) -> list[object]:
    """Changes when the activation may have."""
    own = vars(module)
    functions = [type(module)._apply_gate, module._modules.get("act_fn")]
    return functions + [own.get(name) for name in _SETTINGS]


def recognise(module: ExpertsModule, width: int) -> Activation:
    """`width` is an expert's intermediate size."""
    values = torch.tensor(_MAGNITUDES, dtype=torch.float64, device="cpu")
    values = torch.cat([values, -values])
    pairs = torch.cartesian_prod(values, values)
    rows = math.ceil(len(pairs) / width)
    cells = torch.arange(rows * width, device="cpu").view(rows, width)
    gate, up = pairs[cells % len(pairs)].unbind(-1)
    if module.has_gate:
        actual = activate(module, to_module_order(module, "gate_up", torch.cat([gate, up], dim=1)))
    else:
        actual = activate(module, up.clone())
    for candidate in _candidates(module):
        expected = candidate.apply(gate, up)
        if actual.shape == up.shape and torch.allclose(actual.double(), expected, 1e-5, 1e-5):
            return candidate
    function = module._apply_gate.__qualname__ if module.has_gate else "no gate"
    raise NotImplementedError(
        f"moeops does not recognise the activation of {type(module).__name__} ({function}, "
        f"act_fn={getattr(module, 'act_fn', None)}). It has SwiGLU, tanh GeGLU and ReGLU, which "
        "may be clamped, and squared ReLU without a gate."
    )


def _candidates(module: ExpertsModule) -> Iterator[Activation]:
    if not module.has_gate:
        yield Activation("relu2")
        return
    alphas, limits = [1, *_numbers(module, _ALPHAS)], [0, *_numbers(module, _LIMITS)]
    kinds = ("swiglu", "geglu", "reglu")
    for choice in itertools.product(kinds, alphas, limits, (0, 1), (False, True)):
        yield Activation(*choice)


def _numbers(module: ExpertsModule, names: tuple[str, ...]) -> list[float]:
    found = (getattr(module, name, None) for name in names)
    return [value for value in found if isinstance(value, int | float) and 0 < value < math.inf]
