"""Runs commands under the launcher: the package's, unless $MOEOPS_LLAMA_LAUNCHER names another."""

import os
import socket
import subprocess
import sysconfig
import time
import urllib.request
from contextlib import contextmanager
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


LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def serving(command, health, log, **environment):
    """Runs a server, from when it answers at `health`."""
    with log.open("w") as file:
        process = subprocess.Popen(command, stderr=file, env=os.environ | environment)
    try:
        for _ in range(600):
            assert process.poll() is None
            try:
                LOCAL.open(health).close()
                break
            except OSError:
                time.sleep(0.1)
        yield
    finally:
        process.terminate()
        assert process.wait(60) == 0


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
