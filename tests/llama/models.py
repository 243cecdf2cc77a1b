"""Tiny GGUF models with random weights, one for each shape of MoE graph that llama.cpp builds.

No rounding can send a token to another expert. Its embedding begins with a rank for each expert,
well spaced. No layer writes to those channels, and the routers read nothing else.
"""

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

HIDDEN, WIDTH, EXPERTS, HEADS, HEAD, RANK, LAYERS = 128, 96, 8, 4, 32, 64, 4
KV_HEADS, WINDOW = 2, 24
VOCABULARY = 3 + 256 + 29

# name: llama.cpp's architecture, and what it has beyond attention and plain experts.
MODELS = {
    "qwen3": ("qwen3moe", {"qk_norm"}),
    "qwen3-scaled": ("qwen3moe", {"qk_norm", "scales"}),
    "qwen3.5": ("qwen35moe", {"qk_norm", "post_norm", "shared", "delta_net"}),
    "mixtral": ("llama", set()),
    "deepseek2": ("deepseek2", {"latent", "shared", "dense_first"}),
    "deepseek2-merged": ("deepseek2", {"latent", "shared", "merged"}),
    "glm4": ("glm4moe", {"post_norm", "shared", "dense_first", "router_bias"}),
    "gpt-oss": ("gpt-oss", {"post_norm", "biases", "window"}),
    "granite": ("granitemoe", {"tied"}),
    "llama4": ("llama4", {"shared", "top_1"}),
    "llama4-top-2": ("llama4", {"shared"}),
    "step3.5": ("step35", {"shared", "window", "late_limit"}),
    "smallthinker": ("smallthinker", set()),
}


def moe_layers(name):
    return LAYERS - ("dense_first" in MODELS[name][1])


class Model(gguf.GGUFWriter):
    def __init__(self, path, architecture, quantized):
        super().__init__(path, architecture)
        self.rng = np.random.default_rng(1)
        self.quantized = quantized

    def vector(self, name, *shape, mean=1.0, spread=0.1):
        values = self.rng.normal(mean, spread, shape).astype(np.float32)
        if shape[-1] == HIDDEN:
            values[..., :EXPERTS] = mean
        self.add_tensor(name, values)

    def store(self, name, values, kind):
        kind = kind if self.quantized else Type.F32
        blocks = gguf.quantize(values.astype(np.float32), kind)
        self.add_tensor(f"{name}.weight", blocks, raw_dtype=kind)

    def matrix(self, name, *shape, kind=Type.Q8_0, gain=1.0):
        values = self.rng.normal(0, gain / np.sqrt(shape[-1]), shape)
        if name.endswith(("output", "ssm_out")) or "down" in name:
            values[..., :EXPERTS, :] = 0
        self.store(name, values, kind)

    def embedding(self):
        values = self.rng.normal(0, 1, (VOCABULARY, HIDDEN))
        ranks = np.tile(np.linspace(-2, 2, EXPERTS), (VOCABULARY, 1))
        values[:, :EXPERTS] = self.rng.permuted(ranks, axis=1)
        self.store("token_embd", values, Type.Q8_0)

    def router(self, name):
        self.store(name, self.rng.permutation(np.eye(EXPERTS, HIDDEN)), Type.F32)

    def finish(self):
        self.write_header_to_file()
        self.write_kv_data_to_file()
        self.write_tensors_to_file()
        self.close()


def add_settings(m, traits):
    m.add_block_count(LAYERS)
    m.add_context_length(512)
    m.add_embedding_length(HIDDEN)
    m.add_feed_forward_length(WIDTH)
    m.add_expert_feed_forward_length(WIDTH)
    m.add_expert_count(EXPERTS)
    m.add_expert_used_count(1 if "top_1" in traits else 2 if m.arch == "llama4" else 3)
    m.add_head_count(HEADS)
    m.add_head_count_kv(1 if "latent" in traits else KV_HEADS)
    m.add_layer_norm_rms_eps(1e-5)
    m.add_rope_freq_base(10000.0)
    if m.arch == "granitemoe":
        m.add_logit_scale(1.0)
        m.add_residual_scale(1.0)
        m.add_embedding_scale(1.0)
        m.add_attention_scale(HEAD**-0.5)
    if m.arch == "llama4":
        m.add_interleave_moe_layer_step(1)
    if m.arch == "smallthinker":
        m.add_expert_gating_func(gguf.ExpertGatingFuncType.SOFTMAX)
    if "shared" in traits:
        m.add_expert_shared_count(1)
        m.add_expert_shared_feed_forward_length(WIDTH)
        m.add_leading_dense_block_count(int("dense_first" in traits))
    if "window" in traits:
        m.add_sliding_window(WINDOW)
    if "late_limit" in traits:
        m.add_sliding_window_pattern([True, False] * (LAYERS // 2))
        m.add_swiglu_clamp_exp([0.75] * LAYERS)
    if "delta_net" in traits:
        m.add_rope_dimension_count(HEAD)
        m.add_rope_dimension_sections([6, 5, 5, 0])
        m.add_full_attention_interval(2)
        m.add_ssm_conv_kernel(4)
        m.add_ssm_inner_size(HEADS * HEAD)
        m.add_ssm_state_size(HEAD)
        m.add_ssm_time_step_rank(HEADS)
        m.add_ssm_group_count(KV_HEADS)
    if "latent" in traits:
        m.add_q_lora_rank(RANK)
        m.add_kv_lora_rank(RANK)
        m.add_rope_dimension_count(HEAD)
        m.add_key_length(RANK + HEAD)
        m.add_value_length(RANK)
        m.add_key_length_mla(2 * HEAD)
        m.add_value_length_mla(HEAD)


def add_tokenizer(m):
    kinds = [gguf.TokenType.UNKNOWN, *[gguf.TokenType.CONTROL] * 2, *[gguf.TokenType.BYTE] * 256]
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    tokens += list("▁.,abcdefghijklmnopqrstuvwxyz")
    m.add_tokenizer_model("llama")
    m.add_token_list(tokens)
    m.add_token_scores([0.0] * VOCABULARY)
    m.add_token_types(kinds + [gguf.TokenType.NORMAL] * (VOCABULARY - len(kinds)))


def add_delta_net(m, block):
    channels = (2 * KV_HEADS + HEADS) * HEAD
    m.matrix(f"{block}.attn_qkv", channels, HIDDEN)
    m.matrix(f"{block}.attn_gate", HEADS * HEAD, HIDDEN)
    m.matrix(f"{block}.ssm_conv1d", channels, 4, kind=Type.F32)
    m.matrix(f"{block}.ssm_alpha", HEADS, HIDDEN)
    m.matrix(f"{block}.ssm_beta", HEADS, HIDDEN)
    m.matrix(f"{block}.ssm_out", HIDDEN, HEADS * HEAD, gain=0.5)
    m.vector(f"{block}.ssm_dt.bias", HEADS, mean=0)
    m.vector(f"{block}.ssm_a", HEADS, mean=-0.1, spread=0.02)
    m.vector(f"{block}.ssm_norm.weight", HEAD)


def add_attention(m, block, traits):
    m.matrix(f"{block}.attn_output", HIDDEN, HIDDEN)
    if "latent" in traits:
        m.vector(f"{block}.attn_q_a_norm.weight", RANK)
        m.vector(f"{block}.attn_kv_a_norm.weight", RANK)
        m.matrix(f"{block}.attn_q_a", RANK, HIDDEN)
        m.matrix(f"{block}.attn_q_b", HEADS * 2 * HEAD, RANK)
        m.matrix(f"{block}.attn_kv_a_mqa", RANK + HEAD, HIDDEN)
        m.matrix(f"{block}.attn_k_b", HEADS, RANK, HEAD)
        m.matrix(f"{block}.attn_v_b", HEADS, HEAD, RANK)
        return
    gated = 2 if "delta_net" in traits else 1
    m.matrix(f"{block}.attn_q", gated * HEADS * HEAD, HIDDEN, kind=Type.Q4_0)
    m.matrix(f"{block}.attn_k", KV_HEADS * HEAD, HIDDEN, kind=Type.Q5_1)
    m.matrix(f"{block}.attn_v", KV_HEADS * HEAD, HIDDEN)
    if "qk_norm" in traits:
        m.vector(f"{block}.attn_q_norm.weight", HEAD)
        m.vector(f"{block}.attn_k_norm.weight", HEAD)
    if "biases" in traits:
        m.vector(f"{block}.attn_output.bias", HIDDEN, mean=0)
        m.vector(f"{block}.attn_sinks.weight", HEADS)


def add_dense_ffn(m, block, suffix):
    m.matrix(f"{block}.ffn_gate{suffix}", WIDTH, HIDDEN)
    m.matrix(f"{block}.ffn_up{suffix}", WIDTH, HIDDEN)
    m.matrix(f"{block}.ffn_down{suffix}", HIDDEN, WIDTH, gain=0.5)


def add_experts(m, block, traits):
    m.router(f"{block}.ffn_gate_inp")
    if "router_bias" in traits:
        m.vector(f"{block}.exp_probs_b.bias", EXPERTS, mean=0, spread=0.005)
    if "biases" in traits:
        m.vector(f"{block}.ffn_gate_inp.bias", EXPERTS, mean=0, spread=0.005)
    parts = {"down": (HIDDEN, WIDTH, Type.Q5_0)}
    if "merged" in traits:
        parts["gate_up"] = (2 * WIDTH, HIDDEN, Type.Q4_0)
    else:
        parts |= {"gate": (WIDTH, HIDDEN, Type.Q4_0), "up": (WIDTH, HIDDEN, Type.MXFP4)}
    for part, (outputs, inputs, kind) in parts.items():
        name = f"{block}.ffn_{part}_exps"
        m.matrix(name, EXPERTS, outputs, inputs, kind=kind)
        if "biases" in traits:
            m.vector(f"{name}.bias", EXPERTS, outputs, mean=0, spread=0.5)
        if "scales" in traits:
            m.vector(f"{name}.scale", EXPERTS, spread=0.4)
    if "shared" in traits:
        add_dense_ffn(m, block, "_shexp")
    if "delta_net" in traits:
        m.vector(f"{block}.ffn_gate_inp_shexp.weight", HIDDEN, mean=0)


def write_model(path, name, quantized):
    architecture, traits = MODELS[name]
    m = Model(path, architecture, quantized)
    add_settings(m, traits)
    add_tokenizer(m)
    m.embedding()
    m.vector("output_norm.weight", HIDDEN)
    if "tied" not in traits:
        m.matrix("output", VOCABULARY, HIDDEN)
    for layer in range(LAYERS):
        block = f"blk.{layer}"
        m.vector(f"{block}.attn_norm.weight", HIDDEN)
        if "delta_net" in traits and layer % 2 == 0:
            add_delta_net(m, block)
        else:
            add_attention(m, block, traits)
        norm = "post_attention_norm" if "post_norm" in traits else "ffn_norm"
        m.vector(f"{block}.{norm}.weight", HIDDEN)
        if layer == 0 and "dense_first" in traits:
            add_dense_ffn(m, block, "")
        else:
            add_experts(m, block, traits)
    m.finish()
    return path


def write_lora(path, name):
    """An adapter for the down projection of the first layer's experts."""
    m = Model(path, MODELS[name][0], quantized=False)
    m.add_type(gguf.GGUFType.ADAPTER)
    m.add_string(gguf.Keys.Adapter.TYPE, "lora")
    m.add_float32(gguf.Keys.Adapter.LORA_ALPHA, 4)
    m.vector("blk.0.ffn_down_exps.weight.lora_a", EXPERTS, 4, WIDTH, mean=0, spread=0.2)
    second = m.rng.normal(0, 0.2, (EXPERTS, HIDDEN, 4)).astype(np.float32)
    second[:, :EXPERTS] = 0
    m.add_tensor("blk.0.ffn_down_exps.weight.lora_b", second)
    m.finish()
    return path
