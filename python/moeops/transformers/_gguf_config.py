"""A model's config from the metadata of a GGUF file."""

from pathlib import Path
from typing import Any

from transformers import AutoConfig, PreTrainedConfig
from transformers.integrations.ggml import GGUF_CONFIG_MAPPING

from ._gguf_file import read_gguf
from ._mapped import CheckpointError, MappedFiles

# For most architectures transformers skips these, and keeps the family's defaults.
_SIZES = {
    "attention.key_length": "head_dim",
    "attention.sliding_window": "sliding_window",
    "expert_feed_forward_length": "moe_intermediate_size",
    "expert_shared_feed_forward_length": "shared_expert_intermediate_size",
}


def read_gguf_config(path: str, overrides: dict[str, Any]) -> Any:
    """Takes out of `overrides` those that the config has a use for."""
    metadata, tensors = read_gguf(MappedFiles(), path)
    architecture = metadata["general.architecture"]
    own = {key.removeprefix(f"{architecture}."): value for key, value in metadata.items()}
    if architecture == "gpt-oss":  # transformers' reader fails at its rope scaling.
        known: Any = GGUF_CONFIG_MAPPING["gpt_oss"]
        names = known | {
            f"tokenizer.ggml.{kind}_token_id": f"{kind}_token_id" for kind in ("bos", "eos")
        }
        settings = {name: own[key] for key, name in names.items() if name and key in own}
        settings |= {"model_type": "gpt_oss", "vocab_size": own["tokenizer.ggml.tokens"]}
        settings["tie_word_embeddings"] = "output.weight" not in tensors
    else:
        settings = _stock_settings(Path(path), architecture)
    config = AutoConfig.for_model(**settings)
    for key, attribute in _SIZES.items():
        if key in own and hasattr(config, attribute):
            setattr(config, attribute, own[key])
    if own.get("rope.scaling.type") == "yarn":
        config.rope_parameters = config.rope_parameters | {
            "rope_type": "yarn",
            "factor": own["rope.scaling.factor"],
            "original_max_position_embeddings": own["rope.scaling.original_context_length"],
        }
    for key in [key for key in overrides if hasattr(config, key)]:
        setattr(config, key, overrides.pop(key))
    if "attn_implementation" in overrides:
        config._attn_implementation = overrides.pop("attn_implementation")
    return config


def _stock_settings(path: Path, architecture: str) -> dict[str, Any]:
    try:
        return PreTrainedConfig.get_config_dict(path.parent, gguf_file=path.name)[0]
    except ValueError as error:
        raise CheckpointError(
            f"transformers cannot make a config for GGUF's architecture {architecture}; pass the "
            f"original model's name or folder as config=. {error}"
        ) from error
