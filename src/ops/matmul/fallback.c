#include "ops/matmul/fallback.h"

#define DECODED_COLUMNS 16

/* Rows that are adapted at a time, if they stay F32. */
#define ADAPTED_ROWS 32

/* Padded, so that the rows of a tile do not compete for one cache set. */
static int64_t stride_of(int64_t k) {
    return moe_round_up(k, MOE_UNIT) + 16;
}

int64_t moe_fallback_floats(moe_layout layout, int64_t k) {
    return (DECODED_COLUMNS + (layout == MOE_LAYOUT_ADAPTED ? ADAPTED_ROWS : 0)) * stride_of(k);
}

/* Decodes a few columns at a time, and multiplies them as F32. */
static void run_decoded(const moe_matmul *floats, const moe_matmul_job *job, float *values) {
    const moe_matrix *matrix = job->matrix;
    int64_t stride = stride_of(matrix->k);
    moe_matrix decoded = {.n = DECODED_COLUMNS, .k = matrix->k};
    decoded.parts[MOE_PART_DATA] = (moe_plane){values, MOE_F32, stride, 1};
    moe_matmul_job part = *job;
    part.matrix = &decoded;
    part.first = 0;
    for (int64_t done = 0; done < job->columns; done += DECODED_COLUMNS) {
        part.columns = moe_min(DECODED_COLUMNS, job->columns - done);
        part.out = job->out + done;
        moe_range columns = {job->first + done, job->first + done + part.columns};
        moe_decode(matrix, columns, (moe_range){0, matrix->k}, values, stride);
        floats->run(&part);
    }
}

/* What is still to be done to a row before it meets the weights. */
typedef struct adapter {
    moe_rotation rotation;
    const uint32_t *places; /* of its inputs among the codes; NULL: their own */
    const moe_encoder *encoder;
    int64_t k;
} adapter;

/* `values` has room for two rows. */
static void adapt(const adapter *a, const float *row, float *values, void *encoded) {
    const int64_t padded = moe_round_up(a->k, MOE_UNIT);
    if (a->rotation.block > 0) {
        row = memcpy(values, row, (size_t)padded * sizeof *row);
        moe_rotate(&a->rotation, 0, values, a->k);
    }
    if (a->places) {
        float *sorted = values + padded;
        memset(sorted, 0, (size_t)padded * sizeof *sorted); /* damaged places may leave gaps */
        for (int64_t i = 0; i < a->k; i++)
            sorted[moe_min(a->places[i], a->k - 1)] = row[i];
        row = sorted;
    }
    a->encoder->encode(encoded, row, padded);
}

static void run_adapted(const moe_kernels *kernels, const moe_matmul *matmuls,
                        const moe_projection *projection, const moe_matmul_job *job,
                        float *values) {
    const moe_matrix *matrix = job->matrix;
    const bool sorted = moe_is_sorted(projection) && moe_input_entry(matrix, 0) >= 0;
    const bool decodes = !matmuls[projection->layout].run || (matrix->groups.reordered && !sorted);
    const moe_matmul *matmul = &matmuls[decodes ? MOE_LAYOUT_F32 : projection->layout];
    const adapter a = {projection->rotated_ahead ? (moe_rotation){0} : moe_rotation_of(matrix),
                       sorted && !decodes ? matrix->parts[MOE_PART_INPUT_GROUPS].data : NULL,
                       &kernels->encoders[matmul->encoding], matrix->k};
    const int64_t room = ADAPTED_ROWS * stride_of(a.k) * (int64_t)sizeof(float);
    const int64_t stride =
        moe_round_up(moe_encoded_bytes(a.encoder, a.k), MOE_CACHE_LINE) | MOE_CACHE_LINE;
    const int64_t parts = moe_ceil_div(job->row_count, room / stride);
    char *encoded = (char *)(values + DECODED_COLUMNS * stride_of(a.k));
    const void *rows[MOE_MATMUL_MAX_ROWS];
    moe_matmul_job part = *job;
    part.rows = rows;
    for (int64_t p = 0; p < parts; p++) {
        const moe_range range = moe_split(job->row_count, parts, p);
        part.row_count = range.end - range.begin;
        part.out = job->out + range.begin * job->out_stride;
        for (int64_t r = 0; r < part.row_count; r++) {
            adapt(&a, job->rows[range.begin + r], values, encoded + r * stride);
            rows[r] = encoded + r * stride;
        }
        if (decodes)
            run_decoded(matmul, &part, values);
        else
            matmul->run(&part);
    }
}

void moe_multiply_by_fallback(const moe_kernels *kernels, const moe_matmul *matmuls,
                              const moe_projection *projection, const moe_matmul_job *job) {
    float *values = (float *)((char *)job->scratch + MOE_MATMUL_SCRATCH_BYTES);
    if (moe_row_layout(projection) == MOE_LAYOUT_ADAPTED)
        run_adapted(kernels, matmuls, projection, job, values);
    else
        run_decoded(&matmuls[MOE_LAYOUT_F32], job, values);
}
