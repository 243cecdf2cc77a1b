"""What the package does to its process: scratch memory, and signals."""

import signal
import subprocess
import sys
import textwrap
import tracemalloc

import moeops
import numpy as np
import pytest
from moeops import storage
from package_support import normal, refused


def test_scratch_is_reserved_kept_and_released():
    experts = moeops.Experts(moeops.Bank(gate_up=normal(2, 64, 64), down=normal(2, 64, 32)))
    moeops.release_scratch()
    assert moeops.scratch_bytes() == 0
    needed = moeops.layer_scratch_bytes(experts, 300, 2)
    moeops.reserve_scratch(needed)
    for threads in (1, None):
        moeops.set_num_threads(threads)
        moeops.layer(experts, normal(300, 64), np.tile([0, 1], (300, 1)))
        assert moeops.scratch_bytes() == needed > 300 * 64 * 4
    with refused("MEMORY", "cannot allocate"):
        moeops.reserve_scratch(2**62)
    moeops.release_scratch()
    assert moeops.scratch_bytes() == 0


@pytest.mark.parametrize("hessian", [None, np.eye(256, dtype=np.float32)], ids=["plain", "fed"])
def test_a_signal_ends_quantize(hessian):
    """The whole of it would take minutes, and its output is never touched."""
    source = np.broadcast_to(normal(1, 256), (2, 1 << 21, 256))

    def stop(*_):
        assert moeops.quantize(source[0, :1], "q8_0").shape == (1, 256)  # It may call, too.
        raise KeyboardInterrupt

    previous = signal.signal(signal.SIGALRM, stop)
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            moeops.quantize(source, "wint2", hessian=hessian)
    finally:
        signal.signal(signal.SIGALRM, previous)
    assert caught.value.__context__ is None


def test_a_killed_save_leaves_nothing(tmp_path):
    script = """
        import os, signal, sys, numpy, moeops.storage
        os.fsync = lambda _: signal.raise_signal(signal.SIGTERM)
        moeops.storage.save(sys.argv[1], {"a": moeops.Weight("dense", numpy.ones((4, 4), "f"))})
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script), tmp_path / "file"])
    assert (done.returncode, list(tmp_path.iterdir())) == (-signal.SIGTERM, [])


@pytest.mark.parametrize("unnamed_files", [True, False])
def test_a_read_only_file_is_not_replaced(tmp_path, monkeypatch, unnamed_files):
    if not unnamed_files:
        monkeypatch.delattr("os.O_TMPFILE")
    storage.save(tmp_path / "file", {}, {"first": "yes"})
    (tmp_path / "file").chmod(0o444)
    with pytest.raises(PermissionError, match="file: it is read-only"):
        storage.save(tmp_path / "file", {})
    assert storage.load(tmp_path / "file").notes == {"first": "yes"}
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(
    "call",
    [
        lambda many: moeops.expert_count(many, 4),
        lambda many: moeops.limit_capacity(many, np.ones(4, np.int32)),
        lambda many: moeops.limit_capacity(np.ones(4, np.int32), many),
        lambda many: moeops.token_unpermute(normal(1, 1), many, top_k=1),
    ],
)
def test_too_many_ids_are_refused_before_any_memory_is_taken(call):
    many = np.broadcast_to(np.int32(0), 2**31)
    tracemalloc.start()
    with refused("SHAPE", "has 2147483648 (slots|experts), but the limit is"):
        call(many)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 1 << 20
