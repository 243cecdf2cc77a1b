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
