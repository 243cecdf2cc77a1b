/* A radix sort, least significant digit first; up to 2048 experts take one pass. */
#include "ops/dispatch/sort.h"

#include "ops/dispatch/histogram.h"
#include "runtime/parallel.h"

#define DIGIT_BITS 11
#define TABLE_SIZE (1 << DIGIT_BITS)
#define INSERTION_LIMIT 32

static int64_t part_count(const moe_context *ctx, int64_t count) {
    return moe_min(moe_task_count(ctx, count, 8), ctx->threads);
}

int64_t moe_sorter_words(const moe_context *ctx, int64_t capacity) {
    return 2 * capacity + (capacity > INSERTION_LIMIT ? part_count(ctx, capacity) * TABLE_SIZE : 0);
}

bool moe_sorter_init(moe_sorter *sorter, moe_call *call, int64_t capacity) {
    int64_t words = moe_sorter_words(call->ctx, capacity), tables = words - 2 * capacity;
    int32_t *memory = moe_scratch(call, words, sizeof(int32_t));
    if (!memory)
        return false;
    *sorter = (moe_sorter){call->ctx, {memory + tables, memory + tables + capacity}, memory};
    return true;
}

typedef struct pass {
    const int32_t *keys;
    const int32_t *from; /* NULL: the slots in their own order */
    int32_t *to, *tables;
    int64_t count, parts;
    int shift;
    int32_t mask;
} pass;

MOE_INLINE void walk_part(const pass *job, int64_t part, const int32_t *from, bool place) {
    const int32_t *keys = job->keys;
    int32_t *table = job->tables + part * TABLE_SIZE, *to = job->to;
    int shift = job->shift;
    int32_t mask = job->mask;
    moe_range range = moe_split(job->count, job->parts, part);
    for (int64_t i = range.begin; i < range.end; i++) {
        int32_t slot = from ? from[i] : (int32_t)i, key = keys[slot];
        if (key < 0)
            continue;
        int32_t rank = table[key >> shift & mask]++;
        if (place)
            to[rank] = slot;
    }
}

static void count_task(void *data, int64_t part, int32_t worker) {
    (void)worker;
    const pass *job = data;
    memset(job->tables + part * TABLE_SIZE, 0, (size_t)(job->mask + 1) * sizeof(int32_t));
    if (job->from)
        walk_part(job, part, job->from, false);
    else
        walk_part(job, part, NULL, false);
}

static void place_task(void *data, int64_t part, int32_t worker) {
    (void)worker;
    const pass *job = data;
    if (job->from)
        walk_part(job, part, job->from, true);
    else
        walk_part(job, part, NULL, true);
}

static moe_order insertion_sort(int32_t *to, const int32_t *keys, moe_order order) {
    int64_t kept = 0;
    for (int64_t i = 0; i < order.count; i++) {
        int32_t slot = order.slots ? order.slots[i] : (int32_t)i;
        if (keys[slot] < 0)
            continue;
        int64_t place = kept++;
        for (; place > 0 && keys[to[place - 1]] > keys[slot]; place--)
            to[place] = to[place - 1];
        to[place] = slot;
    }
    return (moe_order){to, kept};
}

static int32_t *spare_order(const moe_sorter *sorter, moe_order order) {
    return sorter->orders[order.slots == sorter->orders[0]];
}

moe_order moe_sort_again(const moe_sorter *sorter, const int32_t *keys, moe_order order,
                         int64_t largest) {
    if (order.count <= INSERTION_LIMIT)
        return insertion_sort(spare_order(sorter, order), keys, order);
    int bits = 64 - __builtin_clzll((uint64_t)moe_max(largest, 1));
    for (int shift = 0; shift < bits; shift += DIGIT_BITS) {
        pass job = {
            .keys = keys,
            .from = order.slots,
            .to = spare_order(sorter, order),
            .tables = sorter->tables,
            .count = order.count,
            .parts = part_count(sorter->ctx, order.count),
            .shift = shift,
            .mask = (1 << moe_min(bits - shift, DIGIT_BITS)) - 1,
        };
        moe_parallel_for(sorter->ctx, job.parts, count_task, &job);
        order = (moe_order){job.to,
                            moe_counts_to_ranks(job.tables, job.parts, TABLE_SIZE, job.mask + 1)};
        moe_parallel_for(sorter->ctx, job.parts, place_task, &job);
    }
    return order;
}

moe_order moe_sort_slots(const moe_sorter *sorter, const int32_t *ids, int64_t count,
                         int64_t largest) {
    return moe_sort_again(sorter, ids, (moe_order){NULL, count}, largest);
}
