#include "ops/ops.h"
#include "ops/tensor/floats.h"
#include "runtime/parallel.h"

#define CHUNK 1024

typedef struct convert_job {
    const moe_kernels *kernels;
    moe_tensor in, out;
    int64_t count, tasks;
} convert_job;

/* Rounds to f32 so that a second rounding, to a narrower type, gives what one rounding would:
 * an inexact result is the neighbour whose last bit is set. */
static float round_to_odd(double value) {
    float nearest = (float)value;
    if (isnan(value) || nearest == value)
        return nearest;
    uint32_t toward_zero = moe_float_bits(nearest) - (fabs((double)nearest) > fabs(value));
    return moe_bits_float(toward_zero | 1);
}

static void convert_chunk(const convert_job *job, int64_t first, int64_t n) {
    float floats[CHUNK];
    double doubles[CHUNK];
    if (job->in.dtype == MOE_F64) {
        moe_gather(&job->in, first, n, doubles);
        for (int64_t i = 0; i < n; i++)
            floats[i] = job->out.dtype == MOE_F32 ? (float)doubles[i] : round_to_odd(doubles[i]);
    } else {
        moe_load_floats(job->kernels, &job->in, first, n, floats);
    }
    if (job->out.dtype == MOE_F64) {
        for (int64_t i = 0; i < n; i++)
            doubles[i] = floats[i];
        moe_scatter(&job->out, first, n, doubles);
    } else {
        moe_store_floats(job->kernels, &job->out, first, n, floats);
    }
}

static void convert_task(void *data, int64_t task, int32_t worker) {
    (void)worker;
    const convert_job *job = data;
    moe_range range = moe_split(job->count, job->tasks, task);
    if (job->in.dtype == MOE_F64 && job->out.dtype == MOE_F64) {
        moe_copy(&job->out, range.begin, &job->in, range.begin, range.end - range.begin);
        return;
    }
    for (int64_t first = range.begin; first < range.end; first += CHUNK)
        convert_chunk(job, first, moe_min(CHUNK, range.end - first));
}

bool moe_run_convert(moe_call *call, const moe_convert_args *args) {
    int64_t count = moe_element_count(&args->in);
    convert_job job = {call->ctx->kernels, moe_merge_axes(&args->in), moe_merge_axes(&args->out),
                       count, moe_task_count(call->ctx, count, 6)};
    moe_parallel_for(call->ctx, job.tasks, convert_task, &job);
    return true;
}
