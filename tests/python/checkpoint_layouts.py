"""Rewrites a float checkpoint in each published layout, with nothing but PyTorch.

A layout takes a matrix [N, K], and gives its tensors by their suffixes, and what they stand for.
"""

import json
import re
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from safetensors.torch import load_file, save_file

E2M1 = torch.tensor([0, 0.5, 1, 1.5, 2, 3, 4, 6])
GROUP = 32


def spread(scales, group, shape):
    rows = scales.float().repeat_interleave(group[0], 0)[: shape[0]]
    return rows.repeat_interleave(group[1], 1)[:, : shape[1]]


def largest(w, group):
    return torch.nn.functional.max_pool2d(w.abs()[None], group, ceil_mode=True)[0].clamp(min=1e-8)


def words(codes, order=range(8)):
    """Eight nibbles to an int32, along the last axis."""
    nibbles = codes.long().unflatten(-1, (-1, 8))[..., list(order)]
    return (nibbles << torch.arange(0, 32, 4)).sum(-1).to(torch.int32)


def fp8(w, group=(None, None), name="weight_scale_inv", store=lambda scales: scales, powers=False):
    group = (group[0] or w.shape[0], group[1] or w.shape[1])
    scales = largest(w, group) / 448
    scales = scales.log2().ceil().exp2() if powers else scales
    full = spread(scales, group, w.shape)
    data = (w / full).clamp(-448, 448).to(torch.float8_e4m3fn)
    return {"weight": data, name: store(scales)}, data.float() * full


def exponents(scales):
    return (scales.log2() + 127).to(torch.uint8)


def fp4(w, store):
    scales = (largest(w, (1, 32)) / 6).log2().ceil().exp2()
    full = spread(scales, (1, 32), w.shape)
    index = torch.bucketize((w / full).abs().contiguous(), (E2M1[1:] + E2M1[:-1]) / 2)
    codes = (index + 8 * (w < 0)).to(torch.uint8)
    return store(codes[:, ::2] | codes[:, 1::2] << 4, scales), E2M1[index] * w.sign() * full


def nvfp4(w, names=("weight", "weight_scale_2"), store=lambda outer: outer):
    outer = w.abs().max() / (6 * 448)
    scales = (largest(w, (1, 16)) / 6 / outer).clamp(2**-9, 448).to(torch.float8_e4m3fn)
    full = spread(scales, (1, 16), w.shape) * outer
    index = torch.bucketize((w / full).abs().contiguous(), (E2M1[1:] + E2M1[:-1]) / 2)
    codes = (index + 8 * (w < 0)).to(torch.uint8)
    tensors = {names[0]: codes[:, ::2] | codes[:, 1::2] << 4, names[1]: store(outer)}
    return tensors | {"weight_scale": scales}, E2M1[index] * w.sign() * full


def eight_bits(w, store, group=GROUP, shift=0):
    """`store` gets codes from 0 to 255 and scales. Their zero is 128 + `shift`."""
    group = (1, group or w.shape[1])
    scales = largest(w, group) / 120
    levels = (w / (full := spread(scales, group, w.shape))).round()
    return store((levels + 128 + shift).to(torch.uint8), scales), levels * full


def _fours(codes):
    return codes.contiguous().view(torch.int32)


def _gptq_8(codes, scales, stored_zero=127):
    zeros = _fours(torch.full(scales.T.shape, stored_zero, dtype=torch.uint8))
    groups = torch.arange(codes.shape[1], dtype=torch.int32) // GROUP
    return {"qweight": _fours(codes).T, "scales": scales.T, "qzeros": zeros, "g_idx": groups}


def _packed_8(codes, scales):
    shape = torch.tensor(codes.shape)
    return {"weight_packed": _fours(codes), "weight_scale": scales, "weight_shape": shape}


def _signed_8(codes, scales):
    return {"weight": (codes ^ 128).view(torch.int8), "weight_scale": scales}


def linear_codes(w, symmetric=False, shuffled=False, group=GROUP, least_zero=0):
    """Codes [N, K], scales and zeros [N, G], each input's group, and the values."""
    groups = torch.arange(w.shape[1]) // group
    if shuffled:
        groups = groups[torch.randperm(len(groups))]
    parts = [w[:, groups == g] for g in range(int(groups.max()) + 1)]
    low = torch.stack([part.amin(1) for part in parts], 1).clamp(max=0)
    high = torch.stack([part.amax(1) for part in parts], 1).clamp(min=1e-4)
    scales = (torch.maximum(high, -low) / 7.5 if symmetric else (high - low) / 15).half()
    zeros = torch.full_like(low, 8) if symmetric else (-low / scales).round().clamp(least_zero, 15)
    codes = ((w / scales[:, groups]).round() + zeros[:, groups]).clamp(0, 15)
    return codes, scales, zeros, groups.int(), (codes - zeros[:, groups]) * scales[:, groups]


def int4(w, symmetric=True, shuffled=False, group=GROUP):
    codes, scales, zeros, groups, values = linear_codes(w, symmetric, shuffled, group)
    tensors = {"weight_packed": words(codes), "weight_scale": scales}
    tensors["weight_shape"] = torch.tensor(w.shape)
    if not symmetric:
        tensors["weight_zero_point"] = words(zeros.T).T
    if shuffled:
        tensors["weight_g_idx"] = groups
    return tensors, values


def gptq(w, less=1, shuffled=False, group=GROUP):
    codes, scales, zeros, groups, values = linear_codes(w, False, shuffled, group, less)
    tensors = {"qweight": words(codes).T, "scales": scales.T, "qzeros": words(zeros.T - less)}
    return tensors | {"g_idx": groups}, values


def symmetric_gptq(w, zero):
    """`zero` is what every nibble of qzeros holds. With None, qzeros is empty."""
    codes, scales, zeros, groups, values = linear_codes(w, True)
    stored = words(torch.full_like(zeros.T, zero or 0))[:, : 0 if zero is None else None]
    return {
        "qweight": words(codes).T,
        "scales": scales.T,
        "qzeros": stored,
        "g_idx": groups,
    }, values


def awq(w, group=GROUP):
    codes, scales, zeros, _, values = linear_codes(w, group=group)
    order = (0, 2, 4, 6, 1, 3, 5, 7)
    tensors = {"qweight": words(codes.T, order), "qzeros": words(zeros.T, order)}
    return tensors | {"scales": scales.T}, values


class Layout(NamedTuple):
    format: str
    quantize: Callable
    config: dict


def compressed(format, kind, bits, **weights):
    group = {"targets": ["Linear"], "weights": {"type": kind, "num_bits": bits, **weights}}
    return {"quant_method": "compressed-tensors", "format": format, "config_groups": {"0": group}}


def _e8m0(scales):
    return exponents(scales).view(torch.float8_e8m0fnu)


def _deepseek_v4(data, scales):
    return {"weight": data.view(torch.int8), "scale": _e8m0(scales)}


def _gpt_oss(data, scales):
    return {"weight_blocks": data.unflatten(1, (-1, 16)), "weight_scales": exponents(scales)}


def _compressed_fp4(data, scales):
    return {"weight_packed": data, "weight_scale": exponents(scales)}


def _fp8_config(block):
    return {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": block}


def _gptq_config(**changes):
    return {"quant_method": "gptq", "bits": 4, "group_size": GROUP, "sym": False, **changes}


def _auto_round(packing):
    settings = {"bits": 4, "group_size": GROUP, "sym": False, "data_type": "int"}
    return {"quant_method": "auto-round", "packing_format": packing, **settings}


def _modelopt(algorithm):
    return {"quant_method": "modelopt", "quant_algo": algorithm}


_QUARK = {"quant_method": "quark", "global_quant_config": {"weight": {"dtype": "fp8_e4m3"}}}
_FLOAT8 = partial(compressed, "float-quantized", "float", 8)
_INT4 = partial(compressed, "pack-quantized", "int", 4, group_size=GROUP)
_SCALE = partial(fp8, name="weight_scale")
# 96 divides none of the tiny models' sizes, so that the last group is ragged.
LAYOUTS = {
    "fp8": Layout("fp8", partial(fp8, group=(128, 128)), _fp8_config([128, 128])),
    "fp8-ragged": Layout("fp8", partial(fp8, group=(48, 96)), _fp8_config([48, 96])),
    "fp8-tensor": Layout("fp8", partial(fp8, store=torch.squeeze), _fp8_config(None)),
    "fp8-ue8m0": Layout(
        "fp8",
        partial(fp8, group=(32, 32), name="scale", store=_e8m0, powers=True),
        _fp8_config([32, 32]),
    ),
    "fp8-per-32": Layout(
        "fp8", partial(fp8, group=(1, 32), store=exponents, powers=True), _fp8_config([1, 32])
    ),
    "compressed-fp8-row": Layout("fp8", partial(_SCALE, group=(1, None)), _FLOAT8()),
    "compressed-fp8-tensor": Layout("fp8", partial(_SCALE, store=torch.flatten), _FLOAT8()),
    "compressed-fp8-block": Layout(
        "fp8", partial(_SCALE, group=(96, 96)), _FLOAT8(block_structure=[96, 96])
    ),
    "mxfp4": Layout("fp4", partial(fp4, store=_gpt_oss), {"quant_method": "mxfp4"}),
    "deepseek-fp4": Layout("fp4", partial(fp4, store=_deepseek_v4), _fp8_config([128, 128])),
    "compressed-fp4": Layout(
        "fp4", partial(fp4, store=_compressed_fp4), compressed("mxfp4-pack-quantized", "float", 4)
    ),
    "int4": Layout("int4", int4, _INT4()),
    "int4-zeros-order": Layout("int4", partial(int4, symmetric=False, shuffled=True), _INT4()),
    "gptq": Layout("gptq", gptq, _gptq_config()),
    "gptq-ragged": Layout("gptq", partial(gptq, group=96), _gptq_config(group_size=96)),
    "gptq-v2-order": Layout(
        "gptq",
        partial(gptq, less=0, shuffled=True),
        _gptq_config(checkpoint_format="gptq_v2", desc_act=True),
    ),
    "awq": Layout(
        "awq", awq, {"quant_method": "awq", "bits": 4, "group_size": GROUP, "version": "gemm"}
    ),
    "auto-round-gptq": Layout("gptq", gptq, _auto_round("auto_round:auto_gptq")),
    "auto-round-awq": Layout("awq", awq, _auto_round("auto_round:auto_awq")),
    "modelopt-fp8": Layout("fp8", partial(_SCALE, store=torch.squeeze), _modelopt("FP8")),
    "quark-fp8": Layout("fp8", partial(_SCALE, group=(1, None), store=torch.flatten), _QUARK),
    "modelopt-nvfp4": Layout("nvfp4_planar", nvfp4, _modelopt("NVFP4")),
    "compressed-nvfp4": Layout(
        "nvfp4_planar",
        partial(nvfp4, names=("weight_packed", "weight_global_scale"), store=lambda s: 1 / s[None]),
        compressed("nvfp4-pack-quantized", "float", 4, group_size=16),
    ),
    "gptq-8": Layout("int8", partial(eight_bits, store=_gptq_8), _gptq_config(bits=8, sym=True)),
    "gptq-8-zeros": Layout(
        "dense",
        partial(eight_bits, store=partial(_gptq_8, stored_zero=132), shift=5),
        _gptq_config(bits=8),
    ),
    "compressed-int8": Layout(
        "int8",
        partial(eight_bits, store=_signed_8, group=None),
        compressed("int-quantized", "int", 8),
    ),
    "compressed-int8-packed": Layout(
        "int8",
        partial(eight_bits, store=_packed_8),
        compressed("pack-quantized", "int", 8, group_size=GROUP),
    ),
}

# The experts, the attention's projections, and the dense and shared MLPs.
_LINEAR = re.compile(r"experts\.|put_linear|_proj\.weight|\.w[123]\.")


def quantize_tensor(name, tensor, layout):
    """The tensors that take its place, and what they stand for. The matrices are [N, K]."""
    if tensor.ndim == 2:
        parts, values = layout.quantize(tensor.float())
    else:
        each = [layout.quantize(matrix.float()) for matrix in tensor]
        parts = {key: torch.stack([one[key] for one, _ in each]) for key in each[0][0]}
        values = torch.stack([values for _, values in each])
    if name.endswith(".weight"):
        return {name.removesuffix("weight") + key: part for key, part in parts.items()}, values
    return {name + key.removeprefix("weight"): part for key, part in parts.items()}, values


def quantize_all(tensors, layout, transposed=False):
    """`transposed`: the stacked experts are [E, K, N], and will be stored as [E, N, K]."""
    stored, values = {}, dict(tensors)
    for name, tensor in tensors.items():
        if (
            name.endswith("bias")
            or tensor.ndim < 2
            or not _LINEAR.search(name)
            or tensor.shape[-1] % 32
        ):
            stored[name] = tensor
        else:
            flip = transposed and tensor.ndim == 3
            parts, value = quantize_tensor(name, tensor.mT if flip else tensor, layout)
            stored |= parts
            values[name] = value.mT if flip else value
    return stored, values


def read(folder):
    tensors = load_file(folder / "model.safetensors")
    return tensors, json.loads((folder / "config.json").read_text())


def write(folder, tensors, config, quantization=None, shards=1):
    """Shards take the tensors in turn, which parts every weight from its scales."""
    folder.mkdir(exist_ok=True)
    extra = {"quantization_config": quantization} if quantization else {}
    (folder / "config.json").write_text(json.dumps(config | extra))
    files = {name: f"part{i % shards}.safetensors" for i, name in enumerate(tensors)}
    if shards == 1:
        files = dict.fromkeys(tensors, "model.safetensors")
    else:
        index = {"metadata": {}, "weight_map": files}
        (folder / "model.safetensors.index.json").write_text(json.dumps(index))
    for file in set(files.values()):
        own = {name: t.contiguous().clone() for name, t in tensors.items() if files[name] == file}
        save_file(own, folder / file, {"format": "pt"})
    return folder
