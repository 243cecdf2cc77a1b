/* One expert on one row. */
#ifndef MOE_REFERENCE_EXPERT_H
#define MOE_REFERENCE_EXPERT_H

#include "core/call.h"
#include "plans/experts.h"

/* The inputs as the projection's stored weights meet them. */
void moe_reference_rotate(const moe_projection *projection, const double *input, double *rotated);

/* One output of a projection, with its scale and bias, from rotated inputs. `column` has room for K
 * weights. */
double moe_reference_output(const moe_projection *projection, int64_t expert, int64_t output,
                            const double *input, float *column);

typedef struct moe_expert_buffers {
    double *x, *y, *sum; /* [H]; `sum` is the caller's */
    double *hidden, *rotated[2];
    float *column;
} moe_expert_buffers;

bool moe_expert_buffers_init(moe_expert_buffers *buffers, moe_call *call,
                             const moe_experts *experts);

/* buffers->y = down(act(gate(x), up(x))), where x is that row of the tensor times `weight`. */
void moe_reference_expert(const moe_experts *experts, int64_t expert, const moe_tensor *x,
                          int64_t row, double weight, const moe_expert_buffers *buffers);

#endif
