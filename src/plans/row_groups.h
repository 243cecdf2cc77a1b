/* The rows of each expert in an FFN call: positions on all but the last axis of x. */
#ifndef MOE_PLANS_ROW_GROUPS_H
#define MOE_PLANS_ROW_GROUPS_H

#include "runtime/util.h"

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
