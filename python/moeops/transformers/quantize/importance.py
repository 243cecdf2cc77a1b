"""Measures how strongly a text drives each input of each expert."""

from collections.abc import Sequence
from typing import Any

import torch

from .. import _modules, _progress
from .._activation import activate
from .._modules import ExpertsModule
from .._quantized import quantized_weights, shapes_of
from .observe import Routed, observe

# A few tokens say little about an expert, so its mean starts from this many imagined ones.
PRIOR_TOKENS = 8


def gather_importance(
    model: torch.nn.Module,
    tokenizer: Any,
    text: str,
    *,
    max_tokens: int = 4096,
    context: int = 512,
    progress: bool = True,
) -> dict[str, torch.Tensor]:
    """Each input's mean square, for `quantize_experts`: f32 [E, K] by the projection's name.

    The first `max_tokens` of `text` go through the model, `context` at a time.
    """
    if not isinstance(text, str):
        raise TypeError(f"text is of type {type(text).__name__}, but must be one string")
    if max_tokens < 1 or context < 1:
        raise ValueError(f"max_tokens is {max_tokens} and context {context}: both must be positive")
    ids = tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"][:max_tokens]
    if not ids:
        raise ValueError("the text has no tokens")
    windows = torch.split(torch.tensor([ids]), context, dim=1)
    with _modules.adapted(model) as modules:
        for name, module in modules.items():
            if quantized_weights(module):
                raise ValueError(f"{name} is already quantized: gather importance first")
            _modules.check_readable(module)
        return _gather(model, modules, windows, progress)


def _gather(
    model: torch.nn.Module,
    modules: dict[str, ExpertsModule],
    windows: Sequence[torch.Tensor],
    progress: bool,
) -> dict[str, torch.Tensor]:
    tallies = {name: _Tally(module) for name, module in modules.items()}
    with _progress.progress("Calibrating", len(windows), "window", progress) as bar:
        for window in windows:
            observe(model, modules, [window], lambda name, x: tallies[name].add(modules[name], x))
            bar.update()
    return {
        f"{name}.{projection}": means.float()
        for name, module in modules.items()
        for projection, means in zip(
            _modules.projections(module), tallies[name].means(), strict=True
        )
    }


class _Tally:
    """Sums the squares of both projections' inputs."""

    def __init__(self, module: ExpertsModule) -> None:
        experts, hidden, width = shapes_of(module)["down"]
        self.counts = torch.zeros(experts, 1, dtype=torch.float64)
        self.first = torch.zeros(experts, hidden, dtype=torch.float64)
        self.down = torch.zeros(experts, width, dtype=torch.float64)

    def add(self, module: ExpertsModule, routed: Routed) -> None:
        first, _ = _modules.dense_weights(module, _modules.parameters(module)).values()
        for expert in set(routed.top_k_index.flatten().tolist()):
            if not 0 <= expert < len(self.counts):
                continue
            x, weights = routed.to_expert(expert)
            if _modules.weighs_inputs(module):
                x = x * weights
            # The fused layer never shows what goes into `down`, so that is computed again.
            bias = None if first.bias is None else first.bias[expert].float()
            projected = torch.nn.functional.linear(x, first.data[expert].float(), bias)
            self.counts[expert] += len(x)
            self.first[expert] += x.square().sum(dim=0)
            self.down[expert] += activate(module, projected).square().sum(dim=0)

    def means(self) -> tuple[torch.Tensor, torch.Tensor]:
        # A layer's experts all read the same features, so they can lend each other a prior. Their
        # inner units are unrelated, so there the prior is that all matter alike.
        shared = self.first.sum(dim=0) / self.counts.sum()
        level = self.down.mean(dim=1, keepdim=True) / self.counts
        total = self.counts + PRIOR_TOKENS
        return (
            (self.first + PRIOR_TOKENS * shared.where(self.counts.sum() > 0, 1)) / total,
            (self.down + PRIOR_TOKENS * level.where(self.counts > 0, 1)) / total,
        )
