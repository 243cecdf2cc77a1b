"""The families that do not use transformers' ExpertsInterface."""

import copy
import pickle
import warnings

import moeops
import pytest
import torch
from moeops.transformers import (
    BypassWarning,
    dequantize_experts,
    gather_importance,
    load_experts,
    quantize_experts,
    save_experts,
    set_precision,
)
from moeops.transformers._modules import adapted, find_experts
from tiny_models import (
    BYPASSING,
    COMMON,
    EXPERTS,
    HIDDEN,
    IDS,
    WIDTH,
    error,
    experts_of,
    formats_of,
    logits,
    make_config,
    make_model,
)
from torch.multiprocessing.reductions import StorageWeakRef
from transformers import AutoConfig, AutoModel, AutoModelForCausalLM

pytestmark = pytest.mark.filterwarnings("error::moeops.transformers.BypassWarning")
each_family = pytest.mark.parametrize("family", BYPASSING)


def stock(family, **changes):
    model = make_model(family, "eager", **changes)
    for name, parameter in model.named_parameters():
        if name.endswith("mlp.bias"):  # JetMoE's, which starts at zero
            torch.nn.init.normal_(parameter, std=0.1)
    return model


def tokenizer(text, **options):
    return {"input_ids": [int(word) for word in text.split()]}


def structure(model):
    modules = [(name, id(m), type(m), m.training) for name, m in model.named_modules()]
    return modules, [(name, id(p), p.stride()) for name, p in model.named_parameters()]


@each_family
def test_adapted_blocks_give_the_stock_outputs(family):
    model = stock(family)
    options = {"output_router_logits": True, "output_hidden_states": True}
    with torch.no_grad():
        expected = model.base_model(IDS, **options)
        with adapted(model) as modules:
            actual = model.base_model(IDS, **options)
            assert len(modules) == 2
            with pytest.raises(moeops.MoeError, match="F64"):
                logits(model.double())
    for name in ("hidden_states", "router_logits"):
        torch.testing.assert_close(actual.get(name), expected.get(name), rtol=1e-4, atol=1e-5)


@each_family
def test_quantized_they_match_stock_code_on_the_rounded_weights(family, tmp_path):
    model = stock(family)
    original, names = logits(model), list(model.state_dict())
    old = [
        StorageWeakRef(p.untyped_storage())
        for m in experts_of(model).values()
        for p in m.parameters()
    ]
    quantize_experts(model, "q4_0", progress=False)
    assert formats_of(model) == {"packed"}
    assert {reference.expired() for reference in old} == {True}
    set_precision(model, "exact")
    actual = logits(model)
    assert 1e-2 < error(actual, original) < 0.4

    model = pickle.loads(pickle.dumps(model))
    dequantize_experts(model)
    assert list(model.state_dict()) == names
    assert not any(type(module).__module__.startswith("moeops") for module in model.modules())
    model.save_pretrained(tmp_path)
    assert error(logits(AutoModelForCausalLM.from_pretrained(tmp_path)), actual) < 1e-5


@each_family
def test_saving_and_loading_the_experts(family, tmp_path):
    model, twin, other = stock(family), stock(family), stock(family, seed=1)
    quantize_experts(model, "q8_0", progress=False)
    save_experts(model, tmp_path / "experts")
    load_experts(twin, tmp_path / "experts", pack=True)
    assert torch.equal(logits(twin), logits(model))
    before = structure(other)
    with pytest.raises(ValueError, match="other weights"):
        load_experts(other, tmp_path / "experts")
    assert structure(other) == before


@each_family
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_calibrating_or_failing_leaves_the_model_as_it_was(family, mode):
    model = stock(family)
    before, values = structure(model), copy.deepcopy(model.state_dict())
    with mode():
        importance = gather_importance(model, tokenizer, "1 2 3", progress=False)
        assert structure(model) == before
        importance[max(importance)][-1, -1] = torch.nan
        with pytest.raises(moeops.MoeError, match="importance"):
            quantize_experts(model, "q4_0", importance=importance, progress=False)
    assert structure(model) == before
    torch.testing.assert_close(model.state_dict(), values, rtol=0, atol=0)
    model(IDS).logits.sum().backward()
    assert all(p.grad.any() for m in experts_of(model).values() for p in m.parameters())


def test_llama4_is_calibrated_on_its_weighted_inputs():
    model = stock("llama4_text", num_hidden_layers=1)
    block, seen = model.model.layers[0].feed_forward, []
    block.router.weight.data.zero_()
    block.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0].flatten()))
    importance = gather_importance(model, tokenizer, "5", progress=False)
    # Every router weight is sigmoid(0) = 1/2, so the one token's squares are quartered.
    expected = (seen[0].square() / 4).expand(EXPERTS, -1)
    torch.testing.assert_close(importance["model.layers.0.feed_forward.experts.gate_up"], expected)


@each_family
def test_adapting_on_the_meta_device(family):
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(make_config(family))
    _, module = find_experts(model, adapt=True).values()
    gate_up = module.gate_up_proj.mT if module.is_transposed else module.gate_up_proj
    assert (gate_up.shape, gate_up.is_meta) == ((EXPERTS, 2 * WIDTH, HIDDEN), True)


@each_family
def test_every_way_to_be_bypassed_warns(family, tmp_path):
    model = stock(family)
    model.save_pretrained(tmp_path)
    with pytest.warns(BypassWarning, match="no effect.*quantize_experts"):
        model.set_experts_implementation("moeops")
    with pytest.warns(BypassWarning):
        model = AutoModelForCausalLM.from_pretrained(tmp_path, experts_implementation="moeops")
    quantize_experts(model, "q8_0", progress=False)
    model.set_experts_implementation("moeops")
    with pytest.warns(BypassWarning):
        dequantize_experts(model)


@pytest.mark.parametrize(
    ("family", "options", "warns"),
    [
        ("switch_transformers", {"num_experts": 2}, True),
        ("doge", {"is_moe": True, "num_experts": 4, "num_experts_per_tok": 2}, True),
        ("doge", {"is_moe": False}, False),
        ("llama", {}, False),
        ("qwen2_moe", {}, False),
    ],
    ids=str,
)
def test_only_experts_that_are_bypassed_warn(family, options, warns):
    config = AutoConfig.for_model(family, **COMMON, **options)
    with warnings.catch_warnings(record=True) as caught, torch.device("meta"):
        warnings.simplefilter("always", BypassWarning)
        AutoModel.from_config(config, experts_implementation="moeops")
    assert any("cannot run this family" in str(warning.message) for warning in caught) == warns
