"""Weights in the terms of ggml and GGUF."""

import math
from collections.abc import Sequence
from typing import Any

from numpy.typing import NDArray

from . import _context, _native
from ._arrays import _numpy
from ._arrays._dlpack import adopting
from ._call import Call
from ._weights import Weight, describe_format

_OP = "ggml_weight"


@adopting
def ggml_weight(type: int, memory: NDArray[Any], shape: Sequence[int]) -> Weight:
    """Views the start of `memory`, a NumPy array of bytes, as a tensor of ggml's type number.

    `shape` is (E, N, K) or (N, K), the reverse of GGUF's order. Nothing is copied.
    """
    call = Call(_OP)
    if call.library("memory", memory) is not _numpy:
        raise call.wrong_type("memory", memory, "a NumPy array")
    if memory.dtype != "uint8" or memory.strides != (1,):
        raise call.error("memory must be uint8, with one contiguous axis")
    if len(shape) not in (2, 3):
        message = f"shape is {list(shape)}, but must be [E, N, K] or [N, K]"
        raise call.error(message, "MOE_ERR_SHAPE")
    sizes = [call.integer("shape", length) for length in (1, *shape)[-3:]]
    format, code = _native.format_from_ggml_type(_context.current().handle, _OP, type)
    _, stored = describe_format(_OP, format, *sizes)["data"]
    dtype = _numpy.dtype_of(code)
    needed = math.prod(stored) * dtype.itemsize
    if needed > memory.size:
        message = f"the tensor takes {needed} bytes, but memory has {memory.size}"
        raise call.error(message, "MOE_ERR_SHAPE")
    return Weight(format, memory[:needed].view(dtype).reshape(stored[-len(shape) :]))
