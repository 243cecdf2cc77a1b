"""experts_implementation="moeops", on dense weights."""

import copy
import inspect
import pickle
from types import SimpleNamespace

import moeops
import pytest
import torch
from moeops.transformers import quantize_experts, set_precision
from tiny_models import (
    EXPERTS,
    FAMILIES,
    HIDDEN,
    IDS,
    WIDTH,
    error,
    experts_of,
    logits,
    make_config,
    make_model,
    randomize,
)
from torch.autograd import forward_ad
from torch.multiprocessing.reductions import StorageWeakRef
from transformers import AutoModelForCausalLM
from transformers.activations import ACT2FN
from transformers.integrations.moe import use_experts_implementation
from transformers.models.bailing_hybrid.modeling_bailing_hybrid import BailingHybridExperts
from transformers.models.mixtral.modeling_mixtral import MixtralExperts
from transformers.models.step3p7.modeling_step3p7 import Step3p7Experts


def eager_logits(model):
    twin = copy.deepcopy(model)
    twin.set_experts_implementation("eager")
    return logits(twin)


def routed_tokens(dtype=torch.float32):
    torch.manual_seed(1)
    weights, ids = torch.rand(20, EXPERTS).topk(2)
    return torch.randn(20, HIDDEN).to(dtype), ids, weights


def custom_experts(act="silu", gate=None, **flags):
    """A module with any flags, which transformers' batched_mm can run as the oracle."""

    @use_experts_implementation(**flags)
    class Custom(torch.nn.Module):
        def __init__(self, config):
            super().__init__()
            self.num_experts, self.limit, self.act_fn = EXPERTS, 1.0, ACT2FN[act]
            first = ("gate_up", 2 * WIDTH) if flags.get("has_gate", True) else ("up", WIDTH)
            for name, *sizes in [(*first, HIDDEN), ("down", HIDDEN, WIDTH)]:
                sizes = sizes[::-1] if flags.get("is_transposed") else sizes
                setattr(self, f"{name}_proj", torch.nn.Parameter(torch.empty(EXPERTS, *sizes)))

    if gate:
        Custom._apply_gate = gate
    module = Custom(SimpleNamespace(_experts_implementation="moeops"))
    return randomize(module).requires_grad_(False)


def clamp_then_activate(self, both):
    gate, up = both.chunk(2, -1)
    return self.act_fn(gate.clamp(max=self.limit)) * up.clamp(-self.limit, self.limit)


def activate_then_clamp(self, both):
    gate, up = both.chunk(2, -1)
    return self.act_fn(gate).clamp(max=self.limit) * up.clamp(-self.limit, self.limit)


def up_half_first(self, both):
    up, gate = both.chunk(2, -1)
    return self.act_fn(gate) * up


@pytest.mark.parametrize("family", FAMILIES)
def test_logits_match_eager_and_wrong_experts_would_not(family):
    model = make_model(family)
    expected = eager_logits(model)
    assert error(logits(model), expected) < 1e-5
    for module in experts_of(model).values():
        module.down_proj.data = module.down_proj.data.roll(1, 0)
    assert error(logits(model), expected) > 0.3


@pytest.mark.parametrize("family", FAMILIES)
def test_bf16_experts_are_as_close_to_f32_as_rounding_allows(family):
    module = next(iter(experts_of(make_model(family)).values())).bfloat16().requires_grad_(False)
    x, ids, weights = routed_tokens(torch.bfloat16)
    actual = module(x, ids, weights)
    module.float().config._experts_implementation = "eager"
    assert actual.dtype == torch.bfloat16
    assert error(actual, module(x.float(), ids, weights)) < 2**-8


def test_every_way_to_choose_it_reaches_the_library(tmp_path):
    stock = make_model(implementation="eager")
    stock.save_pretrained(tmp_path)
    expected = stock.generate(IDS, max_new_tokens=4)
    loaded = AutoModelForCausalLM.from_pretrained(tmp_path, experts_implementation="moeops")
    stock.set_experts_implementation("moeops")
    for model in (make_model(), loaded, stock):
        assert torch.equal(model.generate(IDS, max_new_tokens=4), expected)
        with pytest.raises(moeops.MoeError, match="F64"):
            logits(model.double())


def write_in_place(model):
    for module in experts_of(model).values():
        module.down_proj.data.neg_()


def replace_parameters(model):
    for module in experts_of(model).values():
        module.gate_up_proj = torch.nn.Parameter(module.gate_up_proj.detach().flip(0))


def restride(model):
    for module in experts_of(model).values():
        module.down_proj.data = module.down_proj.data.view(EXPERTS, WIDTH, HIDDEN).mT


def change_activation(model):
    for module in experts_of(model).values():
        module.act_fn = ACT2FN["gelu_pytorch_tanh"]


def load_other(model, assign=False):
    model.load_state_dict(make_model(seed=1).state_dict(), assign=assign)


CHANGES = {
    "write": write_in_place,
    "replace": replace_parameters,
    "restride": restride,
    "activation": change_activation,
    "cast": lambda model: model.bfloat16().float(),
    "load": load_other,
    "assign": lambda model: load_other(model, assign=True),
    "share": lambda model: write_in_place(model.share_memory()),
    "move": lambda model: load_other(model.to("meta"), assign=True),
}


@pytest.mark.parametrize("change", CHANGES)
def test_follows_changes_to_the_weights(change):
    model = make_model()
    rotary = copy.deepcopy(model.model.rotary_emb)  # no state dict holds its buffers
    before = logits(model)
    CHANGES[change](model)
    model.model.rotary_emb = rotary
    assert error(logits(model), eager_logits(model)) < 1e-5
    assert error(logits(model), before) > 1e-3


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_a_copy_reads_its_own_weights(duplicate):
    model = make_model()
    before = logits(model)
    twin = duplicate(model)
    write_in_place(model)
    assert torch.equal(logits(twin), before)


def test_replaced_weights_are_not_kept_alive():
    model = make_model()
    logits(model)
    old = [StorageWeakRef(m.down_proj.untyped_storage()) for m in experts_of(model).values()]
    model.bfloat16()
    assert [reference.expired() for reference in old] == [True, True]


def test_weights_off_the_cpu_are_refused():
    module = custom_experts()
    module(*routed_tokens())
    with pytest.raises(ValueError, match=r"on the CPU.*gate_up_proj.*meta"):
        module.to("meta")(*routed_tokens())


@pytest.mark.parametrize(
    "options",
    [
        {"act": "swish"},
        {"act": "gelu_pytorch_tanh"},
        {"act": "gelu_new"},
        {"act": "relu2", "has_gate": False},
        {"act": "relu"},
        {"gate": clamp_then_activate},
        {"gate": activate_then_clamp},
        {"gate": activate_then_clamp, "act": "gelu_new"},
        {"is_transposed": True},
    ],
)
def test_other_activations_and_layouts(options):
    module = custom_experts(**options)
    actual = module(*routed_tokens())
    module.config._experts_implementation = "batched_mm"
    assert error(actual, module(*routed_tokens())) < 1e-5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"act": "relu6"}, "activation of Custom.*ReLU6"),
        ({"act": "gelu"}, "activation of Custom.*GELU"),
        ({"act": "relu2"}, "activation of Custom"),
        ({"has_gate": False}, "activation of Custom.*no gate"),
        ({"gate": up_half_first}, "activation of Custom.*up_half_first"),
        ({"is_concatenated": False}, "activation of Custom"),
        ({"has_post_expert_norm": True}, "norm after each expert"),
        ({"act": "prelu"}, "would ignore act_fn.weight"),
    ],
)
def test_what_it_does_not_recognise_is_refused(options, message):
    module = custom_experts(**options)
    with pytest.raises(NotImplementedError, match=message):
        module(*routed_tokens())
    with pytest.raises(NotImplementedError, match=message):
        quantize_experts(module, "q8_0")


@pytest.mark.parametrize("kind", [Step3p7Experts, BailingHybridExperts])
def test_step_and_ling_clamp_after_the_silu(kind):
    if kind is BailingHybridExperts and "layer_idx" not in inspect.signature(kind).parameters:
        pytest.skip("this version of transformers has no limits for Ling")
    config = SimpleNamespace(
        _experts_implementation="moeops",
        num_local_experts=1,
        hidden_size=1,
        moe_intermediate_size=1,
        hidden_act="silu",
        swiglu_limits=None,
        limit_after_act=True,
    )
    module = kind(config, 0).requires_grad_(False)
    module.limit = 7.0
    module.gate_up_proj.fill_(9)
    module.down_proj.fill_(1)
    one = torch.ones(1, 1)
    # min(silu(9), 7) * min(9, 7) = 7 * 7, whereas clamping first gives silu(7) * 7 = 48.955.
    assert module(one, torch.tensor([[0]]), one).item() == 49


def test_the_id_after_the_last_expert_is_skipped():
    module = randomize(MixtralExperts(make_config(experts_implementation="moeops")))
    x, ids, weights = routed_tokens()
    ids[0] = EXPERTS
    ids[1::2, 0] = EXPERTS
    given = ids.clone()
    with torch.no_grad():
        actual = module(x, ids, weights)
        with pytest.raises(moeops.MoeError, match="expert_ids"):
            module(x, ids + 1, weights)
        module.config._experts_implementation = "eager"
        assert error(actual, module(x, ids, weights)) < 1e-5
    assert not actual[0].any()
    assert torch.equal(ids, given)


def test_no_tokens():
    assert custom_experts()(*(t[:0] for t in routed_tokens())).shape == (0, HIDDEN)


def test_training_is_refused():
    with pytest.raises(RuntimeError, match="no backward pass"):
        make_model().train()(IDS)


@pytest.mark.parametrize("trained", ["embed_tokens", "layers.1.mlp.gate", "layers.1.mlp.experts"])
def test_inference_works_with_autograd_on_until_a_gradient_is_wanted(trained):
    model = make_model().requires_grad_(False)
    model.model.get_submodule(trained).requires_grad_(True)
    output = model(IDS).logits
    assert torch.equal(output, logits(model))
    with pytest.raises(RuntimeError, match="no backward pass"):
        output.sum().backward()


@pytest.mark.parametrize("dual", ["x", "weights", "down_proj"])
def test_a_forward_mode_tangent_is_refused(dual):
    module = custom_experts()
    x, ids, weights = routed_tokens()
    given = {"x": x, "weights": weights, "down_proj": module.down_proj}
    with forward_ad.dual_level():
        given[dual] = forward_ad.make_dual(given[dual], torch.ones_like(given[dual]))
        arguments = given.pop("x"), ids, given.pop("weights")
        with pytest.raises(RuntimeError, match="no forward-mode derivatives"):
            torch.func.functional_call(module, given, arguments)


def test_what_comes_after_the_experts_can_be_trained():
    model = make_model().requires_grad_(False).train()
    model.lm_head.requires_grad_(True)
    model(IDS).logits.sum().backward()
    assert model.lm_head.weight.grad.any()


@pytest.mark.parametrize("choice", ["high", None, torch.int8])
def test_an_unknown_precision_or_format_is_refused(choice):
    with pytest.raises(ValueError, match="'fast' or 'exact'"):
        set_precision(make_model(), choice)
    with pytest.raises(ValueError, match="one of wint2, q4_0, q8_0"):
        quantize_experts(make_model(), choice)
