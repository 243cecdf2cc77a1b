"""Warns when a model is asked to use moeops, and will run its own code for the experts."""

import warnings

import torch

from ._families import BLOCKS, IMPLEMENTATION
from ._modules import is_experts


class BypassWarning(UserWarning):
    """experts_implementation is "moeops", but the model's experts do not run through it."""


def _is_moe(module: torch.nn.Module) -> bool:
    return "experts" in module._modules or type(module).__name__.lower().endswith("moe")


def is_chosen(choice: object) -> bool:
    """`choice` is a name, or a dict of them by sub-model."""
    return IMPLEMENTATION in (choice.values() if isinstance(choice, dict) else [choice])


def warn_if_bypassed(model: torch.nn.Module, choice: object) -> None:
    if not is_chosen(choice):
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
