"""The WINT4 layout against Paddle's `weight_quantize`.

Paddle has no decoder for the CPU, so it is given weights that 4 bits hold exactly, and they have to
come back.
"""

import ml_dtypes
import moeops
import numpy as np
import paddle
import pytest
from numpy.testing import assert_array_equal, assert_array_less
from paddle.nn.quant import weight_quantize


def exact_weights(experts, n, k):
    """Integers up to 7, which every column reaches, times a scale of four significant bits."""
    rng = np.random.default_rng(1)
    levels = rng.integers(-7, 8, (experts, n, k))
    peaks = rng.integers(k, size=(experts, n, 1))
    np.put_along_axis(levels, peaks, rng.choice([-7, 7], peaks.shape), axis=2)
    scales = np.ldexp(rng.integers(8, 16, peaks.shape), rng.integers(-12, 0, peaks.shape))
    return (levels * scales).astype(np.float32)


def quantized(weights, dtype, arch=80):
    sources = (paddle.to_tensor(expert.T.copy()).astype(dtype) for expert in weights)
    pairs = [weight_quantize(source, algo="weight_only_int4", arch=arch) for source in sources]
    data = np.stack([data.numpy() for data, _ in pairs])
    # Paddle hands bf16 to NumPy as uint16.
    scales = np.stack([scale.numpy() for _, scale in pairs])
    return moeops.Weight("wint4", data, super_scale=scales)


@pytest.mark.parametrize("shape", [(1, 16, 64), (3, 48, 192), (2, 208, 1088)], ids=str)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("arch", [75, 80, 86, 89, 90, 100])
def test_decodes_the_weights_that_paddle_was_given(arch, dtype, shape, prepare):
    weights = exact_weights(*shape)
    weight = prepare(quantized(weights, np.dtype(dtype).name, arch))
    assert_array_equal(moeops.dequantize(weight, dtype=np.float32), weights, strict=True)


@pytest.mark.parametrize("precision", ["fast", "exact"])
def test_kernels_read_the_same_weights(precision, prepare):
    """Token i is a single 1, and picks out input i of the second expert."""
    k = 320
    weights = exact_weights(2, 208, k)
    weight = prepare(quantized(weights, "float16"))
    wanted = weights[1].T
    # One part in a million of the largest in each column.
    slack = np.broadcast_to(1e-6 * np.abs(wanted).max(axis=0), wanted.shape)
    x, ids = np.eye(k, dtype=np.float32), np.ones((k, 1), np.int32)
    # All at once for the tile, and then 1, 2, 3 and 4 at a time for the fused kernels.
    for cuts in ([], [i for i in range(1, k) if i % 10 in (0, 1, 3, 6)]):
        batches = zip(np.split(x, cuts), np.split(ids, cuts), strict=True)
        got = np.vstack([moeops.project(weight, *batch, precision=precision) for batch in batches])
        assert_array_less(np.abs(got[:, 0] - wanted), slack)
