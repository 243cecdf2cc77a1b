/* Float weights stored as [K, N], whose columns lie side by side or, as in GPT-OSS, in every other
 * place. A tile is one unit of inputs of one strip. Tiles are taken across the job's columns and
 * then down, which is nearly the order of memory. */
#include "kernels/simd/tile/float_tile.h"

/* Prefetching runs one unit of inputs ahead of the work. It follows a few streams of whole rows,
 * which memory serves much faster than the order of the tiles. */
#define STREAMS 4

#define STRIP_FLOAT_PANELS (MOE_STRIP / FLOAT_COLUMNS)

typedef struct prefetcher {
    const void *row; /* of the first stream */
    int64_t strip, strips;
} prefetcher;

/* The share that goes with input i of a tile. */
MOE_INLINE void prefetch_strip(prefetcher *ahead, int64_t i, int64_t strip_bytes, int64_t stride) {
    const void *row = moe_hint_address(
        ahead->row, moe_saturating_mul(i % STREAMS * (MOE_UNIT / STREAMS), stride));
    UNROLL
    for (int64_t byte = 0; byte < strip_bytes; byte += MOE_CACHE_LINE)
        moe_prefetch(row, ahead->strip * strip_bytes + byte);
    if (i % STREAMS == STREAMS - 1 && ++ahead->strip == ahead->strips)
        *ahead = (prefetcher){moe_hint_address(ahead->row, stride), 0, ahead->strips};
}

/* LANES weights, `step` elements apart. With a step of 2 it reads one element past the last. */
MOE_INLINE vf load_weights(moe_dtype dtype, int64_t step, const void *row, int64_t column) {
    if (step == 1)
        return vf_load_as(dtype, row, column);
    if (dtype == MOE_BF16)
        return (vf)((vu)vi_load((const uint16_t *)row + 2 * column) << 16);
    return vf_evens(vf_load_as(dtype, row, 2 * column), vf_load_as(dtype, row, 2 * column + LANES));
}

MOE_INLINE void decode_tile(moe_dtype dtype, int64_t step, const moe_matmul_job *job, int64_t input,
                            int64_t column, prefetcher *ahead) {
    const moe_plane *data = &job->matrix->parts[MOE_PART_DATA];
    const int64_t size = moe_element_size(dtype), stride = data->stride * size;
    float_panel *panels = job->scratch;
    int64_t depth = moe_min(MOE_UNIT, job->matrix->k - input);
    int64_t left = job->matrix->n - job->first - column;
    const char *first = (char *)data->data + input * stride + (job->first + column) * step * size;
    if (depth < MOE_UNIT)
        memset(panels, 0, STRIP_FLOAT_PANELS * sizeof *panels);
    for (int64_t i = 0; i < depth; i++) {
        const char *row = first + i * stride;
        vf edge[MOE_STRIP / LANES * 2];
        prefetch_strip(ahead, i, MOE_STRIP * step * size, stride);
        if (left < MOE_STRIP + step - 1) {
            memset(edge, 0, (size_t)(MOE_STRIP * step * size));
            row = memcpy(edge, row, (size_t)(((left - 1) * step + 1) * size));
        }
        UNROLL
        for (int64_t v = 0; v < MOE_STRIP / LANES; v++)
            panels[v / FLOAT_VECTORS].weights[i][v % FLOAT_VECTORS] =
                load_weights(dtype, step, row, v * LANES);
    }
}

MOE_INLINE void multiply(moe_dtype dtype, int64_t step, const moe_matmul_job *job) {
    const float_panel *panels = job->scratch;
    const moe_plane *data = &job->matrix->parts[MOE_PART_DATA];
    const int64_t size = moe_element_size(dtype);
    const void *first = moe_hint_address(data->data, job->first * step * size);
    for (int64_t input = 0; input < job->matrix->k; input += MOE_UNIT) {
        prefetcher ahead = {
            moe_hint_address(first, moe_saturating_mul(data->stride * size, input + MOE_UNIT)), 0,
            moe_ceil_div(job->columns, MOE_STRIP)};
        for (int64_t column = 0; column < job->columns; column += MOE_STRIP) {
            decode_tile(dtype, step, job, input, column, &ahead);
            for (int64_t p = 0; p < STRIP_FLOAT_PANELS; p++)
                ISA_NAME(multiply_floats)(job, &panels[p], input, column + p * FLOAT_COLUMNS);
        }
    }
}

static void run(const moe_matmul_job *job) {
    const moe_plane *data = &job->matrix->parts[MOE_PART_DATA];
    moe_clear_results(job);
    UNROLL
    for (moe_dtype dtype = MOE_F32; dtype <= MOE_BF16; dtype++) {
        if (dtype == data->dtype && data->row_stride == 1)
            multiply(dtype, 1, job);
        if (dtype == data->dtype && data->row_stride == 2)
            multiply(dtype, 2, job);
    }
}

void INSTALL(moe_kernels *kernels) {
    for (int precision = 0; precision < MOE_PRECISION_COUNT; precision++)
        kernels->matmul[precision][MOE_LAYOUT_TRANSPOSED] = (moe_matmul){MOE_ENCODING_F32, run};
}
