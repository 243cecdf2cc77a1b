/* The projections that no kernel takes as they are. Their rows come as F32. */
#ifndef MOE_OPS_MATMUL_FALLBACK_H
#define MOE_OPS_MATMUL_FALLBACK_H

#include "formats/projection.h"

/* The floats of scratch that those with such a moe_row_layout need after that of the kernels. */
int64_t moe_fallback_floats(moe_layout layout, int64_t k);

/* `matmuls` are those of the call's precision. */
void moe_multiply_by_fallback(const moe_kernels *kernels, const moe_matmul *matmuls,
                              const moe_projection *projection, const moe_matmul_job *job);

#endif
