#ifndef MOEOPS_MASKED_SCATTER_H
#define MOEOPS_MASKED_SCATTER_H

#include <moeops/context.h>
#include <moeops/tensor.h>

/* Walks `out` in logical row-major order: where the mask is true it takes the next element of
 * `values`, and elsewhere that of `x`. Spare values are ignored; too few are MOE_ERR_SHAPE.
 * Broadcasting is NumPy's, and an input whose strides are all zero is one repeated element.
 * Elements move as bits, so a NaN keeps its payload. */
typedef struct masked_scatter_args {
    moe_tensor x;      /* any dtype */
    moe_tensor mask;   /* BOOL or U8, where any byte but 0 is true */
    moe_tensor values; /* the dtype of x, any shape, read in logical row-major order */
    moe_tensor out;    /* out: the dtype of x, the shape that x and mask broadcast to; may be x */
} masked_scatter_args;

MOE_API moe_status masked_scatter(moe_context *ctx, const masked_scatter_args *args);
MOE_CXX_OVERLOAD(masked_scatter)

#endif
