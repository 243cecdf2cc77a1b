"""LoRA adapters on the experts."""

import sys

import pytest
import torch
from moeops.transformers import quantize_experts
from peft import LoraConfig, get_peft_model
from tiny_models import IDS, error, logits, make_model

ADVICE = r"PEFT adapter.*merge_and_unload"
ON_EXPERTS = ["experts.gate_up_proj", "experts.down_proj"]


@pytest.fixture(autouse=True)
def _without_gptqmodel(monkeypatch):
    """Where that oracle is installed, PEFT imports it, and demands further packages."""
    monkeypatch.setitem(sys.modules, "gptqmodel", None)


def with_adapter(model, modules=(), parameters=None):
    config = LoraConfig(
        target_modules=list(modules), target_parameters=parameters, init_lora_weights=False
    )
    return get_peft_model(model, config).eval()


def test_an_adapter_is_refused_until_it_is_merged():
    original = logits(make_model())
    expected = logits(with_adapter(make_model(implementation="eager"), parameters=ON_EXPERTS))
    model = with_adapter(make_model(), parameters=ON_EXPERTS)
    for training in (True, False):
        with pytest.raises(NotImplementedError, match=ADVICE):
            model.train(training)(IDS)
    with model.disable_adapter():
        assert torch.equal(logits(model), original)
    with pytest.raises(NotImplementedError, match=ADVICE):
        logits(model)
    assert error(logits(model.merge_and_unload()), expected) < 1e-5
    assert error(original, expected) > 0.05


@pytest.mark.parametrize("family", ["mixtral", "llama4_text"])
def test_quantizing_needs_it_merged(family):
    model = with_adapter(make_model(family, "eager"), parameters=ON_EXPERTS)
    expected = logits(model)
    with pytest.raises(NotImplementedError, match=ADVICE):
        quantize_experts(model, "q8_0")
    model = model.merge_and_unload()
    quantize_experts(model, "q8_0", progress=False)
    assert error(logits(model), expected) < 0.05


def test_an_adapter_elsewhere_may_stay():
    model = with_adapter(make_model("llama4_text", "eager"), modules=["q_proj", "up_proj"])
    expected = logits(model)
    quantize_experts(model, "q8_0", progress=False)
    assert error(logits(model), expected) < 0.05
