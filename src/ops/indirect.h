/* The projections that no kernel takes as they are. Their rows come as F32. */
#ifndef MOE_OPS_INDIRECT_H
#define MOE_OPS_INDIRECT_H

#include "formats/projection.h"

/* The floats of scratch that those with such a moe_row_layout need after that of the kernels. */
int64_t moe_indirect_floats(moe_layout layout, int64_t k);

/* `matmuls` are those of the call's precision. */
void moe_multiply_indirectly(const moe_kernels *kernels, const moe_matmul *matmuls,
                             const moe_projection *projection, const moe_matmul_job *job);

#endif
