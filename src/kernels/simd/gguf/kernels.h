/* The kernels of a format whose rows are blocks, made from its decoder. Its file defines PACKING,
 * BLOCK_INPUTS and BLOCK_BYTES, includes this, defines the decoder of decoder.h, and ends by
 * calling install_blocks. */
#ifndef MOE_KERNELS_SIMD_GGUF_KERNELS_H
#define MOE_KERNELS_SIMD_GGUF_KERNELS_H

#include "kernels/simd/gguf/decoder.h"

/* With more rows than this, a panel is about as fast, and takes no time to compile. */
#ifndef BLOCK_FUSED_ROWS
#define BLOCK_FUSED_ROWS 2
#endif

_Static_assert(CHUNK_BYTES <= MOST_CHUNK_BYTES, "a copy of a chunk would not fit");

/* Hands over the head that `next` holds, and loads that of these blocks into it. Member by member,
 * or gcc would keep both in memory. */
MOE_INLINE void advance_head(column_blocks from, block_head *head, block_head *next) {
    head->scale = next->scale;
    UNROLL
    for (int i = 0; i < HEAD_WORDS; i++)
        head->words[i] = next->words[i];
    load_head(from, next);
    COMPUTE_HERE(next->scale);
    UNROLL
    for (int i = 0; i < HEAD_WORDS; i++)
        COMPUTE_HERE(next->words[i]);
}

MOE_INLINE void decode_run(const block_run *run, int rows, sink *to) {
    column_blocks from = blocks_at(run->first, run->stride, is_upright(rows));
    const size_t units = (size_t)run->inputs / MOE_UNIT;
    const uint8_t *last = from.first + (run->inputs / BLOCK_INPUTS - 1) * BLOCK_BYTES;
    const bool looks_ahead = !is_upright(rows) && BLOCK_INPUTS < MOE_CHUNK;
    to->run = run;
    to->upcoming = run->upcoming;
    block_head head, next;
    if (looks_ahead)
        load_head(from, &next);
    for (to->unit = 0; to->unit < units; to->unit += BLOCK_INPUTS / MOE_UNIT) {
        const column_blocks current = from;
        from.first += looks_ahead ? moe_min(last - from.first, BLOCK_BYTES) : BLOCK_BYTES;
        if (looks_ahead)
            advance_head(from, &head, &next);
        else
            load_head(current, &head);
        decode_block(current, &head, rows, to);
        UNROLL
        for (int r = 0; r < rows; r++)
            to->x[r] += BLOCK_INPUTS / MOE_UNIT;
        if (rows == 0)
            to->units += BLOCK_INPUTS / MOE_UNIT;
    }
}

MOE_INLINE void multiply_rows(int rows, const moe_matmul_job *job, const block_run *run,
                              int64_t first, vf *sums) {
    sink to;
    UNROLL
    for (int r = 0; r < rows; r++) {
        to.x[r] = (const int8_unit *)job->rows[r] + (size_t)first / MOE_UNIT;
        to.sums[r] = sums[r];
    }
    decode_run(run, rows, &to);
    UNROLL
    for (int r = 0; r < rows; r++)
        sums[r] = to.sums[r];
}

static void multiply(const moe_matmul_job *job, const block_run *run, int64_t first, vf *sums) {
    const int64_t count = job->row_count;
    UNROLL
    for (int rows = 1; rows <= BLOCK_FUSED_ROWS; rows++)
        if (rows == count)
            multiply_rows(rows, job, run, first, sums);
}

static void decode(const block_run *run, panel_unit *units, int64_t vector) {
    sink to;
    to.units = units;
    to.vector = vector;
    decode_run(run, 0, &to);
}

static const block_kernels own = {BLOCK_BYTES, CHUNK_BYTES, BLOCK_FUSED_ROWS, multiply, decode};

static void run_fast(const moe_matmul_job *job) {
    BASE_ISA_NAME(run_blocks)(&own, MOE_PRECISION_FAST, job);
}

static void run_exact(const moe_matmul_job *job) {
    BASE_ISA_NAME(run_blocks)(&own, MOE_PRECISION_EXACT, job);
}

static void install_blocks(moe_kernels *kernels, moe_layout layout) {
    kernels->matmul[MOE_PRECISION_FAST][layout] = (moe_matmul){PACKING->encoding, run_fast};
    kernels->matmul[MOE_PRECISION_EXACT][layout] = (moe_matmul){MOE_ENCODING_F32, run_exact};
}

#endif
