/* A task is some strips of channels of a sequence. Its last W inputs go round in a ring. */
#include "ops/ops.h"
#include "ops/tensor/floats.h"
#include "runtime/parallel.h"

#define STRIP 512

typedef struct conv_job {
    const moe_kernels *kernels;
    const moe_causal_conv_args *args;
    int64_t strips, tasks; /* strips of each sequence */
    float *workers;
    int64_t worker_floats;
} conv_job;

/* Rows of `width` from that position on become `width` rows of STRIP. */
static void load_by_tap(const conv_job *job, const moe_tensor *t, int64_t first, int64_t count,
                        int64_t width, float *to, float *spare) {
    const moe_tensor merged = moe_merge_axes(t);
    moe_load_floats(job->kernels, &merged, first * width, count * width, spare);
    for (int64_t i = 0; i < width; i++)
        moe_copy_strided(to + i * STRIP, 1, spare + i, width, count, sizeof(float));
}

static void run_strip(const conv_job *job, int64_t b, int64_t first, float *memory) {
    const moe_causal_conv_args *args = job->args;
    const int64_t steps = args->x.shape[1], channels = args->x.shape[2];
    const int64_t width = args->weight.shape[1], past = width - 1;
    const int64_t count = moe_min(STRIP, channels - first), state = b * channels + first;
    float *ring = memory + width * STRIP, *spare = ring + width * STRIP;
    const float *taps[MOE_MAX_CONV_WIDTH], *inputs[2 * MOE_MAX_CONV_WIDTH];
    for (int64_t i = 0; i < width; i++) {
        taps[i] = memory + i * STRIP;
        inputs[i] = inputs[width + i] = ring + i * STRIP;
    }
    load_by_tap(job, &args->weight, first, count, width, memory, spare);
    if (moe_present(&args->state) && past > 0)
        load_by_tap(job, &args->state, state, count, past, ring, spare);
    else
        memset(ring, 0, (size_t)(past * STRIP) * sizeof *ring);
    for (int64_t s = 0; s < steps; s++) {
        const int64_t position = (b * steps + s) * channels + first;
        moe_prefetch_floats(&args->x, position + 2 * channels, s + 2 < steps ? count : 0);
        moe_load_floats(job->kernels, &args->x, position, count, ring + (s + past) % width * STRIP);
        job->kernels->delta_net.convolve(spare, taps, inputs + s % width, width, args->silu, count);
        moe_store_floats(job->kernels, &args->out, position, count, spare);
    }
    if (!moe_present(&args->state_out) || past == 0)
        return;
    for (int64_t i = 0; i < past; i++)
        moe_copy_strided(spare + i, past, ring + (steps + i) % width * STRIP, 1, count,
                         sizeof(float));
    const moe_tensor merged = moe_merge_axes(&args->state_out);
    moe_store_floats(job->kernels, &merged, state * past, count * past, spare);
}

static void conv_task(void *data, int64_t task, int32_t worker) {
    const conv_job *job = data;
    const moe_range strips = moe_split(job->args->x.shape[0] * job->strips, job->tasks, task);
    for (int64_t i = strips.begin; i < strips.end; i++)
        run_strip(job, i / job->strips, i % job->strips * STRIP,
                  job->workers + worker * job->worker_floats);
}

bool moe_run_causal_conv(moe_call *call, const moe_causal_conv_args *args) {
    const int64_t *shape = args->x.shape, width = args->weight.shape[1];
    conv_job job = {call->ctx->kernels, args, moe_ceil_div(shape[2], STRIP),
                    .worker_floats = 3 * width * STRIP};
    job.tasks = moe_task_count(call->ctx, shape[0] * job.strips,
                               moe_saturating_mul(shape[1] + 3 * width, (int64_t)8 * STRIP));
    job.workers = moe_workspace(call, moe_worker_count(call->ctx, job.tasks) * job.worker_floats,
                                sizeof(float));
    if (!job.workers)
        return false;
    moe_parallel_for(call->ctx, job.tasks, conv_task, &job);
    return true;
}
