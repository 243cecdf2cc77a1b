/* Positions [first, first + n) of a tensor as the packed array that a kernel takes. */
#ifndef MOE_CORE_PACKED_H
#define MOE_CORE_PACKED_H

#include "core/tensor.h"

/* Where they lie, or NULL if they are not packed there or the tensor ends before them. */
static inline void *moe_packed_at(const moe_tensor *t, int64_t first, int64_t n) {
    moe_run run = moe_run_at(t, first);
    return run.stride == 1 && run.length >= n ? run.data : NULL;
}

/* Where they lie, or else a copy in `buffer`. */
static inline const void *moe_read_packed(const moe_tensor *t, int64_t first, int64_t n,
                                          void *buffer) {
    const void *packed = moe_packed_at(t, first, n);
    if (packed)
        return packed;
    moe_gather(t, first, n, buffer);
    return buffer;
}

#endif
