#include "reference/reference.h"

int32_t *moe_reference_count(moe_call *call, const moe_slots *slots, int64_t experts) {
    int32_t *counts = moe_scratch(call, experts, sizeof *counts);
    if (!counts)
        return NULL;
    for (int64_t expert = 0; expert < experts; expert++)
        counts[expert] = 0;
    for (int64_t slot = 0; slot < slots->count; slot++)
        if (slots->ids[slot] != -1)
            counts[slots->ids[slot]]++;
    return counts;
}
