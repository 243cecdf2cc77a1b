#include "ops/ops.h"
#include "ops/tensor/floats.h"
#include "runtime/parallel.h"

#define COLUMNS 16

typedef struct dequantize_job {
    const moe_kernels *kernels;
    const moe_projection *weight;
    moe_tensor out;
    int64_t panels_per_expert, tasks;
    int64_t depth; /* of a panel: whole chunks, and whole blocks of the rotation */
    float *panels; /* each worker's, if they are deeper than a chunk */
} dequantize_job;

static void decode_panel(const dequantize_job *job, int64_t expert, moe_range columns,
                         int32_t worker) {
    const moe_matrix matrix = moe_expert_matrix(job->weight, expert);
    const moe_rotation rotation = moe_rotation_of(&matrix);
    float shallow[COLUMNS * MOE_CHUNK];
    float *panel = job->panels ? job->panels + worker * job->depth * COLUMNS : shallow;
    for (int64_t first = 0; first < matrix.k; first += job->depth) {
        moe_range inputs = moe_first_of(first, job->depth, matrix.k);
        moe_decode(&matrix, columns, inputs, panel, job->depth);
        for (int64_t n = columns.begin; n < columns.end; n++) {
            float *values = panel + (n - columns.begin) * job->depth;
            moe_rotate_back(&rotation, first, values, inputs.end - first);
            moe_store_floats(job->kernels, &job->out, (expert * matrix.n + n) * matrix.k + first,
                             inputs.end - first, values);
        }
    }
}

static void dequantize_task(void *data, int64_t task, int32_t worker) {
    const dequantize_job *job = data;
    moe_range panels = moe_split(job->weight->experts * job->panels_per_expert, job->tasks, task);
    for (int64_t panel = panels.begin; panel < panels.end; panel++) {
        int64_t first = panel % job->panels_per_expert * COLUMNS;
        decode_panel(job, panel / job->panels_per_expert,
                     (moe_range){first, moe_min(first + COLUMNS, job->weight->first.n)}, worker);
    }
}

bool moe_run_dequantize(moe_call *call, const moe_projection *weight, const moe_tensor *out) {
    dequantize_job job = {call->ctx->kernels, weight, moe_merge_axes(out),
                          moe_ceil_div(weight->first.n, COLUMNS),
                          .depth = moe_max(MOE_CHUNK, weight->first.rotation)};
    job.tasks = moe_task_count(call->ctx, weight->experts * job.panels_per_expert,
                               weight->first.k * COLUMNS * 8);
    if (job.depth > MOE_CHUNK) {
        job.panels = moe_workspace(call, moe_worker_count(call->ctx, job.tasks) * job.depth,
                                   sizeof(float[COLUMNS]));
        if (!job.panels)
            return false;
    }
    moe_parallel_for(call->ctx, job.tasks, dequantize_task, &job);
    return true;
}
