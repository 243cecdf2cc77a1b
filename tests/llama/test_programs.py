"""The programs that people run."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import gguf
import models
import numpy as np
import pytest
from launching import LAUNCHER, LOCAL, assert_close, free_port, run, serving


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


def test_the_server_answers_parallel_requests_as_it_does_single_ones(conda, model, tmp_path):
    def complete(first):
        request = {"prompt": list(range(first, first + 12)), "n_predict": 24, "temperature": 0}
        request |= {"return_tokens": True, "cache_prompt": False, "grammar": "root ::= [a-z]{99}"}
        with LOCAL.open(f"{address}/completion", json.dumps(request).encode()) as response:
            return json.load(response)["tokens"]

    command = [LAUNCHER, conda / "bin/llama-server", "-m", model("glm4"), "-np", "4", "-t", "2"]
    port = free_port()
    address, place = f"http://127.0.0.1:{port}", ["--host", "127.0.0.1", "--port", str(port)]
    with serving([*command, *place], f"{address}/health", tmp_path / "log"):
        alone = [complete(first) for first in range(10, 250, 30)]
        with ThreadPoolExecutor(4) as pool:
            together = list(pool.map(complete, range(10, 250, 30)))
    assert "moeops: fused 3 of 3 MoE layers" in (tmp_path / "log").read_text()
    assert len({tuple(tokens) for tokens in alone}) == 8
    # Attention rounds differently in a batch, which may tip a close choice of token.
    assert sum(a == b and len(a) == 24 for a, b in zip(alone, together, strict=True)) >= 5


def test_compare(conda, model):
    options = ["--compare", model("qwen3"), "-p", "16", "-n", "4", "-d", "0,32", "-t", "1,2"]
    output, lines = run(LAUNCHER, *options, PATH=f"{conda}/bin")
    assert "fused 4 of 4 MoE layers" in lines[0]
    pattern = r"(prompt of 16|decoding 4) +(\d+) +(\S+) +(\S+) +(\S+)x  n_threads=(\d)"
    rows = re.findall(pattern, output.decode())
    assert len({(test, depth, threads) for test, depth, *_, threads in rows}) == 8
    for _, _, stock, ours, gain, _ in rows:
        assert float(gain) == pytest.approx(float(ours) / float(stock), abs=0.02)
    run(LAUNCHER, "--compare", "absent.gguf", conda / "bin/llama-bench", status=1)
    _, lines = run(LAUNCHER, "--compare", model("qwen3"), status=127, PATH="/")
    assert lines[-1].endswith("put llama-bench on PATH, or name it after the model")


def test_compare_runs_stock_without_us(tmp_path):
    """Also for a user who preloads the plug-in everywhere."""
    bench = tmp_path / "bench"
    bench.write_text("""#!/bin/sh
        echo n_prompt,n_gen,n_depth,avg_ts
        grep -q libggml-moeops /proc/self/maps && echo '"8","0","0","30"' || echo '"8","0","0","10"'
    """)
    bench.chmod(0o755)
    output, _ = run(LAUNCHER, LAUNCHER, "--compare", "model", bench)
    assert output.split()[-4:] == [b"0", b"10.0", b"30.0", b"3.00x"]
