"""The GGUF architectures for which transformers makes no config, or a wrong one."""

from collections.abc import Mapping
from typing import Any

from .._mapped import CheckpointError
from .gguf_file import GgufTensor

_SIGMOID = 2
_COMMON = {
    "context_length": "max_position_embeddings",
    "embedding_length": "hidden_size",
    "feed_forward_length": "intermediate_size",
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "expert_used_count": "num_experts_per_tok",
    **{f"tokenizer.ggml.{kind}_token_id": f"{kind}_token_id" for kind in ("bos", "eos")},
}
_DEEPSEEK = {
    "expert_count": "n_routed_experts",
    "expert_group_count": "n_group",
    "expert_group_used_count": "topk_group",
    "expert_weights_scale": "routed_scaling_factor",
    "leading_dense_block_count": "first_k_dense_replace",
}
# The attributes that each has keys for, beyond those of every architecture. "": the key is about
# llama.cpp's own form of the same computation.
ATTRIBUTES: dict[str, dict[str, str]] = {
    "llama": {"expert_count": "num_local_experts"},
    "granitemoe": {"expert_count": "num_local_experts"},
    "glm4moe": _DEEPSEEK,
    "deepseek2": _DEEPSEEK
    | dict.fromkeys(("attention.head_count_kv", "attention.key_length"), "")
    | dict.fromkeys(("attention.key_length_mla", "attention.value_length_mla"), "")
    | {
        "attention.kv_lora_rank": "kv_lora_rank",
        "attention.q_lora_rank": "q_lora_rank",
        "rope.dimension_count": "qk_rope_head_dim",
    },
    "ernie4_5-moe": {
        "expert_count": "moe_num_experts",
        "expert_used_count": "moe_k",
        "interleave_moe_layer_step": "moe_layer_interval",
        "leading_dense_block_count": "moe_layer_start_index",
    },
}


def settings_of(
    architecture: str, own: Mapping[str, Any], tensors: Mapping[str, GgufTensor]
) -> dict[str, Any]:
    """A key that is absent has llama.cpp's default, and not the family's."""
    try:
        names = _COMMON | ATTRIBUTES[architecture]
        found = {name: own[key] for key, name in names.items() if name and key in own}
        found["num_hidden_layers"] = own["block_count"] - own.get("nextn_predict_layers", 0)
        found["vocab_size"] = tensors["token_embd.weight"].shape[0]
        if not own.get("expert_count"):
            raise CheckpointError(
                f"this GGUF model of the architecture {architecture} has no experts"
            )
        common = {"pad_token_id": None, "num_key_value_heads": own["attention.head_count"]}
        return common | _particular(architecture, own, tensors) | found
    except KeyError as error:
        raise CheckpointError(f"this GGUF model of {architecture} lacks {error.args[0]}") from error


def _particular(
    architecture: str, own: Mapping[str, Any], tensors: Mapping[str, GgufTensor]
) -> dict[str, Any]:
    def first(name: str) -> GgufTensor | None:
        return next((t for key, t in tensors.items() if key.endswith(f".{name}")), None)

    biased = first("attn_q.bias") is not None
    if architecture == "llama":
        return {"model_type": "mixtral"}
    if architecture == "granitemoe":
        return {"model_type": architecture, "attention_bias": biased}
    shared = first("ffn_up_shexp.weight")
    count = shared.shape[0] // max(own["expert_feed_forward_length"], 1) if shared else 0
    if architecture == "ernie4_5-moe":
        defaults = {"moe_layer_start_index": 0, "use_bias": biased}
        return defaults | {"model_type": "ernie4_5_moe", "moe_num_shared_experts": count}
    settings: dict[str, Any] = {"n_shared_experts": count, "first_k_dense_replace": 0}
    settings |= {
        "n_group": 1,
        "topk_group": 1,
        "routed_scaling_factor": 1.0,
        "norm_topk_prob": False,
    }
    if architecture == "glm4moe":
        head = own["embedding_length"] // max(own["attention.head_count"], 1)
        settings |= {"use_qk_norm": first("attn_q_norm.weight") is not None, "head_dim": head}
        return settings | {"model_type": "glm4_moe", "attention_bias": biased}
    key, value = (
        own.get(f"attention.{part}_length_mla") or own[f"attention.{part}_length"]
        for part in ("key", "value")
    )
    settings |= {"qk_nope_head_dim": key - own["rope.dimension_count"], "v_head_dim": value}
    if own.get("expert_gating_func", _SIGMOID if first("exp_probs_b.bias") else 1) == _SIGMOID:
        return settings | {"model_type": "deepseek_v3", "q_lora_rank": None}
    if own.get("expert_weights_norm"):
        raise CheckpointError("transformers cannot honour GGUF's expert_weights_norm with softmax")
    method = "group_limited_greedy" if own.get("expert_group_count", 1) > 1 else "greedy"
    return settings | {"model_type": "deepseek_v2", "q_lora_rank": None, "topk_method": method}
