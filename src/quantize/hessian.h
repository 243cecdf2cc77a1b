/* From the Hessian of a projection's inputs to what error feedback needs of it. */
#ifndef MOE_QUANTIZE_HESSIAN_H
#define MOE_QUANTIZE_HESSIAN_H

#include "core/call.h"
#include "core/rotation.h"
#include "core/tensor.h"

/* With `joint` inputs rounded together, H = (I + U) D (I + U)^T for U above the diagonal's blocks,
 * and D made of them. So the loss of errors e is the sum over blocks b of t D_b t^T, for t = e_b +
 * (e U)_b, which only needs the errors before it. */
typedef struct moe_hessian_factors {
    int64_t k, joint;
    double *work;   /* [K][K + MOE_FACTOR_PADDING] */
    float *intake;  /* the same: row b is column b of U */
    float *metrics; /* [K][joint]: the rows of D's blocks */
} moe_hessian_factors;

/* So that neighbouring rows do not compete for one cache set. */
#define MOE_FACTOR_PADDING 16

/* What `damping` times the median of these values comes to, or times their mean if that is 0. They
 * are not negative. It reorders them. */
double moe_damping_of(double damping, double *values, int64_t n);

/* Reads the lower triangle of a finite F32 or F64 [K, K], which need not be positive definite. K is
 * a multiple of MOE_UNIT. The factors are of no use if the call is interrupted. */
void moe_factor(moe_call *call, const moe_tensor *hessian, double damping,
                const moe_rotation *rotation, const moe_hessian_factors *factors);

#endif
