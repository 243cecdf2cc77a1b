#include "core/parallel.h"
#include "ops/histogram.h"
#include "ops/ops.h"

#define CHUNK 512

typedef struct limit_job {
    moe_histogram room; /* what each expert can still take at the start of each part */
    moe_tensor out;
} limit_job;

static void limit_task(void *data, int64_t part, int32_t worker) {
    (void)worker;
    const limit_job *job = data;
    const moe_slots *slots = job->room.slots;
    int32_t *room = moe_counts_of_part(&job->room, part);
    moe_range range = moe_split(slots->count, job->room.parts, part);
    room[-1] = 0;
    for (int64_t first = range.begin; first < range.end; first += CHUNK) {
        union {
            int32_t narrow[CHUNK];
            int64_t wide[CHUNK];
        } kept;
        int64_t n = moe_min(CHUNK, range.end - first);
        for (int64_t i = 0; i < n; i++) {
            int32_t id = slots->ids[first + i];
            moe_store_index(job->out.dtype, &kept, i, room[id]-- > 0 ? id : -1);
        }
        moe_scatter(&job->out, first, n, &kept);
    }
}

bool moe_run_limit_capacity(moe_call *call, const moe_limit_capacity_args *args,
                            const moe_slots *slots, int32_t *capacity) {
    limit_job job = {.out = moe_merge_axes(&args->out)};
    int64_t experts = args->capacity.shape[0];
    if (!moe_count_parts(&job.room, call, slots, experts))
        return false;
    for (int64_t part = 0; part < job.room.parts; part++) {
        int32_t *table = moe_counts_of_part(&job.room, part);
        for (int64_t expert = 0; expert < experts; expert++) {
            int32_t count = table[expert];
            table[expert] = capacity[expert];
            capacity[expert] -= count;
        }
    }
    moe_parallel_for(call->ctx, job.room.parts, limit_task, &job);
    return true;
}
