"""Runs a model, and shows an observer the tokens that reach each layer's experts."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch

from ._modules import ExpertsModule, weighs_inputs


class Routed(NamedTuple):
    """The arguments of an experts module."""

    hidden_states: torch.Tensor
    top_k_index: torch.Tensor
    top_k_weights: torch.Tensor

    def to_expert(self, module: ExpertsModule, expert: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Its inputs, as f32 [T, H], and what its outputs are multiplied by, as [T, 1]."""
        tokens, slots = torch.where(self.top_k_index == expert)
        x = self.hidden_states[tokens].float()
        weights = self.top_k_weights[tokens, slots, None].float()
        return (x * weights, torch.ones_like(weights)) if weighs_inputs(module) else (x, weights)


def observe(
    model: torch.nn.Module,
    modules: Mapping[str, ExpertsModule],
    batches: Iterable[torch.Tensor],
    observer: Callable[[str, Routed], None],
) -> None:
    """Calls `observer` with a module's name just before it runs, in eval mode."""
    names = {module: name for name, module in modules.items()}

    def hook(module: ExpertsModule, args: Any, kwargs: dict[str, Any]) -> None:
        observer(names[module], Routed(*args, **kwargs))

    body = getattr(model, "base_model", model)  # the logits are not needed
    with ExitStack() as undo, torch.no_grad():
        for part in model.modules():
            undo.callback(setattr, part, "training", part.training)
        model.eval()
        for module in names:
            undo.enter_context(module.register_forward_pre_hook(hook, with_kwargs=True))
        for batch in batches:
            body(input_ids=batch, use_cache=False)
