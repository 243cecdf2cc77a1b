"""Reads a checkpoint's `quantization_config`, and refuses what moeops cannot run."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._mapped import CheckpointError, unsupported

# Of the folder that `moeops quantize` writes.
FOLDER_METHOD, FOLDER_VERSION = "moeops", 1

# The type and bits of weights in each of compressed-tensors' formats.
_COMPRESSED = {
    "float-quantized": ("float", 8),
    "naive-quantized": ("float", 8),
    "mxfp8-quantized": ("float", 8),
    "mxfp4-pack-quantized": ("float", 4),
    "pack-quantized": ("int", 4),
}


class Scheme(NamedTuple):
    """What the tensors' names and shapes do not tell."""

    name: str
    # The outputs and inputs that may share a scale. A ragged last group hides them from the shapes.
    groups: tuple[tuple[int, int], ...] = ()
    # In GPTQ and AWQ, the first pattern that matches a matrix's name says whether its zero is 8.
    symmetry: tuple[tuple[str, bool | None], ...] = ()
    # Optional tensors that every matrix has, by their last word.
    required: tuple[str, ...] = ()

    def is_symmetric(self, name: str) -> bool | None:
        """None if the config does not say."""
        return next((sym for pattern, sym in self.symmetry if re.match(pattern, name)), False)


def read_scheme(config: Mapping[str, Any] | None) -> Scheme:
    if not config:
        return Scheme("float")
    eight_or_four = config.get("load_in_8bit") or config.get("load_in_4bit")
    match method := _word(config.get("quant_method", "bitsandbytes" if eight_or_four else None)):
        case "fp8" | "mxfp8" | "fbgemm_fp8":
            outputs, inputs = config.get("weight_block_size") or (128, 128)
            return Scheme(method, ((outputs, inputs),))
        case "mxfp4":
            return Scheme(method)
        case "moeops":
            if (version := config.get("version")) != FOLDER_VERSION:
                raise CheckpointError(
                    f"the moeops checkpoint has version {version!r}, but this release opens only "
                    f"version {FOLDER_VERSION}; a newer one needs a newer moeops"
                )
            return Scheme(method)
        case "gptq":
            return _four_bits(method, config, ("gptq", "gptq_v2"))
        case "awq":
            return _four_bits(method, config, ("gemm",))._replace(name=method)
        case "compressed-tensors":
            return _compressed_tensors(config)
        case "none":
            is_mlx = config.keys() >= {"bits", "group_size"} and "desc_act" not in config
            raise unsupported("MLX" if is_mlx else "whose quantization_config has no quant_method")
    raise unsupported(" ".join(filter(None, (method, config.get("quant_algo")))))


def _word(value: object) -> str:
    return str(getattr(value, "value", value)).lower()


def _four_bits(method: str, config: Mapping[str, Any], formats: tuple[str, ...]) -> Scheme:
    keys = ("checkpoint_format", "format", *(["version"] if method == "awq" else []))
    named = [_word(config[key]) for key in keys if config.get(key)]
    named += ["marlin"] if config.get("is_marlin_format") else []
    named += ["llm-awq"] if config.get("backend") == "llm-awq" else []
    if others := [name for name in named if name not in formats]:
        raise unsupported(f"{method} in the format {others[0]}")
    if (word := _word(config.get("pack_dtype") or "int32")) != "int32":
        raise unsupported(f"{method} packed in {word}")
    if config.get("rotation"):
        raise unsupported(f"{method} with a {config['rotation']} rotation")
    rules = [config, *filter(None, (config.get("dynamic") or {}).values())]
    for rule in rules:
        if (bits := rule.get("bits", rule.get("w_bit", 4))) != 4:
            raise unsupported(f"{method} with {bits} bits")
    groups = tuple((1, rule["group_size"]) for rule in rules if (rule.get("group_size") or 0) > 0)
    usual = config.get("sym") if method == "gptq" else config.get("zero_point") is False
    special = [
        (pattern.removeprefix("+:"), (rule or {}).get("sym", usual))
        for pattern, rule in (config.get("dynamic") or {}).items()
        if not pattern.startswith("-:")
    ]
    symmetry = [*special, ("", usual)] if any(s != usual for _, s in special) else [("", usual)]
    ordered = all(rule.get("desc_act", config.get("desc_act")) for rule in rules)
    required = ("g_idx",) if ordered and method == "gptq" else ()
    return Scheme("gptq_v2" if "gptq_v2" in named else method, groups, tuple(symmetry), required)


def _compressed_tensors(config: Mapping[str, Any]) -> Scheme:
    if config.get("transform_config"):
        raise unsupported("compressed-tensors with a transform_config")
    if (sparsity := (config.get("sparsity_config") or {}).get("format", "dense")) != "dense":
        raise unsupported(f"compressed-tensors {sparsity}")
    groups, symmetric = [], []
    for group in (config.get("config_groups") or {}).values():
        if not (weights := group.get("weights")):
            continue
        format = group.get("format") or config.get("format")
        kind, bits = weights.get("type", "int"), weights.get("num_bits", 8)
        if _COMPRESSED.get(str(format)) != (kind, bits):
            raise unsupported(f"compressed-tensors {format} with {kind}{bits} weights")
        symmetric.append(weights.get("symmetric", True))
        if block := weights.get("block_structure"):
            outputs, inputs = map(int, block.split("x")) if isinstance(block, str) else block
            groups.append((outputs, inputs))
        elif (weights.get("group_size") or 0) > 0:
            groups.append((1, weights["group_size"]))
    required = ("zero_point",) if symmetric and not any(symmetric) else ()
    return Scheme("compressed-tensors", tuple(groups), required=required)
