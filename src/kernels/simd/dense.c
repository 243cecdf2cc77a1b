/* Float weights against f32 activations. Every result is one vector of running sums along K, added
 * across at the end, so its bits do not depend on the size of the tile. */
#include "kernels/simd/vector.h"

typedef struct dense_tile {
    const void *columns[DENSE_COLUMNS];
    const void *const *rows;
    vf sums[DENSE_ROWS][DENSE_COLUMNS];
} dense_tile;

MOE_INLINE void multiply_step(moe_dtype dtype, int rows, dense_tile *tile, int64_t i,
                              int64_t lanes) {
    vf weights[DENSE_COLUMNS];
    UNROLL
    for (int c = 0; c < DENSE_COLUMNS; c++)
        weights[c] = vf_load_some(dtype, tile->columns[c], i, lanes);
    UNROLL
    for (int r = 0; r < rows; r++) {
        vf x = vf_load_as(MOE_F32, tile->rows[r], i);
        UNROLL
        for (int c = 0; c < DENSE_COLUMNS; c++)
            tile->sums[r][c] = vf_fma(weights[c], x, tile->sums[r][c]);
    }
}

MOE_INLINE void multiply_tile(moe_dtype dtype, int rows, const moe_matmul_job *job, int64_t row,
                              int64_t column) {
    const moe_plane *data = &job->matrix->parts[MOE_PART_DATA];
    int64_t k = job->matrix->k, width = moe_min(DENSE_COLUMNS, job->columns - column);
    int64_t stride = data->row_stride * moe_element_size(dtype);
    dense_tile tile = {.rows = job->rows + row};
    UNROLL
    for (int c = 0; c < DENSE_COLUMNS; c++) /* past the edge, the last column again */
        tile.columns[c] =
            (char *)data->data + (job->first + column + moe_min(c, width - 1)) * stride;
    int64_t i = 0;
    for (; i + LANES <= k; i += LANES)
        multiply_step(dtype, rows, &tile, i, LANES);
    if (i < k)
        multiply_step(dtype, rows, &tile, i, k - i);
    UNROLL
    for (int r = 0; r < rows; r++) {
        UNROLL
        for (int c = 0; c < DENSE_COLUMNS; c++)
            if (c < width)
                job->out[(row + r) * job->out_stride + column + c] = vf_sum(tile.sums[r][c]);
    }
}

MOE_INLINE void multiply(moe_dtype dtype, const moe_matmul_job *job) {
    for (int64_t column = 0; column < job->columns; column += DENSE_COLUMNS)
        for (int64_t row = 0; row < job->row_count; row += DENSE_ROWS) {
            UNROLL
            for (int rows = 1; rows <= DENSE_ROWS; rows++)
                if (rows == moe_min(DENSE_ROWS, job->row_count - row))
                    multiply_tile(dtype, rows, job, row, column);
        }
}

static void run_f32(const moe_matmul_job *job) {
    multiply(MOE_F32, job);
}

static void run_f16(const moe_matmul_job *job) {
    multiply(MOE_F16, job);
}

static void run_bf16(const moe_matmul_job *job) {
    multiply(MOE_BF16, job);
}

void ISA_NAME(install_dense)(moe_kernels *kernels) {
    for (int precision = 0; precision < MOE_PRECISION_COUNT; precision++) {
        moe_matmul *table = kernels->matmul[precision];
        table[MOE_LAYOUT_F32] = moe_f32_matmul(kernels, run_f32);
        table[MOE_LAYOUT_F16] = moe_f32_matmul(kernels, run_f16);
        table[MOE_LAYOUT_BF16] = moe_f32_matmul(kernels, run_bf16);
    }
}
