"""Whole models, with and without us, in both hosts."""

import re

import numpy as np
import pytest
from launching import LAUNCHER, assert_close, errors, run
from models import MODELS, moe_layers, write_lora


@pytest.fixture
def logits(compile_for_host):
    return compile_for_host("logits")


def assert_all_fused(lines, name, matrices, storage):
    count = moe_layers(name)
    pattern = rf"moeops: fused {count} of {count} MoE layers and took {matrices} other matrices"
    assert len(lines) == 1
    assert re.fullmatch(rf"{pattern} \(\w+, {storage}\)", lines[0])


@pytest.mark.parametrize("name", MODELS)
def test_f32_models_agree_but_for_rounding(logits, model, name):
    path = model(name, quantized=False)
    found, lines = run(LAUNCHER, logits, path)
    assert_all_fused(lines, name, 0, "in place")
    assert 0 < errors(found, run(logits, path)[0]).max() < 1e-4


@pytest.mark.parametrize("name", MODELS)
def test_quantized_models_agree(logits, model, name):
    found, lines = run(LAUNCHER, logits, model(name))
    assert_all_fused(lines, name, r"[1-9]\d", "packed")
    assert_close(found, run(logits, model(name))[0])


def test_without_repacking_weights_are_read_in_place(logits, model):
    found, lines = run(LAUNCHER, logits, "--no-repack", model("glm4"))
    assert_all_fused(lines, "glm4", r"\d+", "in place")
    assert_close(found, run(logits, "--no-repack", model("glm4"))[0])
    assert run(LAUNCHER, "--in-place", logits, model("glm4")) == (found, lines)


def test_the_bits_do_not_depend_on_packing(logits, model):
    """Only of experts, since a host's BLAS takes other matrices that it can read."""
    command = ["--experts-only", logits, model("glm4")]
    assert run(LAUNCHER, *command)[0] == run(LAUNCHER, "--in-place", *command)[0]


def test_contexts_share_a_model(logits, model):
    found, [_] = run(LAUNCHER, logits, "--contexts", "3", model("gpt-oss"))
    assert found == 3 * run(LAUNCHER, logits, model("gpt-oss"))[0]


def test_experts_only(logits, model):
    found, lines = run(LAUNCHER, "--experts-only", logits, model("glm4"))
    assert_all_fused(lines, "glm4", 0, "packed")
    assert_close(found, run(logits, model("glm4"))[0])


def test_an_adapted_layer_runs_one_projection_at_a_time(logits, model, tmp_path):
    command = [logits, "--lora", write_lora(tmp_path / "lora.gguf", "qwen3"), model("qwen3")]
    found, [line] = run(LAUNCHER, *command)
    assert "fused 3 of 4 MoE layers" in line
    assert line.endswith("; 1 run one projection at a time, as we cannot fuse their ADD")
    assert_close(found, run(*command)[0])
    assert np.median(errors(found, run(logits, model("qwen3"))[0])) > 0.1


def test_models_are_loaded_and_freed_in_turn(logits, model):
    """The second has the first's shapes, and so is likely to get its addresses."""
    paths = [model(name) for name in ("qwen3", "qwen3-scaled", "mixtral", "qwen3")]
    found, lines = run(LAUNCHER, logits, *paths)
    assert len(lines) == len(paths)
    assert found == b"".join(run(LAUNCHER, logits, path)[0] for path in paths)


def test_the_bits_do_not_depend_on_the_threads(logits, model):
    results = {run(LAUNCHER, logits, "--threads", n, model("mixtral"))[0] for n in "125"}
    assert len(results) == 1


def test_a_bad_backend_runs_stock(logits, model):
    found, [line] = run(LAUNCHER, logits, model("qwen3"), MOEOPS_BACKEND="abacus")
    assert re.search("abacus.*, so llama.cpp runs without moeops", line)
    assert found == run(logits, model("qwen3"))[0]


def test_graphs(compile_for_host):
    run(LAUNCHER, compile_for_host("graphs", "layers"))
