"""Runs a model, and shows an observer the tokens that reach each layer's experts."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import torch

from ._modules import ExpertsModule


class Routed(NamedTuple):
    """The arguments of an experts module."""

    hidden_states: torch.Tensor
    top_k_index: torch.Tensor
    top_k_weights: torch.Tensor

    def to_expert(self, expert: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Its tokens [T, H] and their router weights [T, 1], in f32."""
        tokens, slots = torch.where(self.top_k_index == expert)
        return self.hidden_states[tokens].float(), self.top_k_weights[tokens, slots, None].float()


def observe(
    model: torch.nn.Module,
    modules: Mapping[str, ExpertsModule],
    batches: Iterable[torch.Tensor],
    observer: Callable[[str, Routed], None],
) -> None:
    """Calls `observer` with a module's name just before it runs, in eval mode."""
    names = {module: name for name, module in modules.items()}

    def hook(module: ExpertsModule, args: Any, kwargs: dict[str, Any]) -> None:
        with torch.autocast("cpu", enabled=False):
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
