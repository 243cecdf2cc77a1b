/* A weight's rotation, entry by entry. */
#ifndef MOE_REFERENCE_ROTATION_H
#define MOE_REFERENCE_ROTATION_H

#include <math.h>

#include "core/rotation.h"

/* How much of an input goes into a rotated one of the same block. */
static inline double moe_rotation_entry(const moe_rotation *rotation, int64_t rotated,
                                        int64_t input) {
    const int odd = __builtin_parityll((uint64_t)(rotated & input & (rotation->block - 1)));
    return (odd ? -1 : 1) * moe_sign_at(rotation, input) / sqrt((double)rotation->block);
}

/* The inputs that mix with this one. */
static inline moe_range moe_block_of(const moe_rotation *rotation, int64_t input) {
    const int64_t first = input - input % rotation->block;
    return (moe_range){first, first + rotation->block};
}

#endif
