/* A counting sort, straight into `pos`, from the histogram that checked cum_count. */
#include "ops/dispatch/histogram.h"
#include "ops/ops.h"
#include "runtime/parallel.h"

typedef struct place_job {
    const moe_histogram *ranks; /* of each part's next slot of each expert */
    const moe_tensor *pos;
    int64_t placed;
} place_job;

MOE_INLINE void place_part(const place_job *job, int64_t part, moe_dtype dtype) {
    const int32_t *ids = job->ranks->slots->ids;
    int32_t *ranks = moe_counts_of_part(job->ranks, part);
    void *pos = job->pos->data;
    int64_t stride = job->pos->strides[0];
    moe_range slots = moe_split(job->ranks->slots->count, job->ranks->parts, part);
    for (int64_t slot = slots.begin; slot < slots.end; slot++)
        if (ids[slot] >= 0) {
            /* There are more streams of stores than the CPU can follow by itself. */
            int64_t at = ranks[ids[slot]]++ * stride;
            __builtin_prefetch(moe_hint_address(pos, at * moe_element_size(dtype) + MOE_CACHE_LINE),
                               1);
            moe_store_index(dtype, pos, at, slot);
        }
    moe_range tail = moe_split(job->pos->shape[0] - job->placed, job->ranks->parts, part);
    for (int64_t i = tail.begin; i < tail.end; i++)
        moe_store_index(dtype, pos, (job->placed + i) * stride, -1);
}

static void place_task(void *data, int64_t part, int32_t worker) {
    (void)worker;
    const place_job *job = data;
    if (job->pos->dtype == MOE_I32)
        place_part(job, part, MOE_I32);
    else
        place_part(job, part, MOE_I64);
}

bool moe_run_assign_pos(moe_call *call, const moe_assign_pos_args *args,
                        const moe_histogram *histogram) {
    place_job job = {histogram, &args->pos,
                     moe_counts_to_ranks(moe_counts_of_part(histogram, 0), histogram->parts,
                                         histogram->stride, args->cum_count.shape[0])};
    moe_parallel_for(call->ctx, histogram->parts, place_task, &job);
    return true;
}
