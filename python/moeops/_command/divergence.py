"""Measures how far quantized layers move a model's predictions."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch

from moeops import storage
from moeops.transformers._modules import ExpertsModule
from moeops.transformers._progress import progress
from moeops.transformers._quantized import QuantizedWeights, quantized_weights
from moeops.transformers.load.experts_file import by_module
from moeops.transformers.quantize.observe import Routed, in_step

from .source import Source

# The files that stand in for some of the experts modules, by the modules' names.
Variant = Mapping[str, Path]

PROBE_WINDOWS, PROBE_LENGTH = 2, 128
PROBES_TOGETHER = 32


def measure(source: Source, batches: Sequence[torch.Tensor], variant: Variant) -> torch.Tensor:
    """Each token's KL(original || variant), in nats, less the first of each window."""
    with progress("Measuring", len(source.modules), "layer") as bar:
        return _divergences(source, batches, [variant], bar)[0]


def harms(source: Source, batches: Sequence[torch.Tensor], layers: Variant) -> dict[str, float]:
    """The mean divergence that each layer causes alone."""
    variants = [{name: path} for name, path in layers.items()]
    starts = range(0, len(variants), PROBES_TOGETHER)
    length = min(PROBE_LENGTH, *(batch.shape[1] for batch in batches))
    probe = torch.cat([batch[:, :length] for batch in batches])
    probe = probe[:: -(-len(probe) // PROBE_WINDOWS)]
    results: list[torch.Tensor] = []
    with progress("Ranking the layers", len(starts) * len(source.modules), "layer") as bar:
        for start in starts:
            results += _divergences(source, [probe], variants[start : start + PROBES_TOGETHER], bar)
    return {name: float(result.mean()) for name, result in zip(layers, results, strict=True)}


def _divergences(
    source: Source, batches: Sequence[torch.Tensor], variants: Sequence[Variant], bar: Any
) -> list[torch.Tensor]:
    """Each batch runs in the original, and then in each variant."""
    group = 1 + len(variants)
    original: list[torch.Tensor] = []
    results: list[list[torch.Tensor]] = [[] for _ in variants]

    def run(batch: torch.Tensor, variant: int) -> None:
        if variant < 0:
            original.clear()
        logits = source.model(input_ids=batch, use_cache=False).logits[:, 1:]
        if variant < 0:
            original[:] = [logits]
        else:
            for before, after in zip(original[0], logits, strict=True):
                results[variant] += map(_divergence, before, after)

    def layer(name: str, calls: dict[int, Routed]) -> dict[int, torch.Tensor]:
        module, outputs = source.modules[name], {}
        for number, call in calls.items():
            first = number - number % group
            if path := [{}, *variants][number % group].get(name):
                with _standing_in(name, module, path):
                    outputs[number] = call.through(module)
            elif first in outputs and all(map(torch.equal, call, calls[first])):
                outputs[number] = outputs[first].clone()
            else:
                outputs[number] = call.through(module)
        source.files.release()
        bar.update()
        return outputs

    runs = [partial(run, batch, i) for batch in batches for i in range(-1, len(variants))]
    in_step(source.model, source.modules, runs, layer)
    divergences = [torch.stack(result) for result in results]
    if not all(each.isfinite().all() for each in divergences):
        raise ValueError("the model's logits are not finite")
    return divergences


def _divergence(before: torch.Tensor, after: torch.Tensor) -> torch.Tensor:
    p, q = before.double().log_softmax(0), after.double().log_softmax(0)
    return p.exp() @ (p - q).masked_fill_(p.isneginf(), 0)


@contextmanager
def _standing_in(name: str, module: ExpertsModule, path: Path) -> Iterator[None]:
    own: Any = quantized_weights(module)
    weights = by_module({name: module}, storage.load(path, verify=False).weights)
    QuantizedWeights(module, weights[name], {}).attach(module)
    try:
        yield
    finally:
        own.attach(module)
