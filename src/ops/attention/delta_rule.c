/* The rows of a state do not meet. So a slab of them, which fits the L1 cache, goes through all of
 * a sequence's tokens by itself. A task is some slabs. */
#include "ops/ops.h"
#include "ops/tensor/floats.h"
#include "runtime/parallel.h"

#define SLAB_FLOATS 8192
#define MOST_SLAB_ROWS 128

/* How many tokens ahead the inputs are fetched. They lie too far apart for the hardware. */
#define LOOKAHEAD 3

typedef struct rule_job {
    const moe_kernels *kernels;
    const moe_delta_rule_args *args;
    int64_t columns;          /* padded */
    int64_t slab_rows, slabs; /* slabs of each head */
    int64_t tasks;
    float *workers;
    int64_t worker_floats;
} rule_job;

typedef struct slab {
    int64_t sequence, head;
    moe_range rows;
    int64_t position; /* of its first element, in a state */
} slab;

/* NULL unless the kernel can work on the slab where it lies. */
static float *slab_in_place(const rule_job *job, const moe_tensor *state, const slab *s) {
    const bool fits = moe_present(state) && job->args->v.shape[1] > 0 &&
                      state->shape[3] == job->columns && state->strides[3] == 1 &&
                      state->strides[2] == job->columns &&
                      (s->rows.end - s->rows.begin) % MOE_STATE_ROWS == 0;
    return fits ? moe_address(state, moe_offset(state, s->position)) : NULL;
}

static void load_slab(const rule_job *job, const slab *s, float *to) {
    const moe_tensor *state = &job->args->state;
    const int64_t size = job->args->q.shape[3];
    memset(to, 0, (size_t)(job->slab_rows * job->columns) * sizeof *to);
    for (int64_t r = 0; moe_present(state) && r < s->rows.end - s->rows.begin; r++)
        moe_gather(state, s->position + r * size, size, to + r * job->columns);
}

static void load_decay(const rule_job *job, int64_t head, float *decay) {
    const moe_tensor *gate = &job->args->gate;
    const int64_t count = gate->ndim == 4 ? gate->shape[3] : 1;
    moe_load_floats(job->kernels, gate, head * count, count, decay);
    for (int64_t i = 0; i < count; i++)
        decay[i] = expf(decay[i]);
    const float rest = decay[0];
    for (int64_t i = count; i < job->columns; i++)
        decay[i] = rest;
}

static void run_slab(const rule_job *job, const slab *s, float *memory) {
    const moe_delta_rule_args *args = job->args;
    const int64_t steps = args->v.shape[1], heads = args->v.shape[2], values = args->v.shape[3];
    const int64_t key_heads = args->q.shape[2], size = args->q.shape[3];
    const int64_t key_head =
        args->tiled_heads ? s->head % key_heads : s->head / (heads / key_heads);
    const int64_t rows = s->rows.end - s->rows.begin;
    float *own = memory, *q = own + job->slab_rows * job->columns, *k = q + job->columns;
    float *decay = k + job->columns, *v = decay + job->columns, *out = v + MOST_SLAB_ROWS;
    memset(q, 0, (size_t)(out - q) * sizeof *q);
    float *last = slab_in_place(job, &args->state_out, s);
    moe_delta_step step = {slab_in_place(job, &args->state, s),
                           own,
                           moe_round_up(rows, MOE_STATE_ROWS),
                           job->columns,
                           q,
                           k,
                           decay,
                           v,
                           0,
                           args->scale,
                           .out = out};
    if (!step.from) {
        load_slab(job, s, own);
        step.from = own;
    }
    for (int64_t i = 0, token = s->sequence * steps; i < steps; i++, token++) {
        const int64_t head = token * heads + s->head, key = (token * key_heads + key_head) * size;
        const int64_t value = head * values + s->rows.begin;
        if (i + LOOKAHEAD < steps) {
            moe_prefetch_floats(&args->q, key + LOOKAHEAD * key_heads * size, size);
            moe_prefetch_floats(&args->k, key + LOOKAHEAD * key_heads * size, size);
            moe_prefetch_floats(&args->v, value + LOOKAHEAD * heads * values, rows);
        }
        moe_load_floats(job->kernels, &args->q, key, size, q);
        moe_load_floats(job->kernels, &args->k, key, size, k);
        moe_load_floats(job->kernels, &args->v, value, rows, v);
        moe_load_floats(job->kernels, &args->beta, head, 1, &step.beta);
        load_decay(job, head, decay);
        if (last && i == steps - 1)
            step.to = last;
        step.cold = step.from != own;
        job->kernels->delta_net.step(&step);
        step.from = own;
        moe_store_floats(job->kernels, &args->out, value, rows, out);
    }
    for (int64_t r = 0; moe_present(&args->state_out) && !last && r < rows; r++)
        moe_scatter(&args->state_out, s->position + r * size, size, own + r * job->columns);
}

static void rule_task(void *data, int64_t task, int32_t worker) {
    const rule_job *job = data;
    const int64_t *v = job->args->v.shape;
    const moe_range slabs = moe_split(v[0] * v[2] * job->slabs, job->tasks, task);
    for (int64_t i = slabs.begin; i < slabs.end; i++) {
        const int64_t head = i / job->slabs;
        const moe_range rows = moe_first_of(i % job->slabs * job->slab_rows, job->slab_rows, v[3]);
        const slab s = {head / v[2], head % v[2], rows,
                        (head * v[3] + rows.begin) * job->args->q.shape[3]};
        run_slab(job, &s, job->workers + worker * job->worker_floats);
    }
}

bool moe_run_delta_rule(moe_call *call, const moe_delta_rule_args *args) {
    const int64_t *v = args->v.shape;
    rule_job job = {call->ctx->kernels, args,
                    .columns = moe_round_up(args->q.shape[3], MOE_STATE_COLUMNS)};
    job.slab_rows =
        moe_min(SLAB_FLOATS / job.columns / MOE_STATE_ROWS * MOE_STATE_ROWS, MOST_SLAB_ROWS);
    job.slabs = moe_ceil_div(v[3], job.slab_rows);
    job.worker_floats = (job.slab_rows + 3) * job.columns + (int64_t)2 * MOST_SLAB_ROWS;
    job.tasks =
        moe_task_count(call->ctx, v[0] * v[2] * job.slabs,
                       moe_saturating_mul(v[1] + 8, moe_min(job.slab_rows, v[3]) * job.columns));
    job.workers = moe_workspace(call, moe_worker_count(call->ctx, job.tasks) * job.worker_floats,
                                sizeof(float));
    if (!job.workers)
        return false;
    moe_parallel_for(call->ctx, job.tasks, rule_task, &job);
    return true;
}
