/* What the vector decoder of a block format gives, and where that goes: each group is either
 * multiplied at once or put in a panel. */
#ifndef MOE_KERNELS_SIMD_GGUF_DECODER_H
#define MOE_KERNELS_SIMD_GGUF_DECODER_H

#include "kernels/simd/gguf/walk.h"

#define FORMAT format_of(PACKING)

/* Where groups go. With rows, into their sums; with none, into one vector of a panel. */
typedef struct sink {
    vf sums[FUSED_ROWS];
    group_sums group;
    const int8_unit *x[FUSED_ROWS]; /* at the block */
    const block_run *run;
    const void *upcoming; /* what the next unit prefetches */
    size_t unit;          /* the block's first, in the run */
    panel_unit *units;    /* at the block */
    int64_t vector;
} sink;

/* Set by a decoder that treats all the bytes from load_codes alike. */
#ifndef BYTEWISE
#define BYTEWISE 0
#endif

MOE_INLINE bool is_upright(int rows) {
    return BYTEWISE && rows > 0 && rows <= UPRIGHT_ROWS;
}

#define CHUNK_BYTES ((int64_t)MOE_CHUNK / BLOCK_INPUTS * BLOCK_BYTES)

MOE_INLINE void prefetch_share(sink *to, size_t unit) {
    UNROLL
    for (int64_t i = 0; i < moe_ceil_div(CHUNK_BYTES * LANES / 8, MOE_CACHE_LINE); i++)
        moe_prefetch(to->upcoming, i * MOE_CACHE_LINE);
    unit += BLOCK_INPUTS == MOE_CHUNK && LANES <= 8 ? 0 : to->unit % MOST_HOPS;
    to->upcoming = moe_hint_address(to->upcoming, to->run->hops[unit]);
    OPAQUE(to->upcoming);
}

#ifndef HEAD_WORDS
#define HEAD_WORDS 4
#endif

/* What a block needs first: its scale, and a few of its words. The way from memory to these is
 * long, so they are loaded while the block before is multiplied. */
typedef struct block_head {
    vf scale;
    vu words[HEAD_WORDS];
} block_head;

MOE_INLINE void load_head(column_blocks from, block_head *head);

/* Emits the block's groups in order. */
MOE_INLINE void decode_block(column_blocks from, const block_head *head, int rows, sink *to);

/* The group starts `half` (0 or 16) inputs into that unit of the block. */
MOE_INLINE void emit_group(int rows, sink *to, size_t unit, int half, const vu *quads,
                           group_terms terms) {
    const int group = FORMAT.group;
    if (half == 0 && rows > 0)
        prefetch_share(to, unit);
    if (rows == 0) {
        panel_unit *target = to->units + unit;
        UNROLL
        for (int i = 0; i < group / 4; i++)
            put_quad(FORMAT, target, half + 4 * i, to->vector, (vi)quads[i]);
        put_terms(FORMAT, target, half, to->vector, terms);
        return;
    }
    const int8_unit *x[FUSED_ROWS];
    UNROLL
    for (int r = 0; r < rows; r++)
        x[r] = to->x[r] + unit;
    UNROLL
    for (int i = 0; i < group / 4; i++)
        if (!is_upright(rows))
            feed_quad(FORMAT, rows, &to->group, x, half + 4 * i, (vi)quads[i]);
    UNROLL
    for (int r = 0; r < rows; r++) {
        if (is_upright(rows))
            feed_upright(FORMAT, &to->group, r, x[r], half, quads);
        to->sums[r] =
            add_group(FORMAT, to->sums[r], &to->group, r, half, terms, terms_at(x[r], half));
        COMPUTE_HERE(to->sums[r]);
    }
}

#endif
