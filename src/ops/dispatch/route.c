#include <float.h>

#include "ops/dispatch/ranking.h"
#include "ops/ops.h"
#include "ops/tensor/floats.h"
#include "runtime/parallel.h"

typedef struct route_job {
    const moe_kernels *kernels;
    const moe_route_args *args;
    int64_t experts, top_k, tasks;
    const float *bias; /* zeros if there is none */
    char *workers;
    /* A worker's arrays, as offsets */
    int64_t scores, weights, keys, member_keys, group_keys, worker_bytes;
} route_job;

/* Makes the keys absent in every group that is not kept. */
static void drop_groups(const route_job *job, char *memory) {
    const moe_route_args *args = job->args;
    int32_t *keys = (int32_t *)(memory + job->keys), key = 0;
    int32_t *member_keys = (int32_t *)(memory + job->member_keys);
    int32_t *group_keys = (int32_t *)(memory + job->group_keys);
    int64_t size = job->experts / args->groups;
    for (int64_t group = 0; group < args->groups; group++) {
        memcpy(member_keys, keys + group * size, (size_t)size * sizeof *keys);
        ranking members = start_ranking(&job->kernels->route, member_keys, size);
        float sum = 0;
        for (int32_t i = 0; i < args->group_top; i++) {
            take_largest(&members, &key);
            sum += moe_key_value(key);
        }
        group_keys[group] = moe_key_of(sum);
    }
    ranking groups = start_ranking(&job->kernels->route, group_keys, args->groups);
    for (int32_t i = 0; i < args->top_groups; i++)
        take_largest(&groups, &key);
    for (int64_t group = 0; group < args->groups; group++)
        if (group_keys[group] != MOE_KEY_ABSENT)
            for (int64_t i = group * size; i < (group + 1) * size; i++)
                keys[i] = MOE_KEY_ABSENT;
}

static void pad_logits(float *logits, int64_t count) {
    for (int64_t i = count; i < padded(count); i++)
        logits[i] = -INFINITY;
}

/* Far below 0 it is e^(logit / 2), whose square would underflow. An infinite logit counts as the
 * largest finite one, so that the scores can be normalized. */
static float root_of_softplus(float logit) {
    if (logit < -20)
        return expf(logit / 2);
    return sqrtf(logit > 20 ? fminf(logit, FLT_MAX) : log1pf(expf(logit)));
}

/* Turns n logits, padded, into scores. */
static void score(const route_job *job, float *logits, int64_t n, float largest) {
    if (job->args->score == MOE_SCORE_SIGMOID) {
        job->kernels->route.sigmoid(logits, n);
    } else if (job->args->score == MOE_SCORE_SQRTSOFTPLUS) {
        for (int64_t i = 0; i < n; i++)
            logits[i] = root_of_softplus(logits[i]);
    } else if (largest == -INFINITY) {
        memset(logits, 0, (size_t)n * sizeof *logits);
    } else {
        for (int64_t i = 0; largest == INFINITY && i < n; i++)
            logits[i] = logits[i] == INFINITY ? 0 : -INFINITY;
        job->kernels->route.softmax(logits, largest == INFINITY ? 0 : largest, n);
    }
}

static void route_token(const route_job *job, int64_t token, char *memory) {
    const moe_route_args *args = job->args;
    const moe_route_kernels *kernels = &job->kernels->route;
    float *scores = (float *)(memory + job->scores), *weights = (float *)(memory + job->weights);
    int32_t *keys = (int32_t *)(memory + job->keys), key;
    int64_t n = padded(job->experts);
    bool by_logit = !moe_present(&args->bias) && args->groups <= 1;
    /* Where the other experts sway neither the choice nor the weights, they need no score. */
    bool only_chosen = by_logit && (args->score != MOE_SCORE_SOFTMAX || args->normalize);

    moe_load_floats(job->kernels, &args->logits, token * job->experts, job->experts, scores);
    pad_logits(scores, job->experts);
    float largest = kernels->clean(scores, n);
    if (by_logit)
        kernels->keys(keys, scores, job->bias, n);
    if (!only_chosen)
        score(job, scores, n, largest);
    if (!by_logit)
        kernels->keys(keys, scores, job->bias, n);
    if (args->groups > 1)
        drop_groups(job, memory);

    const moe_tensor *ids = &args->expert_ids;
    ranking experts = start_ranking(kernels, keys, job->experts);
    for (int64_t j = 0; j < job->top_k; j++) {
        int64_t expert = take_largest(&experts, &key);
        moe_store_index(ids->dtype, ids->data, token * ids->strides[0] + j * ids->strides[1],
                        expert);
        weights[j] = scores[expert];
    }
    if (only_chosen) {
        pad_logits(weights, job->top_k);
        score(job, weights, padded(job->top_k), largest);
    }
    double sum = 0;
    for (int64_t j = 0; j < job->top_k; j++)
        sum += weights[j];
    double factor = args->normalize && sum > 0 ? args->scale / sum : args->scale;
    for (int64_t j = 0; j < job->top_k; j++)
        weights[j] = (float)(weights[j] * factor);
    moe_store_floats(job->kernels, &args->weights, token * job->top_k, job->top_k, weights);
}

static void route_task(void *data, int64_t task, int32_t worker) {
    const route_job *job = data;
    moe_range tokens = moe_split(job->args->logits.shape[0], job->tasks, task);
    for (int64_t token = tokens.begin; token < tokens.end; token++)
        route_token(job, token, job->workers + worker * job->worker_bytes);
}

bool moe_run_route(moe_call *call, const moe_route_args *args) {
    int64_t experts = args->logits.shape[1], groups = moe_max(args->groups, 1);
    route_job job = {
        .kernels = call->ctx->kernels,
        .args = args,
        .experts = experts,
        .top_k = args->expert_ids.shape[1],
        .tasks = moe_task_count(call->ctx, args->logits.shape[0], 32 * experts + 1024),
    };
    int64_t *bytes = &job.worker_bytes;
    job.scores = moe_reserve(bytes, padded(experts), sizeof(float));
    job.weights = moe_reserve(bytes, padded(job.top_k), sizeof(float));
    job.keys = moe_reserve(bytes, ranking_size(experts), sizeof(int32_t));
    job.member_keys =
        moe_reserve(bytes, groups > 1 ? ranking_size(experts / groups) : 0, sizeof(int32_t));
    job.group_keys = moe_reserve(bytes, ranking_size(groups), sizeof(int32_t));
    float *bias = moe_scratch(call, padded(experts), sizeof *bias);
    job.workers = bias ? moe_workspace(call, moe_worker_count(call->ctx, job.tasks), *bytes) : NULL;
    if (!job.workers)
        return false;
    job.bias = memset(bias, 0, (size_t)padded(experts) * sizeof *bias);
    if (moe_present(&args->bias))
        moe_load_floats(job.kernels, &args->bias, 0, experts, bias);
    moe_parallel_for(call->ctx, job.tasks, route_task, &job);
    return true;
}
