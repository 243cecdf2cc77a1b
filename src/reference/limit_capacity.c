#include <stdlib.h>

#include "reference/elements.h"
#include "reference/reference.h"

typedef struct entry {
    double weight;
    int64_t slot;
} entry;

static int heaviest_first(const void *left, const void *right) {
    const entry *a = left, *b = right;
    if (!isnan(a->weight) != !isnan(b->weight))
        return isnan(a->weight) ? 1 : -1;
    if (a->weight < b->weight || a->weight > b->weight)
        return a->weight < b->weight ? 1 : -1;
    return (a->slot > b->slot) - (a->slot < b->slot);
}

bool moe_reference_limit_capacity(moe_call *call, const moe_limit_capacity_args *args,
                                  const moe_slots *slots, int32_t *capacity) {
    entry *order = moe_scratch(call, slots->count, sizeof *order);
    if (!order)
        return false;
    const bool weighted = moe_present(&args->weights);
    for (int64_t slot = 0; slot < slots->count; slot++)
        order[slot] = (entry){weighted ? moe_get_real(&args->weights, slot) : 1, slot};
    qsort(order, (size_t)slots->count, sizeof *order, heaviest_first);
    for (int64_t rank = 0; rank < slots->count; rank++) {
        int32_t id = slots->ids[order[rank].slot];
        bool kept = id != -1 && capacity[id] > 0;
        if (kept)
            capacity[id]--;
        moe_set_index(&args->out, order[rank].slot, kept ? id : -1);
    }
    return true;
}
