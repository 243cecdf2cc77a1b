/* The way through a packed matrix, which is the same for every packing.
 *
 * With few rows, several bands are worked through side by side. They lie far apart, since memory
 * serves several long streams faster than one. With many rows, or f32 rows, neighbouring bands are
 * decoded into a panel. */
#ifndef MOE_KERNELS_SIMD_PACKED_WALK_H
#define MOE_KERNELS_SIMD_PACKED_WALK_H

#include "kernels/simd/tile/panel.h"
#include "kernels/simd/wint2/codes.h"

#define BAND_VECTORS (MOE_BAND / LANES)
#define MOST_STREAMS 8

/* How far ahead of the work the prefetching runs, in each stream. */
#define PREFETCH_BYTES (VECTOR_BYTES == 64 ? 1024 : 512)
#define ONE_STREAM_PREFETCH_BYTES 6144

/* What goes with a band from its first input to its last. */
typedef struct band_state {
    vf sums[BAND_VECTORS][FUSED_ROWS];
    /* For the packings that have them. The first two are as their kind of codes wants them. */
    vf code_scale[BAND_VECTORS], code_bias[BAND_VECTORS];
    vu16 whole[BAND_VECTORS], skipped[BAND_VECTORS]; /* of a moe_code_line */
    vf scale[BAND_VECTORS], offset[BAND_VECTORS];    /* the column's, or the current group's */
} band_state;

typedef struct band_set {
    band_state states[MOST_STREAMS];
    const uint8_t *first;
    int64_t count, bytes_apart, lead; /* The prefetching is `lead` bytes ahead. */
    code_kind codes;
    /* For MOE_FACTOR_TENSOR: the first band's, and the elements from there to the next band's. */
    moe_plane scales, zeros;
    int64_t terms_apart;
} band_set;

/* A packing's own part of its kernels. */
typedef struct packed_kernels {
    /* Adds all of the bands' products with the job's rows, at most FUSED_ROWS, to their sums. */
    void (*multiply)(const moe_matmul_job *job, band_set *bands);

    /* Decodes one chunk of a band into the vectors of a panel from `vector` on. */
    void (*decode)(const uint8_t *chunk, int64_t inputs, const band_state *state, code_kind codes,
                   panel_unit *restrict units, int64_t vector);
} packed_kernels;

void BASE_ISA_NAME(run_packed)(packed_kernels kernels, moe_precision precision,
                               const moe_matmul_job *job);

#endif
