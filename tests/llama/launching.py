"""Runs commands under the launcher: the package's, unless $MOEOPS_LLAMA_LAUNCHER names another."""

import os
import subprocess
import sysconfig
from pathlib import Path

import numpy as np
from models import VOCABULARY

LAUNCHER = Path(
    os.environ.get("MOEOPS_LLAMA_LAUNCHER", f"{sysconfig.get_path('scripts')}/moeops-llama")
)


def run(*command, status=0, **environment):
    """Returns stdout, and our lines of stderr."""
    done = subprocess.run(command, capture_output=True, env=os.environ | environment, timeout=300)
    log = done.stderr.decode(errors="replace")
    assert done.returncode == status, done.stdout.decode(errors="replace")[-2000:] + log[-4000:]
    return done.stdout, [line[line.find("moeops") :] for line in log.splitlines() if ours(line)]


def ours(line):
    return "moeops: " in line or line.startswith("moeops-llama: ")


def errors(found, wanted):
    """The relative error of each token's logits."""
    found, wanted = (np.frombuffer(b, np.float32).reshape(-1, VOCABULARY) for b in (found, wanted))
    assert len(wanted) >= 40
    return np.linalg.norm(found - wanted, axis=1) / np.linalg.norm(wanted, axis=1)


def assert_close(found, wanted):
    """For quantized weights, where each side rounds activations its own way."""
    assert 0 < errors(found, wanted).max() < 0.04
