#include "ops/dispatch/histogram.h"

#include "runtime/parallel.h"

static void count_task(void *data, int64_t part, int32_t worker) {
    (void)worker;
    const moe_histogram *histogram = data;
    const int32_t *ids = histogram->slots->ids;
    int32_t *counts = moe_counts_of_part(histogram, part);
    moe_range range = moe_split(histogram->slots->count, histogram->parts, part);
    memset(counts - 1, 0, (size_t)histogram->stride * sizeof *counts);
    int64_t slot = range.begin;
    for (; slot + 4 <= range.end; slot += 4) {
        int32_t a = ids[slot], b = ids[slot + 1], c = ids[slot + 2], d = ids[slot + 3];
        counts[a]++, counts[b]++, counts[c]++, counts[d]++;
    }
    for (; slot < range.end; slot++)
        counts[ids[slot]]++;
}

bool moe_count_parts(moe_histogram *histogram, moe_call *call, const moe_slots *slots,
                     int64_t experts) {
    int64_t stride = moe_round_up(experts + 1, MOE_CACHE_LINE / sizeof(int32_t));
    /* A part needs more slots than its table has entries, or tables would be most of the work. */
    int64_t most = moe_clamp(slots->count / stride, 1, call->ctx->threads);
    int64_t parts = moe_min(moe_task_count(call->ctx, slots->count, 8), most);
    *histogram =
        (moe_histogram){slots, moe_scratch(call, parts * stride, sizeof(int32_t)), parts, stride};
    if (histogram->tables)
        moe_parallel_for(call->ctx, parts, count_task, histogram);
    return histogram->tables != NULL;
}

int64_t moe_counts_to_ranks(int32_t *tables, int64_t parts, int64_t stride, int64_t width) {
    int32_t rank = 0;
    for (int64_t value = 0; value < width; value++)
        for (int64_t part = 0; part < parts; part++) {
            int32_t *entry = &tables[part * stride + value], count = *entry;
            *entry = rank;
            rank += count;
        }
    return rank;
}
