#include "ops/attention/kv_places.h"

static void place_sequence(const moe_kv_plan *plan, int64_t b, int64_t *places) {
    int64_t steps = plan->steps, rows = plan->page_rows;
    if (!plan->by_block) {
        const int64_t *index = plan->index + b * steps;
        int64_t base = plan->paged ? 0 : b * rows;
        for (int64_t s = 0; s < steps; s++)
            places[s] = index[s] < 0 ? -1 : base + index[s];
        return;
    }
    const int64_t *index = plan->index + b * moe_ceil_div(steps, rows);
    for (int64_t first = 0; first < steps; first += rows, index++)
        for (int64_t row = 0; row < moe_min(rows, steps - first); row++)
            places[first + row] = *index < 0 ? -1 : *index / rows * rows + row;
}

static bool ascending(const int64_t *places, int64_t count) {
    int64_t highest = -1;
    for (int64_t i = 0; i < count; i++) {
        if (places[i] >= 0 && places[i] <= highest)
            return false;
        highest = moe_max(highest, places[i]);
    }
    return true;
}

/* With one multiplication alone, places at some even spacings would all fall together. */
static uint64_t scramble(uint64_t value) {
    const uint64_t golden = 0x9e3779b97f4a7c15;
    value *= golden;
    return (value ^ value >> 32) * golden;
}

/* Goes from the last token to the first, with a hash set of the places taken so far. Its size
 * follows the tokens, since a cache may have billions of places. */
static bool skip_overwritten(moe_call *call, int64_t *places, int64_t count) {
    int bits = 64 - __builtin_clzll((uint64_t)(4 * count - 1));
    uint64_t size = (uint64_t)1 << bits;
    int32_t *owners = moe_workspace(call, (int64_t)size, sizeof *owners);
    if (!owners)
        return false;
    memset(owners, -1, size * sizeof *owners);
    for (int64_t token = count - 1; token >= 0; token--) {
        if (places[token] < 0)
            continue;
        uint64_t i = scramble((uint64_t)places[token]) >> (64 - bits);
        while (owners[i] >= 0 && places[owners[i]] != places[token])
            i = (i + 1) & (size - 1);
        if (owners[i] >= 0)
            places[token] = -1;
        else
            owners[i] = (int32_t)token;
    }
    return true;
}

const int64_t *moe_kv_places(moe_call *call, const moe_kv_plan *plan, bool distinct) {
    int64_t tokens = plan->batch * plan->steps;
    int64_t *places = moe_scratch(call, tokens, sizeof *places);
    if (!places)
        return NULL;
    if (!plan->index)
        return memset(places, -1, (size_t)tokens * sizeof *places);
    for (int64_t b = 0; b < plan->batch; b++)
        place_sequence(plan, b, places + b * plan->steps);
    if (distinct && !ascending(places, tokens) && !skip_overwritten(call, places, tokens))
        return NULL;
    return places;
}
