"""What the tests of the core package share."""

import contextlib
import os
import subprocess
import sys
import textwrap

import moeops
import numpy as np
import pytest
import torch

# Runs a test twice, with `array` making NumPy arrays and then PyTorch tensors.
both_libraries = pytest.mark.parametrize(
    "array",
    [
        lambda values, dtype=None: np.array(values, dtype),
        lambda *given: torch.tensor(np.array(*given)),
    ],
    ids=["numpy", "torch"],
)


def normal(*shape, seed=0):
    """Rows of about unit length, so that a projection keeps its input's variance."""
    values = np.random.default_rng([seed, *shape]).standard_normal(shape)
    return (values / np.sqrt(max(shape[-1], 1))).astype(np.float32)


# The bytes of a row of 256 inputs.
_GGUF = {"q8_0": 8 * 34, "q4_0": 8 * 18, "q4_k": 144, "q6_k": 210, "mxfp4": 8 * 17}
_GGUF |= {"q2_k": 84, "q3_k": 110, "q5_k": 176, "iq4_xs": 136, "iq4_nl": 8 * 18}
_GGUF |= {"q4_1": 8 * 20, "q5_0": 8 * 22, "q5_1": 8 * 24}
_GGUF |= {"iq3_s": 110, "iq3_xxs": 98, "iq2_s": 82, "iq2_xs": 74, "iq2_xxs": 66, "iq1_s": 50}
_GGUF |= {"iq1_m": 56, "tq1_0": 54, "tq2_0": 66, "nvfp4": 4 * 36, "q1_0": 2 * 18, "q2_0": 4 * 18}
_GGUF |= {"f8_e4m3": 256}
FORMATS = ["dense", "wint2", "wint2_cutlass", "wint4", *_GGUF]


def random_weight(array, format, experts):
    """N = 24 and K = 256, with a bias. `experts` is (E,) or ()."""

    def codes(*shape):
        return np.random.default_rng(0).integers(0, 256, (*experts, *shape), np.uint8)

    scale = normal(*experts, 24, seed=1)
    if format == "dense":
        parts = {"data": normal(*experts, 24, 256).astype(np.float16)}
    elif format == "wint4":
        parts = {"data": codes(12, 256).view(np.int8), "super_scale": scale.astype(np.float16)}
    elif format in _GGUF:
        parts = {"data": codes(24, _GGUF[format])}
    else:
        parts = moeops.quantize(normal(*experts, 24, 256), "wint2").arrays
    return moeops.Weight(format, **{n: array(a) for n, a in {**parts, "bias": scale}.items()})


def assert_same_weight(actual, expected):
    assert (actual.format, actual.arrays.keys()) == (expected.format, expected.arrays.keys())
    for name, wanted in expected.arrays.items():
        assert type(actual.arrays[name]) is type(wanted)
        np.testing.assert_array_equal(actual.arrays[name], wanted, strict=True)


def hand_made(array):
    """Expert 0 gives (silu(10 x0) x1, 0), and expert 1 gives (0, silu(10 x1) x0).

    In float32 silu(20) is 20 and silu(30) is 30, so x = (2, 3) gives (60, 0) and (0, 60).
    """
    gate_up = array([[[10, 0], [0, 1]], [[0, 10], [1, 0]]], "float32")
    return moeops.Bank(gate_up=gate_up, down=array([[[1], [0]], [[0], [1]]], "float32"))


@contextlib.contextmanager
def refused(status, message):
    with pytest.raises(moeops.MoeError, match=message) as caught:
        yield
    assert caught.value.status == f"MOE_ERR_{status}"


def run_python(script, **environment):
    """What a fresh interpreter prints."""
    done = subprocess.run(
        [sys.executable, "-I", "-c", textwrap.dedent(script)],
        env=os.environ | environment,
        capture_output=True,
        text=True,
        timeout=120,
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()
