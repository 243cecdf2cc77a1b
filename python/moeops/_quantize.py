"""Conversion between float and the quantized formats."""

from typing import Any

from . import _context, _native
from ._arrays import Array, DType
from ._arrays._dlpack import adopting
from ._call import Call
from ._weights import Weight, as_weight, dense_shape, describe_format, weight_fields


@adopting
def quantize(
    source: Array,
    format: str,
    *,
    importance: "Array | None" = None,
    hessian: "Array | None" = None,
    damping: float = 0,
    input_signs: "Array | None" = None,
    rotation: int = 0,
) -> Weight:
    """Quantizes `source`, float [E, N, K] or [N, K], to "wint2", "q4_0" or "q8_0".

    `importance`, float32 [K] or [E, K], is the mean square of each input. `hessian`, float32 or
    float64 [K, K] or [E, K, K], is the mean product of each two: each rounding error is then made
    up for by later weights, best with a rotation of 32. Either gains `damping` times its median
    mean square. A `damping` of 0 means 0.3.

    The result has the `input_signs` and `rotation`, and stores its weights rotated to suit.
    """
    call = Call("moe_quantize")
    call.follow("source", source)
    call.fields["source"] = call.view("source", source, weight=True)
    call.optional(importance=importance, hessian=hessian)
    if source.ndim not in (2, 3):
        message = f"source has shape {list(source.shape)}, but must be [E, N, K] or [N, K]"
        raise call.error(message, "MOE_ERR_SHAPE")
    sizes = (1, *source.shape)[-3:]
    fields: dict[str, Any] = {"input_signs": input_signs, "rotation": rotation}
    for part, (dtype, shape) in describe_format("moe_quantize", format, *sizes).items():
        fields[part], _ = call.allocate(part, shape[3 - source.ndim :], dtype)
    weight = Weight(format, **fields)
    call.fields.update(weight=weight_fields(call, "weight", weight), damping=damping)
    with _context.taken() as context:
        _native.run(context, "moe_quantize", call.fields)
    return weight


@adopting
def dequantize(weight: "Weight | Array", *, dtype: "DType | None" = None) -> Any:
    """Decodes a weight to `dtype`, or float32, in the library of its `data`. Ignores its bias."""
    call = Call("moe_dequantize")
    weight = as_weight(call, "weight", weight)
    fields = weight_fields(call, "weight", weight)
    call.follow("weight.data", weight.data)
    out = call.output("out", dense_shape("moe_dequantize", weight), call.dtype(dtype))
    call.run(weight=fields)
    return out
