#include "ops/dispatch/histogram.h"
#include "ops/ops.h"

int32_t *moe_run_count(moe_call *call, const moe_slots *slots, int64_t experts) {
    moe_histogram histogram;
    if (!moe_count_parts(&histogram, call, slots, experts))
        return NULL;
    int32_t *counts = moe_counts_of_part(&histogram, 0);
    for (int64_t part = 1; part < histogram.parts; part++)
        for (int64_t expert = 0; expert < experts; expert++)
            counts[expert] += moe_counts_of_part(&histogram, part)[expert];
    return counts;
}
