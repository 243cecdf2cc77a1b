#include "plans/scatter.h"
#include "reference/elements.h"
#include "reference/reference.h"

static bool is_true(const moe_tensor *mask, int64_t position) {
    return *(const uint8_t *)moe_element(mask, position) != 0;
}

bool moe_reference_masked_scatter(moe_call *call, const moe_scatter_plan *plan) {
    int64_t count = moe_element_count(&plan->out), selected = 0;
    for (int64_t i = 0; i < count; i++)
        selected += is_true(&plan->mask, i);
    if (!moe_check_enough_values(call, plan, selected))
        return false;
    for (int64_t i = 0, next = 0; i < count; i++) {
        /* Another thread may have added to the mask since it was counted. */
        bool takes = is_true(&plan->mask, i) && next < selected;
        memmove(moe_element(&plan->out, i),
                takes ? moe_element(&plan->values, next++) : moe_element(&plan->x, i),
                (size_t)moe_element_size(plan->out.dtype));
    }
    return true;
}
