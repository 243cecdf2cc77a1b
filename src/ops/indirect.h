/* The layouts that have no kernel of their own. Both take F32 rows. */
#ifndef MOE_OPS_INDIRECT_H
#define MOE_OPS_INDIRECT_H

#include "kernels/kernels.h"

/* The floats of scratch that such a layout needs after that of the kernels. */
int64_t moe_indirect_floats(moe_layout layout, int64_t k);

/* `matmuls` are those of the call's precision. */
void moe_multiply_indirectly(const moe_kernels *kernels, const moe_matmul *matmuls,
                             moe_layout layout, const moe_matmul_job *job);

#endif
