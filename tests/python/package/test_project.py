"""project."""

import moeops
import numpy as np
import pytest
from moeops import Weight
from package_support import both_libraries, normal, refused

both_layouts = pytest.mark.parametrize(
    "prepare", [lambda w: w, moeops.pack], ids=["plain", "packed"]
)


def two_experts(array):
    """Expert 0 gives (a, b, a + b), and expert 1 gives (2a, 0, -b) + (10, 20, 30)."""
    data = array([[[1, 0], [0, 1], [1, 1]], [[2, 0], [0, 0], [0, -1]]], "float32")
    return Weight("dense", data, bias=array([[0, 0, 0], [10, 20, 30]], "float32"))


@both_libraries
@both_layouts
def test_routed(array, prepare):
    weight, ids = prepare(two_experts(array)), array([[1, -1, 0]])
    x = array([[2, 3]], "float16")
    out = moeops.project(weight, x, ids)
    assert (type(out), out.dtype) == (type(x), x.dtype)
    assert out.tolist() == [[[14, 20, 27], [0, 0, 0], [2, 3, 5]]]
    assert moeops.project(weight, array([[[2, 3], [1, 1], [4, 5]]], "f4"), ids, out=out) is out
    assert out.tolist() == [[[14, 20, 27], [0, 0, 0], [4, 5, 9]]]


@both_libraries
@both_layouts
def test_one_expert_needs_no_ids(array, prepare):
    weight = prepare(two_experts(array).data[0])
    assert moeops.project(weight, array([[2, 3], [4, 5]], "f4")).tolist() == [[2, 3, 5], [4, 5, 9]]


@both_layouts
def test_precision(prepare):
    weight, x = moeops.quantize(normal(32, 256), "q4_0"), normal(5, 256)
    wanted = x.astype(np.float64) @ moeops.dequantize(weight).T
    fast, exact = (
        np.linalg.norm(moeops.project(prepare(weight), x, **how) - wanted) / np.linalg.norm(wanted)
        for how in ({}, {"precision": "exact"})
    )
    assert exact < 1e-5
    assert fast < 2e-2


def test_a_refusal_writes_nothing():
    weight, x, out = two_experts(np.array), np.float32([[2, 3]]), np.full((1, 1, 3), 7, np.float32)
    with refused("INDEX", r"moe_project: expert_ids\[0, 0\] is 2"):
        moeops.project(weight, x, np.array([[2]]), out=out)
    with refused("ARGUMENT", "expert_ids is required, since weight has 2 experts"):
        moeops.project(weight, x, out=out)
    with refused("SHAPE", "weight has 2 inputs"):
        moeops.project(weight, normal(1, 3), np.array([[0]]), out=out)
    with refused("SHAPE", "expert_ids has"):
        moeops.project(weight, x, np.array([0]))
    with refused("SHAPE", "^moe_project: weight.data has 19 bytes a row"):
        moeops.project(Weight("q4_0", np.zeros((2, 19), np.uint8)), x, out=out)
    with pytest.raises(TypeError, match="expert_ids is of type list"):
        moeops.project(weight, x, [[0]], out=out)
    assert out.tolist() == [[[7, 7, 7]]]
