"""GPTQ, AWQ and the integers of compressed-tensors. Their shapes tell four bits from eight."""

import torch

from moeops import Weight

from .._mapped import CheckpointError
from .parts import Tensors, checked_shape, group_of, matrix_shape, optional, take
from .scheme import Scheme

_EIGHTS = 0x88888888 - (1 << 32)


def gptq_or_awq(tensors: Tensors, stem: str, scheme: Scheme) -> Weight:
    if scheme.name not in ("gptq", "gptq_v2", "awq"):
        raise CheckpointError(
            f"{stem}qweight is GPTQ or AWQ, but no quantization_config in config.json says which"
        )
    format = scheme.name.removesuffix("_v2")
    data, scales = (take(tensors, format.upper(), stem + part) for part in ("qweight", "scales"))
    k = matrix_shape(f"{stem}qweight", data)[0] * (8 if format == "gptq" else 1)
    groups, n = matrix_shape(f"{stem}scales", scales)
    if format == "gptq" and _gptq_bits(tensors, stem, scheme, data, n) == 8:
        return _gptq_8(tensors, stem, scheme, data, scales)
    if (symmetric := scheme.is_symmetric(stem.removesuffix("."))) is None:
        # That is the tools' default, but the zeros may show otherwise.
        stored = tensors.get(f"{stem}qzeros")
        symmetric = stored is not None and bool((stored == _EIGHTS).all())
    if symmetric:
        zeros = _eights(stem, tensors.pop(f"{stem}qzeros", None), scales, format)
    else:
        zeros = take(tensors, format.upper(), f"{stem}qzeros")
        zeros = zeros - 0x11111111 if scheme.name == "gptq_v2" else zeros
    return Weight(
        format,
        data,
        scales=scales,
        zeros=zeros,
        input_groups=optional(tensors, scheme, stem, "g_idx"),
        group_inputs=group_of(scheme, n, k, (n, groups)).get("group_inputs", 0),
    )


def _declared(name: str, bits: int | None, scheme: Scheme) -> int:
    """The bits that a matrix's shapes show, if they do."""
    if bits is not None and bits not in scheme.bits:
        raise CheckpointError(f"{name} has {bits} bits, but the config says {scheme.bits[0]}")
    return bits or scheme.bits[0]


def _gptq_bits(tensors: Tensors, stem: str, scheme: Scheme, data: torch.Tensor, n: int) -> int:
    zeros, groups = tensors.get(f"{stem}qzeros"), tensors.get(f"{stem}g_idx")
    shown = [
        bits for bits in (4, 8) if zeros is not None and zeros.shape[-1:] == (-(-n * bits // 32),)
    ]
    if len(shown) != 1 and groups is not None:
        shown = [bits for bits in (4, 8) if groups.shape[-1:] == (data.shape[-2] * 32 // bits,)]
    return _declared(f"{stem}qweight", shown[0] if len(shown) == 1 else None, scheme)


def _bytes(name: str, words: torch.Tensor) -> torch.Tensor:
    """Four to a word, along the last axis."""
    matrix_shape(name, words)
    if words.dtype != torch.int32:
        raise CheckpointError(f"{name} is {words.dtype}, but must be torch.int32")
    return words.reshape(-1).view(torch.uint8).view(*words.shape[:-1], 4 * words.shape[-1])


def _gptq_8(
    tensors: Tensors, stem: str, scheme: Scheme, data: torch.Tensor, scales: torch.Tensor
) -> Weight:
    zeros = None
    if scheme.is_symmetric(stem.removesuffix(".")):
        stored = tensors.pop(f"{stem}qzeros", None)
        if stored is not None and len(stored.unique()) > 1:
            raise CheckpointError(f"{stem}qzeros vary, but the config says that they are symmetric")
    else:
        stored = take(tensors, "GPTQ", f"{stem}qzeros") + 0x01010101 * (scheme.name == "gptq")
        zeros = _bytes(f"{stem}qzeros", stored)[..., : scales.shape[-1]].mT
    groups = optional(tensors, scheme, stem, "g_idx")
    return int8(
        f"{stem}qweight", _bytes(f"{stem}qweight", data.mT), scales.mT, zeros, groups, scheme
    )


def int8(
    name: str,
    data: torch.Tensor,
    scales: torch.Tensor,
    zeros: torch.Tensor | None,
    groups: torch.Tensor | None,
    scheme: Scheme,
) -> Weight:
    """INT8 has no zeros and no order, so what needs those becomes floats, of the scales' dtype."""
    n, k = matrix_shape(name, data)
    if scales.numel() == 1:
        scales = scales.reshape(()).expand(*data.shape[:-1], 1)
    scales = scales.unsqueeze(-1) if scales.ndim < data.ndim else scales
    size = group_of(scheme, n, k, scales.shape[-2:]).get("group_inputs", 0)
    weight = Weight("int8", data, scales=scales, group_inputs=size)
    checked_shape(name, weight)
    middle = 128 if data.dtype == torch.uint8 else 0
    in_order = torch.arange(k, device="cpu") // (size or k // scales.shape[-1])
    groups = in_order if groups is None else groups.long()
    if groups.shape[-1] != k or groups.min() < 0 or groups.max() >= scales.shape[-1]:
        raise CheckpointError(f"{name} has input_groups that do not fit its scales")
    if zeros is not None and zeros.numel() not in (1, scales.numel()):
        raise CheckpointError(f"{name} has zeros that do not fit its scales")
    if (groups == in_order).all() and (zeros is None or (zeros == middle).all()):
        return weight
    zeros = torch.tensor(middle, device="cpu") if zeros is None else zeros
    zeros = (
        zeros.reshape(scales.shape) if zeros.numel() > 1 else zeros.reshape(()).expand_as(scales)
    )
    index = groups.unsqueeze(-2).expand(data.shape)
    return Weight(
        "dense", (data.short() - zeros.short().gather(-1, index)) * scales.gather(-1, index)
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


def packed_integers(tensors: Tensors, stem: str, scheme: Scheme) -> Weight:
    data = tensors.pop(f"{stem}_packed")
    shape = tensors.pop(f"{stem}_shape", None)
    scales = take(tensors, "INT4", f"{stem}_scale")
    n, words = matrix_shape(f"{stem}_packed", data)
    k = None if shape is None else int(shape.flatten()[-1])
    shown = [bits for bits in (4, 8) if k and words == -(-k * bits // 32)]
    if _declared(f"{stem}_packed", shown[0] if len(shown) == 1 else None, scheme) == 8:
        zeros = optional(tensors, scheme, f"{stem}_", "zero_point")
        if zeros is not None and zeros.dtype == torch.int32:
            zeros = _bytes(f"{stem}_zero_point", zeros.mT)[..., :n].mT
        elif zeros is not None:
            zeros = zeros.short() + 128
        groups = tensors.pop(f"{stem}_g_idx", None)
        return int8(stem, _bytes(stem, data)[..., :k], scales, zeros, groups, scheme)
    if scales.numel() == 1:
        scales = scales.reshape(()).expand(*data.shape[:-1], 1)
    return Weight(
        "int4",
        data,
        scales=scales,
        zeros=optional(tensors, scheme, f"{stem}_", "zero_point"),
        input_groups=tensors.pop(f"{stem}_g_idx", None),
        group_inputs=group_of(scheme, n, 8 * words, scales.shape[-2:]).get("group_inputs", 0),
    )
