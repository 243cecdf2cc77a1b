"""Packs mapped experts a little at a time, so that the files and the copies are never both held."""

from collections.abc import Callable, Iterator, Mapping

import torch

from moeops import Weight
from moeops._call import Call
from moeops._weights import pack_together, with_own_bias

from .._quantized import by_bank, by_name
from .._views import some_experts

_STEPS = 32
_LEAST_STEP = 1 << 20


def packed(weights: Mapping[str, Weight]) -> dict[str, Weight]:
    """Even a bias would keep the whole file mapped."""
    call = Call("moe_pack")
    copies = pack_together(call, list(weights.values()))
    return {name: with_own_bias(call, weight) for name, weight in zip(weights, copies, strict=True)}


def gains_from_packing(weight: Weight) -> bool:
    """Packing FP8 and floats only copies them, unless they are transposed."""
    return weight.format not in ("dense", "fp8") or torch.as_tensor(weight.data).stride(-1) != 1


def step_for(total_bytes: int) -> int:
    return max(total_bytes // _STEPS, _LEAST_STEP)


def pack_in_steps(
    weights: Mapping[str, Weight], step: int, release: Callable[[], None]
) -> dict[str, Weight]:
    """Calls `release` after about every `step` bytes."""
    banks = [part for bank in by_bank(weights) for part in _cut(bank, step)]
    done: dict[str, Weight] = {}
    for run in _runs(by_name(banks), step):
        done |= packed(run)
        release()
    return done


def _cut(bank: dict[str, Weight], step: int) -> list[dict[str, Weight]]:
    """In a model of few layers, one stacked weight is a large share of the whole."""
    largest = max(weight.nbytes for weight in bank.values())
    if bank["down"].data.ndim == 2 or largest <= 2 * step:
        return [bank]
    count = bank["down"].data.shape[0]
    each = max(count * step // largest, 1)
    return [
        {field: some_experts(weight, start, start + each) for field, weight in bank.items()}
        for start in range(0, count, each)
    ]


def _runs(weights: Mapping[str, Weight], step: int) -> Iterator[dict[str, Weight]]:
    run: dict[str, Weight] = {}
    size = 0
    for name, weight in weights.items():
        if run and size + weight.nbytes > step:
            yield run
            run, size = {}, 0
        run[name] = weight
        size += weight.nbytes
    yield run
