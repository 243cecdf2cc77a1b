"""Warns when a model is asked to use moeops, and will run its own code for the experts.

transformers accepts any registered name for any model, and offers no hook at which to object. So
the two methods that every choice passes through are wrapped.
"""

import functools
import warnings
from typing import Any

import torch
from transformers import PreTrainedModel

from ._families import BLOCKS, IMPLEMENTATION
from ._modules import is_experts


class BypassWarning(UserWarning):
    """experts_implementation is "moeops", but the model's experts do not run through it."""


def _is_moe(module: torch.nn.Module) -> bool:
    return "experts" in module._modules or type(module).__name__.lower().endswith("moe")


def warn_if_bypassed(model: torch.nn.Module, choice: object) -> None:
    """`choice` is a name, or a dict of them by sub-model."""
    if IMPLEMENTATION not in (choice.values() if isinstance(choice, dict) else [choice]):
        return
    block = next(filter(_is_moe, model.modules()), None)
    if block is None or any(map(is_experts, model.modules())):
        return
    advice = (
        "To run it through moeops, use moeops.transformers.load_model or quantize_experts."
        if type(block) in BLOCKS
        else "moeops cannot run this family."
    )
    warnings.warn(
        f"{type(block).__name__} does not use transformers' ExpertsInterface, so "
        f'experts_implementation="{IMPLEMENTATION}" has no effect on it. {advice}',
        BypassWarning,
        stacklevel=1,  # One place, so that a model and those inside it give one warning in all.
    )


def register() -> None:
    post_init, choose = PreTrainedModel.post_init, PreTrainedModel.set_experts_implementation

    @functools.wraps(post_init)
    def checked_post_init(self: Any, *args: Any, **kwargs: Any) -> None:
        post_init(self, *args, **kwargs)
        warn_if_bypassed(self, self.config._experts_implementation)

    @functools.wraps(choose)
    def checked_choose(self: Any, experts_implementation: Any) -> None:
        choose(self, experts_implementation)
        warn_if_bypassed(self, experts_implementation)

    PreTrainedModel.post_init = checked_post_init  # type: ignore[method-assign]
    PreTrainedModel.set_experts_implementation = checked_choose  # type: ignore[method-assign]
