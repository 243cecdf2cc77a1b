"""The ops that walk a tensor of any shape."""

import itertools

from ._arrays import A, Array, DType
from ._arrays._dlpack import adopting
from ._call import Call


@adopting
def masked_scatter(x: A, mask: Array, values: Array, *, out: A | None = None) -> A:
    """Where `mask` is true, takes the next of `values`, and elsewhere `x`, in row-major order.

    `x` and `mask` broadcast against each other. `out` may be `x` itself.
    """
    call = Call("masked_scatter", any_strides=True)
    dtype = call.main("x", x)
    call.read("mask", mask)
    call.read("values", values)
    # Shapes that do not broadcast are left for C to report.
    axes = itertools.zip_longest(reversed(x.shape), reversed(mask.shape), fillvalue=1)
    shape = [of_mask if of_x == 1 else of_x for of_x, of_mask in axes][::-1]
    result: A = call.output("out", shape, dtype, out)
    call.run()
    return result


@adopting
def convert(in_: A, dtype: DType) -> A:
    """Converts between float types, fp8 included, rounding once, to nearest even.

    Overflow gives infinity, except that fp8 saturates.
    """
    call = Call("moe_convert")
    call.main("in", in_)
    out: A = call.output("out", in_.shape, call.dtype(dtype))
    call.run()
    return out
