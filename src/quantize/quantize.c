#include "ops/ops.h"
#include "quantize/column.h"
#include "quantize/hessian.h"
#include "runtime/parallel.h"

/* Columns a task. A k-major format then has one writer for most cache lines. */
#define COLUMNS 64

/* No input counts for nothing: a calibration text cannot prove that it is never used. */
#define LEAST_IMPORTANCE 1e-6F

typedef struct quantize_job {
    const moe_kernels *kernels;
    const moe_quantize_args *args;
    const moe_projection *weight;
    char *workers; /* each: the quantizer's state, the chunks, K doubles and 2 K floats */
    int64_t chunks_at, rows_at, worker_stride;
    int64_t tasks_per_expert, first_task;
} quantize_job;

/* The expert's importances, damped, over the largest of them; NULL if they say nothing. A rotation
 * gives each input the mean of its block. */
static const float *load_importance(const quantize_job *job, int64_t expert, double *work,
                                    float *to) {
    const int64_t k = job->weight->first.k, block = moe_max(job->weight->first.rotation, 1);
    if (!moe_present(&job->args->importance))
        return NULL;
    moe_load_floats(job->kernels, &job->args->importance, expert * k, k, to);
    for (int64_t i = 0; i < k; i++)
        work[i] = to[i];
    const double added = moe_damping_of(job->args->damping, work, k);
    double largest = 0;
    for (int64_t b = 0; b < k / block; b++) {
        work[b] = 0;
        for (int64_t i = b * block; i < (b + 1) * block; i++)
            work[b] += to[i] + added;
        largest = fmax(largest, work[b]);
    }
    if (largest == 0)
        return NULL;
    for (int64_t i = 0; i < k; i++)
        to[i] = fmaxf((float)(work[i / block] / largest), LEAST_IMPORTANCE);
    return to;
}

static void quantize_column(const moe_quantize_column *job) {
    const moe_quantizer *quantizer = moe_quantizer_of(job->matrix->format);
    quantizer->fit(job);
    quantizer->round(job, (moe_range){0, job->matrix->k});
    if (quantizer->refit)
        quantizer->refit(job);
    moe_write_column(job);
}

static void quantize_task(void *data, int64_t task, int32_t worker) {
    const quantize_job *job = data;
    task += job->first_task;
    int64_t expert = task / job->tasks_per_expert, first = task % job->tasks_per_expert * COLUMNS;
    moe_matrix matrix = moe_expert_matrix(job->weight, expert);
    char *memory = job->workers + worker * job->worker_stride;
    double *work = (double *)(memory + job->rows_at);
    float *values = (float *)(work + matrix.k);
    moe_quantize_column column = {.kernels = job->kernels,
                                  .matrix = &matrix,
                                  .values = values,
                                  .importance =
                                      load_importance(job, expert, work, values + matrix.k),
                                  .chunks = (moe_unpacked *)(memory + job->chunks_at),
                                  .state = memory};
    for (column.column = first; column.column < moe_min(first + COLUMNS, matrix.n);
         column.column++) {
        moe_load_column(&column, &job->args->source, expert, values);
        quantize_column(&column);
    }
}

bool moe_run_quantize(moe_call *call, const moe_quantize_args *args, const moe_projection *weight) {
    quantize_job job = {.kernels = call->ctx->kernels,
                        .args = args,
                        .weight = weight,
                        .worker_stride = MOE_QUANTIZER_STATE_BYTES,
                        .tasks_per_expert = moe_ceil_div(weight->first.n, COLUMNS)};
    int64_t k = weight->first.k, tasks = weight->experts * job.tasks_per_expert;
    job.chunks_at =
        moe_reserve(&job.worker_stride, moe_ceil_div(k, MOE_CHUNK), sizeof(moe_unpacked));
    job.rows_at = moe_reserve(&job.worker_stride, 2 * k, sizeof(double));
    job.workers = moe_workspace(call, moe_worker_count(call->ctx, tasks), job.worker_stride);
    return job.workers &&
           moe_run_in_turns(call, tasks, COLUMNS * k, quantize_task, &job, &job.first_task);
}
