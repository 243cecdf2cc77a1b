#include "ops/indirect.h"

#include "formats/groups.h"

#define DECODED_COLUMNS 16

/* Rows that are reordered at a time, if they stay F32. */
#define REORDERED_ROWS 32

/* Padded, so that the rows of a tile do not compete for one cache set. */
static int64_t stride_of(int64_t k) {
    return moe_round_up(k, MOE_UNIT) + 16;
}

int64_t moe_indirect_floats(moe_layout layout, int64_t k) {
    return (layout == MOE_LAYOUT_REORDERED ? 1 + REORDERED_ROWS : DECODED_COLUMNS) * stride_of(k);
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

/* Puts the rows in the order of the matrix's codes, and encodes them for its kernel. */
static void run_reordered(const moe_matmul *matmul, const moe_encoder *encoder,
                          const moe_matmul_job *job, float *values) {
    const int64_t k = job->matrix->k, room = REORDERED_ROWS * stride_of(k) * (int64_t)sizeof(float);
    const int64_t stride =
        moe_round_up(moe_encoded_bytes(encoder, k), MOE_CACHE_LINE) | MOE_CACHE_LINE;
    const int64_t parts = moe_ceil_div(job->row_count, room / stride);
    const uint32_t *places = job->matrix->parts[MOE_PART_INPUT_GROUPS].data;
    char *encoded = (char *)(values + stride_of(k));
    const void *rows[MOE_MATMUL_MAX_ROWS];
    moe_matmul_job part = *job;
    part.rows = rows;
    for (int64_t p = 0; p < parts; p++) {
        const moe_range range = moe_split(job->row_count, parts, p);
        part.row_count = range.end - range.begin;
        part.out = job->out + range.begin * job->out_stride;
        for (int64_t r = 0; r < part.row_count; r++) {
            const float *row = job->rows[range.begin + r];
            memset(values, 0, (size_t)k * sizeof *values); /* damaged places may leave gaps */
            for (int64_t i = 0; i < k; i++)
                values[moe_min(places[i], k - 1)] = row[i];
            encoder->encode(encoded + r * stride, values, k);
            rows[r] = encoded + r * stride;
        }
        matmul->run(&part);
    }
}

void moe_multiply_indirectly(const moe_kernels *kernels, const moe_matmul *matmuls,
                             moe_layout layout, const moe_matmul_job *job) {
    float *values = (float *)((char *)job->scratch + MOE_MATMUL_SCRATCH_BYTES);
    const moe_matmul *packed = &matmuls[MOE_LAYOUT_PACKED + job->matrix->packing];
    if (layout == MOE_LAYOUT_REORDERED && packed->run && moe_input_entry(job->matrix, 0) >= 0)
        run_reordered(packed, &kernels->encoders[packed->encoding], job, values);
    else
        run_decoded(&matmuls[MOE_LAYOUT_F32], job, values);
}
