"""Gathers the tensors of each quantized matrix of a checkpoint into a Weight."""

import torch

from moeops import MoeError, Weight
from moeops._call import Call
from moeops._weights import check_weight

from .._mapped import CheckpointError, unsupported
from .scheme import Scheme

_BYTES = (torch.float8_e4m3fn, torch.float8_e5m2, torch.int8, torch.uint8)
# For activations, which moeops rounds in its own way or not at all.
_UNUSED = (
    "activation_scale",
    "input_scale",
    "input_scale_ub",
    "input_zero_point",
    "output_scale",
    "output_zero_point",
    "qscale_act",
)
_EIGHTS = 0x88888888 - (1 << 32)

Tensors = dict[str, torch.Tensor]


def take_quantized(tensors: Tensors, scheme: Scheme) -> dict[str, Weight]:
    """Moves them out of `tensors`, under the names that they would have as floats."""
    for name in tensors:
        if name.endswith(("weight_global_scale", "weight_scale_2")):
            raise unsupported(f"NVFP4 (it has {name})")
    weights = {}
    for name in list(tensors):
        if name not in tensors:
            continue
        if name.endswith(".qweight"):
            stem = name.removesuffix("qweight")
            weights[f"{stem}weight"] = _gptq_or_awq(tensors, stem, scheme)
        elif name.endswith(("weight_packed", "proj_packed")):
            stem = name.removesuffix("_packed")
            weights[stem] = _compressed(tensors, stem, scheme)
        elif name.endswith(("_blocks", ".blocks")) and tensors[name].dtype == torch.uint8:
            stem = name[: -len("_blocks")]
            scales = _take(tensors, "MXFP4", f"{name.removesuffix('blocks')}scales")
            weights[stem] = Weight("fp4", tensors.pop(name).flatten(-2), scales=scales)
        elif name.endswith(("weight", "_proj")) and tensors[name].dtype in _BYTES:
            weights[name] = _scaled_bytes(tensors, name, scheme)
    for name in [name for name in tensors if name.endswith(_UNUSED) and weights]:
        del tensors[name]
    return weights


def checked_shape(name: str, weight: Weight) -> tuple[int, int, int]:
    """(E, N, K), once all the tensors agree on it."""
    try:
        return check_weight(Call("moe_weight_shape"), weight)
    except MoeError as error:
        raise CheckpointError(f"{name} is not valid {weight.format.upper()}: {error}") from error


def _take(tensors: Tensors, layout: str, *names: str) -> torch.Tensor:
    """The first of `names` that is there."""
    for name in names:
        if name in tensors:
            return tensors.pop(name)
    raise CheckpointError(f"the checkpoint lacks {names[0]}, which {layout} needs")


def _optional(tensors: Tensors, scheme: Scheme, stem: str, word: str) -> torch.Tensor | None:
    if word in scheme.required:
        return _take(tensors, "its config", stem + word)
    return tensors.pop(stem + word, None)


def _group(scheme: Scheme, n: int, k: int, scales: tuple[int, ...]) -> dict[str, int]:
    """The declared group that gives `scales` its shape. Without one, the shapes must tell."""
    for outputs, inputs in scheme.groups:
        if (-(-n // outputs), -(-k // inputs)) == scales:
            return {"group_outputs": outputs, "group_inputs": inputs}
    return {}


def _matrix(name: str, tensor: torch.Tensor) -> tuple[int, int]:
    if tensor.ndim not in (2, 3):
        raise CheckpointError(f"{name} has the shape {list(tensor.shape)}, but is quantized")
    return tensor.shape[-2], tensor.shape[-1]


def _gptq_or_awq(tensors: Tensors, stem: str, scheme: Scheme) -> Weight:
    if scheme.name not in ("gptq", "gptq_v2", "awq"):
        raise CheckpointError(
            f"{stem}qweight is GPTQ or AWQ, but no quantization_config in config.json says which"
        )
    format = scheme.name.removesuffix("_v2")
    data, scales = (_take(tensors, format.upper(), stem + part) for part in ("qweight", "scales"))
    k = _matrix(f"{stem}qweight", data)[0] * (8 if format == "gptq" else 1)
    groups, n = _matrix(f"{stem}scales", scales)
    if (symmetric := scheme.is_symmetric(stem.removesuffix("."))) is None:
        # That is the tools' default, but the zeros may show otherwise.
        stored = tensors.get(f"{stem}qzeros")
        symmetric = stored is not None and bool((stored == _EIGHTS).all())
    if symmetric:
        zeros = _eights(stem, tensors.pop(f"{stem}qzeros", None), scales, format)
    else:
        zeros = _take(tensors, format.upper(), f"{stem}qzeros")
        zeros = zeros - 0x11111111 if scheme.name == "gptq_v2" else zeros
    return Weight(
        format,
        data,
        scales=scales,
        zeros=zeros,
        input_groups=_optional(tensors, scheme, stem, "g_idx"),
        group_inputs=_group(scheme, n, k, (n, groups)).get("group_inputs", 0),
    )


def _eights(
    stem: str, stored: torch.Tensor | None, scales: torch.Tensor, format: str
) -> torch.Tensor:
    """Symmetric zeros. Tools store 7 or 8 for them, or nothing, but never different values."""
    *groups, n = scales.shape
    word = 0x77777777 if format == "gptq" else _EIGHTS
    zeros = torch.full((*groups, -(-n // 8)), word, dtype=torch.int32, device="cpu")
    if stored is None or stored.numel() == 0:
        return zeros
    if stored.dtype == zeros.dtype and torch.equal(stored, zeros):
        return stored
    nibbles = torch.stack([stored.int() >> shift & 15 for shift in range(0, 32, 4)], -1)
    if len(nibbles.flatten(-2)[..., :n].unique()) > 1:
        raise CheckpointError(f"{stem}qzeros vary, but the config says that they are symmetric")
    return zeros


def _compressed(tensors: Tensors, stem: str, scheme: Scheme) -> Weight:
    data = tensors.pop(f"{stem}_packed")
    tensors.pop(f"{stem}_shape", None)
    if data.dtype == torch.uint8:
        return Weight("fp4", data, scales=_take(tensors, "MXFP4", f"{stem}_scale"))
    scales = _take(tensors, "INT4", f"{stem}_scale")
    n, words = _matrix(f"{stem}_packed", data)
    if scales.numel() == 1:
        scales = scales.reshape(()).expand(*data.shape[:-1], 1)
    return Weight(
        "int4",
        data,
        scales=scales,
        zeros=_optional(tensors, scheme, f"{stem}_", "zero_point"),
        input_groups=tensors.pop(f"{stem}_g_idx", None),
        group_inputs=_group(scheme, n, 8 * words, scales.shape[-2:]).get("group_inputs", 0),
    )


def _scaled_bytes(tensors: Tensors, name: str, scheme: Scheme) -> Weight:
    """FP8, or the FP4 that DeepSeek-V4 mixes with it."""
    data = tensors.pop(name)
    if data.dtype == torch.float8_e5m2:
        raise unsupported(f"FP8 in E5M2 ({name})")
    is_fp8 = data.dtype == torch.float8_e4m3fn
    stem = name.removesuffix("weight")
    places = (
        f"{name}_scale_inv",
        f"{name}_scale",
        f"{stem}scale",
        f"{stem}scale_inv",
        f"{stem}qscale_weight",
    )
    scales = _take(tensors, "FP8" if is_fp8 else f"a weight of {data.dtype}", *places)
    if (zeros := tensors.pop(f"{name}_zero_point", None)) is not None and zeros.float().any():
        raise unsupported(f"8 bits with zero points ({name})")
    n, k = _matrix(name, data)
    data = data.view(torch.uint8)  # PyTorch cannot unpickle float8.
    if not is_fp8:
        return Weight("fp4", data, scales=_exponents(name, scales, (n, k // 16)))
    if scales.numel() == 1:
        scales = scales.reshape(()).expand(*data.shape[:-2], 1, 1)
    while scales.ndim < data.ndim:  # one for each expert, or each row
        scales = scales.unsqueeze(-1)
    if scheme.name == "fbgemm_fp8" and name.endswith("down_proj") and scales.shape[-2:] == (k, 1):
        scales = scales.mT  # Llama 4's is [E, I, H], and yet its outputs' scales are [E, H, 1].
    group = _group(scheme, n, k, scales.shape[-2:])
    return Weight(
        "fp8",
        data,
        scales=scales,
        group_inputs=group.get("group_inputs", 0),
        group_outputs=group.get("group_outputs", 0),
    )


def _exponents(name: str, scales: torch.Tensor, shape: tuple[int, int]) -> torch.Tensor:
    """FP4's scales, which some files spell out as floats."""
    if scales.shape[-2:] != shape:
        raise unsupported(f"INT8, or FP4 whose groups are not of 32 ({name})")
    if scales.dtype == torch.uint8:
        return scales
    bits = scales.float().view(torch.int32)
    if (bits & ~(0xFF << 23)).any():
        raise unsupported(f"FP4 whose scales are not powers of two ({name})")
    return (bits >> 23).to(torch.uint8)
