"""The GGUF formats against the `gguf` package. `.ci/run oracles` runs this."""

import gguf
import numpy as np
import pytest
from library import BACKENDS, dequantize, quantize

pytestmark = pytest.mark.parametrize("backend", BACKENDS)


def row_bytes(name, k):
    inputs, length = gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]]
    return k // inputs * length


def decoded(name, data):
    with np.errstate(over="ignore", invalid="ignore"):
        return gguf.dequantize(data, gguf.GGMLQuantizationType[name])


def bits(values):
    """Zeros keep their sign, but a NaN's sign and payload mean nothing."""
    return np.where(np.isnan(values), np.float32("nan"), values).view(np.uint32)


def relative_error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize("name", ["Q8_0", "Q4_0", "Q4_K", "Q6_K", "MXFP4"])
def test_decodes_the_same_bits(backend, name):
    """Random bytes, so the scales include subnormals and NaNs, and every MXFP4 exponent."""
    data = np.random.default_rng(1).integers(0, 256, (3, 301, row_bytes(name, 1280)), np.uint8)
    wanted = decoded(name, data)
    assert np.isfinite(wanted).mean() > 0.9
    np.testing.assert_array_equal(bits(dequantize(backend, name, data, 1280)), bits(wanted))


@pytest.mark.parametrize("deviation", [1e-5, 0.02, 100])
@pytest.mark.parametrize("name", ["Q8_0", "Q4_0"])
def test_quantizes_at_least_as_well(backend, name, deviation):
    source = np.random.default_rng(2).normal(0, deviation, (2, 67, 416)).astype(np.float32)
    ours = quantize(backend, name, source, row_bytes(name, 416))
    theirs = gguf.quantize(source, gguf.GGMLQuantizationType[name])
    error = relative_error(decoded(name, ours), source)
    assert error <= relative_error(decoded(name, theirs), source) < 0.1
