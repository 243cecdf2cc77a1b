/* A broadcast mask, read and counted without being expanded. */
#ifndef MOE_OPS_TENSOR_MASK_H
#define MOE_OPS_TENSOR_MASK_H

#include "core/call.h"
#include "kernels/scatter.h"

/* The most positions that are read at a time. */
#define MOE_MASK_CHUNK 2048

/* From this length, a row that shares one flag repays a copy of its own. */
#define MOE_MASK_LONG_ROW 32

typedef struct moe_mask {
    const moe_scatter_kernels *kernels;
    moe_tensor flags; /* one for each row */
    int64_t row;      /* the length of the broadcast axes at the end; 1 if there are none */
    int64_t period;   /* flags repeat after this many, along the broadcast axes at the start */
    int64_t parts;    /* into which one period is cut */
    int64_t *before;  /* [parts + 1]: the true flags before each part */
} moe_mask;

/* The length of the parts that cover `count` positions, in whole words. The last may be empty. */
static inline int64_t moe_mask_part_length(int64_t count, int64_t parts) {
    return moe_round_up(moe_ceil_div(count, parts), MOE_MASK_WORD);
}

static inline moe_range moe_mask_part(int64_t count, int64_t parts, int64_t part) {
    int64_t length = moe_mask_part_length(count, parts);
    return (moe_range){moe_min(part * length, count), moe_min((part + 1) * length, count)};
}

/* Counts a tensor that is not empty. False if memory runs out. */
bool moe_mask_open(moe_call *call, moe_mask *mask, const moe_tensor *t, int64_t parts);

/* How many true elements come before a position, which may be the end. It reads at most one part,
 * and nothing at the start of a moe_mask_part of a tensor that is not broadcast. */
int64_t moe_mask_rank(const moe_mask *mask, int64_t position);

/* Up to a chunk of positions as bits, and how many are true. Not for a mask of long rows. */
int64_t moe_mask_bits(const moe_mask *mask, int64_t first, int64_t n, uint64_t *bits);

#endif
