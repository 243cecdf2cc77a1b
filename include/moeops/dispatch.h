/* Sending tokens to their experts and back.
 *
 * A slot is a flat position t * k + j in expert_ids. Id -1 means "dropped"; any other id outside
 * [0, E) is MOE_ERR_INDEX. A token may name an expert twice. cum_count is the inclusive prefix sum
 * of the experts' counts. */
#ifndef MOEOPS_DISPATCH_H
#define MOEOPS_DISPATCH_H

#include <moeops/context.h>
#include <moeops/tensor.h>

#define MOE_MAX_SLOTS INT32_MAX
#define MOE_MAX_EXPERTS (1 << 20)

/* Counts the slots of each expert. */
typedef struct moe_expert_count_args {
    moe_tensor expert_ids; /* index, any shape */
    moe_tensor counts;     /* out: index [E] */
    moe_tensor cum_count;  /* out, optional: index [E] */
} moe_expert_count_args;

MOE_API moe_status moe_expert_count(moe_context *ctx, const moe_expert_count_args *args);
MOE_CXX_OVERLOAD(moe_expert_count)

/* Lists the slots of expert 0, then those of expert 1, and so on, ascending within an expert. */
typedef struct moe_assign_pos_args {
    moe_tensor expert_ids; /* index, any shape */
    moe_tensor cum_count;  /* index [E]; only read, and it must agree with the ids */
    moe_tensor pos;        /* out: index [n], n >= cum_count[E-1]; any tail is -1 */
} moe_assign_pos_args;

MOE_API moe_status moe_assign_pos(moe_context *ctx, const moe_assign_pos_args *args);
MOE_CXX_OVERLOAD(moe_assign_pos)

/* Sorts the slots stably by id, and copies each slot's token to the row of its rank:
 * permuted[row_map[slot]] = tokens[slot / k]. A slot that is dropped, or ranked R or later, gets
 * row_map -1 and is left out of cum_count. Rows that no slot fills are zeroed. A num_out_tokens of
 * 0 means all the slots: for no rows, give -T*k. */
typedef struct moe_token_permute_args {
    moe_tensor tokens;      /* any dtype [T, ...] */
    moe_tensor expert_ids;  /* index [T, k] or [T] */
    int64_t num_out_tokens; /* R is T*k for 0, min(n, T*k) for n > 0, max(0, T*k + n) for n < 0 */
    moe_tensor permuted;    /* out: the dtype of tokens [R, ...] */
    moe_tensor row_map;     /* out: index [T*k] */
    moe_tensor cum_count;   /* out, optional: index [E]; without it every id >= 0 is valid */
    bool full_row_map;      /* a slot ranked R or later keeps its rank in row_map, as in CANN */
} moe_token_permute_args;

MOE_API moe_status moe_token_permute(moe_context *ctx, const moe_token_permute_args *args);
MOE_CXX_OVERLOAD(moe_token_permute)

/* out[t] = the sum over j, in order, of weights[t, j] * permuted[row_map[t*k + j]].
 * Entries of -1 are skipped, whatever their weight; a token with none left gets zeros. */
typedef struct moe_token_unpermute_args {
    moe_tensor permuted; /* float [R, H] */
    moe_tensor row_map;  /* index [T*k] */
    moe_tensor weights;  /* optional: float [T, k]; absent: ones */
    moe_tensor out;      /* out: float [T, H] */
    bool full_row_map;   /* entries from R to T*k - 1 are skipped too, and not refused */
} moe_token_unpermute_args;

MOE_API moe_status moe_token_unpermute(moe_context *ctx, const moe_token_unpermute_args *args);
MOE_CXX_OVERLOAD(moe_token_unpermute)

#endif
