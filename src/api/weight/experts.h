#ifndef MOE_API_WEIGHT_EXPERTS_H
#define MOE_API_WEIGHT_EXPERTS_H

#include "api/weight/weight.h"

#define MOE_PROJECTIONS_PER_BANK 4

/* What messages call a bank's gate_up, gate, up and down, each ending in a dot. */
typedef struct moe_bank_names {
    const char *gate_up, *gate, *up, *down;
} moe_bank_names;

/* Checks a bank's weights against each other and against `experts`, and counts it in there as the
 * next of experts->banks. The activation must have been set. */
bool moe_add_bank(moe_call *call, const moe_expert_bank *weights, const moe_bank_names *names,
                  moe_bank *bank, moe_experts *experts);

/* Once all the banks have been added, and again if they are packed. */
void moe_plan_rows(moe_experts *experts, moe_bank *banks);

/* Gives the experts packed copies of their weights, and points their banks at those. */
bool moe_pack_banks(moe_call *call, moe_experts *experts, moe_bank *banks);

/* The checks that the expert ops share: of `experts`, `precision`, `x`, and an `out` of its shape.
 * x has `ndim` axes, spelt `axes`, of which the last is H. */
bool moe_check_expert_call(moe_call *call, const moe_experts *experts, moe_precision precision,
                           const moe_tensor *x, int ndim, const char *axes, const moe_tensor *out);

/* That no output overlaps the weights. */
bool moe_check_weights_apart(moe_call *call, const moe_experts *experts);

#endif
