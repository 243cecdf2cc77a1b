#include "ops/ops.h"
#include "ops/tensor/floats.h"
#include "runtime/parallel.h"

#define CHUNK 2048

typedef struct unpermute_job {
    const moe_kernels *kernels;
    const moe_token_unpermute_args *args;
    const moe_slots *slots;
    int64_t tasks;
    bool streams;
} unpermute_job;

static float weight_of(const moe_tensor *weights, int64_t token, int64_t j) {
    if (!moe_present(weights))
        return 1;
    return moe_load_float(weights->dtype, weights->data,
                          token * weights->strides[0] + j * weights->strides[1]);
}

/* The usual case, in one pass. A row is too short for the CPU's own prefetching to get going, so
 * the kernel is told of the next token's. */
static void combine_token(const unpermute_job *job, int64_t token) {
    const moe_tensor *permuted = &job->args->permuted, *out = &job->args->out;
    int64_t top_k = job->slots->top_k;
    const int32_t *row_map = job->slots->ids + token * top_k;
    const int32_t *next_map = token + 1 < out->shape[0] ? row_map + top_k : row_map;
    moe_weighted_rows from;
    from.count = 0;
    from.streams = job->streams;
    for (int64_t j = 0; j < top_k; j++) {
        if (row_map[j] < 0)
            continue;
        from.rows[from.count] = moe_address(permuted, row_map[j] * permuted->strides[0]);
        from.upcoming[from.count] =
            moe_address(permuted, moe_max(next_map[j], 0) * permuted->strides[0]);
        from.weights[from.count++] = weight_of(&job->args->weights, token, j);
    }
    job->kernels->combine[out->dtype](moe_address(out, token * out->strides[0]), &from,
                                      out->shape[1]);
}

static void sum_token(const unpermute_job *job, int64_t token) {
    const moe_tensor *out = &job->args->out;
    const int32_t *row_map = job->slots->ids + token * job->slots->top_k;
    int64_t hidden = out->shape[1];
    float sum[CHUNK];
    for (int64_t first = 0; first < hidden; first += CHUNK) {
        int64_t n = moe_min(CHUNK, hidden - first);
        memset(sum, 0, (size_t)n * sizeof *sum);
        for (int64_t j = 0; j < job->slots->top_k; j++) {
            if (row_map[j] < 0)
                continue;
            moe_add_floats(job->kernels, &job->args->permuted, row_map[j] * hidden + first, n,
                           weight_of(&job->args->weights, token, j), sum);
        }
        moe_store_floats(job->kernels, out, token * hidden + first, n, sum);
    }
}

static void unpermute_task(void *data, int64_t task, int32_t worker) {
    (void)worker;
    const unpermute_job *job = data;
    const moe_tensor *permuted = &job->args->permuted, *out = &job->args->out;
    bool usual = job->kernels->combine[out->dtype] && permuted->dtype == out->dtype &&
                 permuted->strides[1] == 1 && out->strides[1] == 1 &&
                 job->slots->top_k <= MOE_MAX_ADDED_ROWS;
    moe_range tokens = moe_split(out->shape[0], job->tasks, task);
    for (int64_t token = tokens.begin; token < tokens.end; token++)
        (usual ? combine_token : sum_token)(job, token);
}

bool moe_run_unpermute(moe_call *call, const moe_token_unpermute_args *args,
                       const moe_slots *slots) {
    const moe_tensor *out = &args->out;
    int64_t token_cost = moe_saturating_mul(2 * (slots->top_k + 1), out->shape[1]);
    unpermute_job job = {
        call->ctx->kernels, args, slots, moe_task_count(call->ctx, out->shape[0], token_cost),
        moe_floods_cache(call->ctx, moe_element_count(out) * moe_element_size(out->dtype))};
    moe_parallel_for(call->ctx, job.tasks, unpermute_task, &job);
    return true;
}
