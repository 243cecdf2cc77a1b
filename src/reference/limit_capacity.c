#include "reference/elements.h"
#include "reference/reference.h"

bool moe_reference_limit_capacity(moe_call *call, const moe_limit_capacity_args *args,
                                  const moe_slots *slots, int32_t *capacity) {
    (void)call;
    for (int64_t slot = 0; slot < slots->count; slot++) {
        int32_t id = slots->ids[slot];
        bool kept = id != -1 && capacity[id] > 0;
        if (kept)
            capacity[id]--;
        moe_set_index(&args->out, slot, kept ? id : -1);
    }
    return true;
}
