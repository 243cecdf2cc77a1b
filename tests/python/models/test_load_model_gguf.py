"""load_model on GGUF files, against the weights as the gguf package decodes them."""

import re

import gguf
import numpy as np
import pytest
import torch
from moeops.transformers import CheckpointError, dequantize_experts, load_model, set_precision
from tiny_models import COMMON, EXPERTS, FAMILIES, HIDDEN, ROUTED, VOCABULARY, WIDTH, error, logits
from transformers import AutoConfig, AutoModelForCausalLM

Type = gguf.GGMLQuantizationType
CLOSE = 2e-5
METADATA = {
    "context_length": 64,
    "block_count": 2,
    "embedding_length": HIDDEN,
    "feed_forward_length": WIDTH,
    "vocab_size": VOCABULARY,
    "attention.head_count": 2,
    "attention.head_count_kv": 2,
    "attention.key_length": 32,
    "attention.layer_norm_rms_epsilon": 1e-6,
    "rope.freq_base": 10000.0,
    "expert_count": EXPERTS,
    "expert_used_count": 2,
    "expert_feed_forward_length": WIDTH,
}
ATTENTION = {
    "attn_q.weight": "self_attn.q_proj.weight",
    "attn_k.weight": "self_attn.k_proj.weight",
    "attn_v.weight": "self_attn.v_proj.weight",
    "attn_output.weight": "self_attn.o_proj.weight",
    "attn_norm.weight": "input_layernorm.weight",
}
QWEN3 = ATTENTION | {
    "attn_q_norm.weight": "self_attn.q_norm.weight",
    "attn_k_norm.weight": "self_attn.k_norm.weight",
    "ffn_norm.weight": "post_attention_layernorm.weight",
    "ffn_gate_inp.weight": "mlp.gate.weight",
}
OUTER = {
    "token_embd.weight": "model.embed_tokens.weight",
    "output_norm.weight": "model.norm.weight",
    "output.weight": "lm_head.weight",
}


def random_model(family, **settings):
    torch.manual_seed(0)
    settings = COMMON | {"head_dim": 32, "rms_norm_eps": 1e-6} | settings
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(family, **settings))
    for parameter in model.parameters():
        parameter.data += torch.randn_like(parameter) * 0.1
    return model.eval()


def views_of(model, names, block="mlp"):
    """The model's weights under GGUF's names, so that writing to them changes the model."""
    state = model.state_dict()
    views = {key: state[name] for key, name in OUTER.items()}
    for i in range(2):
        views |= {f"blk.{i}.{key}": state[f"model.layers.{i}.{n}"] for key, n in names.items()}
        experts = getattr(model.model.layers[i], block).experts
        for suffix, kind in (("", "weight"), ("_bias", "bias"))[: 1 + experts.has_bias]:
            both, down = (getattr(experts, f"{p}_proj{suffix}").data for p in ("gate_up", "down"))
            if experts.is_transposed and kind == "weight":
                both, down = both.mT, down.mT
            halves = both.chunk(2, 1) if experts.is_concatenated else (both[:, ::2], both[:, 1::2])
            for part, view in zip(("gate", "up", "down"), (*halves, down), strict=True):
                views[f"blk.{i}.ffn_{part}_exps.{kind}"] = view
    return views


def write(
    path, architecture, views, experts=Type.Q4_0, metadata=(), reorder=lambda name, x: x, **options
):
    """Rounds the views to what the file holds."""
    writer = gguf.GGUFWriter(path, architecture, **options)
    writer.add_token_list([f"w{i}" for i in range(VOCABULARY)])
    for key, value in (METADATA | dict(metadata)).items():
        writer.add_key_value(f"{architecture}.{key}", value, gguf.GGUFValueType.get_type(value))
    for name, view in views.items():
        plain = view.ndim == 1 or "gate_inp" in name or name.endswith("bias")
        kind = Type.F32 if plain else experts if "_exps" in name else Type.Q8_0
        kind = Type.Q5_1 if (kind, "down" in name) == (Type.Q4_0, True) else kind
        data = gguf.quantize(view.contiguous().numpy(), kind)
        view.copy_(torch.from_numpy(gguf.dequantize(data, kind).astype(np.float32)))
        writer.add_tensor(name, np.ascontiguousarray(reorder(name, data)), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def assert_same(model, reference, formats):
    set_precision(model, "exact")
    children = [m for name, m in model.named_modules() if name.endswith(".moeops_weights")]
    assert {weight.format for child in children for weight in child.weights.values()} == formats
    assert error(logits(model), logits(reference)) < CLOSE


@pytest.fixture
def qwen3():
    return random_model("qwen3_moe", **ROUTED, moe_intermediate_size=WIDTH, norm_topk_prob=True)


@pytest.mark.parametrize(
    ("kind", "formats"),
    [(Type.Q4_0, {"q4_0", "q5_1"}), (Type.MXFP4, {"mxfp4"}), (Type.BF16, {"dense"})],
)
def test_the_file_alone_is_enough(tmp_path, qwen3, kind, formats):
    path = write(tmp_path / "model.gguf", "qwen3moe", views_of(qwen3, QWEN3), kind)
    assert_same(load_model(tmp_path, gguf_file=path.name, pack=False), qwen3, formats)
    assert_same(load_model(path), qwen3, formats if kind == Type.BF16 else {"packed"})
    assert load_model(path, dtype=torch.bfloat16).lm_head.weight.dtype == torch.bfloat16


def test_qwen3_5_whose_norms_are_stored_plus_one(tmp_path):
    rope = {"rope_theta": 1e4, "mrope_section": [2, 1, 1], "partial_rotary_factor": 0.25}
    model = random_model(
        "qwen3_5_moe_text",
        num_experts=EXPERTS,
        num_experts_per_tok=2,
        moe_intermediate_size=WIDTH,
        shared_expert_intermediate_size=WIDTH,
        layer_types=["full_attention"] * 2,
        rope_parameters={"rope_type": "default", "mrope_interleaved": True, **rope},
    )
    names = {key.replace("ffn_norm", "post_attention_norm"): name for key, name in QWEN3.items()}
    for part in ("gate", "up", "down"):
        names[f"ffn_{part}_shexp.weight"] = f"mlp.shared_expert.{part}_proj.weight"
    names["ffn_gate_inp_shexp.weight"] = "mlp.shared_expert_gate.weight"
    metadata = {"full_attention_interval": 1, "expert_shared_feed_forward_length": WIDTH}
    metadata |= {"rope.dimension_sections": [2, 1, 1, 0], "rope.dimension_count": 8}
    sizes = ("conv_kernel", "state_size", "group_count", "time_step_rank", "inner_size")
    metadata |= {f"ssm.{size}": 4 for size in sizes}

    def stored(name, data):
        return data + 1 if "norm" in name else data[0] if "inp_shexp" in name else data

    views = views_of(model, names)
    path = write(tmp_path / "model.gguf", "qwen35moe", views, Type.Q8_0, metadata, stored)
    assert_same(load_model(path), model, {"packed"})


def test_gpt_oss_with_its_biases(tmp_path):
    model = random_model("gpt_oss", **ROUTED)
    names = ATTENTION | {"ffn_gate_inp.weight": "mlp.router.weight"}
    names |= {k[:-6] + "bias": n[:-6] + "bias" for k, n in names.items() if "norm" not in k}
    names["attn_sinks.weight"] = "self_attn.sinks"
    names["post_attention_norm.weight"] = "post_attention_layernorm.weight"
    metadata = {"rope.freq_base": 150000.0, "rope.scaling.type": "yarn"}
    metadata |= {"rope.scaling.factor": 32.0, "rope.scaling.original_context_length": 4096}
    path = write(tmp_path / "model.gguf", "gpt-oss", views_of(model, names), Type.MXFP4, metadata)
    assert_same(load_model(path, config=model.config), model, {"packed"})
    assert_same(load_model(path), model, {"packed"})


@pytest.mark.parametrize(
    ("family", "architecture", "block", "router"),
    [
        ("granitemoe", "granitemoe", "block_sparse_moe", "router"),
        ("mixtral", "llama", "mlp", "gate"),
    ],
)
def test_the_families_whose_heads_are_reordered(tmp_path, family, architecture, block, router):
    model = random_model(family, **ROUTED, rope_theta=1e4)
    names = ATTENTION | {"ffn_norm.weight": "post_attention_layernorm.weight"}
    names["ffn_gate_inp.weight"] = f"{block}.{router}.weight"

    def stored(name, data):
        """llama.cpp puts the two halves of each head's rotation side by side."""
        if "attn_q" in name or "attn_k" in name:
            return data.reshape(2, 2, 16, -1).swapaxes(1, 2).reshape(data.shape)
        return data

    path = write(
        tmp_path / "model.gguf", architecture, views_of(model, names, block), reorder=stored
    )
    assert_same(load_model(path), model, {"packed"})
    model.config.save_pretrained(tmp_path)
    assert_same(load_model(path, config=tmp_path), model, {"packed"})


WITH_SHARED = {
    "ffn_norm.weight": "post_attention_layernorm.weight",
    "ffn_gate_inp.weight": "mlp.gate.weight",
    "exp_probs_b.bias": "mlp.gate.e_score_correction_bias",
    **{
        f"ffn_{p}_shexp.weight": f"mlp.shared_experts.{p}_proj.weight"
        for p in ("gate", "up", "down")
    },
}
AS_DEEPSEEK = {"n_routed_experts": EXPERTS, "num_experts_per_tok": 2, "first_k_dense_replace": 0}
AS_DEEPSEEK |= {"moe_intermediate_size": WIDTH, "n_group": 2, "topk_group": 1}
AS_DEEPSEEK |= {"routed_scaling_factor": 2.5}
GROUPED = {"expert_group_count": 2, "expert_group_used_count": 1, "expert_gating_func": 2}
GROUPED |= {"expert_weights_scale": 2.5, "expert_weights_norm": True}


def test_glm4(tmp_path):
    model = random_model("glm4_moe", **AS_DEEPSEEK)
    names = {k.replace("ffn_norm", "post_attention_norm"): n for k, n in WITH_SHARED.items()}
    views, metadata = views_of(model, ATTENTION | names), GROUPED | {"rope.dimension_count": 16}
    path = write(tmp_path / "model.gguf", "glm4moe", views, metadata=metadata)
    assert_same(load_model(path), model, {"packed"})


@pytest.mark.parametrize("apart", [False, True])
def test_deepseek_with_its_latent_heads_whole_or_apart(tmp_path, apart):
    sizes = {"qk_nope_head_dim": 32, "qk_rope_head_dim": 8, "v_head_dim": 32, "head_dim": 8}
    model = random_model("deepseek_v3", **AS_DEEPSEEK, **sizes, q_lora_rank=None, kv_lora_rank=32)
    names = {k: name for k, name in ATTENTION.items() if not re.search("_[kv]", k)} | WITH_SHARED
    latent = {"a_mqa": "a_proj_with_mqa", "a_norm": "a_layernorm", "b": "b_proj"}
    names |= {f"attn_kv_{k}.weight": f"self_attn.kv_{name}.weight" for k, name in latent.items()}
    views = views_of(model, names)
    metadata = GROUPED | {"attention.kv_lora_rank": 32, "rope.dimension_count": 8}
    metadata |= {"attention.key_length": 40, "attention.value_length": 32}
    for layer in range(2 * apart):
        keys, values = views.pop(f"blk.{layer}.attn_kv_b.weight").view(2, 64, 32).chunk(2, 1)
        views |= {f"blk.{layer}.attn_k_b.weight": keys.mT, f"blk.{layer}.attn_v_b.weight": values}
        metadata |= {"attention.key_length_mla": 40, "attention.value_length_mla": 32}
        metadata |= {"attention.head_count_kv": 1}
    path = write(tmp_path / "model.gguf", "deepseek2", views, metadata=metadata)
    assert_same(load_model(path), model, {"packed"})


def test_ernie(tmp_path):
    settings = FAMILIES["ernie4_5_moe"] | {"tie_word_embeddings": False, "rope_theta": 1e4}
    model = random_model("ernie4_5_moe", **settings)
    bias = {"exp_probs_b.bias": "mlp.gate.moe_statics.e_score_correction_bias"}
    views = views_of(model, ATTENTION | WITH_SHARED | bias)
    path = write(tmp_path / "model.gguf", "ernie4_5-moe", views)
    assert_same(load_model(path), model, {"packed"})


@pytest.mark.parametrize("pack", [False, True])
def test_a_tied_head_shares_the_embeddings_blocks(tmp_path, pack):
    settings = {"moe_intermediate_size": WIDTH, "norm_topk_prob": True, "tie_word_embeddings": True}
    stock = random_model("qwen3_moe", **ROUTED, **settings)
    views = {key: view for key, view in views_of(stock, QWEN3).items() if key != "output.weight"}
    model = load_model(write(tmp_path / "model.gguf", "qwen3moe", views), pack=pack)
    assert model.num_parameters() == stock.num_parameters()
    assert not list(model.lm_head.parameters())
    assert_same(model, stock, {"packed"} if pack else {"q4_0", "q5_1"})
    dequantize_experts(model)
    assert model.lm_head.weight is model.model.embed_tokens.weight
    model.save_pretrained(tmp_path)
    assert error(logits(AutoModelForCausalLM.from_pretrained(tmp_path)), logits(stock)) < CLOSE


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("blk.1.ffn_up_exps.weight", None, "lacks model.layers.1.mlp.experts.up"),
        ("blk.1.attn_v.weight", None, "GGUF checkpoint has nothing that fits .*1.self_attn.v_proj"),
        ("blk.0.ffn_up_exps.scale", torch.ones(EXPERTS), "no place for blk.0.ffn_up_exps.scale"),
        ("rope_freqs.weight", torch.ones(16), "no place for rope_freqs.weight"),
    ],
)
def test_a_tensor_too_few_or_too_many(tmp_path, qwen3, name, value, message):
    views = {k: v for k, v in (views_of(qwen3, QWEN3) | {name: value}).items() if v is not None}
    with pytest.raises(CheckpointError, match=message):
        load_model(write(tmp_path / "model.gguf", "qwen3moe", views))


@pytest.mark.parametrize("length", [0, 100, -100])
def test_a_file_cut_short(tmp_path, qwen3, length):
    path = write(tmp_path / "model.gguf", "qwen3moe", views_of(qwen3, QWEN3))
    path.write_bytes(path.read_bytes()[:length])
    with pytest.raises(CheckpointError, match=r"is damaged|cannot read GGUF's blk"):
        load_model(path)


YARN = {"type": "yarn", "factor": 4.0, "original_context_length": 16}
AS_YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 16}


@pytest.mark.parametrize(
    ("scaling", "rope"),
    [
        ({"type": "linear", "factor": 4.0}, {"rope_type": "linear", "factor": 4.0}),
        ({"factor": 2.0}, {"rope_type": "linear", "factor": 2.0}),
        ({"type": "none", "factor": 4.0}, {"rope_type": "default"}),
        (YARN, AS_YARN),
        (
            YARN | {"yarn_attn_factor": 1.5, "yarn_beta_slow": 0.25},
            AS_YARN | {"attention_factor": 1.5, "beta_slow": 0.25},
        ),
    ],
)
def test_rope_scaling_is_honoured(tmp_path, scaling, rope):
    settings = {**ROUTED, "moe_intermediate_size": WIDTH, "norm_topk_prob": True}
    model = random_model("qwen3_moe", **settings, rope_parameters={"rope_theta": 1e4, **rope})
    metadata = {f"rope.scaling.{key}": value for key, value in scaling.items()}
    path = write(tmp_path / "model.gguf", "qwen3moe", views_of(model, QWEN3), metadata=metadata)
    assert_same(load_model(path), model, {"packed"})
    assert_same(load_model(path, config=model.config), model, {"packed"})


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("rope.scaling.type", "longrope"),
        ("rope.scaling.attn_factor", 2.0),
        ("rope.dimension_count", 16),
        ("expert_weights_scale", 2.5),
        ("expert_gating_func", 2),
        ("expert_group_count", 2),
        ("attention.causal", False),
        ("attention.sliding_window", 4),
        ("attention.scale", 0.5),
        ("final_logit_softcapping", 30.0),
    ],
)
def test_a_key_that_it_cannot_honour_is_refused(tmp_path, qwen3, key, value):
    path = write(tmp_path / "model.gguf", "qwen3moe", views_of(qwen3, QWEN3), metadata={key: value})
    for options in ({}, {"config": qwen3.config}):
        with pytest.raises(CheckpointError, match=f"GGUF's .*{key}"):
            load_model(path, **options)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [({"expert_used_count": 3}, "count is 3, but .* 2"), ({"rope.scaling.factor": 4.0}, "linear")],
)
def test_a_config_must_agree_with_the_file(tmp_path, qwen3, metadata, message):
    path = write(tmp_path / "model.gguf", "qwen3moe", views_of(qwen3, QWEN3), metadata=metadata)
    with pytest.raises(CheckpointError, match=message):
        load_model(path, config=qwen3.config)
    assert load_model(path, num_experts_per_tok=1).config.num_experts_per_tok == 1


def test_a_layer_that_the_file_does_not_count_is_refused(tmp_path, qwen3):
    views = views_of(qwen3, QWEN3)
    path = write(tmp_path / "model.gguf", "qwen3moe", views, metadata={"block_count": 1})
    with pytest.raises(CheckpointError, match=r"no place for blk\.1"):
        load_model(path)


def test_qwen2_with_the_gate_of_its_shared_expert(tmp_path):
    widths = {"moe_intermediate_size": WIDTH, "shared_expert_intermediate_size": WIDTH}
    model = random_model("qwen2_moe", num_experts=EXPERTS, num_experts_per_tok=2, **widths)
    names = {key: name for key, name in QWEN3.items() if not re.search("_[qk]_norm", key)}
    names |= {f"attn_{part}.bias": f"self_attn.{part}_proj.bias" for part in "qkv"}
    for part in ("gate", "up", "down"):
        names[f"ffn_{part}_shexp.weight"] = f"mlp.shared_expert.{part}_proj.weight"
    names["ffn_gate_inp_shexp.weight"] = "mlp.shared_expert_gate.weight"
    metadata = {"expert_shared_feed_forward_length": WIDTH}
    path = write(tmp_path / "model.gguf", "qwen2moe", views_of(model, names), metadata=metadata)
    assert_same(load_model(path), model, {"packed"})


@pytest.mark.parametrize("small_first_shard", [False, True])
def test_any_part_of_a_split_file_loads_it_whole(tmp_path, qwen3, small_first_shard):
    split = {"split_max_tensors": 2, "small_first_shard": small_first_shard}
    write(tmp_path / "model.gguf", "qwen3moe", views_of(qwen3, QWEN3), **split)
    first, *_, last = sorted(tmp_path.iterdir())
    assert_same(load_model(first, pack=False), qwen3, {"q4_0", "q5_1"})
    assert_same(load_model(tmp_path, gguf_file=last.name, pack=False), qwen3, {"q4_0", "q5_1"})
    last.unlink()
    with pytest.raises(CheckpointError, match=f"missing: {last}"):
        load_model(first)
