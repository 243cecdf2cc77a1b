"""Beside a GPU, for which Vulkan on lavapipe stands in. It takes batches of 32 tokens or more."""

import re

import pytest
from launching import LAUNCHER, assert_close, errors, run
from models import moe_layers

GPU = {"GGML_VK_VISIBLE_DEVICES": "0"}
pytestmark = pytest.mark.parametrize("compile_for_host", ["conda"], indirect=True)


@pytest.fixture
def logits(compile_for_host):
    return compile_for_host("logits")


@pytest.mark.parametrize(
    ("name", "memory"),
    [("qwen3", []), ("qwen3-scaled", ["--no-mmap"]), ("gpt-oss", []), ("llama4-top-2", [])],
)
def test_small_batches_are_fused_and_large_ones_offloaded(logits, model, name, memory):
    command = [logits, "--cpu-moe", *memory, "--twenty", model(name)]
    found, lines = run(LAUNCHER, *command, **GPU)
    count = moe_layers(name)
    assert re.match(f"moeops: in a batch of 40, fused [01] of {count} .* another device", lines[0])
    assert re.fullmatch(
        rf"moeops: in a batch of 1, fused {count} of {count} MoE layers .*, in place\)", lines[-1]
    )
    assert_close(found, run(*command, **GPU)[0])


def test_fusing_adds_no_split(logits, model):
    def splits(*launcher):
        command = [*launcher, logits, "--cpu-moe", model("gpt-oss")]
        script = '"$@" 2>&1 >/dev/null | grep "graph splits"'
        return [
            int(n)
            for n in re.findall(rb"(\d+) \(with", run("sh", "-c", script, "-", *command, **GPU)[0])
        ]

    ours, stock = splits(LAUNCHER), splits()
    assert len(ours) == 2
    assert all(a <= b for a, b in zip(ours, stock, strict=True))


def test_without_offloading_every_batch_is_fused(logits, model):
    command = [logits, "--cpu-moe", "--no-op-offload", model("gpt-oss")]
    found, [line] = run(LAUNCHER, *command, **GPU)
    assert line.startswith("moeops: fused 4 of 4 MoE layers")
    assert_close(found, run(*command, **GPU)[0])


def test_a_gpu_that_the_model_does_not_use_changes_nothing(logits, model):
    command = [LAUNCHER, logits, "--no-device", model("qwen3")]
    found, [line] = run(*command, **GPU)
    assert line.endswith(", packed)")
    assert (found, [line]) == run(*command)


def test_a_model_on_the_gpu_is_left_there(logits, model):
    found, [line] = run(LAUNCHER, logits, model("qwen3"), **GPU)
    assert (
        "4 on another device; we run only what is on this CPU: beside a GPU see --cpu-moe" in line
    )
    assert errors(found, run(logits, model("qwen3"), **GPU)[0]).max() == 0
