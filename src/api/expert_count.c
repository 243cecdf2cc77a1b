#include "api/api.h"

static bool check(moe_call *call, const moe_expert_count_args *args, moe_slots *slots) {
    const moe_tensor *counts = &args->counts;
    return moe_check_input(call, "expert_ids", &args->expert_ids, MOE_EXPERT_IDS) &&
           moe_check_slots(call, "expert_ids", &args->expert_ids) &&
           moe_check_output(call, "counts", counts, MOE_INDICES) &&
           moe_check_per_expert(call, "counts", counts) &&
           moe_check_output(call, "cum_count", &args->cum_count, MOE_INDICES | MOE_OPTIONAL) &&
           moe_check_shape(call, "cum_count", &args->cum_count, 1, counts->shape) &&
           moe_check_overlap(call, NULL, NULL) &&
           moe_read_slots(call, "expert_ids", &args->expert_ids,
                          moe_ids_into("counts", counts->shape[0], "experts"), slots);
}

static void run(moe_call *call, const moe_expert_count_args *args, const moe_slots *slots) {
    int64_t experts = args->counts.shape[0];
    int32_t *counts =
        (call->ctx->reference ? moe_reference_count : moe_run_count)(call, slots, experts);
    if (!counts)
        return;
    moe_write_indices(call->ctx, &args->counts, counts, experts);
    if (!moe_present(&args->cum_count))
        return;
    for (int64_t expert = 1; expert < experts; expert++)
        counts[expert] += counts[expert - 1];
    moe_write_indices(call->ctx, &args->cum_count, counts, experts);
}

moe_status moe_expert_count(moe_context *ctx, const moe_expert_count_args *args) {
    moe_call call;
    moe_slots slots = {0};
    if (moe_call_begin(&call, ctx, __func__, args) && check(&call, args, &slots))
        run(&call, args, &slots);
    return moe_call_end(&call);
}
