/* Float weights. Every result is one vector of running sums along K, added across at the end, so
 * its bits do not depend on the size of the tile.
 *
 * Compiled for an ISA with a bf16 dot product, this file gives only the kernel that uses it, whose
 * activations are bf16 too. Otherwise they are f32. */
#include "kernels/simd/vector/vector.h"

/* How far ahead of the work the prefetching runs, at least. */
#define PREFETCH_BYTES (8 << 10)

/* With more rows than this, there is a tile to prefetch each of the next columns. */
#define FEW_ROWS ((int64_t)(DENSE_COLUMNS - 1) * DENSE_ROWS)

typedef struct dense_tile {
    const void *columns[DENSE_COLUMNS], *rows[DENSE_ROWS];
    vf sums[DENSE_ROWS][4];
} dense_tile;

_Static_assert(DENSE_COLUMNS <= 4, "a row of a tile is summed as four vectors");

/* A step takes one vector of weights as they lie, so two to a lane if they are bf16. */
MOE_INLINE int64_t step_of(moe_dtype dtype) {
    return dtype == MOE_BF16 ? 2 * LANES : LANES;
}

MOE_INLINE vu load_pairs(const void *column, int64_t i, int64_t count) {
    vu pairs = {0};
    memcpy(&pairs, (const uint16_t *)column + i, (size_t)count * sizeof(uint16_t));
    return pairs;
}

#ifdef HAS_BF16_DOT

#define PASSES(dtype) 1

MOE_INLINE vf load_weights(moe_dtype dtype, const void *column, int64_t i, int64_t count,
                           int pass) {
    (void)dtype, (void)pass;
    return (vf)load_pairs(column, i, count);
}

MOE_INLINE vf load_activations(const void *row, int64_t i) {
    return vf_load((const uint16_t *)row + i);
}

MOE_INLINE vf multiply_add(vf weights, vf activations, vf sum) {
    return vf_dot_bf16(sum, weights, activations);
}

#else

/* One operation turns a step's even bf16 weights into f32, and one its odd ones. */
#define PASSES(dtype) ((dtype) == MOE_BF16 ? 2 : 1)

MOE_INLINE vf load_weights(moe_dtype dtype, const void *column, int64_t i, int64_t count,
                           int pass) {
    if (dtype != MOE_BF16)
        return vf_load_some(dtype, column, i, count);
    vu pairs = load_pairs(column, i, count);
    return (vf)(pass == 0 ? pairs << 16 : pairs & 0xffff0000);
}

/* The activations of each step in that order. */
static void encode_for_bf16(void *to, const float *from, int64_t n) {
    for (int64_t i = 0; i < n; i += 2 * LANES) {
        vf a = vf_load(from + i), b = vf_load(from + i + LANES);
        vf_store((float *)to + i, vf_evens(a, b));
        vf_store((float *)to + i + LANES, vf_evens(vf_swap_pairs(a), vf_swap_pairs(b)));
    }
}

MOE_INLINE vf load_activations(const void *row, int64_t i) {
    return vf_load((const float *)row + i);
}

MOE_INLINE vf multiply_add(vf weights, vf activations, vf sum) {
    return vf_fma(weights, activations, sum);
}

#endif

MOE_INLINE void multiply_step(moe_dtype dtype, int rows, dense_tile *tile, int64_t i,
                              int64_t count) {
    const int passes = PASSES(dtype);
    UNROLL
    for (int pass = 0; pass < passes; pass++) {
        vf weights[DENSE_COLUMNS];
        /* Keeping the pairs for the second pass would take registers that the sums need. */
        if (passes > 1)
            __asm__("" ::: "memory");
        UNROLL
        for (int c = 0; c < DENSE_COLUMNS; c++) {
            weights[c] = load_weights(dtype, tile->columns[c], i, count, pass);
            if (rows > 1)
                COMPUTE_HERE(weights[c]); /* or gcc may pass them through the stack */
        }
        UNROLL
        for (int r = 0; r < rows; r++) {
            vf x = load_activations(tile->rows[r], i + pass * LANES);
            COMPUTE_HERE(x);
            UNROLL
            for (int c = 0; c < DENSE_COLUMNS; c++)
                tile->sums[r][c] = multiply_add(weights[c], x, tile->sums[r][c]);
        }
    }
}

/* The weights of the next columns, which the tiles of these columns prefetch between them. */
typedef struct prefetcher {
    const void *next;
    int64_t pace; /* bytes for each cache line of a column that a tile goes through */
} prefetcher;

/* The tile's columns lie `span` apart. `ahead` may be NULL. */
MOE_INLINE void multiply_tile(moe_dtype dtype, int rows, const moe_matmul_job *job, int64_t row,
                              int64_t column, int64_t span, prefetcher *ahead) {
    const moe_plane *data = &job->matrix->parts[MOE_PART_DATA];
    const int64_t line = MOE_CACHE_LINE / moe_element_size(dtype), step = step_of(dtype);
    int64_t k = job->matrix->k, last = job->columns - 1;
    int64_t stride = data->row_stride * moe_element_size(dtype);
    dense_tile tile = {0};
    UNROLL
    for (int c = 0; c < DENSE_COLUMNS; c++) /* past the edge, the last column again */
        tile.columns[c] =
            (char *)data->data + (job->first + moe_min(column + c * span, last)) * stride;
    UNROLL
    for (int r = 0; r < rows; r++)
        tile.rows[r] = job->rows[row + r];

    int64_t i = 0, pace = ahead ? ahead->pace : 0;
    const void *next = ahead ? ahead->next : NULL;
    for (; i + line <= k; i += line, next = moe_hint_address(next, pace)) {
        for (int64_t byte = 0; byte < pace; byte += MOE_CACHE_LINE)
            moe_prefetch(next, byte);
        UNROLL
        for (int64_t j = 0; j < line; j += step)
            multiply_step(dtype, rows, &tile, i + j, step);
    }
    if (ahead)
        ahead->next = next;
    for (; i < k; i += step)
        multiply_step(dtype, rows, &tile, i, moe_min(step, k - i));

    UNROLL
    for (int r = 0; r < rows; r++) {
        float sums[4], *out = job->out + (row + r) * job->out_stride + column;
        bool whole = span == 1 && column + 3 <= last;
        vf_store_sums(whole ? out : sums, tile.sums[r]);
        for (int64_t c = 0; !whole && c < DENSE_COLUMNS && column + c * span <= last; c++)
            out[c * span] = sums[c];
    }
}

MOE_INLINE void multiply_columns(moe_dtype dtype, const moe_matmul_job *job, int64_t column,
                                 int64_t span, prefetcher *ahead) {
    for (int64_t row = 0, count; row < job->row_count; row += count) {
        count = next_tile_rows(job->row_count - row, DENSE_ROWS);
        UNROLL
        for (int rows = 1; rows <= DENSE_ROWS; rows++)
            if (rows == count)
                multiply_tile(dtype, rows, job, row, column, span, ahead);
    }
}

/* Most CPUs read several long streams much faster than one, and prefetch them by themselves. */
MOE_INLINE void multiply_streams(moe_dtype dtype, const moe_matmul_job *job) {
    int64_t span = moe_ceil_div(job->columns, DENSE_COLUMNS);
    for (int64_t column = 0; column < span; column++)
        multiply_columns(dtype, job, column, span, NULL);
}

MOE_INLINE void multiply_neighbours(moe_dtype dtype, const moe_matmul_job *job) {
    int64_t tiles = moe_ceil_div(job->row_count, DENSE_ROWS);
    const moe_plane *data = &job->matrix->parts[MOE_PART_DATA];
    int64_t stride = data->row_stride * moe_element_size(dtype);
    int64_t lead = moe_max(DENSE_COLUMNS, PREFETCH_BYTES / moe_max(stride, 1));
    prefetcher ahead = {.pace = moe_ceil_div((int64_t)DENSE_COLUMNS * MOE_CACHE_LINE, tiles)};
    for (int64_t column = 0; column < job->columns; column += DENSE_COLUMNS) {
        ahead.next =
            moe_hint_address(data->data, moe_saturating_mul(job->first + column + lead, stride));
        multiply_columns(dtype, job, column, 1, &ahead);
    }
}

MOE_INLINE void multiply(moe_dtype dtype, const moe_matmul_job *job) {
    if (job->row_count <= FEW_ROWS && !job->one_stream)
        multiply_streams(dtype, job);
    else
        multiply_neighbours(dtype, job);
}

static void run_bf16(const moe_matmul_job *job) {
    multiply(MOE_BF16, job);
}

#ifdef HAS_BF16_DOT

void INSTALL(moe_kernels *kernels) {
    kernels->encoders[MOE_ENCODING_BF16] =
        (moe_encoder){kernels->store[MOE_BF16], MOE_UNIT * sizeof(uint16_t)};
    kernels->matmul[MOE_PRECISION_FAST][MOE_LAYOUT_BF16] =
        (moe_matmul){MOE_ENCODING_BF16, run_bf16};
}

#else

static void encode_f32(void *to, const float *from, int64_t n) {
    memcpy(to, from, (size_t)n * sizeof *from);
}

static void run_f32(const moe_matmul_job *job) {
    multiply(MOE_F32, job);
}

static void run_f16(const moe_matmul_job *job) {
    multiply(MOE_F16, job);
}

void INSTALL(moe_kernels *kernels) {
    const int64_t unit_bytes = MOE_UNIT * sizeof(float);
    kernels->encoders[MOE_ENCODING_F32] = (moe_encoder){encode_f32, unit_bytes};
    kernels->encoders[MOE_ENCODING_F32_FOR_BF16] = (moe_encoder){encode_for_bf16, unit_bytes};
    for (int precision = 0; precision < MOE_PRECISION_COUNT; precision++) {
        moe_matmul *table = kernels->matmul[precision];
        table[MOE_LAYOUT_F32] = (moe_matmul){MOE_ENCODING_F32, run_f32};
        table[MOE_LAYOUT_F16] = (moe_matmul){MOE_ENCODING_F32, run_f16};
        table[MOE_LAYOUT_BF16] = (moe_matmul){MOE_ENCODING_F32_FOR_BF16, run_bf16};
    }
}

#endif
