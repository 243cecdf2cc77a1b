#include "core/parallel.h"
#include "ops/ops.h"

typedef struct count_job {
    const moe_slots *slots;
    int32_t *tables; /* one per part; entry 0 counts the dropped slots */
    int64_t parts, stride;
} count_job;

static void count_task(void *data, int64_t part, int32_t worker) {
    (void)worker;
    const count_job *job = data;
    const int32_t *ids = job->slots->ids;
    int32_t *table = job->tables + part * job->stride;
    moe_range range = moe_split(job->slots->count, job->parts, part);
    memset(table, 0, (size_t)job->stride * sizeof *table);
    for (int64_t slot = range.begin; slot < range.end; slot++)
        table[ids[slot] + 1]++;
}

int32_t *moe_run_count(moe_call *call, const moe_slots *slots, int64_t experts) {
    count_job job = {.slots = slots, .stride = moe_round_up(experts + 1, 16)};
    /* A part needs more slots than its table has entries, or the tables would be most of the work.
     */
    int64_t most = moe_clamp(slots->count / job.stride, 1, call->ctx->threads);
    job.parts = moe_min(moe_task_count(call->ctx, slots->count, 8), most);
    job.tables = moe_scratch(call, job.parts * job.stride, sizeof(int32_t));
    if (!job.tables)
        return NULL;
    moe_parallel_for(call->ctx, job.parts, count_task, &job);
    for (int64_t part = 1; part < job.parts; part++)
        for (int64_t i = 0; i < job.stride; i++)
            job.tables[i] += job.tables[part * job.stride + i];
    return job.tables + 1;
}
