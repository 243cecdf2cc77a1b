"""Checks the sizes in a config, and says which of them lie behind a tensor that does not fit."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from .._mapped import CheckpointError

# Patterns for the fields' names, which vary with the family.
LAYERS = r"num_(hidden_)?layers|n_layers?|depth"
_VOCABULARY = r"vocab_size"
_HIDDEN = r"hidden_size|d_model"
_HEADS = r"num_attention_heads|n_heads"
_KEY_HEADS = r"num_key_value_heads|kv_n_heads"
_COUNT = r"(moe_)?num_(local_)?experts|n_routed_experts"
_CHOSEN = r"num_experts_per_tok(en)?|moe_(k|top_?k)|top_k_experts"
_WIDTHS = r".*intermediate_size.*|.*ffn_(hidden_size|dim)|.*shared_experts"
_ATTENTION = r".*_heads|.*head_dim|.*lora_rank|kv_channels|.*(kernel|state)_(dim|size)"
_ATTENTION += r"|mamba_(d_.*|expand|dt_rank)"
EXPERTS = f"{_COUNT}|{_WIDTHS}|{_HIDDEN}"
ANY_SIZE = f"{_VOCABULARY}|pad_token_id|{_ATTENTION}|{EXPERTS}"

# The first that matches holds. They leave every model that exists room to grow, and are low enough
# for an empty model to be built in seconds.
_RANGES = {
    LAYERS: (1, 1024),
    _VOCABULARY: (1, 1 << 24),
    f"{_HIDDEN}|{_HEADS}|{_KEY_HEADS}|{_CHOSEN}": (1, 1 << 20),
    "n_group|topk_group|decoder_sparse_step|moe_layer_interval": (1, 1 << 16),
    "sliding_window": (-1, 1 << 62),
    f"{_COUNT}|.*shared_experts": (0, 1 << 16),
    f"{_WIDTHS}|{_ATTENTION}": (0, 1 << 20),
}


def _sections(settings: Mapping[str, Any]) -> Iterator[dict[str, int]]:
    """The whole numbers of a config, and then those of each of its parts."""
    yield {key: value for key, value in settings.items() if type(value) is int}
    for key, value in settings.items():
        if isinstance(value, Mapping) and key != "quantization_config":
            yield from _sections({str(k): v for k, v in value.items()})


def _fields(section: Mapping[str, int], pattern: str) -> list[tuple[str, int]]:
    return [(key, value) for key, value in section.items() if re.fullmatch(pattern, key)]


def check_sizes(settings: Mapping[str, Any]) -> None:
    """It can run on config.json itself, since building a config takes time for every layer."""
    for section in _sections(settings):
        for key, value in section.items():
            ranges = (bounds for pattern, bounds in _RANGES.items() if re.fullmatch(pattern, key))
            least, most = next(ranges, (value, value))
            if not least <= value <= most:
                raise CheckpointError(
                    f"the config's {key} is {value}, but must be from {least} to {most}"
                )
        for part, whole, divides in (
            (_CHOSEN, _COUNT, False),
            ("topk_group", "n_group", False),
            ("n_group", _COUNT, True),
            (_KEY_HEADS, _HEADS, True),
        ):
            for key, value in _fields(section, part):
                for other, total in _fields(section, whole):
                    if total and value and (total % value if divides else value > total):
                        raise CheckpointError(
                            f"the config's {key} is {value}, but must "
                            f"{'divide' if divides else 'be at most'} {other}, which is {total}"
                        )


def cite(config: Any, pattern: str) -> str:
    """The end of a message."""
    aliases = {name: getattr(config, name, None) for name in config.attribute_map}
    sections = _sections(aliases | config.to_dict())
    found = {f"{key} = {value}" for section in sections for key, value in _fields(section, pattern)}
    return f"; the config has {', '.join(sorted(found))}" if found else ""


def behind(key: str) -> str:
    """The pattern of the fields that may give that tensor its shape."""
    if re.search("embed|lm_head|wte", key):
        return f"{_VOCABULARY}|{_HIDDEN}"
    return f"{_ATTENTION}|{_HIDDEN}" if re.search("attn|attention|mamba", key) else EXPERTS


def check_no_layer_is_left(config: Any, keys: Iterable[str]) -> None:
    """`keys` are not the model's experts. Layers that predict further tokens are never run."""
    text = config.get_text_config()
    layers = {key: found for key in keys if (found := re.search(r"(layers|blocks)\.(\d+)\.", key))}
    predicting = {found[0] for key, found in layers.items() if re.search("eh_proj|mtp|nextn", key)}
    for key, found in layers.items():
        is_left = int(found[2]) >= text.num_hidden_layers and found[0] not in predicting
        if is_left and re.search(r"experts\.|put_linear", key):
            raise CheckpointError(f"the model has no place for {key}{cite(text, LAYERS)}")
