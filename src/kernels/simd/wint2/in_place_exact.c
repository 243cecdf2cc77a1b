/* WINT2 against f32 activations. Decoding costs little beside the FMAs, so one fused kernel serves
 * any number of rows. */
#include "kernels/simd/wint2/walk.h"

/* One window of each code as a float, from -32 to 31. The codes come with every higher bit set, so
 * one mask both cuts the window and picks the exponent at which its lowest bit is worth 1. */
MOE_INLINE vf window_weights(vi padded_codes, int window) {
    int shift = 9 - 3 * window;
    int32_t exponent = (127 + 23 - shift) << 23;
    return (vf)(padded_codes & (exponent | 63 << shift)) - (float)((1 << (23 - shift)) + 32);
}

MOE_INLINE void multiply_vector(int rows, const moe_matmul_job *job, const wint2_tile *tile,
                                int64_t group, int64_t row, int64_t column) {
    const column_parameters *columns = job->scratch;
    int64_t lane = column % MOE_STRIP;
    if (row == 0)
        prefetch_share(tile, lane);
    vf scale = vf_load(columns->code_scale + column), bias = vf_load(columns->code_bias + column);
    vf sums[EXACT_ROWS][4] = {{{0}}}; /* one chain per window, to hide the FMA's latency */
    for (int64_t i = 0; i < GROUP_ROWS; i++) {
        vf bytes = vf_from_int(vi_load_u8(tile->bytes[i] + lane));
        vi codes = vi_floor(vf_fma(bytes, scale, bias)) | ~0x7fff;
        UNROLL
        for (int window = 0; window < 4; window++) {
            vf weights = window_weights(codes, window);
            UNROLL
            for (int r = 0; r < rows; r++) {
                const float *x = (const float *)job->rows[row + r] + group * GROUP;
                sums[r][window] = vf_fma(weights, vf_set(x[4 * i + window]), sums[r][window]);
            }
        }
    }
    vf step = tile_scale(tile, lane, columns->super_scale + column);
    UNROLL
    for (int r = 0; r < rows; r++) {
        float *out = job->out + (row + r) * job->out_stride + column;
        vf total = (sums[r][0] + sums[r][1]) + (sums[r][2] + sums[r][3]);
        vf_store(out, vf_fma(total, step, vf_load(out)));
    }
}

static void multiply_tile(const moe_matmul_job *job, const wint2_tile *tile, int64_t group,
                          int64_t strip) {
    for (int64_t row = 0; row < job->row_count; row += EXACT_ROWS) {
        UNROLL
        for (int rows = 1; rows <= EXACT_ROWS; rows++)
            if (rows == moe_min(EXACT_ROWS, job->row_count - row))
                for (int64_t column = strip; column < strip + MOE_STRIP; column += LANES)
                    multiply_vector(rows, job, tile, group, row, column);
    }
}

static void run(const moe_matmul_job *job) {
    wint2_walk walk = begin_walk(job, 1, job->scratch);
    for (int64_t group = 0; group < walk.groups; group++)
        for (int64_t column = 0; column < walk.columns; column += MOE_STRIP) {
            wint2_tile tile;
            load_tile(&walk, group, column, &tile);
            multiply_tile(job, &tile, group, column);
        }
}

void INSTALL(moe_kernels *kernels) {
    kernels->matmul[MOE_PRECISION_EXACT][MOE_LAYOUT_WINT2] = (moe_matmul){MOE_ENCODING_F32, run};
}
