"""Runs a model on several batches in step, so that each layer is needed only once.

Each batch has a greenlet, which waits at an experts module until the others have caught up.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any, NamedTuple

import torch
from greenlet import getcurrent, greenlet  # type: ignore[import-untyped]

from .._modules import ExpertsModule


class Routed(NamedTuple):
    """The arguments of an experts module."""

    hidden_states: torch.Tensor
    top_k_index: torch.Tensor
    top_k_weights: torch.Tensor

    def to_expert(self, expert: int) -> tuple[torch.Tensor, torch.Tensor]:
        """Its tokens [T, H] and their router weights [T, 1], in f32."""
        tokens, slots = torch.where(self.top_k_index == expert)
        return self.hidden_states[tokens].float(), self.top_k_weights[tokens, slots, None].float()

    def through(self, module: ExpertsModule) -> torch.Tensor:
        out: torch.Tensor = type(module).forward(module, *self)
        return out


class EnoughError(Exception):
    """Raised by an observer that has no use for the later layers."""


@contextmanager
def evaluating(model: torch.nn.Module) -> Iterator[None]:
    with ExitStack() as undo, torch.no_grad(), torch.autocast("cpu", enabled=False):
        for part in model.modules():
            undo.callback(setattr, part, "training", part.training)
        model.eval()
        yield


def in_step(
    model: torch.nn.Module,
    modules: Mapping[str, ExpertsModule],
    runs: Sequence[Callable[[], object]],
    layer: Callable[[str, dict[int, Routed]], dict[int, torch.Tensor]],
) -> None:
    """Each of `runs` calls the model, which is in eval mode, and they end in order.

    `layer` stands in for the modules. It gets one's name and its arguments in each run, by the
    run's number, and returns the outputs.
    """
    driver = getcurrent()

    def wait(name: str, *args: Any, **kwargs: Any) -> Any:
        return driver.switch(name, Routed(*args, **kwargs))

    with evaluating(model), ExitStack() as undo:
        for name, module in modules.items():
            undo.callback(_set_forward, module, vars(module).get("forward"))
            _set_forward(module, partial(wait, name))
        tasks = [greenlet(run) for run in runs]
        waiting: dict[int, tuple[str, Routed]] = {}

        def advance(number: int, *output: torch.Tensor) -> None:
            waiting[number] = tasks[number].switch(*output)
            if tasks[number].dead:
                del waiting[number]

        try:
            for number in range(len(tasks)):
                advance(number)
            while waiting:
                name, _ = next(iter(waiting.values()))
                outputs = layer(
                    name, {n: call[1] for n, call in waiting.items() if call[0] == name}
                )
                for number in sorted(outputs):
                    advance(number, outputs.pop(number))
        finally:
            for task in tasks:
                task.throw()


def observe(
    model: torch.nn.Module,
    modules: Mapping[str, ExpertsModule],
    batches: Sequence[torch.Tensor],
    observer: Callable[[str, Routed], torch.Tensor | None],
) -> None:
    """Calls `observer` with a module's name and all the batches' tokens, just before it runs.

    If that returns the module's output, the module does not run.
    """

    def layer(name: str, calls: dict[int, Routed]) -> dict[int, torch.Tensor]:
        out = observer(name, Routed(*map(torch.cat, zip(*calls.values(), strict=True))))
        if out is None:
            return {number: call.through(modules[name]) for number, call in calls.items()}
        lengths = [len(call.hidden_states) for call in calls.values()]
        return dict(zip(calls, out.split(lengths), strict=True))

    body = getattr(model, "base_model", model)  # the logits are not needed
    runs = [partial(body, input_ids=batch, use_cache=False) for batch in batches]
    with suppress(EnoughError):
        in_step(model, modules, runs, layer)


def _set_forward(module: ExpertsModule, forward: object) -> None:
    if forward is None:
        del module.forward
    else:
        module.forward = forward
