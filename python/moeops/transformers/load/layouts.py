"""Gathers the tensors of each quantized matrix of a checkpoint into a Weight."""

import torch

from moeops import Weight

from .._mapped import CheckpointError, unsupported
from .integers import gptq_or_awq, int8, packed_integers
from .parts import Tensors, group_of, matrix_shape, take
from .scheme import Scheme

_BYTES = (torch.float8_e4m3fn, torch.float8_e5m2, torch.int8, torch.uint8)
# For activations, which moeops rounds in its own way or not at all.
_UNUSED = (
    "activation_scale",
    "input_global_scale",
    "input_scale",
    "input_scale_ub",
    "input_zero_point",
    ".k_scale",
    ".v_scale",
    "output_scale",
    "output_zero_point",
    "qscale_act",
)


def take_quantized(tensors: Tensors, scheme: Scheme) -> dict[str, Weight]:
    """Moves them out of `tensors`, under the names that they would have as floats."""
    for name in tensors:
        if name.endswith("pre_quant_scale"):
            raise unsupported(f"one that scales its inputs (it has {name})")
    weights = {}
    for name in list(tensors):
        if name not in tensors:
            continue
        if name.endswith(".qweight"):
            stem = name.removesuffix("qweight")
            weights[f"{stem}weight"] = gptq_or_awq(tensors, stem, scheme)
        elif name.endswith(".quant_weight"):
            stem = name.removesuffix("quant_weight")
            weights[f"{stem}weight"] = _paddle(tensors, stem)
        elif name.endswith(("weight_packed", "proj_packed")):
            stem = name.removesuffix("_packed")
            weights[stem] = _compressed(tensors, stem, scheme)
        elif name.endswith(("_blocks", ".blocks")) and tensors[name].dtype == torch.uint8:
            stem = name[: -len("_blocks")]
            scales = take(tensors, "MXFP4", f"{name.removesuffix('blocks')}scales")
            weights[stem] = Weight("fp4", tensors.pop(name).flatten(-2), scales=scales)
        elif name.endswith(("weight", "_proj")) and tensors[name].dtype in _BYTES:
            weights[name] = _scaled_bytes(tensors, name, scheme)
    for name in [name for name in tensors if name.endswith(_UNUSED) and weights]:
        del tensors[name]
    return weights


def _paddle(tensors: Tensors, stem: str) -> Weight:
    data = tensors.pop(f"{stem}quant_weight")
    scales = take(tensors, "Paddle", f"{stem}weight_scale")
    rows, k = matrix_shape(f"{stem}quant_weight", data)
    if data.dtype not in (torch.int8, torch.uint8):
        raise unsupported(f"Paddle's in {data.dtype} ({stem}quant_weight)")
    data = data.view(torch.uint8)
    if not scales.is_floating_point():
        outer = take(tensors, "WINT2", f"{stem}super_scales", f"{stem}super_scale")
        step, zero = (take(tensors, "WINT2", f"{stem}code_{p}").flatten() for p in ("scale", "zp"))
        return Weight("wint2", data, scales.view(torch.uint8), outer.flatten(), step, zero)
    if scales.shape == (2 * rows,):
        return Weight("wint4", data, super_scale=scales)
    if scales.shape != (rows,) or rows % 2 or k % 64:
        raise unsupported(f"Paddle's with scales of the shape {list(scales.shape)} ({stem[:-1]})")
    # Two outputs take turns by 64 inputs, and in each 16 of those the halves take turns.
    plain = data.reshape(rows // 2, k // 64, 2, 4, 8, 2).permute(0, 2, 1, 3, 5, 4)
    return Weight("int8", plain.reshape(rows, k), scales=scales.unsqueeze(-1))


def _nvfp4(tensors: Tensors, name: str, data: torch.Tensor) -> Weight | None:
    """ModelOpt's global scale multiplies, and that of compressed-tensors divides."""
    if f"{name}_scale_2" in tensors:
        factor = tensors.pop(f"{name}_scale_2").float()
    elif f"{name}_global_scale" in tensors:
        factor = 1 / tensors.pop(f"{name}_global_scale").float()
    else:
        return None
    scales = take(tensors, "NVFP4", f"{name}_scale")
    n, _ = matrix_shape(name, data)
    if scales.dtype != torch.float8_e4m3fn or scales.ndim != data.ndim:
        raise CheckpointError(f"{name} is NVFP4, but its scales are not a matrix of E4M3")
    if factor.numel() not in (1, data.shape[:-2].numel()):
        raise CheckpointError(f"{name} has {factor.numel()} global scales")
    outer = factor.reshape(-1, 1).expand(data.shape[:-2].numel(), n).reshape(data.shape[:-1])
    return Weight("nvfp4_planar", data.view(torch.uint8), scales.view(torch.uint8), outer.clone())


def _compressed(tensors: Tensors, stem: str, scheme: Scheme) -> Weight:
    if tensors[f"{stem}_packed"].dtype != torch.uint8:
        return packed_integers(tensors, stem, scheme)
    data = tensors.pop(f"{stem}_packed")
    tensors.pop(f"{stem}_shape", None)
    if weight := _nvfp4(tensors, stem, data):
        return weight
    scales = take(tensors, "MXFP4", f"{stem}_scale")
    if scales.dtype == torch.float8_e4m3fn:
        take(tensors, "NVFP4", f"{stem}_global_scale")
    return Weight("fp4", data, scales=scales)


def _scaled_bytes(tensors: Tensors, name: str, scheme: Scheme) -> Weight:
    """FP8, INT8, or two FP4 to a byte."""
    data = tensors.pop(name)
    if weight := _nvfp4(tensors, name, data):
        return weight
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
    scales = take(tensors, "FP8" if is_fp8 else f"a weight of {data.dtype}", *places)
    zeros = tensors.pop(f"{name}_zero_point", None)
    if data.dtype == torch.int8 and 8 in scheme.bits and scales.is_floating_point():
        return int8(name, data, scales, zeros, tensors.pop(f"{name}_g_idx", None), scheme)
    if not is_fp8 and scales.dtype == torch.float8_e4m3fn:
        take(tensors, "NVFP4", f"{name}_scale_2")
    if zeros is not None and zeros.float().any():
        raise unsupported(f"8 bits with zero points ({name})")
    n, k = matrix_shape(name, data)
    data = data.view(torch.uint8)  # PyTorch cannot unpickle float8.
    if not is_fp8:
        return Weight("fp4", data, scales=_exponents(name, scales, (n, k // 16)))
    if scales.numel() == 1:
        scales = scales.reshape(()).expand(*data.shape[:-2], 1, 1)
    if scales.ndim == data.ndim + 2:  # ModelOpt's blocks
        scales = scales.squeeze((-1, -3))
    while scales.ndim < data.ndim:  # one for each expert, or each row
        scales = scales.unsqueeze(-1)
    if scheme.name == "fbgemm_fp8" and name.endswith("down_proj") and scales.shape[-2:] == (k, 1):
        scales = scales.mT  # Llama 4's is [E, I, H], and yet its outputs' scales are [E, H, 1].
    group = group_of(scheme, n, k, scales.shape[-2:])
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
        raise unsupported(
            f"INT8 that its config does not declare, or FP4 whose groups are not of 32 ({name})"
        )
    if scales.dtype == torch.uint8:
        return scales
    bits = scales.float().view(torch.int32)
    if (bits & ~(0xFF << 23)).any():
        raise unsupported(f"FP4 whose scales are not powers of two ({name})")
    return (bits >> 23).to(torch.uint8)
