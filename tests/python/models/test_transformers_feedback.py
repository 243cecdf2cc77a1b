"""quantize_experts with calibration tokens."""

import copy
import math

import moeops
import pytest
import torch
from moeops import storage
from moeops.transformers import (
    dequantize_experts,
    load_experts,
    load_model,
    quantize_experts,
    save_experts,
    set_precision,
)
from moeops.transformers.quantize.feedback import _refit, passes
from moeops.transformers.quantize.observe import Routed
from tiny_models import (
    EXPERTS,
    HIDDEN,
    NO_IMPORTANCE,
    VOCABULARY,
    WIDTH,
    error,
    experts_of,
    logits,
    make_model,
)

TOKENS = torch.randint(VOCABULARY, (12, 40), generator=torch.Generator().manual_seed(1))


def quantized(model, format, calibration=TOKENS):
    model = copy.deepcopy(model)
    quantize_experts(model, format, calibration=calibration, progress=False)
    return model


def rounded(model, format):
    model = copy.deepcopy(model)
    quantize_experts(model, format, importance=NO_IMPORTANCE, progress=False)
    return model


def errors_on_their_tokens(original, *models):
    """Of each model's first experts, one by one, on the tokens that the original sends them."""
    calls = []
    first, *others = (next(iter(experts_of(model).values())) for model in (original, *models))
    with torch.no_grad():
        with first.register_forward_pre_hook(lambda _, call: calls.append(Routed(*call))):
            original(TOKENS)
        errors = torch.zeros(len(models), EXPERTS)
        for expert in range(EXPERTS):
            x, weights = calls[0].to_expert(expert)
            call = x, torch.full((len(x), 1), expert), weights
            errors[:, expert] = torch.tensor([error(m(*call), first(*call)) for m in others])
    return errors


@pytest.mark.parametrize(
    ("format", "factor", "faint"),
    [("q4_0", 1e-3, 65), ("q8_0", 1e-6, 65), ("wint2", 1e-3, 65), ("q4_0", 1e-3, 124)],
)
def test_faint_units_leave_no_expert_worse_than_plain_rounding(format, factor, faint):
    model = make_model("mixtral", "eager", num_hidden_layers=1)
    model.model.layers[0].mlp.experts.gate_up_proj.data[1, WIDTH:][:faint] *= factor
    fed, plain = errors_on_their_tokens(model, quantized(model, format), rounded(model, format))
    assert (fed <= plain * 1.001).all()
    assert fed.sum() < plain.sum()


@pytest.mark.parametrize("family", ["mixtral", "gpt_oss"])
def test_an_expert_that_plain_rounding_serves_better_gets_that(tmp_path, family):
    """Q4_0 holds expert 1 exactly, but not once it is rotated."""
    model = make_model(family, "eager", num_hidden_layers=1)
    exact = rounded(model, "q4_0")
    dequantize_experts(exact)
    for own, other in zip(
        *(m.model.layers[0].mlp.experts.parameters() for m in (model, exact)), strict=True
    ):
        own.data[1] = other.data[1]
    fed = quantized(model, "q4_0")
    banks = fed.model.layers[0].mlp.experts.moeops_weights.banks()
    assert [bank.down.shape[:-2] for bank in banks] == [(1,), (), (2,)]
    set_precision(fed, "exact")
    assert errors_on_their_tokens(model, fed)[0, 1] < 1e-5
    save_experts(fed, tmp_path / "experts")
    load_experts(model, tmp_path / "experts", pack=True)
    set_precision(model, "exact")
    assert torch.equal(logits(model), logits(fed))


def test_two_bits_calibrate_on_the_models_own_text():
    """As in the next test, the tokens lie in few directions."""
    model = make_model("mixtral", "eager", num_hidden_layers=1)
    embeddings = model.get_input_embeddings().weight
    embeddings.data = torch.randn(VOCABULARY, 8) @ torch.randn(8, HIDDEN) / 3
    own, plain = quantized(model.train(), "wint2", None), rounded(model, "wint2")
    assert own.training
    assert error(logits(own), logits(model)) < 0.7 * error(logits(plain), logits(model))
    with pytest.raises(ValueError, match="MixtralModel cannot write a text"):
        quantized(model.model, "wint2", None)


@pytest.mark.parametrize("format", ["wint2", "q4_0", "q8_0"])
@pytest.mark.parametrize("family", ["mixtral", "gpt_oss", "llama4_text"])
def test_it_helps_on_other_tokens(family, format):
    """The tokens lie in 8 of 64 directions, so most of the error can go where they are not."""
    model = make_model(family, "eager", num_hidden_layers=1)  # a second could route otherwise
    embeddings = model.get_input_embeddings().weight
    embeddings.data = torch.randn(VOCABULARY, 8) @ torch.randn(8, HIDDEN) / 3
    plain, fed = rounded(model, format), quantized(model, format)
    set_precision(plain, "exact")
    set_precision(fed, "exact")
    assert error(logits(fed), logits(model)) < 0.7 * error(logits(plain), logits(model))


class OneLayer(torch.nn.Module):
    """Expert 0 gets (2, 0, 0) and (0, 4, 0), weighted 0.1 and 0.7. Expert 1 gets (0, 0, 6)."""

    def __init__(self, weighs_inputs):
        super().__init__()
        self.experts = make_model("gpt_oss").model.layers[0].mlp.experts.requires_grad_(False)
        self.experts.weighs_inputs = weighs_inputs
        self.experts.gate_up_proj.zero_()[0, 0, 1] = 0.5  # input 0, to the first unit's up
        self.experts.gate_up_proj_bias.zero_()[0, 0] = 1  # its gate

    def forward(self, input_ids, use_cache):
        x = torch.tensor([[2.0], [4], [6]]) * torch.eye(3, HIDDEN)
        self.experts(x, torch.tensor([[0], [0], [1]]), torch.tensor([[0.1], [0.7], [1]]))


# The weights have an RMS of 0.5, so they count as 0.2 and 1.4. Expert 0's mean squares are then
# (0.4^2 / 2, 5.6^2 / 2, 0), and half the layer's are (4, 16, 36) / 6. Its first unit yields
# sigmoid(1.702) (up + 1), and up is 1 for the first token, or 0.1 if inputs are weighted.
@pytest.mark.parametrize(
    ("weighs_inputs", "square"), [(False, (0.4**2 + 1.4**2) / 2), (True, (1.1**2 + 1) / 2)]
)
def test_the_hessians(monkeypatch, weighs_inputs, square):
    calls = []

    def spy(*arguments, **options):
        calls.append(options)
        return moeops.quantize(*arguments, **options)

    monkeypatch.setattr("moeops.transformers.quantize.feedback.quantize", spy)
    quantize_experts(OneLayer(weighs_inputs), "q4_0", calibration=TOKENS[:1])
    first, down = calls[:2]
    squares = torch.tensor([0.08 + 4 / 6, 15.68 + 16 / 6, 6] + [0] * (HIDDEN - 3))
    torch.testing.assert_close(first["hessian"], squares.diag())
    assert down["hessian"].count_nonzero() == 1
    wanted = square / (1 + math.exp(-1.702)) ** 2  # which the quantized gate and up come near
    assert float(down["hessian"][0, 0]) == pytest.approx(wanted, rel=0.02)
    assert down["damping"] == 0.3 + 128 / 2


def test_down_makes_up_for_what_reaches_it():
    """Four tokens of 1 arrive as 0.5, so the Hessian is 0.25. The ridge is 0.1 + 2 / 4 of that, and
    the weight 8 gains (0.5 * 0.5 * 8) / (1.6 * 0.25) = 5.
    """
    inner, down = torch.ones(4, 1), torch.tensor([[8.0]])
    assert float(_refit(down, inner, inner / 2, torch.tensor([[0.25]]))) == pytest.approx(13)
    assert float(_refit(down, inner, inner * 0, torch.zeros(1, 1))) == 8


@pytest.mark.parametrize("family", ["gpt_oss", "llama4_text"])
def test_the_passes_add_up_to_the_layer(tmp_path, family):
    make_model(family, "eager").save_pretrained(tmp_path)
    module = next(iter(experts_of(load_model(tmp_path)).values()))
    routed = Routed(torch.randn(9, HIDDEN), TOKENS[:9, :2] % 4, torch.rand(9, 2))
    out = torch.zeros(9, HIDDEN)
    assert len(list(passes(module, module.moeops_weights.each_expert(), routed, out))) == 4
    assert error(out, routed.through(module)) < 1e-5


def test_it_ignores_autocast():
    with torch.autocast("cpu", torch.bfloat16):
        assert "down=q4_0" in repr(quantized(make_model(), "q4_0"))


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
    for weight in storage.load(tmp_path / "experts").weights.values():
        assert (weight.rotation, set(weight.input_signs.tolist())) == (32, {-1, 1})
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
