"""Other views of a weight's memory."""

import dataclasses
from collections.abc import Callable
from typing import Any

from moeops import Weight

from ._mapped import unsupported


def _change(weight: Weight, view: Callable[[Any], Any], *fields: str) -> Weight:
    arrays = weight.arrays
    return dataclasses.replace(weight, **{f: view(arrays[f]) for f in fields if f in arrays})


def some_experts(weight: Weight, start: int, stop: int) -> Weight:
    by_expert = weight.arrays.keys() - {"input_signs"}
    return _change(weight, lambda array: array[start:stop], *by_expert)


def transposed(weight: Weight) -> Weight:
    """Only for floats and FP8: the other formats themselves say which axis is the inputs'."""
    if weight.format not in ("dense", "fp8"):
        return weight
    weight = _change(weight, lambda array: array.mT, "data", "scales")
    return dataclasses.replace(
        weight, group_inputs=weight.group_outputs, group_outputs=weight.group_inputs
    )


def deinterleaved(weight: Weight, name: str = "a weight") -> tuple[Weight, Weight]:
    """Its even outputs and its odd ones, which are gate and up in GPT-OSS. Errors give `name`."""
    return _every_other(name, weight, 0), _every_other(name, weight, 1)


def _every_other(name: str, weight: Weight, first: int) -> Weight:
    block = 1
    if weight.format == "fp8" and weight.scales is not None:
        block = weight.group_outputs or weight.data.shape[-2] // weight.scales.shape[-2]
    if weight.zeros is not None or (block > 1 and block % 2):
        raise unsupported(f"{weight.format.upper()} whose gate and up outputs alternate ({name})")
    by_row = ["data", "scales"] if block == 1 else ["data"]
    by_column = ["bias", "super_scale"]
    (by_row if weight.format == "nvfp4_planar" else by_column).append("local_scale")
    weight = _change(weight, lambda array: array[..., first::2, :], *by_row)
    weight = _change(weight, lambda array: array[..., first::2], *by_column)
    return weight if block == 1 else dataclasses.replace(weight, group_outputs=block // 2)
