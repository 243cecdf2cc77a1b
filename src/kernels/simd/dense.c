/* Float weights. Every result is one vector of running sums along K, added across at the end, so
 * its bits do not depend on the size of the tile.
 *
 * Compiled for an ISA with a bf16 dot product, this file gives only the kernel that uses it, whose
 * activations are bf16 too. Otherwise they are f32. */
#include "kernels/simd/vector.h"

#ifdef HAS_BF16_DOT
#define STEP (2 * LANES)
#else
#define STEP LANES
#endif

/* How far ahead of the work the prefetching runs, at least. */
#define PREFETCH_BYTES (8 << 10)

typedef struct dense_tile {
    const void *columns[DENSE_COLUMNS], *rows[DENSE_ROWS];
    vf sums[DENSE_ROWS][4];
} dense_tile;

_Static_assert(DENSE_COLUMNS <= 4, "a row of a tile is summed as four vectors");

#ifdef HAS_BF16_DOT

MOE_INLINE vf load_weights(moe_dtype dtype, const void *column, int64_t i, int64_t count) {
    (void)dtype;
    vf pairs = {0};
    memcpy(&pairs, (const uint16_t *)column + i, (size_t)count * sizeof(uint16_t));
    return pairs;
}

MOE_INLINE vf load_activations(const void *row, int64_t i) {
    return vf_load((const uint16_t *)row + i);
}

MOE_INLINE vf multiply_add(vf weights, vf activations, vf sum) {
    return vf_dot_bf16(sum, weights, activations);
}

#else

MOE_INLINE vf load_weights(moe_dtype dtype, const void *column, int64_t i, int64_t count) {
    return vf_load_some(dtype, column, i, count);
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
    vf weights[DENSE_COLUMNS];
    UNROLL
    for (int c = 0; c < DENSE_COLUMNS; c++)
        weights[c] = load_weights(dtype, tile->columns[c], i, count);
    UNROLL
    for (int r = 0; r < rows; r++) {
        vf x = (vf)vi_in_order((vi)load_activations(tile->rows[r], i));
        UNROLL
        for (int c = 0; c < DENSE_COLUMNS; c++)
            tile->sums[r][c] = multiply_add(weights[c], x, tile->sums[r][c]);
    }
}

/* The weights of the next columns, which the tiles of these columns prefetch between them. */
typedef struct prefetcher {
    const void *next;
    int64_t pace; /* bytes for each cache line of a column that a tile goes through */
} prefetcher;

MOE_INLINE void multiply_tile(moe_dtype dtype, int rows, const moe_matmul_job *job, int64_t row,
                              int64_t column, prefetcher *ahead) {
    const moe_plane *data = &job->matrix->parts[MOE_PART_DATA];
    const int64_t line = MOE_CACHE_LINE / moe_element_size(dtype);
    int64_t k = job->matrix->k, last = job->columns - 1;
    int64_t stride = data->row_stride * moe_element_size(dtype);
    dense_tile tile = {0};
    UNROLL
    for (int c = 0; c < DENSE_COLUMNS; c++) /* past the edge, the last column again */
        tile.columns[c] = (char *)data->data + (job->first + moe_min(column + c, last)) * stride;
    UNROLL
    for (int r = 0; r < rows; r++)
        tile.rows[r] = job->rows[row + r];

    int64_t i = 0, pace = ahead->pace;
    const void *next = ahead->next;
    for (; i + line <= k; i += line, next = moe_hint_address(next, pace)) {
        UNROLL
        for (int64_t c = 0; c < DENSE_COLUMNS; c++)
            if (c == 0 || pace > MOE_CACHE_LINE)
                moe_prefetch(next, c * MOE_CACHE_LINE);
        UNROLL
        for (int64_t j = 0; j < line; j += STEP)
            multiply_step(dtype, rows, &tile, i + j, STEP);
    }
    ahead->next = next;
    for (; i < k; i += STEP)
        multiply_step(dtype, rows, &tile, i, moe_min(STEP, k - i));

    UNROLL
    for (int r = 0; r < rows; r++) {
        float sums[4], *out = job->out + (row + r) * job->out_stride + column;
        vf_store_sums(column + 3 <= last ? out : sums, tile.sums[r]);
        if (column + 3 > last)
            memcpy(out, sums, (size_t)(last + 1 - column) * sizeof *out);
    }
}

MOE_INLINE void multiply(moe_dtype dtype, const moe_matmul_job *job) {
    const moe_plane *data = &job->matrix->parts[MOE_PART_DATA];
    int64_t stride = data->row_stride * moe_element_size(dtype);
    int64_t tiles = moe_ceil_div(job->row_count, DENSE_ROWS);
    int64_t lead = moe_max(DENSE_COLUMNS, PREFETCH_BYTES / moe_max(stride, 1));
    int64_t even = job->row_count / tiles, taller = job->row_count % tiles;
    prefetcher ahead = {.pace = moe_ceil_div((int64_t)DENSE_COLUMNS * MOE_CACHE_LINE, tiles)};
    for (int64_t column = 0; column < job->columns; column += DENSE_COLUMNS) {
        ahead.next =
            moe_hint_address(data->data, moe_saturating_mul(job->first + column + lead, stride));
        for (int64_t t = 0, row = 0; t < tiles; t++) {
            int64_t count = even + (t < taller);
            UNROLL
            for (int rows = 1; rows <= DENSE_ROWS; rows++)
                if (rows == count)
                    multiply_tile(dtype, rows, job, row, column, &ahead);
            row += count;
        }
    }
}

static void run_bf16(const moe_matmul_job *job) {
    multiply(MOE_BF16, job);
}

#ifdef HAS_BF16_DOT

void ISA_NAME(install_dense)(moe_kernels *kernels) {
    kernels->matmul[MOE_PRECISION_FAST][MOE_LAYOUT_BF16] =
        (moe_matmul){kernels->store[MOE_BF16], MOE_UNIT * sizeof(uint16_t), run_bf16};
}

#else

static void run_f32(const moe_matmul_job *job) {
    multiply(MOE_F32, job);
}

static void run_f16(const moe_matmul_job *job) {
    multiply(MOE_F16, job);
}

void ISA_NAME(install_dense)(moe_kernels *kernels) {
    for (int precision = 0; precision < MOE_PRECISION_COUNT; precision++) {
        moe_matmul *table = kernels->matmul[precision];
        table[MOE_LAYOUT_F32] = moe_f32_matmul(kernels, run_f32);
        table[MOE_LAYOUT_F16] = moe_f32_matmul(kernels, run_f16);
        table[MOE_LAYOUT_BF16] = moe_f32_matmul(kernels, run_bf16);
    }
}

#endif
