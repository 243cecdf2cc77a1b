"""The GGUF formats against the `gguf` package, or against ggml where that lacks one."""

from pathlib import Path

import ggml_library
import gguf
import grids
import moeops
import numpy as np
import pytest
from bits import assert_same_bits

NAMES = ["Q8_0", "Q4_0", "Q4_K", "Q6_K", "MXFP4"]
NAMES += ["Q5_K", "Q5_0", "Q5_1", "Q4_1", "IQ4_NL", "IQ4_XS", "Q2_K", "Q3_K"]
NAMES += ["IQ3_S", "IQ3_XXS", "IQ2_S", "IQ2_XS", "IQ2_XXS", "IQ1_S", "IQ1_M"]
NAMES += ["TQ1_0", "TQ2_0", "NVFP4", *ggml_library.TYPES]


def block_of(name):
    if name in ggml_library.TYPES:
        return ggml_library.block_of(name)
    return gguf.GGML_QUANT_SIZES[gguf.GGMLQuantizationType[name]]


def row_bytes(name, k):
    inputs, length = block_of(name)
    return k // inputs * length


def decoded(name, data):
    if name in ggml_library.TYPES:
        return ggml_library.decoded(name, data)
    with np.errstate(over="ignore", invalid="ignore"):
        return gguf.dequantize(data, gguf.GGMLQuantizationType[name])


def test_the_grids_are_those_of_the_package():
    assert (Path(__file__).parents[2] / "src/kernels/grids.c").read_text() == grids.source()


def relative_error(got, wanted):
    return np.linalg.norm(got - wanted) / np.linalg.norm(wanted)


@pytest.mark.parametrize("name", NAMES)
def test_decodes_the_same_bits(name, prepare):
    """Random bytes, so the scales include subnormals and NaNs, and every MXFP4 exponent."""
    data = np.random.default_rng(1).integers(0, 256, (3, 301, row_bytes(name, 1280)), np.uint8)
    wanted = decoded(name, data)
    assert np.isfinite(wanted).mean() > 0.9
    assert_same_bits(
        moeops.dequantize(prepare(moeops.Weight(name, data)), dtype=np.float32), wanted
    )


def moderate_rows(name, n, k):
    """Random blocks, less those whose scales would overflow, underflow or spread NaN in a sum."""
    inputs, length = block_of(name)
    count = n * k // inputs
    blocks = np.random.default_rng(3).integers(0, 256, (2 * count, length), np.uint8)
    largest = np.abs(decoded(name, blocks)).max(axis=1)
    return blocks[(largest > 1e-30) & (largest < 1e30)][:count].reshape(n, -1)


@pytest.mark.parametrize("precision", ["fast", "exact"])
@pytest.mark.parametrize("name", NAMES)
def test_kernels_read_the_same_weights(name, precision, prepare):
    """`up` is the identity, so token i reaches `down` as a single 1, and picks out input i."""
    k = 512
    data = moderate_rows(name, k, k)
    wanted = decoded(name, data).T
    # One part in a million of the largest among the 32 weights around each.
    slack = 1e-6 * np.abs(wanted).reshape(-1, 32, k).max(axis=1).repeat(32, axis=0)
    x = np.eye(k, dtype=np.float32)
    down = prepare(moeops.Weight(name, data))
    experts = moeops.Experts(moeops.Bank(up=x, down=down), activation="relu2")
    ids = np.zeros((k, 1), np.int32)
    # All at once for the tile, and then 1, 2, 3 and 4 at a time for the fused kernels.
    for cuts in ([], [i for i in range(1, k) if i % 10 in (0, 1, 3, 6)]):
        batches = zip(np.split(x, cuts), np.split(ids, cuts), strict=True)
        got = np.vstack([moeops.layer(experts, *batch, precision=precision) for batch in batches])
        np.testing.assert_array_less(np.abs(got - wanted), slack + np.finfo(np.float32).tiny)


@pytest.mark.parametrize("deviation", [1e-5, 0.02, 100])
@pytest.mark.parametrize("name", ["Q8_0", "Q4_0"])
def test_quantizes_at_least_as_well(name, deviation):
    source = np.random.default_rng(2).normal(0, deviation, (2, 67, 416)).astype(np.float32)
    ours = moeops.quantize(source, name).data
    theirs = gguf.quantize(source, gguf.GGMLQuantizationType[name])
    error = relative_error(decoded(name, ours), source)
    assert error <= relative_error(decoded(name, theirs), source) < 0.1
