/* What the ops' entry points share. Each checks its arguments, then hands them to reference/ or
 * to ops/. */
#ifndef MOE_API_API_H
#define MOE_API_API_H

#include "core/check.h"
#include "core/indices.h"
#include "ops/ops.h"
#include "reference/reference.h"

/* That a tensor of ids is within the limit on slots. */
static inline bool moe_check_slots(moe_call *call, const char *name, const moe_tensor *ids) {
    return moe_check_limit(call, name, moe_element_count(ids), MOE_MAX_SLOTS, "slots");
}

/* That a tensor is absent, or [E] within the limit on experts. */
static inline bool moe_check_per_expert(moe_call *call, const char *name, const moe_tensor *t) {
    return !moe_present(t) ||
           (moe_check_ndim(call, name, t, 1, 1, "[E]") &&
            moe_check_limit(call, name, t->shape[0], MOE_MAX_EXPERTS, "experts"));
}

/* That an output of ids can hold those of so many experts. */
static inline bool moe_check_ids_fit(moe_call *call, const char *name, const moe_tensor *out,
                                     int64_t experts) {
    return out->dtype != MOE_I16 || experts <= INT16_MAX + 1 ||
           MOE_FAIL(call, MOE_ERR_DTYPE, "%s is I16, but there are %" PRId64 " experts", name,
                    experts);
}

/* Checks the ids' values, and fills in slots->ids and slots->count. */
static inline bool moe_read_slots(moe_call *call, const char *name, const moe_tensor *ids,
                                  moe_index_rule rule, moe_slots *slots) {
    slots->count = moe_element_count(ids);
    slots->ids = moe_read_indices32(call, name, ids, rule);
    return slots->ids != NULL;
}

#endif
