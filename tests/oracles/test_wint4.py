"""The WINT4 layout against Paddle's `weight_quantize`.

Paddle has no decoder for the CPU, so it is given weights that 4 bits hold exactly, and they have to
come back.
"""

import ml_dtypes
import moeops
import numpy as np
import paddle
import pytest
from numpy.testing import assert_array_equal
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
    return moeops.Weight("wint4", data, super_scale=scales.view(dtype))


@pytest.mark.parametrize("shape", [(1, 16, 64), (3, 48, 192), (2, 208, 1088)], ids=str)
@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("arch", [75, 80, 86, 89, 90, 100])
def test_decodes_the_weights_that_paddle_was_given(arch, dtype, shape):
    weights = exact_weights(*shape)
    weight = quantized(weights, np.dtype(dtype).name, arch)
    assert_array_equal(moeops.dequantize(weight, dtype=np.float32), weights, strict=True)
