/* The way through a matrix whose rows are blocks, as in GGUF, read in place. It is the same for
 * every format. With few rows, a vector of columns is multiplied from end to end. With many rows,
 * or f32 rows, neighbouring vectors are decoded into a panel. */
#ifndef MOE_KERNELS_SIMD_GGUF_WALK_H
#define MOE_KERNELS_SIMD_GGUF_WALK_H

#include "kernels/simd/gguf/reading.h"
#include "kernels/simd/tile/panel.h"

/* No format takes more for a chunk of a column. */
#define MOST_CHUNK_BYTES 272

#define MOST_HOPS 16

/* Consecutive blocks of LANES columns: at least one. */
typedef struct block_run {
    const uint8_t *first;
    int64_t stride, inputs;
    /* Each unit prefetches as many bytes as it reads, in one piece, and hops to the next piece. */
    const void *upcoming;
    int64_t hops[MOST_HOPS];
} block_run;

/* A format's own part of its kernels. */
typedef struct block_kernels {
    int64_t block_bytes, chunk_bytes; /* of one column */
    int64_t fused_rows;

    /* Adds the products with each of the job's rows, from input `first` on, to that row's sum. */
    void (*multiply)(const moe_matmul_job *job, const block_run *run, int64_t first, vf *sums);

    /* Fills one vector of a panel. */
    void (*decode)(const block_run *run, panel_unit *units, int64_t vector);
} block_kernels;

void BASE_ISA_NAME(run_blocks)(const block_kernels *kernels, moe_precision precision,
                               const moe_matmul_job *job);

#endif
