/* The stable sort of slots by id. Id -1 is left out. Time and memory follow the number of slots,
 * not the size of the ids. */
#ifndef MOE_OPS_DISPATCH_SORT_H
#define MOE_OPS_DISPATCH_SORT_H

#include "core/call.h"

typedef struct moe_sorter {
    const moe_context *ctx;
    int32_t *orders[2], *tables;
} moe_sorter;

/* The int32_t of scratch that moe_sorter_init takes. */
int64_t moe_sorter_words(const moe_context *ctx, int64_t capacity);

/* Takes the scratch to sort up to `capacity` slots, any number of times. */
bool moe_sorter_init(moe_sorter *sorter, moe_call *call, int64_t capacity);

typedef struct moe_order {
    const int32_t *slots; /* in the sorter's scratch, until it sorts again */
    int64_t count;
} moe_order;

/* Sorts slots 0 to count - 1, whose ids are at most `largest`. */
moe_order moe_sort_slots(const moe_sorter *sorter, const int32_t *ids, int64_t count,
                         int64_t largest);

/* How many of the sorted slots from `row` on have the id of that one. */
static inline int64_t moe_count_alike(moe_order order, const int32_t *ids, int64_t row) {
    int64_t end = row + 1;
    while (end < order.count && ids[order.slots[end]] == ids[order.slots[row]])
        end++;
    return end - row;
}

/* Sorts the latest result again, by keys (indexed by slot) that outrank the earlier ones. */
moe_order moe_sort_again(const moe_sorter *sorter, const int32_t *keys, moe_order order,
                         int64_t largest);

#endif
