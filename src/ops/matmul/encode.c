#include "ops/matmul/encode.h"

#include "ops/tensor/floats.h"
#include "runtime/parallel.h"
#include "runtime/scratch.h"

/* Values loaded at a time: whole groups of every encoding, and whole blocks of a rotation. */
#define PART 2048

void moe_encoded_lay_out(moe_encoded *encoded, int64_t length, bool holds_each) {
    int64_t row_bytes = 0;
    if (encoded->outlier_limit > 0) {
        moe_reserve(&row_bytes, moe_row_levels_bytes(length), 1);
        holds_each = true;
    }
    for (int encoding = 0; encoding < MOE_ENCODING_COUNT; encoding++) {
        if (!encoded->has[encoding])
            continue;
        int64_t end = holds_each ? row_bytes : 0;
        encoded->offsets[encoding] =
            moe_reserve(&end, moe_encoded_bytes(&encoded->kernels->encoders[encoding], length), 1);
        row_bytes = moe_max(row_bytes, end);
    }
    /* An odd number of cache lines, which spreads any set of rows over the cache. */
    encoded->stride = row_bytes | MOE_CACHE_LINE;
}

static int64_t pad(float *values, int64_t n) {
    for (; n % MOE_UNIT != 0; n++)
        values[n] = 0;
    return n;
}

void moe_measure_part(const moe_encoded *encoded, int64_t row, int64_t first, float *values,
                      int64_t n) {
    if (encoded->outlier_limit > 0)
        encoded->kernels->measure_units(moe_levels_of(encoded, row)->units + first / MOE_UNIT,
                                        values, pad(values, n));
}

void moe_encode_part(const moe_encoded *encoded, moe_encoding encoding, int64_t row, int64_t first,
                     float *values, int64_t n) {
    const moe_encoder *encoder = &encoded->kernels->encoders[encoding];
    encoder->encode(moe_encoded_row(encoded, encoding, row) + moe_encoded_bytes(encoder, first),
                    values, pad(values, n));
}

typedef struct encode_job {
    const moe_kernels *kernels;
    const moe_encoded *encoded;
    moe_row_list x;
    int64_t length, count, tasks;
} encode_job;

static void encode_task(void *data, int64_t task, int32_t worker) {
    (void)worker;
    const encode_job *job = data;
    _Alignas(MOE_CACHE_LINE) float values[PART];
    moe_range rows = moe_split(job->count, job->tasks, task);
    const float outlier_limit = job->encoded->outlier_limit;
    for (int64_t row = rows.begin; row < rows.end; row++) {
        for (int64_t first = 0; first < job->length; first += PART) {
            int64_t n = moe_min(PART, job->length - first);
            moe_load_floats(job->kernels, job->x.tensor, moe_position_of(&job->x, row) + first, n,
                            values);
            moe_measure_part(job->encoded, row, first, values, n);
            moe_rotate(&job->encoded->rotation, first, values, n);
            for (int encoding = 0; encoding < MOE_ENCODING_COUNT; encoding++)
                if (job->encoded->has[encoding])
                    moe_encode_part(job->encoded, (moe_encoding)encoding, row, first, values, n);
        }
        if (outlier_limit > 0)
            moe_judge_row(moe_levels_of(job->encoded, row), job->length, outlier_limit,
                          job->encoded->rotation.block);
    }
}

void moe_encode_rows(const moe_context *ctx, const moe_encoded *encoded, moe_row_list x,
                     int64_t count) {
    int64_t length = x.tensor->shape[x.tensor->ndim - 1];
    encode_job job = {ctx->kernels, encoded, x,
                      length,       count,   moe_task_count(ctx, count, length * 8)};
    moe_parallel_for(ctx, job.tasks, encode_task, &job);
}
