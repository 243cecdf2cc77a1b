#include "core/parallel.h"
#include "ops/floats.h"
#include "ops/ops.h"

#define CHUNK 2048

typedef struct unpermute_job {
    const moe_kernels *kernels;
    const moe_token_unpermute_args *args;
    const moe_slots *slots;
    int64_t tasks;
} unpermute_job;

static float weight_of(const moe_tensor *weights, int64_t token, int64_t j) {
    if (!moe_present(weights))
        return 1;
    return moe_load_float(weights->dtype, weights->data,
                          token * weights->strides[0] + j * weights->strides[1]);
}

/* Adds n columns of a token's rows to `sum`. Packed rows are read several at a time. */
static void add_token(const unpermute_job *job, int64_t token, int64_t first, int64_t n,
                      float *sum) {
    const moe_tensor *permuted = &job->args->permuted;
    const int32_t *row_map = job->slots->ids + token * job->slots->top_k;
    const void *rows[MOE_MAX_ADDED_ROWS];
    float weights[MOE_MAX_ADDED_ROWS];
    int64_t count = 0;
    for (int64_t j = 0; j < job->slots->top_k; j++) {
        if (row_map[j] < 0)
            continue;
        float weight = weight_of(&job->args->weights, token, j);
        if (permuted->strides[1] != 1) {
            float row[CHUNK];
            moe_load_floats(job->kernels, permuted, row_map[j] * permuted->shape[1] + first, n,
                            row);
            moe_add_scaled(job->kernels, sum, row, weight, n);
            continue;
        }
        rows[count] = moe_address(permuted, row_map[j] * permuted->strides[0] + first);
        weights[count++] = weight;
        if (count == MOE_MAX_ADDED_ROWS) {
            job->kernels->add_rows[permuted->dtype](sum, rows, weights, count, n);
            count = 0;
        }
    }
    if (count > 0)
        job->kernels->add_rows[permuted->dtype](sum, rows, weights, count, n);
}

static void unpermute_task(void *data, int64_t task, int32_t worker) {
    (void)worker;
    const unpermute_job *job = data;
    const moe_tensor *out = &job->args->out;
    int64_t hidden = out->shape[1];
    moe_range tokens = moe_split(out->shape[0], job->tasks, task);
    _Alignas(MOE_CACHE_LINE) float sum[CHUNK];
    for (int64_t token = tokens.begin; token < tokens.end; token++)
        for (int64_t first = 0; first < hidden; first += CHUNK) {
            int64_t n = moe_min(CHUNK, hidden - first);
            memset(sum, 0, (size_t)n * sizeof *sum);
            add_token(job, token, first, n, sum);
            moe_store_floats(job->kernels, out, token * hidden + first, n, sum);
        }
}

bool moe_run_unpermute(moe_call *call, const moe_token_unpermute_args *args,
                       const moe_slots *slots) {
    const moe_tensor *out = &args->out;
    int64_t token_cost = moe_saturating_mul(2 * (slots->top_k + 1), out->shape[1]);
    unpermute_job job = {call->ctx->kernels, args, slots,
                         moe_task_count(call->ctx, out->shape[0], token_cost)};
    moe_parallel_for(call->ctx, job.tasks, unpermute_task, &job);
    return true;
}
