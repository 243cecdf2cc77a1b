/* Dtypes and strides stop here: drivers see a tensor's positions as contiguous f32. */
#ifndef MOE_OPS_TENSOR_FLOATS_H
#define MOE_OPS_TENSOR_FLOATS_H

#include "core/tensor.h"
#include "kernels/kernels.h"

void moe_load_floats(const moe_kernels *kernels, const moe_tensor *t, int64_t first, int64_t count,
                     float *to);
void moe_store_floats(const moe_kernels *kernels, const moe_tensor *t, int64_t first, int64_t count,
                      const float *from);

/* Of positions in one row, if that is contiguous. */
void moe_prefetch_floats(const moe_tensor *t, int64_t first, int64_t count);

/* sum += weight * the tensor's positions. */
void moe_add_floats(const moe_kernels *kernels, const moe_tensor *t, int64_t first, int64_t count,
                    float weight, float *sum);

#endif
