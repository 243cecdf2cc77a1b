"""quantize_experts with calibration tokens."""

import copy

import moeops
import pytest
import torch
from moeops.transformers import (
    dequantize_experts,
    load_experts,
    load_model,
    quantize_experts,
    save_experts,
    set_precision,
)
from tiny_models import HIDDEN, VOCABULARY, error, experts_of, logits, make_model

TOKENS = torch.randint(VOCABULARY, (12, 40), generator=torch.Generator().manual_seed(1))


def quantized(model, format, calibration=TOKENS):
    model = copy.deepcopy(model)
    quantize_experts(model, format, calibration=calibration, progress=False)
    return model


@pytest.mark.parametrize("format", ["wint2", "q4_0", "q8_0"])
@pytest.mark.parametrize("family", ["mixtral", "gpt_oss", "llama4_text"])
def test_it_helps_on_other_tokens(family, format):
    """The tokens lie in 8 of 64 directions, so most of the error can go where they are not."""
    model = make_model(family, "eager", num_hidden_layers=1)  # a second could route otherwise
    embeddings = model.get_input_embeddings().weight
    embeddings.data = torch.randn(VOCABULARY, 8) @ torch.randn(8, HIDDEN) / 3
    plain, fed = quantized(model, format, None), quantized(model, format)
    set_precision(plain, "exact")
    set_precision(fed, "exact")
    assert error(logits(fed), logits(model)) < 0.7 * error(logits(plain), logits(model))


def test_two_bits_keep_the_length_of_the_output():
    """Each of three matrices keeps about 0.94 of its length, which alone would leave 0.85."""
    model = make_model()
    lengths = []
    next(iter(experts_of(model).values())).register_forward_hook(
        lambda *call: lengths.append(call[2].norm())
    )
    fed = quantized(model, "wint2")
    logits(model)
    logits(fed)
    assert 0.95 < lengths[-1] / lengths[-2] < 1.05


@pytest.mark.parametrize(("format", "bound"), [("q4_0", 0.13), ("wint2", 0.5)])
def test_one_token_leaves_every_expert_usable(format, bound):
    """Two of the four see nothing. Without calibration, the errors are 0.08 and 0.32."""
    model = make_model()
    fed = quantized(model, format, TOKENS[:1, :1])
    dequantize_experts(fed)
    for old, new in zip(experts_of(model).values(), experts_of(fed).values(), strict=True):
        for name in ("gate_up_proj", "down_proj"):
            errors = map(error, getattr(new, name).data, getattr(old, name).data)
            assert max(errors) < bound


def test_experts_that_no_text_reaches_are_quantized_too():
    model = make_model()
    model.spare = make_model(seed=1).model.layers[0].mlp
    assert "gate_up=q4_0, down=q4_0" in repr(quantized(model, "q4_0").spare)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_it_repeats_after_load_model_and_survives_a_file(tmp_path, dtype):
    model = make_model("gpt_oss").to(dtype)
    model.save_pretrained(tmp_path)
    first, second = (quantized(load_model(tmp_path), "wint2") for _ in range(2))
    assert torch.equal(logits(first), logits(second))
    save_experts(first, tmp_path / "experts")
    loaded = load_model(tmp_path)
    load_experts(loaded, tmp_path / "experts", pack=True)
    assert torch.equal(logits(loaded), logits(first))


@pytest.mark.parametrize(
    ("options", "kind", "message"),
    [
        ({"calibration": "a text"}, TypeError, "type str, but must be a tensor of token ids"),
        ({"calibration": TOKENS.float()}, TypeError, "type torch.float32"),
        ({"calibration": TOKENS[0]}, ValueError, r"shape \[40\], but must be \[windows, length\]"),
        ({"calibration": TOKENS[:0]}, ValueError, "not empty"),
        ({"calibration": TOKENS + VOCABULARY}, IndexError, "out of range"),
        ({"calibration": TOKENS, "importance": {}}, ValueError, "but so is calibration"),
        ({"calibration": TOKENS}, moeops.MoeError, r"(?s)finite.*layers\.1\.mlp\.experts"),
    ],
)
def test_an_error_loses_nothing(options, kind, message):
    model = make_model().train()
    model.model.layers[1].post_attention_layernorm.weight.data[0] = torch.inf
    before = copy.deepcopy(model.state_dict())
    with pytest.raises(kind, match=message):
        quantize_experts(model, "q4_0", **options)
    torch.testing.assert_close(model.state_dict(), before, rtol=0, atol=0)
    assert all(part.training and not part._forward_pre_hooks for part in model.modules())
