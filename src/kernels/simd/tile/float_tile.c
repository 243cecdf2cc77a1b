#include "kernels/simd/tile/float_tile.h"

#define FLOAT_ROWS 6

MOE_INLINE void multiply_tile(int rows, const float_panel *panel, const void *const *encoded,
                              int64_t input, float *out, int64_t out_stride) {
    const float *x[FLOAT_ROWS];
    vf sums[FLOAT_ROWS][FLOAT_VECTORS];
    UNROLL
    for (int r = 0; r < rows; r++) {
        x[r] = (const float *)encoded[r] + input;
        UNROLL
        for (int v = 0; v < FLOAT_VECTORS; v++)
            sums[r][v] = (vf){0};
    }
    for (int64_t first = 0; first < MOE_UNIT; first += 4) {
        UNROLL
        for (int64_t i = first; i < first + 4; i++) {
            UNROLL
            for (int r = 0; r < rows; r++) {
                UNROLL
                for (int v = 0; v < FLOAT_VECTORS; v++)
                    sums[r][v] = vf_fma(panel->weights[i][v], vf_set(x[r][i]), sums[r][v]);
            }
        }
    }
    UNROLL
    for (int r = 0; r < rows; r++) {
        UNROLL
        for (int v = 0; v < FLOAT_VECTORS; v++) {
            float *sum = out + r * out_stride + v * LANES;
            vf_store(sum, vf_load(sum) + sums[r][v]);
        }
    }
}

void ISA_NAME(multiply_floats)(const moe_matmul_job *job, const float_panel *panel, int64_t input,
                               int64_t column) {
    for (int64_t row = 0, count; row < job->row_count; row += count) {
        count = next_tile_rows(job->row_count - row, FLOAT_ROWS);
        UNROLL
        for (int rows = 1; rows <= FLOAT_ROWS; rows++)
            if (rows == count)
                multiply_tile(rows, panel, job->rows + row, input,
                              job->out + row * job->out_stride + column, job->out_stride);
    }
}
