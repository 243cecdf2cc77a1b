"""ERNIE-4.5 as Paddle stores it, under the names and in the shapes that transformers expects."""

import dataclasses
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch

from moeops import Weight

from .._mapped import CheckpointError
from .scheme import Scheme

# FastDeploy's defaults, where those of transformers differ.
_DEFAULTS = {"moe_layer_start_index": 0, "moe_num_shared_experts": 0, "tie_word_embeddings": False}
_TRANSPOSED = re.compile(r".*(_proj|\.gate|lm_head)\.weight")


def defaults_for(name: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """What the config of a quantized Paddle model leaves unsaid."""
    if "moe_quant_type" not in (settings.get("quantization_config") or {}):
        return {}
    folder = Path(name)
    if re.search(r"^rank\d+$|-TP\d+-Paddle$", folder.name) or (folder / "rank0").is_dir():
        raise CheckpointError(
            f"{name} is a copy cut for tensor parallelism. Load the whole one, whose name has no "
            "TP2 or TP4, such as baidu/ERNIE-4.5-300B-A47B-2Bits-Paddle"
        )
    has_rope = settings.keys() & {"rope_theta", "rope_parameters"}
    rope = {} if has_rope else {"rope_parameters": {"rope_type": "default", "rope_theta": 1e4}}
    return {key: value for key, value in _DEFAULTS.items() if key not in settings} | rope


def with_floats(tensors: Mapping[str, torch.Tensor]) -> dict[str, torch.Tensor]:
    """Paddle hands bf16 to NumPy as uint16."""
    return {k: t.view(torch.bfloat16) if t.dtype == torch.uint16 else t for k, t in tensors.items()}


def translate(
    tensors: dict[str, torch.Tensor], quantized: dict[str, Weight], config: Any, scheme: Scheme
) -> None:
    for key, weight in list(quantized.items()):
        _check_format(key, weight, scheme)
        quantized |= _parts(key, quantized.pop(key), weight.shape[0], config)
    for key, tensor in list(tensors.items()):
        del tensors[key]
        tensor = tensor.T if _TRANSPOSED.fullmatch(key) and tensor.ndim == 2 else tensor
        if key.endswith("e_score_correction_bias"):
            tensor = tensor.reshape(1, -1)
        tensors |= _parts(key, tensor, len(torch.atleast_1d(tensor)), config)
    for key in [key for key in tensors if key.endswith("mlp.gate.weight")]:
        if not getattr(config, "moe_use_aux_free", False):
            bias = key.replace("gate.weight", "moe_statics.e_score_correction_bias")
            tensors.setdefault(bias, torch.zeros(1, len(tensors[key]), device="cpu"))


def _check_format(key: str, weight: Weight, scheme: Scheme) -> None:
    found = re.search(r"layers\.(\d+)\.mlp\.experts\.", key)
    if found and scheme.first_wint2_layer is not None:
        wanted = "wint2" if int(found[1]) >= scheme.first_wint2_layer else "wint4"
        if weight.format != wanted:
            raise CheckpointError(f"{key} is {weight.format}, but the config says {wanted}")


def _parts(key: str, whole: Any, outputs: int, config: Any) -> dict[str, Any]:
    """Each of a fused layer's outputs goes to a layer of its own. The gate's come first."""
    key = re.sub(r"^ernie\.", "model.", key)
    if ".experts." in key:
        return {key.replace("up_gate_proj", "gate_up_proj"): whole}
    if (fused := key.split(".")[-2:][0]) == "qkv_proj":
        heads, shared = config.num_attention_heads, config.num_key_value_heads
        head = outputs // (heads + 2 * shared)
        ends = {"q_proj": heads * head, "k_proj": (heads + shared) * head, "v_proj": outputs}
    elif fused == "up_gate_proj":
        ends = {"gate_proj": outputs // 2, "up_proj": outputs}
    else:
        return {key: whole}
    return {
        key.replace(fused, name): _outputs(whole, start, end)
        for (name, end), start in zip(ends.items(), (0, *ends.values()), strict=False)
    }


def _outputs(whole: Any, start: int, end: int) -> Any:
    if not isinstance(whole, Weight):
        return whole[start:end]
    outputs = whole.shape[0]
    if whole.format == "wint2" or (whole.format == "wint4" and (start % 4 or end % 4)):
        raise CheckpointError(f"moeops cannot cut a fused layer of {whole.format} at output {end}")
    arrays: Any = whole.arrays.items()
    parts = {key: a[start * len(a) // outputs : end * len(a) // outputs] for key, a in arrays}
    return dataclasses.replace(whole, **parts)
