"""Acts when a model is told to use moeops.

transformers accepts any registered name for any model, and offers no hook for that moment. So the
two methods that every choice passes through are wrapped.
"""

import functools
from typing import Any

import torch
from transformers import PreTrainedModel

from moeops._handles import Handle

from .._bypass import is_chosen, warn_if_bypassed
from .._modules import is_experts


def _on_choice(model: torch.nn.Module, choice: object) -> None:
    warn_if_bypassed(model, choice)
    if is_chosen(choice):
        # Now, because a compiled first call would be too late for its graph to serve other layers.
        for module in filter(is_experts, model.modules()):
            vars(module).setdefault("moeops_handle", Handle(module))


def register() -> None:
    post_init: Any = PreTrainedModel.post_init
    choose = PreTrainedModel.set_experts_implementation

    @functools.wraps(post_init)
    def watched_post_init(self: Any, *args: Any, **kwargs: Any) -> None:
        post_init(self, *args, **kwargs)
        _on_choice(self, self.config._experts_implementation)

    @functools.wraps(choose)
    def watched_choose(self: Any, experts_implementation: Any) -> None:
        choose(self, experts_implementation)
        _on_choice(self, experts_implementation)

    PreTrainedModel.post_init = watched_post_init  # type: ignore[method-assign]
    PreTrainedModel.set_experts_implementation = watched_choose  # type: ignore[method-assign]
