/* For weights in a mapped file that is larger than memory. */
#include "ops/matmul/schedule.h"

/* Not for a tensor whose rows lie so far apart that most of what is between is something else. */
static void ask_for(const moe_projection *weight, int64_t expert) {
    const moe_matrix matrix = moe_expert_matrix(weight, expert);
    const int64_t most = moe_saturating_mul(matrix.n * matrix.k, 2 * sizeof(float));
    for (int part = 0; part < MOE_PART_COUNT; part++)
        if (matrix.parts[part].dtype != MOE_NONE && weight->expert_span[part] <= most)
            moe_ask_for_pages(matrix.parts[part].data, weight->expert_span[part]);
}

static const void *data_of(const moe_segment *segment, int projection) {
    const moe_projection *weight = &segment->projections[projection];
    return moe_hint_address(weight->first.parts[MOE_PART_DATA].data,
                            segment->expert * weight->expert_bytes[MOE_PART_DATA]);
}

static void swap(moe_segment *a, moe_segment *b) {
    const moe_segment held = *a;
    *a = *b;
    *b = held;
}

void moe_fetch_weights(moe_schedule *schedule, moe_paging *paging, int first, int last) {
    moe_segment *segments = schedule->segments;
    const int64_t count = schedule->segment_count;
    bool mapped = false;
    for (int64_t s = 0; s < count; s++)
        mapped |= segments[s].projections[first].layout < MOE_LAYOUT_PACKED;
    if (!mapped || !moe_is_paging(paging))
        return;
    for (int64_t s = 0, ready = 0; s < count; s++)
        if (moe_is_resident(data_of(&segments[s], first)))
            swap(&segments[ready++], &segments[s]);
    for (int p = first; p <= last; p++)
        for (int64_t s = 0; s < count; s++) {
            const void *data = data_of(&segments[s], p);
            if ((s == 0 || data != data_of(&segments[s - 1], p)) &&
                (p == first || data != data_of(&segments[s], p - 1)))
                ask_for(&segments[s].projections[p], segments[s].expert);
        }
}

void moe_restore_order(moe_schedule *schedule) {
    moe_segment *segments = schedule->segments;
    for (int64_t s = 1; s < schedule->segment_count; s++)
        for (int64_t i = s; i > 0 && segments[i - 1].first_row > segments[i].first_row; i--)
            swap(&segments[i - 1], &segments[i]);
}
