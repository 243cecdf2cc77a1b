#ifndef MOE_API_WEIGHT_WEIGHT_H
#define MOE_API_WEIGHT_WEIGHT_H

#include "api/weight/parts.h"

typedef enum moe_weight_use {
    MOE_WEIGHT_APPLIED,
    MOE_WEIGHT_MEASURED,  /* its tensors are not read, unless it is PACKED */
    MOE_WEIGHT_DECODED,   /* its bias is ignored */
    MOE_WEIGHT_UNPACKED,  /* the same, and its tensors are outputs; not for PACKED */
    MOE_WEIGHT_QUANTIZED, /* the same, but for input_signs, and none is optional */
} moe_weight_use;

/* Checks a weight against its format. Messages put `scope` before a field's name. */
bool moe_check_weight(moe_call *call, const char *scope, const moe_weight *weight,
                      moe_weight_use use, moe_projection *projection);

/* That t is [E, N, K] for the projection, or [N, K] for a single expert. */
bool moe_check_matrices(moe_call *call, const char *name, const moe_tensor *t,
                        const moe_projection *projection);

/* That a projection has so many experts, outputs and inputs, as `source` demands. Both names are
 * scopes. */
bool moe_check_fit(moe_call *call, const char *name, const moe_projection *projection,
                   const int64_t wanted[3], const char *source);

/* That a checked U8 tensor can hold a packed weight of that size. */
bool moe_check_packed_bytes(moe_call *call, const char *name, const moe_tensor *t, int64_t needed);

static inline bool moe_check_precision(moe_call *call, moe_precision precision) {
    return moe_check_enum(call, "precision", (int)precision, MOE_PRECISION_COUNT, "moe_precision");
}

#endif
