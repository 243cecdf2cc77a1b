/* Index tensors are copied as they are checked, and ops use only the copy. So an output that
 * overlaps one in a way that cannot be shown may spoil the result, but never an address. */
#ifndef MOE_CORE_INDICES_H
#define MOE_CORE_INDICES_H

#include "core/call.h"

/* The values allowed, and how a message explains the top: "but <owner> has <count> <unit>". */
typedef struct moe_index_rule {
    int64_t least, most;
    const char *owner, *unit;
    int64_t count;
} moe_index_rule;

/* Values from 0 to count - 1, and -1. */
static inline moe_index_rule moe_ids_into(const char *owner, int64_t count, const char *unit) {
    return (moe_index_rule){-1, count - 1, owner, unit, count};
}

/* Values from 0 to count. */
static inline moe_index_rule moe_counts_of(const char *owner, int64_t count, const char *unit) {
    return (moe_index_rule){0, count, owner, unit, count};
}

/* The tensor in logical order, in scratch; NULL if a value breaks the rule or memory runs out.
 * The 32-bit form holds INT32_MAX for any larger value that the rule allows. */
int32_t *moe_read_indices32(moe_call *call, const char *name, const moe_tensor *t,
                            moe_index_rule rule);
int64_t *moe_read_indices64(moe_call *call, const char *name, const moe_tensor *t,
                            moe_index_rule rule);

/* Fills an index tensor with `count` values, and the rest of it with -1. */
void moe_write_indices(const moe_context *ctx, const moe_tensor *t, const int32_t *values,
                       int64_t count);

#endif
