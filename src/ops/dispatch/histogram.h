/* How many slots name each expert, counted apart for consecutive parts of the slots. */
#ifndef MOE_OPS_DISPATCH_HISTOGRAM_H
#define MOE_OPS_DISPATCH_HISTOGRAM_H

#include "core/call.h"
#include "plans/slots.h"

typedef struct moe_histogram {
    const moe_slots *slots;
    int32_t *tables;
    int64_t parts, stride;
} moe_histogram;

/* Part i is moe_split(slots->count, parts, i). */
bool moe_count_parts(moe_histogram *histogram, moe_call *call, const moe_slots *slots,
                     int64_t experts);

/* Indexed by id, from -1 up. */
static inline int32_t *moe_counts_of_part(const moe_histogram *histogram, int64_t part) {
    return histogram->tables + part * histogram->stride + 1;
}

/* Turns each part's count of each of `width` values into the rank, in a stable sort, of the first
 * of those. Returns the total. */
int64_t moe_counts_to_ranks(int32_t *tables, int64_t parts, int64_t stride, int64_t width);

#endif
