#ifndef MOE_API_WEIGHT_H
#define MOE_API_WEIGHT_H

#include "api/api.h"

typedef enum moe_weight_use {
    MOE_WEIGHT_APPLIED,
    MOE_WEIGHT_DECODED, /* its bias is ignored */
    MOE_WEIGHT_WRITTEN, /* the same, and every tensor of the format is a required output */
} moe_weight_use;

/* Checks a weight against its format. Messages put `scope` before a field's name. */
bool moe_check_weight(moe_call *call, const char *scope, const moe_weight *weight,
                      moe_weight_use use, moe_projection *projection);

/* That t is [E, N, K] for the projection, or [N, K] for a single expert. */
bool moe_check_matrices(moe_call *call, const char *name, const moe_tensor *t,
                        const moe_projection *projection);

/* Whether any of its tensors is set. */
bool moe_weight_present(const moe_weight *weight);

#endif
