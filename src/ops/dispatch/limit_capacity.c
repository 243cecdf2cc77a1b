#include "core/indices.h"
#include "ops/dispatch/histogram.h"
#include "ops/dispatch/sort.h"
#include "ops/ops.h"
#include "ops/tensor/floats.h"
#include "runtime/parallel.h"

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
            int16_t shortest[CHUNK];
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

/* A weight's rank is 32 bits, and the sorter's keys are 31, so it sorts by each half in turn. */
static moe_order sort_by_weight(const moe_sorter *sorter, const moe_tensor *weights,
                                const moe_slots *slots, int32_t *keys) {
    moe_order order = {NULL, slots->count};
    for (int shift = 0; shift < 32; shift += 16) {
        for (int64_t first = 0; first < slots->count; first += CHUNK) {
            float values[CHUNK];
            const int64_t n = moe_min(CHUNK, slots->count - first);
            moe_load_floats(sorter->ctx->kernels, weights, first, n, values);
            for (int64_t i = 0; i < n; i++) {
                const int64_t rank = (int64_t)INT32_MAX - moe_key_of(values[i]);
                keys[first + i] = slots->ids[first + i] < 0 ? -1 : (uint16_t)(rank >> shift);
            }
        }
        order = moe_sort_again(sorter, keys, order, UINT16_MAX);
    }
    return order;
}

static bool keep_heaviest(moe_call *call, const moe_limit_capacity_args *args,
                          const moe_slots *slots, int32_t *room) {
    moe_sorter sorter;
    int32_t *kept = moe_scratch(call, slots->count, sizeof *kept);
    if (!kept || !moe_sorter_init(&sorter, call, slots->count))
        return false;
    const moe_tensor weights = moe_merge_axes(&args->weights);
    const moe_order order = sort_by_weight(&sorter, &weights, slots, kept);
    for (int64_t rank = 0; rank < order.count; rank++) {
        const int32_t slot = order.slots[rank], id = slots->ids[slot];
        kept[slot] = room[id]-- > 0 ? id : -1;
    }
    moe_write_indices(call->ctx, &args->out, kept, slots->count);
    return true;
}

bool moe_run_limit_capacity(moe_call *call, const moe_limit_capacity_args *args,
                            const moe_slots *slots, int32_t *capacity) {
    if (moe_present(&args->weights))
        return keep_heaviest(call, args, slots, capacity);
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
