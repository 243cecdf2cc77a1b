"""Whole models, with and without us, in both hosts."""

import re

import models
import numpy as np
import pytest
from launching import LAUNCHER, assert_close, errors, run
from models import LAYERS, MODELS, moe_layers, write_lora, write_model


@pytest.fixture
def logits(compile_for_host):
    return compile_for_host("logits")


def assert_all_fused(lines, name, matrices, storage):
    """There is a line for each number of matrices: a host's BLAS takes some in large batches."""
    count = moe_layers(name)
    pattern = rf"fused {count} of {count} MoE layers and took {matrices} other matrices"
    attention = r"(?: and attention in (\d) of \1 layers)?"
    assert lines
    assert len(lines) == 1 or storage == "in place"
    for i, line in enumerate(lines):
        start = r"moeops: in a batch of \d+, " if i else "moeops: "
        assert re.fullmatch(rf"{start}{pattern}{attention} \(\w+, {storage}\)", line)


@pytest.mark.parametrize("name", MODELS)
def test_f32_models_agree_but_for_rounding(logits, model, name):
    path = model(name, quantized=False)
    found, lines = run(LAUNCHER, logits, path)
    assert_all_fused(lines, name, r"[1-9]\d*", "in place")
    assert 0 < errors(found, run(logits, path)[0]).max() < 1e-4


@pytest.mark.parametrize("name", MODELS)
def test_quantized_models_agree(logits, model, name):
    found, lines = run(LAUNCHER, logits, model(name))
    assert_all_fused(lines, name, r"[1-9]\d", "packed")
    assert_close(found, run(logits, model(name))[0])


@pytest.mark.parametrize("cache", [[], ["--unified"]], ids=["apart", "unified"])
@pytest.mark.parametrize("name", MODELS)
def test_attention_agrees_in_a_servers_life(logits, model, name, cache):
    """The weights are f32, so that only attention differs. ggml rounds its queries to f16."""
    command = [logits, "--cache", "f16", "--server", *cache, model(name, quantized=False)]
    found, lines = run(LAUNCHER, *command)
    assert {f"attention in {LAYERS} of {LAYERS} layers" in line for line in lines} == {True}
    assert 0 < errors(found, run(*command)[0]).max() < 3e-3


def test_one_key_too_many_would_be_noticed(logits, model, tmp_path, monkeypatch):
    command = [logits, "--cache", "f16", "--server"]
    wanted, _ = run(*command, model("gpt-oss", quantized=False))
    monkeypatch.setattr(models, "WINDOW", models.WINDOW + 1)
    found, _ = run(*command, write_model(tmp_path / "wider.gguf", "gpt-oss", quantized=False))
    assert errors(found, wanted).max() > 10 * 3e-3


@pytest.mark.parametrize(
    ("cache", "taken", "bound"), [("q8_0", 4, 0.02), ("q4_0", 4, 0.15), ("q5_1", 0, 0.05)]
)
def test_quantized_caches(logits, model, cache, taken, bound):
    """A slight difference in one layer changes how the next one's keys are rounded."""
    command = [logits, "--cache", cache, model("mixtral", quantized=False)]
    found, lines = run(LAUNCHER, *command)
    assert {f"attention in {taken} of 4 layers" in line for line in lines} == {True}
    assert errors(found, run(*command)[0]).max() < bound


def test_without_repacking_weights_are_read_in_place(logits, model):
    found, lines = run(LAUNCHER, logits, "--no-repack", model("glm4"))
    assert_all_fused(lines, "glm4", r"\d+", "in place")
    assert_close(found, run(logits, "--no-repack", model("glm4"))[0])
    assert run(LAUNCHER, "--in-place", logits, model("glm4")) == (found, lines)


def test_a_model_that_does_not_fit_keeps_its_experts_mapped(logits, model, tmp_path):
    """An open GGUF file of a terabyte, all hole, stands for the model's other parts."""
    with (tmp_path / "part.gguf").open("wb") as file:
        file.write(b"GGUF")
        file.truncate(1 << 40)
    command = [LAUNCHER, logits, model("qwen3")]
    found, [why, line] = run("sh", "-c", 'exec "$@" < "$0"', tmp_path / "part.gguf", *command)
    assert "memory is short, so we pack only what every token reads" in why
    assert line.endswith(", partly packed)")
    assert found == run(*command)[0]


def test_the_bits_do_not_depend_on_packing(logits, model):
    """Only of experts, since a host's BLAS takes other matrices that it can read."""
    command = ["--experts-only", logits, model("glm4")]
    assert run(LAUNCHER, *command)[0] == run(LAUNCHER, "--in-place", *command)[0]


def test_contexts_share_a_model(logits, model):
    found, [_] = run(LAUNCHER, logits, "--contexts", "3", model("gpt-oss"))
    assert found == 3 * run(LAUNCHER, logits, model("gpt-oss"))[0]


def test_experts_only(logits, model):
    command = [logits, "--cache", "f16", model("qwen3.5")]
    found, lines = run(LAUNCHER, "--experts-only", *command)
    assert_all_fused(lines, "qwen3.5", 0, "packed")
    assert "attention" not in lines[0]
    assert_close(found, run(*command)[0])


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
    options = ["--cache", "f16", "--server", model("qwen3.5")]
    results = {run(LAUNCHER, logits, "--threads", n, *options)[0] for n in "125"}
    assert len(results) == 1


def test_a_bad_backend_runs_stock(logits, model):
    found, [line] = run(LAUNCHER, logits, model("qwen3"), MOEOPS_BACKEND="abacus")
    assert re.search("abacus.*, so llama.cpp runs without moeops", line)
    assert found == run(logits, model("qwen3"))[0]


def test_graphs(compile_for_host):
    _, lines = run(LAUNCHER, compile_for_host("graphs", "layers"))
    assert any("; 1 matrices are left to ggml's AMX kernels" in line for line in lines)


def test_graphs_of_attention(compile_for_host):
    run(LAUNCHER, compile_for_host("attention_graphs", "layers"))
