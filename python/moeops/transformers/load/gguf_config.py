"""A model's config from the metadata of a GGUF file. Each key is honoured or refused."""

import math
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from transformers import AutoConfig, PreTrainedConfig
from transformers.integrations.ggml import GGUF_CONFIG_MAPPING

from .._mapped import CheckpointError, MappedFiles
from . import gguf_families
from .gguf_checkpoint import is_readable
from .gguf_file import parts_of, read_gguf
from .sizes import check_sizes

# Keys that stand for an attribute. Often transformers skips them, and keeps the family's defaults.
_ATTRIBUTES = {
    "attention.head_count": "num_attention_heads",
    "attention.head_count_kv": "num_key_value_heads",
    "attention.key_length": "head_dim",
    "attention.layer_norm_rms_epsilon": "rms_norm_eps",
    "attention.scale": "attention_multiplier",
    "embedding_scale": "embedding_multiplier",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
    "expert_used_count": "num_experts_per_tok",
    "expert_weights_norm": "norm_topk_prob",
    "logit_scale": "logits_scaling",
    "residual_scale": "residual_multiplier",
}
_YARN = {
    "rope.scaling.original_context_length": "original_max_position_embeddings",
    "rope.scaling.yarn_attn_factor": "attention_factor",
    "rope.scaling.yarn_beta_fast": "beta_fast",
    "rope.scaling.yarn_beta_slow": "beta_slow",
    "rope.scaling.yarn_truncate": "truncate",
}
_YARN_DEFAULTS = {"beta_fast": 32, "beta_slow": 1, "truncate": True}
# The tensors must agree with these, or they change no logit of a text.
_HARMLESS = re.compile(
    r"(.*_)?(context|embedding|feed_forward)_length|attention\.(key|value)_length|vocab_size|ssm\..*"
    r"|(block|expert|expert_shared|leading_dense_block)_count|full_attention_interval|pooling_type"
    r"|attention\.recurrent_layers|rope\.(dimension_sections|section_order|scaling\.finetuned)"
    r"|rope\.(freq_base|scale_linear|scaling\.(type|factor))"  # See _rope.
)
_PARTLY_ROTATING = ("glm4_moe", "minimax_m2", "qwen3_5_moe_text")
_WITH_SIGMOID = ("deepseek_v3", "glm4_moe", "glm4_moe_lite", "minimax_m2")


def read_gguf_config(path: str, overrides: dict[str, Any]) -> Any:
    """Takes out of `overrides` those that the config has a use for."""
    metadata, tensors = read_gguf(MappedFiles(), path)
    architecture = metadata["general.architecture"]
    own = {key.removeprefix(f"{architecture}."): value for key, value in metadata.items()}
    if not is_readable(architecture):
        raise CheckpointError(f"transformers cannot load GGUF's architecture {architecture}")
    if architecture == "gpt-oss":  # transformers' reader fails at its rope scaling.
        known: Any = GGUF_CONFIG_MAPPING["gpt_oss"]
        names = known | {
            f"tokenizer.ggml.{kind}_token_id": f"{kind}_token_id" for kind in ("bos", "eos")
        }
        settings = {name: own[key] for key, name in names.items() if name and key in own}
        settings |= {"model_type": "gpt_oss", "vocab_size": own["tokenizer.ggml.tokens"]}
    elif architecture in gguf_families.ATTRIBUTES:
        settings = gguf_families.settings_of(architecture, own, tensors)
    else:
        settings = _stock_settings(parts_of(path)[0], architecture)
    settings["tie_word_embeddings"] = "output.weight" not in tensors  # in any of the parts
    check_sizes(settings)
    config = AutoConfig.for_model(**settings)
    for key, attribute in _attributes(architecture).items():
        if key in own and hasattr(config, attribute):
            setattr(config, attribute, own[key])
    check_sizes(config.to_dict())
    rope = {"rope_type": "default", "rope_theta": 10000.0, **_rope(architecture, own)}
    if config.model_type in _PARTLY_ROTATING:
        if not config.head_dim:
            raise CheckpointError(f"GGUF's {architecture}.attention.key_length is 0")
        rotated = own.get("rope.dimension_count", config.head_dim)
        rope["partial_rotary_factor"] = rotated / config.head_dim
    config.rope_parameters = (getattr(config, "rope_parameters", None) or {}) | rope
    for key in [key for key in overrides if hasattr(config, key)]:
        setattr(config, key, overrides.pop(key))
    if "attn_implementation" in overrides:
        config._attn_implementation = overrides.pop("attn_implementation")
    return config


def check_gguf_config(path: str, config: Any, overridden: Collection[str]) -> None:
    """Refuses a file that asks for another computation than the config's."""
    metadata, _ = read_gguf(MappedFiles(), path)
    architecture = metadata["general.architecture"]
    prefix = f"{architecture}."
    own = {key.removeprefix(prefix): value for key, value in metadata.items()}
    attributes, computed = _attributes(architecture), _computed(config, own)
    # Of the keys outside the architecture's, only those of rotated weights count.
    for name in (name for name in metadata if name.startswith((prefix, "prism."))):
        key = name.removeprefix(prefix)
        if (attribute := attributes.get(key, "")) in overridden or attributes.get(key) == "":
            continue
        if getattr(config, attribute, None) is not None:
            _require(name, own[key], [getattr(config, attribute)])
        elif key in computed:
            _require(name, own[key], computed[key])
        elif not (key in _YARN or _HARMLESS.fullmatch(key)):
            raise CheckpointError(f"transformers cannot honour GGUF's {name}, which is {own[key]}")
    if not {"rope_parameters", "rope_scaling"} & set(overridden):
        rope = _YARN_DEFAULTS | (getattr(config, "rope_parameters", None) or {})
        for key, value in _rope(architecture, own).items():
            _require(f"{prefix}rope.*, as {key},", value, [rope.get(key)])


def _require(name: str, value: Any, allowed: list[Any]) -> None:
    """The file has numbers as f32."""
    numbers = [x for x in allowed if isinstance(x, int | float) and isinstance(value, float)]
    if value not in allowed and not any(math.isclose(value, x, rel_tol=1e-6) for x in numbers):
        raise CheckpointError(f"GGUF's {name} is {value}, but the model computes with {allowed[0]}")


def _attributes(architecture: str) -> dict[str, str]:
    windowed = architecture in ("gpt-oss", "llama")
    attributes = _ATTRIBUTES | gguf_families.ATTRIBUTES.get(architecture, {})
    return attributes | ({"attention.sliding_window": "sliding_window"} if windowed else {})


def _computed(config: Any, own: Mapping[str, Any]) -> dict[str, list[Any]]:
    """The values of other keys that mean what the model does."""
    rope = getattr(config, "rope_parameters", None) or {}
    head = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    sliding = [kind == "sliding_attention" for kind in getattr(config, "layer_types", None) or ()]
    alternate = sliding == [layer % 2 == 0 for layer in range(config.num_hidden_layers)]
    spare = own.get("block_count", config.num_hidden_layers) - config.num_hidden_layers
    return {
        "attention.causal": [True],
        "attention.max_alibi_bias": [0],
        "attention.sliding_window": [0],
        "attention.sliding_window_pattern": [sliding, 2 if alternate else sliding],
        "expert_gating_func": [2] if config.model_type in _WITH_SIGMOID else [1],
        "expert_group_count": [1, 0],
        "expert_group_used_count": [1, 0],
        "expert_weights_norm": [True],
        "expert_weights_scale": [1, 0],
        "nextn_predict_layers": [spare],
        "rope.dimension_count": [int(head * rope.get("partial_rotary_factor", 1))],
        "rope.freq_base_swa": [rope.get("rope_theta")],
        "rope.scaling.attn_factor": [1],
        "rope.scaling.yarn_ext_factor": [1],
        "rope.scaling.yarn_log_multiplier": [0.1 * (rope.get("mscale_all_dim") or 0)],
    }


def _rope(architecture: str, own: Mapping[str, Any]) -> dict[str, Any]:
    """What the file says of `rope_parameters`. As in llama.cpp, a factor alone is linear."""
    rope = {"rope_theta": own["rope.freq_base"]} if "rope.freq_base" in own else {}
    kind = own.get("rope.scaling.type", "linear")
    factor = own.get("rope.scaling.factor", own.get("rope.scale_linear")) or 1
    if kind not in ("none", "linear", "yarn"):
        raise CheckpointError(f"transformers cannot honour GGUF's rope.scaling.type, {kind}")
    if kind == "yarn":
        rope["original_max_position_embeddings"] = own.get("context_length")
        rope |= {name: own[key] for key, name in _YARN.items() if key in own}
        if architecture == "deepseek2" and (tenth := own.get("rope.scaling.yarn_log_multiplier")):
            rope |= dict.fromkeys(("mscale", "mscale_all_dim"), round(10 * tenth, 6))
    if kind == "yarn" or (kind == "linear" and factor != 1):
        rope |= {"rope_type": kind, "factor": float(factor)}
    return rope


def _stock_settings(path: Path, architecture: str) -> dict[str, Any]:
    try:
        return PreTrainedConfig.get_config_dict(path.parent, gguf_file=path.name)[0]
    except ValueError as error:
        raise CheckpointError(
            f"transformers cannot make a config for GGUF's architecture {architecture}; pass the "
            f"original model's name or folder as config=. {error}"
        ) from error
