#ifndef MOEOPS_CONVERT_H
#define MOEOPS_CONVERT_H

#include <moeops/context.h>
#include <moeops/tensor.h>

/* Converts between any two of F32, F16, BF16, F64 and the fp8 types, rounding once, to nearest
 * even. Overflow gives infinity, except that fp8 saturates, infinities included. NaN stays NaN. */
typedef struct moe_convert_args {
    moe_tensor in;
    moe_tensor out; /* the shape of `in` */
} moe_convert_args;

MOE_API moe_status moe_convert(moe_context *ctx, const moe_convert_args *args);
MOE_CXX_OVERLOAD(moe_convert)

#endif
