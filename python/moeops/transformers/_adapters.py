"""Refuses PEFT adapters on the experts, whose weights the library would not see."""

from collections.abc import Iterable

import torch


def _refusal(name: str) -> NotImplementedError:
    return NotImplementedError(
        f"moeops cannot run {name}: it has a PEFT adapter. Merge the adapter first, with "
        "model = model.merge_and_unload()"
    )


def check_running(module: torch.nn.Module) -> None:
    """During a forward pass, PEFT applies an unmerged adapter as a parametrization."""
    if any(type(part).__module__.startswith("peft.") for part in module.modules()):
        raise _refusal(torch.nn.utils.parametrize.type_before_parametrizations(module).__name__)


def check_idle(model: torch.nn.Module, owners: Iterable[torch.nn.Module], *, merged: bool) -> None:
    """Between passes, it is a wrapper round the parameters' owner. `merged` lets merged ones by."""
    owners = set(owners)
    for name, wrapper in model.named_modules():
        if not hasattr(type(wrapper), "get_base_layer") or (merged and wrapper.merged):
            continue
        if not owners.isdisjoint(wrapper.modules()):
            raise _refusal(name)
