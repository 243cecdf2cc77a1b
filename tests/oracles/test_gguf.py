"""The GGUF formats against the `gguf` package."""

import gguf
import moeops
import numpy as np
import pytest
from bits import assert_same_bits


def row_bytes(name, k):
    inputs, length = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]]
    return k // inputs * length


def decoded(name, data):
    with np.errstate(over="ignore", invalid="ignore"):
        return gguf.dequantize(data, gguf.GGMLQuantizationType[name])


def relative_error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize("name", ["Q8_0", "Q4_0", "Q4_K", "Q6_K", "MXFP4"])
def test_decodes_the_same_bits(name):
    """Random bytes, so the scales include subnormals and NaNs, and every MXFP4 exponent."""
    data = np.random.default_rng(1).integers(0, 256, (3, 301, row_bytes(name, 1280)), np.uint8)
    wanted = decoded(name, data)
    assert np.isfinite(wanted).mean() > 0.9
    assert_same_bits(moeops.dequantize(moeops.Weight(name, data), dtype=np.float32), wanted)


@pytest.mark.parametrize("deviation", [1e-5, 0.02, 100])
@pytest.mark.parametrize("name", ["Q8_0", "Q4_0"])
def test_quantizes_at_least_as_well(name, deviation):
    source = np.random.default_rng(2).normal(0, deviation, (2, 67, 416)).astype(np.float32)
    ours = moeops.quantize(source, name).data
    theirs = gguf.quantize(source, gguf.GGMLQuantizationType[name])
    error = relative_error(decoded(name, ours), source)
    assert error <= relative_error(decoded(name, theirs), source) < 0.1
