/* Quantizing with error feedback. The inputs are rounded in order, and each aims at its own weight
 * plus what makes up for the errors before it (see hessian.h).
 *
 * A task takes its columns through the groups together, so that what the earlier groups pass on is
 * one matrix product. */
#include "ops/ops.h"
#include "quantize/column.h"
#include "quantize/hessian.h"
#include "runtime/parallel.h"

#define COLUMNS 32

typedef struct worker_memory {
    _Alignas(MOE_CACHE_LINE) char state[MOE_QUANTIZER_STATE_BYTES];
    char kernel_scratch[MOE_MATMUL_SCRATCH_BYTES];
    float targets[COLUMNS][MOE_MAX_FEEDBACK_INPUTS];
    float spread[MOE_MAX_FEEDBACK_INPUTS][MOE_MAX_FEEDBACK_INPUTS];
} worker_memory;

typedef struct fed_job {
    const moe_kernels *kernels;
    const moe_tensor *source;
    moe_matrix matrix;
    int64_t expert, first_task;
    moe_hessian_factors factors;
    char *workers; /* each: a worker_memory, and for each column its chunks, values and errors */
    int64_t chunks_at, rows_at, worker_stride;
} fed_job;

/* A task's columns. */
typedef struct fed_columns {
    worker_memory *memory;
    moe_quantize_column jobs[COLUMNS];
    float *errors[COLUMNS];
    int64_t count;
} fed_columns;

static int64_t stride_of(int64_t k) {
    return k + MOE_FACTOR_PADDING;
}

/* What the errors of the inputs before a group add to its targets. */
static void take_in(const fed_job *job, const fed_columns *columns, moe_range group) {
    const int64_t stride = stride_of(job->matrix.k);
    moe_matrix intake = {.n = job->matrix.k, .k = group.begin};
    intake.parts[MOE_PART_DATA] = (moe_plane){job->factors.intake, MOE_F32, stride, 1};
    job->kernels->matmul[MOE_PRECISION_EXACT][MOE_LAYOUT_F32].run(
        &(moe_matmul_job){.matrix = &intake,
                          .first = group.begin,
                          .columns = group.end - group.begin,
                          .rows = (const void *const *)columns->errors,
                          .row_count = columns->count,
                          .out = columns->memory->targets[0],
                          .out_stride = MOE_MAX_FEEDBACK_INPUTS,
                          .scratch = columns->memory->kernel_scratch});
}

static void round_group(const fed_job *job, const fed_columns *columns, moe_range inputs) {
    const moe_feedback *feedback = moe_quantizer_of(job->matrix.format)->feedback;
    const int64_t length = inputs.end - inputs.begin, stride = stride_of(job->matrix.k);
    worker_memory *memory = columns->memory;
    const moe_feedback_group group = {inputs.begin, memory->spread[0],
                                      job->factors.metrics + inputs.begin * feedback->joint};
    for (int64_t to = 0; to < length; to++)
        for (int64_t from = 0; from < length; from++)
            memory->spread[from][to] =
                job->factors.intake[(inputs.begin + to) * stride + inputs.begin + from];
    if (feedback->prepare)
        feedback->prepare(memory->state, &group);
    take_in(job, columns, inputs);
    for (int64_t c = 0; c < columns->count; c++) {
        const float *values = columns->jobs[c].values + inputs.begin;
        float *targets = memory->targets[c], *errors = columns->errors[c] + inputs.begin;
        for (int64_t i = 0; i < length; i++)
            targets[i] = moe_within(targets[i] + values[i], MOE_LARGEST_TARGET);
        feedback->round(&columns->jobs[c], &group, targets, errors);
    }
}

static void fed_task(void *data, int64_t task, int32_t worker) {
    const fed_job *job = data;
    task += job->first_task;
    const moe_matrix *matrix = &job->matrix;
    const moe_feedback *feedback = moe_quantizer_of(matrix->format)->feedback;
    const int64_t k = matrix->k, chunks = moe_ceil_div(k, MOE_CHUNK);
    char *memory = job->workers + worker * job->worker_stride;
    fed_columns columns = {(worker_memory *)memory,
                           .count = moe_min(COLUMNS, matrix->n - task * COLUMNS)};
    for (int64_t c = 0; c < columns.count; c++) {
        float *values = (float *)(memory + job->rows_at) + 2 * c * stride_of(k);
        columns.errors[c] = values + stride_of(k);
        columns.jobs[c] =
            (moe_quantize_column){.kernels = job->kernels,
                                  .matrix = matrix,
                                  .column = task * COLUMNS + c,
                                  .values = values,
                                  .chunks = (moe_unpacked *)(memory + job->chunks_at) + c * chunks,
                                  .state = columns.memory->state};
        moe_load_column(&columns.jobs[c], job->source, job->expert, values);
        if (feedback->begin)
            feedback->begin(&columns.jobs[c]);
    }
    const int64_t group = moe_group_of(&moe_packings[matrix->packing]);
    for (int64_t first = 0; first < k; first += group)
        round_group(job, &columns, (moe_range){first, first + group});
    for (int64_t c = 0; c < columns.count; c++)
        moe_write_column(&columns.jobs[c]);
}

bool moe_run_quantize_with_feedback(moe_call *call, const moe_quantize_args *args,
                                    const moe_projection *weight) {
    const int64_t k = weight->first.k, tasks = moe_ceil_div(weight->first.n, COLUMNS);
    const int64_t joint = moe_quantizer_of(weight->first.format)->feedback->joint;
    fed_job job = {call->ctx->kernels, &args->source, .worker_stride = sizeof(worker_memory)};
    job.chunks_at =
        moe_reserve(&job.worker_stride, COLUMNS * moe_ceil_div(k, MOE_CHUNK), sizeof(moe_unpacked));
    job.rows_at = moe_reserve(&job.worker_stride, 2 * stride_of(k) * COLUMNS, sizeof(float));
    int64_t total = 0;
    moe_reserve(&total, moe_worker_count(call->ctx, tasks), job.worker_stride);
    const int64_t work = moe_reserve(&total, k * stride_of(k), sizeof(double));
    const int64_t intake = moe_reserve(&total, k * stride_of(k), sizeof(float));
    const int64_t metrics = moe_reserve(&total, k * joint, sizeof(float));
    job.workers = moe_workspace(call, total, 1);
    if (!job.workers)
        return false;
    job.factors =
        (moe_hessian_factors){k, joint, (double *)(job.workers + work),
                              (float *)(job.workers + intake), (float *)(job.workers + metrics)};
    const moe_tensor *all = &args->hessian;
    const moe_rotation rotation = moe_rotation_of(&weight->first);
    for (job.expert = 0; job.expert < weight->experts; job.expert++) {
        const moe_tensor own = moe_tensor_view(moe_address(all, job.expert * all->strides[0]),
                                               all->dtype, 2, all->shape + 1, all->strides + 1);
        if (job.expert == 0 || all->strides[0] != 0)
            moe_factor(call, &own, args->damping, &rotation, &job.factors);
        job.matrix = moe_expert_matrix(weight, job.expert);
        if (!moe_run_in_turns(call, tasks, COLUMNS * k, fed_task, &job, &job.first_task))
            return false;
    }
    return true;
}
