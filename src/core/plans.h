/* What validation hands to an op's two implementations, beside the checked arguments. */
#ifndef MOE_CORE_PLANS_H
#define MOE_CORE_PLANS_H

#include <moeops/moeops.h>

#include "core/util.h"

/* expert_ids, flat and checked. */
typedef struct moe_slots {
    const int32_t *ids;
    int64_t count;
    int64_t top_k;
} moe_slots;

/* The rows of one expert in an FFN call: positions on all but the last axis of x. */
typedef struct moe_row_groups {
    const int32_t *values; /* [E]: cum_count, or counts if `padded` */
    bool padded;
    int64_t capacity;
    int64_t rows; /* in all of x */
} moe_row_groups;

static inline moe_range moe_rows_of(const moe_row_groups *groups, int64_t expert) {
    if (groups->padded)
        return (moe_range){expert * groups->capacity,
                           expert * groups->capacity + groups->values[expert]};
    return (moe_range){expert ? groups->values[expert - 1] : 0, groups->values[expert]};
}

#endif
