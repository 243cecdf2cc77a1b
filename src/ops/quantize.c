#include "core/parallel.h"
#include "ops/floats.h"
#include "ops/ops.h"

/* Columns a task. A k-major format then has one writer for most cache lines. */
#define COLUMNS 64

/* No input counts for nothing: a calibration text cannot prove that it is never used. */
#define LEAST_IMPORTANCE 1e-6F

typedef struct quantize_job {
    const moe_kernels *kernels;
    const moe_tensor *source, *importance;
    const moe_projection *weight;
    float *rows; /* per worker: K values, then K importances */
    int64_t tasks_per_expert;
} quantize_job;

/* The expert's importances over the largest of them; NULL if they say nothing. */
static const float *load_importance(const quantize_job *job, int64_t expert, float *to) {
    int64_t k = job->weight->first.k;
    if (!moe_present(job->importance))
        return NULL;
    moe_load_floats(job->kernels, job->importance, expert * k, k, to);
    float largest = 0;
    for (int64_t i = 0; i < k; i++)
        largest = fmaxf(largest, to[i]);
    if (largest == 0)
        return NULL;
    for (int64_t i = 0; i < k; i++)
        to[i] = fmaxf(to[i] / largest, LEAST_IMPORTANCE);
    return to;
}

static void quantize_task(void *data, int64_t task, int32_t worker) {
    const quantize_job *job = data;
    int64_t expert = task / job->tasks_per_expert, first = task % job->tasks_per_expert * COLUMNS;
    moe_matrix matrix = moe_expert_matrix(job->weight, expert);
    float *values = job->rows + 2 * matrix.k * worker;
    moe_quantize_column column = {job->kernels, &matrix, first, values,
                                  load_importance(job, expert, values + matrix.k)};
    for (; column.column < moe_min(first + COLUMNS, matrix.n); column.column++) {
        moe_load_floats(job->kernels, job->source, (expert * matrix.n + column.column) * matrix.k,
                        matrix.k, values);
        matrix.format->quantize(&column);
    }
}

bool moe_run_quantize(moe_call *call, const moe_tensor *source, const moe_tensor *importance,
                      const moe_projection *weight) {
    quantize_job job = {call->ctx->kernels,
                        source,
                        importance,
                        weight,
                        NULL,
                        moe_ceil_div(weight->first.n, COLUMNS)};
    int64_t tasks = weight->experts * job.tasks_per_expert;
    job.rows = moe_workspace(call, moe_worker_count(call->ctx, tasks) * 2 * weight->first.k,
                             sizeof(float));
    if (!job.rows)
        return false;
    moe_parallel_for(call->ctx, tasks, quantize_task, &job);
    return true;
}
