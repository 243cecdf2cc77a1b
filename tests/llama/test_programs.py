"""The programs that people run."""

import json
import re
import socket
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import gguf
import models
import numpy as np
import pytest
from launching import LAUNCHER, assert_close, run

LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def test_llama_cpp_python_with_several_models_at_once(model):
    command = [sys.executable, Path(__file__).with_name("app.py"), model("qwen3"), model("gpt-oss")]
    found, lines = run(LAUNCHER, *command)
    assert len(lines) == 6
    assert all("fused 4 of 4 MoE layers" in line for line in lines)
    assert_close(found, run(*command)[0])


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """About 120 MB, nearly all of it experts."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(models, "WIDTH", 8192)
        patch.setattr(models, "EXPERTS", 16)
        return models.write_model(tmp_path_factory.mktemp("large") / "m.gguf", "qwen3", True)


@pytest.mark.parametrize("limit", ["--data", "--as"])
def test_under_a_limit_on_addresses_nothing_is_packed(conda, large, limit):
    command = [LAUNCHER, conda / "bin/llama-bench", "-m", large, "-p", "0", "-n", "1", "-r", "1"]
    _, lines = run("prlimit", f"{limit}={1 << 33}", *command, "-t", "1")
    assert "the address space is limited" in lines[0]
    assert re.search(r"fused 4 of 4 MoE layers .*, in place", lines[1])


def test_weights_are_resident_once(large):
    script = """if True:
        import re, sys, llama_cpp
        def kib(name):
            return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
        before = kib("VmRSS")
        llama = llama_cpp.Llama(sys.argv[1], n_ctx=8, n_batch=8, n_threads=2, verbose=False)
        llama.eval([5])
        print(kib("VmRSS") - before, kib("VmHWM") - before)
        llama.close()
        print(kib("VmRSS") - before)
    """
    output, _ = run(LAUNCHER, sys.executable, "-c", script, large)
    loaded, peak, freed = (int(kib) * 1024 / large.stat().st_size for kib in output.split())
    # One of the twelve tensors of experts is being packed at a time.
    assert 1 < loaded <= peak < 1.35
    assert freed < 0.2


def test_imatrix_sees_the_same_activations(conda, model, tmp_path):
    text = tmp_path / "text"
    text.write_text("the quick brown fox jumps over the lazy dog. " * 8)

    def importance(name, *launcher):
        path = tmp_path / f"{name}.gguf"
        options = ["-m", model("qwen3"), "-f", text, "-o", path, "-c", "64", "-t", "2"]
        _, lines = run(*launcher, conda / "bin/llama-imatrix", *options)
        tensors = gguf.GGUFReader(path).tensors
        return {t.name: t.data.sum() for t in tensors if "exps" in t.name}, lines

    (found, [line]), (wanted, _) = importance("ours", LAUNCHER), importance("stock")
    assert line.endswith("; 4 run one projection at a time, as the graph comes in pieces")
    assert len(wanted) == 24
    np.testing.assert_allclose([found[name] for name in wanted], list(wanted.values()), rtol=0.05)


@contextmanager
def server(command, log):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"http://127.0.0.1:{port}"
    process = subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)], stderr=log)
    try:
        for _ in range(600):
            assert process.poll() is None
            try:
                LOCAL.open(f"{address}/health").close()
                break
            except OSError:
                time.sleep(0.1)
        yield address
    finally:
        process.terminate()
        assert process.wait(60) == 0


def test_the_server_answers_parallel_requests_as_it_does_single_ones(conda, model, tmp_path):
    def complete(first):
        request = {"prompt": list(range(first, first + 12)), "n_predict": 24, "temperature": 0}
        request |= {"return_tokens": True, "cache_prompt": False, "grammar": "root ::= [a-z]{99}"}
        with LOCAL.open(f"{address}/completion", json.dumps(request).encode()) as response:
            return json.load(response)["tokens"]

    command = [LAUNCHER, conda / "bin/llama-server", "-m", model("glm4"), "-np", "4", "-t", "2"]
    with (tmp_path / "log").open("w") as log, server(command, log) as address:
        alone = [complete(first) for first in range(10, 250, 30)]
        with ThreadPoolExecutor(4) as pool:
            together = list(pool.map(complete, range(10, 250, 30)))
    assert "moeops: fused 3 of 3 MoE layers" in (tmp_path / "log").read_text()
    assert len({tuple(tokens) for tokens in alone}) == 8
    # Attention rounds differently in a batch, which may tip a close choice of token.
    assert sum(a == b and len(a) == 24 for a, b in zip(alone, together, strict=True)) >= 5
