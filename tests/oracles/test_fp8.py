"""Both fp8 types against `ml_dtypes`, through `convert` and through the KV cache."""

import ml_dtypes
import moeops
import numpy as np
import pytest
from bits import assert_same_bits, widened
from numpy.testing import assert_array_equal

pytestmark = pytest.mark.parametrize("fp8", [ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2])

BF16 = ml_dtypes.bfloat16
ROW = 64


def every(dtype):
    size = np.dtype(dtype).itemsize
    return np.arange(256**size).astype(f"u{size}").view(dtype)


def encoded(values, fp8):
    """The clip changes nothing in range. Beyond it we saturate, and `ml_dtypes` does not."""
    largest = float(ml_dtypes.finfo(fp8).max)
    return np.clip(widened(values), -largest, largest).astype(fp8)


@pytest.mark.parametrize("source", [BF16, np.float16])
def test_convert_encodes_every_16_bit_value(fp8, source):
    assert_same_bits(moeops.convert(every(source), fp8), encoded(every(source), fp8))


def test_convert_rounds_f32_beside_every_tie(fp8):
    """Each tie is a bf16 value, so a detour through 16 bits would round its neighbours twice."""
    bits = widened(every(BF16)).view(np.uint32)
    values = np.stack([bits - 1, bits + 1]).view(np.float32)
    assert_same_bits(moeops.convert(values, fp8), encoded(values, fp8))


@pytest.mark.parametrize("target", [np.float32, BF16, np.float16])
def test_convert_decodes_every_byte(fp8, target):
    assert_same_bits(moeops.convert(every(fp8), target), widened(every(fp8)).astype(target))


def cached(fp8, kv, scale, v=None):
    """Both caches after storing rows of one head, with a rotation by zero."""
    rows = len(kv)
    k_cache, v_cache = np.zeros((2, 1, 1, rows, ROW), fp8)
    moeops.kv_rmsnorm_rope_cache(
        kv=kv[None, None],
        v=None if v is None else v[None, None],
        gamma=np.ones(ROW, np.float32),
        epsilon=1e-6,
        cos=np.ones(ROW, np.float32),
        sin=np.zeros(ROW, np.float32),
        rope_style="half",
        index=np.arange(rows)[None],
        k_scale=scale,
        v_scale=scale,
        k_cache=k_cache,
        v_cache=v_cache,
    )
    return k_cache[0, 0], v_cache[0, 0]


@pytest.fixture(params=["one", "by channel"])
def scale(request):
    if request.param == "one":
        return np.ones(1, np.float32)
    return np.random.default_rng(1).uniform(0.1, 1, ROW).astype(np.float32)


def test_v_cache_stores_every_bf16(fp8, scale):
    rows = every(BF16).reshape(-1, ROW)
    _, v_cache = cached(fp8, np.ones_like(rows), scale, v=rows)
    with np.errstate(invalid="ignore"):
        assert_same_bits(v_cache, encoded(widened(rows) * scale, fp8))


def test_k_cache_stores_every_finite_bf16(fp8, scale):
    """RoPE would spread the others, as infinity times zero is NaN."""
    rows = every(BF16)[np.isfinite(widened(every(BF16)))].reshape(-1, ROW)
    k_cache, _ = cached(fp8, np.hstack([np.ones_like(rows), rows]), scale)
    # By value, since RoPE's sum can turn -0 into 0.
    assert_array_equal(widened(k_cache), widened(encoded(widened(rows) * scale, fp8)))
