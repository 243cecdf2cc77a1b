#include "api/weight.h"

static bool check_routed(moe_call *call, const moe_project_args *args, int64_t n, int64_t k) {
    const moe_tensor *x = &args->x, *ids = &args->expert_ids;
    if (!moe_check_ndim(call, "x", x, 2, 3, "[T, K] or [T, k, K]") ||
        !moe_check_ndim(call, "expert_ids", ids, 2, 2, "[T, k]"))
        return false;
    int64_t tokens = x->shape[0], top_k = ids->shape[1];
    return moe_check_shape(call, "expert_ids", ids, MOE_SHAPE(tokens, top_k)) &&
           moe_check_slots(call, "expert_ids", ids) &&
           (x->ndim == 2 || moe_check_shape(call, "x", x, MOE_SHAPE(tokens, top_k, k))) &&
           moe_check_shape(call, "out", &args->out, MOE_SHAPE(tokens, top_k, n));
}

static bool check_unrouted(moe_call *call, const moe_project_args *args,
                           const moe_projection *weight) {
    if (weight->experts != 1)
        return MOE_FAIL(call, MOE_ERR_ARGUMENT,
                        "expert_ids is required, since weight has %" PRId64 " experts",
                        weight->experts);
    return moe_check_ndim(call, "x", &args->x, 2, 2, "[T, K] without expert_ids") &&
           moe_check_limit(call, "x", args->x.shape[0], MOE_MAX_SLOTS, "rows") &&
           moe_check_shape(call, "out", &args->out, MOE_SHAPE(args->x.shape[0], weight->first.n));
}

static bool check(moe_call *call, const moe_project_args *args, moe_projection *weight,
                  moe_slots *slots) {
    const moe_tensor *x = &args->x, *ids = &args->expert_ids;
    if (!moe_check_weight(call, "weight.", &args->weight, MOE_WEIGHT_APPLIED, weight) ||
        !moe_check_precision(call, args->precision) || !moe_check_input(call, "x", x, MOE_FLOATS) ||
        !moe_check_input(call, "expert_ids", ids, MOE_EXPERT_IDS | MOE_OPTIONAL) ||
        !moe_check_output(call, "out", &args->out, MOE_FLOATS))
        return false;
    if (x->ndim > 0 && x->shape[x->ndim - 1] != weight->first.k)
        return MOE_FAIL(call, MOE_ERR_SHAPE, "x has shape %s, but weight has %" PRId64 " inputs",
                        moe_shape_text(x).chars, weight->first.k);
    if (!moe_present(ids)) {
        *slots = (moe_slots){.count = x->shape[0], .top_k = 1};
        return check_unrouted(call, args, weight) && moe_check_overlap(call, NULL, NULL);
    }
    slots->top_k = ids->shape[1];
    return check_routed(call, args, weight->first.n, weight->first.k) &&
           moe_check_overlap(call, NULL, NULL) &&
           moe_read_slots(call, "expert_ids", ids,
                          moe_ids_into("weight", weight->experts, "experts"), slots);
}

moe_status moe_project(moe_context *ctx, const moe_project_args *args) {
    moe_call call;
    moe_projection weight;
    moe_slots slots;
    if (moe_call_begin(&call, ctx, __func__, args) && check(&call, args, &weight, &slots) &&
        moe_element_count(&args->out) > 0)
        (ctx->reference ? moe_reference_project : moe_run_project)(&call, args, &weight, &slots);
    return moe_call_end(&call);
}
