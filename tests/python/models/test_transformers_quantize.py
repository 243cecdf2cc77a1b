"""Quantizing a model's experts, calibrating for it, and what the model does afterwards."""

import copy
import pickle
from pathlib import Path

import moeops
import pytest
import torch
from moeops.transformers import (
    dequantize_experts,
    gather_importance,
    quantize_experts,
    set_precision,
)
from tiny_models import (
    EXPERTS,
    FAMILIES,
    HIDDEN,
    IDS,
    NO_IMPORTANCE,
    WIDTH,
    error,
    experts_of,
    formats_of,
    logits,
    make_model,
)
from torch.multiprocessing.reductions import StorageWeakRef
from transformers import AutoModelForCausalLM

FIRST, LAST = "model.layers.0.mlp.experts", "model.layers.1.mlp.experts"


def quantized(format="q4_0", family="mixtral"):
    model = make_model(family, "eager")
    quantize_experts(model, format, importance=NO_IMPORTANCE, progress=False)
    return model


def tokenizer(text, **options):
    return {"input_ids": [int(word) for word in text.split()]}


def as_text(ids):
    return " ".join(map(str, ids.flatten().tolist()))


# Each bound is a little over the format's relative error on Gaussian weights.
@pytest.mark.parametrize(("format", "bound"), [("q8_0", 0.01), ("q4_0", 0.1), ("wint2", 0.4)])
@pytest.mark.parametrize("family", FAMILIES)
def test_matches_eager_on_the_rounded_weights(family, format, bound):
    model = quantized(format, family)
    set_precision(model, "exact")
    actual = logits(model)
    dequantize_experts(model)
    assert error(actual, logits(model)) < 1e-5
    originals = dict(make_model(family).named_parameters())
    assert dict(model.named_parameters()).keys() == originals.keys()
    for name, parameter in model.named_parameters():
        if name.endswith(("experts.gate_up_proj", "experts.down_proj")):
            assert bound / 4 < error(parameter.data, originals[name].data) < bound
        else:
            assert torch.equal(parameter, originals[name])


def test_precision_is_fast_until_set():
    model = quantized()
    default = logits(model)
    set_precision(model, "EXACT")
    assert 1e-4 < error(default, logits(model)) < 5e-2
    set_precision(model, "fast")
    assert torch.equal(logits(model), default)


@pytest.mark.parametrize("progress", [True, False])
def test_progress_bar(progress, capsys):
    model = make_model()
    capsys.readouterr()
    quantize_experts(model, "q8_0", progress=progress)
    assert ("2/2" in capsys.readouterr().err) == progress


@pytest.mark.parametrize("family", ["mixtral", "gpt_oss"])
def test_the_originals_are_freed(family):
    model = make_model(family)
    logits(model)
    modules = experts_of(model).values()
    old = [StorageWeakRef(p.untyped_storage()) for m in modules for p in m.parameters()]
    quantize_experts(model, "q4_0")
    assert {reference.expired() for reference in old} == {True}


def test_the_checkpoint_is_unmapped(tmp_path):
    make_model("granitemoe", tie_word_embeddings=True).save_pretrained(tmp_path)
    model = AutoModelForCausalLM.from_pretrained(tmp_path)
    assert str(tmp_path) in Path("/proc/self/maps").read_text()
    quantize_experts(model, "q4_0")
    assert str(tmp_path) not in Path("/proc/self/maps").read_text()
    assert model.lm_head.weight is model.model.embed_tokens.weight


def assert_fails_whole(model, kind, message, *arguments, **options):
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(kind, match=message):
        quantize_experts(model, *arguments, **options)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0, equal_nan=True)


def test_a_size_that_the_block_does_not_divide_is_found_at_once(capsys):
    model = make_model(intermediate_size=96)
    assert_fails_whole(model, moeops.MoeError, rf"(?s)64.*{FIRST}\.down", "wint2")
    assert "Quantizing" not in capsys.readouterr().err


def test_a_nan_in_the_last_layer_loses_nothing():
    model = make_model()
    model.get_submodule(LAST).down_proj.data[-1, -1, -1] = torch.nan
    assert_fails_whole(model, moeops.MoeError, rf"(?s)finite.*{LAST}\.down", "q4_0")


def test_bad_arguments_lose_nothing():
    model = make_model()
    assert_fails_whole(model, ValueError, "one of wint2, q4_0, q8_0", "q4_k")
    assert_fails_whole(model, ValueError, f"no entry for {FIRST}.gate_up", "q4_0", importance={})
    importance = gather_importance(model, tokenizer, "1 2 3")
    importance[f"{LAST}.down"] = torch.ones(3)
    assert_fails_whole(model, moeops.MoeError, "importance", "q4_0", importance=importance)
    assert_fails_whole(torch.nn.Linear(2, 2), ValueError, "Linear has no experts", "q4_0")


def test_it_is_not_done_twice():
    model = quantized()
    with pytest.raises(ValueError, match="already quantized"):
        quantize_experts(model, "wint2")
    with pytest.raises(ValueError, match="already quantized"):
        gather_importance(model, tokenizer, "1 2 3")


@pytest.mark.parametrize("implementation", ["eager", "grouped_mm", "batched_mm", "moeops"])
def test_another_implementation_leaves_quantized_experts_to_moeops(implementation):
    model = quantized()
    before = logits(model)
    model.set_experts_implementation(implementation)
    assert torch.equal(logits(model), before)
    dequantize_experts(model)
    assert model.get_submodule(FIRST).config._experts_implementation == implementation


def test_a_cast_leaves_the_quantized_weights_alone():
    model = quantized("wint2", "gpt_oss")
    inputs = torch.randn(1, HIDDEN), torch.tensor([[0, 3]]), torch.ones(1, 2)
    before = model.get_submodule(FIRST)(*inputs)
    assert logits(model.bfloat16()).dtype == torch.bfloat16
    assert torch.equal(model.get_submodule(FIRST)(*inputs), before)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_stands_alone(duplicate):
    model = quantized("wint2")
    before = logits(model)
    twin = duplicate(model)
    assert torch.equal(logits(twin), before)
    assert formats_of(twin) == {"packed"}
    dequantize_experts(twin)
    twin.load_state_dict(make_model(seed=1).state_dict())
    assert torch.equal(logits(model), before)


def test_the_experts_are_packed_but_never_stored_so(tmp_path):
    model = quantized("q4_0", "gpt_oss")
    assert formats_of(model) == {"packed"}
    assert "gate_up=q4_0, down=q4_0" in repr(model)
    torch.save(model, path := tmp_path / "model.pt")
    assert b"moe-pack" not in path.read_bytes()
    twin = torch.load(path, weights_only=False)
    assert formats_of(twin) == {"packed"}
    assert torch.equal(logits(twin), logits(model))


def test_save_pretrained_refuses_until_dequantized(tmp_path):
    original = make_model()
    original.save_pretrained(tmp_path)
    model = quantized()
    with pytest.raises(RuntimeError, match="save_experts"):
        model.save_pretrained(tmp_path)
    assert error(logits(AutoModelForCausalLM.from_pretrained(tmp_path)), logits(original)) < 1e-5
    dequantize_experts(model)
    model.save_pretrained(tmp_path)
    assert error(logits(AutoModelForCausalLM.from_pretrained(tmp_path)), logits(model)) < 1e-5


def test_new_dense_weights_are_never_ignored():
    model = quantized()
    with pytest.raises(RuntimeError, match=f"{FIRST}.gate_up_proj is quantized"):
        model.load_state_dict(make_model().state_dict(), strict=False)
    logits(model)
    model.get_submodule(LAST).down_proj = torch.nn.Parameter(torch.ones(EXPERTS, HIDDEN, WIDTH))
    with pytest.raises(RuntimeError, match="down_proj was assigned"):
        logits(model)


def test_in_inference_mode(tmp_path):
    make_model("granitemoe").save_pretrained(tmp_path)
    model = AutoModelForCausalLM.from_pretrained(tmp_path)
    with torch.inference_mode():
        quantize_experts(model, "q4_0")
    assert torch.equal(model(IDS).logits, logits(quantized("q4_0", "granitemoe")))


def test_importance_is_the_mean_square_drawn_towards_a_prior():
    # Token 1 is (2, 0, ...) and goes to expert 0; token 2 is (0, 4, 0, ...) and goes to expert 1.
    # Expert 0's first unit has gate = up = 10 x[0] = 20, and silu(20) is 20, so it yields 400.
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.experts = make_model().get_submodule(FIRST).requires_grad_(False)
            self.experts.gate_up_proj.zero_()[0, [0, WIDTH], 0] = 10

        def forward(self, input_ids, use_cache):
            index = input_ids[0] - 1
            x = 2 * input_ids.T * torch.eye(HIDDEN)[index]
            skipped = torch.full_like(index, EXPERTS)
            self.experts(x, torch.stack([index, skipped], 1), top_k_weights=torch.ones(len(x), 2))

    text = "1 " * 8 + "2 " * 24 + "1 " * 5
    importance = gather_importance(Model(), tokenizer, text, max_tokens=32, context=5)
    # The layer's mean square is (8 * 4, 24 * 16) / 32 = (1, 12), and counts as 8 tokens. So expert
    # 0 has (32 + 8, 96) / 16, expert 1 has (8, 384 + 96) / 32, and the idle ones have the layer's.
    gate_up = torch.zeros(EXPERTS, HIDDEN)
    gate_up[:, :2] = torch.tensor([[2.5, 6], [0.25, 15], [1, 12], [1, 12]])
    # Expert 0's level is 400^2 / 128 = 1250, and it has as many real tokens as imagined ones.
    down = torch.tensor([625.0, 0, 1, 1])[:, None].repeat(1, WIDTH)
    down[0, 0] += 400**2 / 2
    torch.testing.assert_close(importance, {"experts.gate_up": gate_up, "experts.down": down})


@pytest.mark.parametrize("family", ["mixtral", "gpt_oss"])
@pytest.mark.parametrize("format", ["q4_0", "wint2"])
def test_importance_helps_on_other_tokens(family, format):
    model = make_model(family)
    uneven = torch.ones(HIDDEN)
    uneven[::8] = 10
    for block in model.model.layers:
        block.post_attention_layernorm.weight.data = uneven / 4
    seen = []
    model.get_submodule(FIRST).register_forward_hook(lambda *call: seen.append(call[2]))
    importance = gather_importance(model, tokenizer, as_text(torch.randint(96, (400,))), context=40)
    seen.clear()
    logits(model)
    for weighting in (NO_IMPORTANCE, importance):
        twin = copy.deepcopy(model)
        quantize_experts(twin, format, importance=weighting)
        logits(twin)
    original, plain, weighted = seen
    assert error(weighted, original) < 0.95 * error(plain, original)


def test_calibration_leaves_the_model_as_it_was():
    model = make_model().train()
    with pytest.raises(IndexError):
        gather_importance(model, tokenizer, "1 2 9999")
    assert all(module.training and not module._forward_pre_hooks for module in model.modules())
    with pytest.raises(ValueError, match="no tokens"):
        gather_importance(model, tokenizer, "")
    with pytest.raises(ValueError, match="positive"):
        gather_importance(model, tokenizer, "1", context=0)


def test_a_batch_of_texts_is_refused():
    with pytest.raises(TypeError, match="text is of type list, but must be one string"):
        gather_importance(make_model(), None, ["one", "two"])


def test_biases_are_decoded_to_a_dtype_given_by_name():
    model = make_model("gpt_oss")
    quantize_experts(model, "q8_0", progress=False)
    dequantize_experts(model, "bfloat16")
    assert {p.dtype for m in experts_of(model).values() for p in m.parameters()} == {torch.bfloat16}
