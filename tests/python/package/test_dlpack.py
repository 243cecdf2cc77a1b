"""Arrays of other libraries."""

import moeops
import numpy as np
import pytest
import torch
from package_support import hand_made, refused


class Foreign:
    """It has DLPack's two methods, and nothing else."""

    def __init__(self, values, dtype=None):
        self.tensor = torch.as_tensor(values, dtype=getattr(torch, dtype) if dtype else None)

    def __dlpack__(self, **options):
        return self.tensor.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.tensor.__dlpack_device__()


class Older(Foreign):
    """From before DLPack had versions."""

    def __dlpack__(self, stream=None):
        return self.tensor.__dlpack__()


@pytest.mark.parametrize("kind", [Foreign, Older])
def test_weights_and_inputs(kind):
    """The experts give (60, 0) and (0, 60)."""
    experts = moeops.Experts(hand_made(kind))
    out = moeops.layer(experts, kind([[2.0, 3]]), kind([[0, 1]]), weights=kind([[0.75, 0.25]]))
    assert (type(out), out.tolist()) == (np.ndarray, [[45, 15]])
    weight = moeops.Weight("dense", kind([[1.0, 2]]), bias=kind([10.0]))
    assert moeops.project(weight, kind([[3.0, 4]])).tolist() == [[21]]


@pytest.mark.parametrize("kind", [Foreign, Older])
@pytest.mark.parametrize("dtype", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float16"])
def test_narrow_floats(kind, dtype):
    assert moeops.convert(kind([1.5, -3], dtype), "float32").tolist() == [1.5, -3]


def test_an_output_is_written_in_place():
    ids = Foreign([0, 0, 1])
    moeops.limit_capacity(ids, Foreign([1, 1]), out=ids)
    assert ids.tensor.tolist() == [0, -1, 1]


def test_what_cannot_be_exported_is_refused():
    with refused("UNSUPPORTED", "cannot read an array of type Foreign through DLPack"):
        moeops.convert(Foreign(torch.ones(2, requires_grad=True)), "float16")
