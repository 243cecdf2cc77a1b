"""`masked_scatter` against the ops of that name in PyTorch and Paddle."""

import moeops
import numpy as np
import paddle
import pytest
import torch
from numpy.testing import assert_array_equal

# The shapes of x and of the mask.
SHAPES = [
    ((), ()),
    ((3, 0), (3, 0)),
    ((1001,), (1001,)),
    ((50, 3), ()),
    ((50, 3), (3,)),
    ((50, 3), (50, 1)),
    ((6, 8, 9, 18), (6, 1, 9, 1)),
    ((6, 8, 9, 18), (8, 1, 18)),
    # The mask stretches x, or each stretches the other.
    ((120,), (300, 120)),
    ((300, 1), (300, 40)),
    ((5, 1, 33), (7, 1)),
    # Large enough for threads: single elements, and whole rows.
    ((301, 517), (301, 517)),
    ((2, 150, 520), (2, 150, 1)),
]
DTYPES = ["bool", "uint8", "float16", "int32", "float32", "float64"]


def with_torch(*arrays):
    return torch.masked_scatter(*map(torch.from_numpy, arrays)).numpy()


def with_paddle(*arrays):
    return paddle.masked_scatter(*map(paddle.to_tensor, arrays)).numpy()


def inputs(x_shape, mask_shape, dtype, density):
    """There are always values to spare."""
    rng = np.random.default_rng(1)
    size = np.prod(np.broadcast_shapes(x_shape, mask_shape), dtype=int)
    top = 2 if dtype == "bool" else 256
    x = np.asarray(rng.integers(top, size=x_shape), dtype)
    values = rng.integers(top, size=(size // 3 + 1, 3)).astype(dtype)
    return x, np.asarray(rng.random(mask_shape) < density), values


@pytest.mark.parametrize("shapes", SHAPES, ids=str)
@pytest.mark.parametrize(
    ("oracle", "dtype"),
    [(with_torch, dtype) for dtype in DTYPES]
    + [(with_paddle, dtype) for dtype in ["int32", "float32", "float64"]],
)
def test_broadcasts(oracle, dtype, shapes):
    for density in 0, 0.03, 0.5, 1:
        arrays = inputs(*shapes, dtype, density)
        assert_array_equal(moeops.masked_scatter(*arrays), oracle(*arrays), strict=True)


@pytest.mark.parametrize("oracle", [with_torch, with_paddle])
def test_walks_transposed_inputs_in_logical_order(oracle):
    arrays = [array.T for array in inputs((40, 9, 33), (40, 1, 33), "float32", 0.5)]
    assert_array_equal(moeops.masked_scatter(*arrays), oracle(*arrays), strict=True)


def test_splices_bf16_rows_in_place():
    torch.manual_seed(2)
    prompt = torch.randn(2, 150, 520).bfloat16()
    mask = torch.rand(2, 150, 1) < 0.4
    patches = torch.randn(int(mask.sum()), 520).bfloat16()
    wanted = prompt.masked_scatter(mask, patches)
    moeops.masked_scatter(prompt, mask, patches, out=prompt)
    assert torch.equal(prompt, wanted)


def test_refuses_one_value_too_few_as_pytorch_does():
    arrays = np.zeros((2, 3), np.float32), np.array([False, True, True]), np.ones(3, np.float32)
    with pytest.raises(RuntimeError, match="Number of elements of source"):
        with_torch(*arrays)
    with pytest.raises(moeops.MoeError, match="3 elements, but mask selects 4"):
        moeops.masked_scatter(*arrays)
