#include "api/api.h"

static bool check(moe_call *call, const moe_limit_capacity_args *args, moe_slots *slots) {
    const moe_tensor *ids = &args->expert_ids;
    return moe_check_input(call, "expert_ids", ids, MOE_EXPERT_IDS) &&
           moe_check_slots(call, "expert_ids", ids) &&
           moe_check_input(call, "capacity", &args->capacity, MOE_INDICES) &&
           moe_check_per_expert(call, "capacity", &args->capacity) &&
           moe_check_input(call, "weights", &args->weights, MOE_FLOATS | MOE_OPTIONAL) &&
           moe_check_shape(call, "weights", &args->weights, ids->ndim, ids->shape) &&
           moe_check_output(call, "out", &args->out, MOE_EXPERT_IDS) &&
           moe_check_ids_fit(call, "out", &args->out, args->capacity.shape[0]) &&
           moe_check_shape(call, "out", &args->out, ids->ndim, ids->shape) &&
           moe_check_overlap(call, ids, &args->out) &&
           moe_read_slots(call, "expert_ids", ids,
                          moe_ids_into("capacity", args->capacity.shape[0], "experts"), slots);
}

moe_status moe_limit_capacity(moe_context *ctx, const moe_limit_capacity_args *args) {
    moe_call call;
    moe_slots slots = {0};
    if (moe_call_begin(&call, ctx, __func__, args) && check(&call, args, &slots)) {
        int32_t *capacity = moe_read_indices32(&call, "capacity", &args->capacity,
                                               (moe_index_rule){.most = INT64_MAX});
        if (capacity)
            (ctx->reference ? moe_reference_limit_capacity
                            : moe_run_limit_capacity)(&call, args, &slots, capacity);
    }
    return moe_call_end(&call);
}
