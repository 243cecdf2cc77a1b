"""Reads a checkpoint's `quantization_config`, and refuses what moeops cannot run."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from .._mapped import CheckpointError, unsupported

# Of the folder that `moeops quantize` writes.
FOLDER_METHOD, FOLDER_VERSION = "moeops", 1

# The types and bits of weights in each of compressed-tensors' formats.
_COMPRESSED = {
    "float-quantized": {("float", 8)},
    "naive-quantized": {("float", 8), ("int", 8)},
    "int-quantized": {("int", 8)},
    "mxfp8-quantized": {("float", 8)},
    "mxfp4-pack-quantized": {("float", 4)},
    "nvfp4-pack-quantized": {("float", 4)},
    "pack-quantized": {("int", 4), ("int", 8)},
}
# Labels whose tensors tell their own layout: where the config names it, and the names that we know.
_SELF_EVIDENT = {
    "modelopt": (
        "quant_algo",
        r"(w\d+a\d+_)?nvfp4|(mx)?fp8(_pb_wo|_per_channel_per_token)?|mixed_precision",
    ),
    "quark": ("global_quant_config.weight.dtype", r"fp8_e4m3|fp4"),
}
# AutoRound's packing formats, as the method and the format that they are.
_AUTO_ROUND = {
    "auto_round:auto_gptq": ("gptq", "gptq"),
    "auto_round:gptqmodel": ("gptq", "gptq_v2"),
    "auto_round": ("gptq", "gptq_v2"),
    "auto_round:auto_awq": ("awq", "gemm"),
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
    bits: tuple[int, ...] = (4,)  # that integers may have, the usual first
    first_wint2_layer: int | None = None  # of Paddle's experts, which are WINT4 until then

    def is_symmetric(self, name: str) -> bool | None:
        """None if the config does not say."""
        return next((sym for pattern, sym in self.symmetry if re.match(pattern, name)), False)


def read_scheme(config: Mapping[str, Any] | None) -> Scheme:
    if not config:
        return Scheme("float")
    if "moe_quant_type" in config:
        return _paddle(config)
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
            return _words(method, config, ("gptq", "gptq_v2"))
        case "awq":
            return _words(method, config, ("gemm",))._replace(name=method)
        case "compressed-tensors":
            return _compressed_tensors(config)
        case "auto-round" | "intel/auto-round":
            return _auto_round(config)
        case _ if method in _SELF_EVIDENT:
            path, known = _SELF_EVIDENT[method]
            kind: Any = config
            for key in path.split("."):
                kind = kind.get(key) if isinstance(kind, Mapping) else None
            if kind is not None and not re.fullmatch(known, _word(kind)):
                raise unsupported(f"{method} {kind}")
            return Scheme(method, ((128, 128),))
        case "none":
            is_mlx = config.keys() >= {"bits", "group_size"} and "desc_act" not in config
            raise unsupported("MLX" if is_mlx else "whose quantization_config has no quant_method")
    raise unsupported(" ".join(filter(None, (method, config.get("quant_algo")))))


def _word(value: object) -> str:
    return str(getattr(value, "value", value)).lower()


def _words(method: str, config: Mapping[str, Any], formats: tuple[str, ...]) -> Scheme:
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
    usual_bits = config.get("bits", config.get("w_bit", 4))
    widths = tuple(dict.fromkeys(rule.get("bits", usual_bits) for rule in rules))
    if strange := [bits for bits in widths if bits != 4 and (bits, method) != (8, "gptq")]:
        raise unsupported(f"{method} with {strange[0]} bits")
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
    name = "gptq_v2" if "gptq_v2" in named else method
    return Scheme(name, groups, tuple(symmetry), required, widths)


def _auto_round(config: Mapping[str, Any]) -> Scheme:
    """Its `extra_config` has the settings of single layers."""
    packing = _word(config.get("packing_format") or config.get("backend") or "auto_round:auto_gptq")
    if packing not in _AUTO_ROUND or "int" not in _word(config.get("data_type", "int")):
        raise unsupported(f"auto-round {packing} of {config.get('data_type', 'int')}")
    method, format = _AUTO_ROUND[packing]
    extra = (config.get("extra_config") or {}).items()
    rules = {f"{name}$": rule for name, rule in extra if rule.get("bits", 4) < 16}
    settings = {key: config[key] for key in ("bits", "group_size", "rotation") if key in config}
    # It writes every zero, so the tensors are the better witness of symmetry.
    rules = {name: {k: v for k, v in rule.items() if k != "sym"} for name, rule in rules.items()}
    return _words(method, settings | {"format": format, "sym": False, "dynamic": rules}, (format,))


def _paddle(config: Mapping[str, Any]) -> Scheme:
    """Its other types have the same shapes, but other layouts."""
    for key in ("dense_quant_type", "moe_quant_type"):
        if (kind := config.get(key)) not in (None, "wint4", "wint8", "w4w2"):
            raise unsupported(f"Paddle's {kind}")
    four = (config.get("moe_quant_config") or {}).get("moe_w4_quant_config") or {}
    mixed = config["moe_quant_type"] == "w4w2"
    return Scheme("Paddle", first_wint2_layer=four.get("quant_end_layer", 6) + 1 if mixed else None)


def _compressed_tensors(config: Mapping[str, Any]) -> Scheme:
    if config.get("transform_config"):
        raise unsupported("compressed-tensors with a transform_config")
    if (sparsity := (config.get("sparsity_config") or {}).get("format", "dense")) != "dense":
        raise unsupported(f"compressed-tensors {sparsity}")
    groups, symmetric, widths = [], [], []
    for group in (config.get("config_groups") or {}).values():
        if not (weights := group.get("weights")):
            continue
        format = group.get("format") or config.get("format")
        kind, bits = weights.get("type", "int"), weights.get("num_bits", 8)
        formats = (
            _COMPRESSED.values()
            if format == "mixed-precision"
            else [_COMPRESSED.get(str(format), ())]
        )
        if not any((kind, bits) in known for known in formats):
            raise unsupported(f"compressed-tensors {format} with {kind}{bits} weights")
        widths += [bits] if kind == "int" else []
        symmetric.append(weights.get("symmetric", True))
        if block := weights.get("block_structure"):
            outputs, inputs = map(int, block.split("x")) if isinstance(block, str) else block
            groups.append((outputs, inputs))
        elif (weights.get("group_size") or 0) > 0:
            groups.append((1, weights["group_size"]))
    required = ("zero_point",) if symmetric and not any(symmetric) else ()
    return Scheme(
        "compressed-tensors", tuple(groups), required=required, bits=tuple(widths) or (4,)
    )
