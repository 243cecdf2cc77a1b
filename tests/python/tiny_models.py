"""Small models of real families, whose logits depend on their experts."""

import tokenizers
import torch
from transformers import AutoConfig, AutoModelForCausalLM, PreTrainedTokenizerFast

VOCABULARY, HIDDEN, WIDTH, EXPERTS = 96, 64, 128, 4
IDS = torch.randint(VOCABULARY, (2, 9), generator=torch.Generator().manual_seed(0))
WORDS = [f"w{i}" for i in range(VOCABULARY)]
# As `importance`, it gives plain rounding, even in WINT2.
NO_IMPORTANCE = {
    f"model.layers.{layer}.{block}.experts.{projection}": None
    for layer in range(2)
    for block in ("mlp", "feed_forward", "block_sparse_moe")
    for projection in ("gate_up", "down")
}

COMMON = {
    "vocab_size": VOCABULARY,
    "hidden_size": HIDDEN,
    "intermediate_size": WIDTH,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 2,
    "bos_token_id": None,
    "eos_token_id": None,
    "pad_token_id": None,
}
ROUTED = {"num_local_experts": EXPERTS, "num_experts_per_tok": 2}
FAMILIES = {
    "mixtral": ROUTED,
    "qwen3_moe": {**ROUTED, "moe_intermediate_size": WIDTH},
    "deepseek_v3": {
        "n_routed_experts": EXPERTS,
        "num_experts_per_tok": 2,
        "moe_intermediate_size": WIDTH,
        "first_k_dense_replace": 0,
        "n_group": 2,
        "topk_group": 2,
        "q_lora_rank": 16,
        "kv_lora_rank": 16,
        "qk_rope_head_dim": 8,
        "qk_nope_head_dim": 8,
        "v_head_dim": 8,
    },
    "ernie4_5_moe": {
        "moe_num_experts": EXPERTS,
        "moe_k": 2,
        "moe_intermediate_size": WIDTH,
        "moe_layer_start_index": 0,
    },
    "granitemoe": ROUTED,
    # A limit that many of these projections pass.
    "gpt_oss": {**ROUTED, "head_dim": 32, "swiglu_limit": 1.5},
}
# These do not use transformers' ExpertsInterface.
BYPASSING = {
    "llama4_text": {**ROUTED, "head_dim": 32, "intermediate_size_mlp": WIDTH},
    "dbrx": {
        "d_model": HIDDEN,
        "attn_config": {"kv_n_heads": 2, "clip_qkv": 8.0, "rope_theta": 10000.0},
        "ffn_config": {"ffn_hidden_size": WIDTH, "moe_num_experts": EXPERTS, "moe_top_k": 2},
    },
    "jetmoe": {**ROUTED, "kv_channels": 16, "num_attention_heads": 4},
}


def make_config(family="mixtral", **changes):
    return AutoConfig.for_model(family, **{**COMMON, **(FAMILIES | BYPASSING)[family], **changes})


def make_model(family="mixtral", implementation="moeops", seed=0, **changes):
    torch.manual_seed(seed)
    config = make_config(family, **changes)
    model = AutoModelForCausalLM.from_config(config, experts_implementation=implementation)
    for module in experts_of(model).values():
        randomize(module)
    return model.eval()


def make_tokenizer():
    words = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: i for i, word in enumerate(WORDS)}, unk_token="w0")
    )
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return PreTrainedTokenizerFast(tokenizer_object=words)


def randomize(module):
    """Projections of about unit variance, which dwarf the rest of the residual stream."""
    for name, parameter in module.named_parameters():
        torch.nn.init.normal_(parameter, std=0.5 if name.endswith("bias") else HIDDEN**-0.5)
    return module


def experts_of(model):
    endings = (".experts", ".mlp.input_linear", ".mlp.output_linear")  # the last two in JetMoE
    found = {name: module for name, module in model.named_modules() if name.endswith(endings)}
    return {name: module for name, module in found.items() if "attention" not in name}


def formats_of(model):
    """Those of the quantized weights that it holds."""
    modules = experts_of(model).values()
    return {w.format for module in modules for w in module.moeops_weights.weights.values()}


def logits(model):
    with torch.no_grad():
        return model(IDS).logits


def error(actual, expected):
    """Relative L2."""
    return float((actual.double() - expected.double()).norm() / expected.double().norm())
