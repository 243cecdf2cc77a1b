"""Threads and backends, Python's own threads, fork, and sharing cores with PyTorch."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import moeops
import numpy as np
import pytest
import torch
from numpy.testing import assert_array_equal
from package_support import normal, refused, run_python

# Large enough to be shared among threads.
WORK = "moeops.convert(numpy.ones(1 << 22, 'float32'), 'float16')"


@pytest.fixture(autouse=True)
def _defaults_afterwards():
    threads = torch.get_num_threads()
    yield
    torch.set_num_threads(threads)
    moeops.set_num_threads(None)
    moeops.set_backend(None)


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_choosing_a_backend():
    assert moeops.backends()[:2] == ["reference", "portable"]
    for backend in moeops.backends():
        moeops.set_backend(backend.upper())
        assert moeops.get_backend() == in_another_thread(moeops.get_backend) == backend


def test_a_bad_choice_leaves_the_old_one():
    moeops.set_backend("portable")
    moeops.set_num_threads(3)
    with refused("UNSUPPORTED", "this machine can run: reference, portable"):
        moeops.set_backend("abacus")
    for threads in -1, 2**32 + 1:
        with refused("ARGUMENT", f"threads is {threads}"):
            moeops.set_num_threads(threads)
    with pytest.raises(TypeError, match="threads"):
        moeops.set_num_threads(1.5)
    assert (moeops.get_backend(), moeops.get_num_threads()) == ("portable", 3)


def test_defaults_come_from_the_environment():
    script = "import moeops; print(moeops.get_backend(), moeops.get_num_threads())"
    assert run_python(script, MOEOPS_BACKEND="portable", OMP_NUM_THREADS="5") == "portable 5"


def test_threads_follow_torch_unless_they_are_set():
    for threads in 1, 3:
        torch.set_num_threads(threads)
        assert moeops.get_num_threads() == in_another_thread(moeops.get_num_threads) == threads
    moeops.set_num_threads(2)
    assert (moeops.get_num_threads(), torch.get_num_threads()) == (2, 3)


def test_calls_from_several_threads_keep_their_own_results_and_errors():
    experts = moeops.Experts(moeops.Bank(normal(4, 256, 128), down=normal(4, 128, 128)))
    batches = [normal(8 * n, 128) for n in range(1, 5)]

    def run(x):
        with refused("INDEX", f"is {len(x)}, but"):
            moeops.layer(experts, x, np.full((len(x), 1), len(x)))
        return moeops.layer(experts, x, *moeops.route(x[:, :4], 2))

    alone = [run(x) for x in batches]
    assert all(out.any() for out in alone)
    with ThreadPoolExecutor(4) as pool:
        for found, wanted in zip(pool.map(run, batches * 50), alone * 50, strict=True):
            assert_array_equal(found, wanted)


def test_the_gil_is_released():
    """Threads never switch of themselves here, so the other can only run during a call."""
    x, mask = np.zeros(1 << 20, np.uint8), np.array(False)
    go, ran = threading.Event(), []
    other = threading.Thread(target=lambda: ran.append(go.wait()))
    moeops.masked_scatter(x, mask, x[:0])
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        out = x.view()
        for _ in range(100_000):
            if ran:
                break
            moeops.masked_scatter(x, mask, x[:0], out=out)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()


def test_a_forked_child_keeps_its_threads():
    script = f"""
        import os, signal, numpy, moeops
        moeops.set_num_threads(2)
        {WORK}
        if os.fork() == 0:
            signal.alarm(60)
            print({WORK}.all(), moeops.get_num_threads(), flush=True)
            os._exit(0)
        print(os.wait()[1], moeops.get_num_threads())
    """
    assert run_python(script).splitlines() == ["True 2", "0 2"]


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.parametrize("imports", ["torch, moeops", "moeops, torch"])
def test_one_pool_serves_torch_too(imports):
    script = f"""
        import os, re, numpy, {imports}
        tasks = lambda: set(os.listdir("/proc/self/task"))
        torch.set_num_threads(3)
        idle = tasks()
        {WORK}
        ours = tasks()
        for _ in range(3):
            torch.ones(1 << 22).exp() @ torch.ones(1 << 22)
            torch.ones(512, 512) @ torch.ones(512, 512)
            {WORK}
        runtimes = set(re.findall(r"\\S*/lib[gi]?omp[^/\\s]*", open("/proc/self/maps").read()))
        print(len(runtimes), len(ours - idle), tasks() == ours)
    """
    # Without this, MKL would shrink its teams to the number of cores.
    assert run_python(script, MKL_DYNAMIC="false") == "1 2 True"
