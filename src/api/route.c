#include "api/api.h"

static bool check_tensors(moe_call *call, const moe_route_args *args) {
    const moe_tensor *logits = &args->logits, *ids = &args->expert_ids;
    return moe_check_input(call, "logits", logits, MOE_FLOATS) &&
           moe_check_ndim(call, "logits", logits, 2, 2, "[T, E]") &&
           moe_check_limit(call, "logits", logits->shape[1], MOE_MAX_EXPERTS, "experts") &&
           moe_check_input(call, "bias", &args->bias, MOE_FLOATS | MOE_OPTIONAL) &&
           moe_check_vector(call, "bias", &args->bias, logits->shape[1]) &&
           moe_check_output(call, "expert_ids", ids, MOE_EXPERT_IDS) &&
           moe_check_ids_fit(call, "expert_ids", ids, logits->shape[1]) &&
           moe_check_ndim(call, "expert_ids", ids, 2, 2, "[T, k]") &&
           moe_check_shape(call, "expert_ids", ids, MOE_SHAPE(logits->shape[0], ids->shape[1])) &&
           moe_check_slots(call, "expert_ids", ids) &&
           moe_check_output(call, "weights", &args->weights, MOE_FLOATS) &&
           moe_check_shape(call, "weights", &args->weights, 2, ids->shape);
}

/* Models without groups have configurations that say one group, of which one is kept. */
static bool check_groups(moe_call *call, const moe_route_args *args) {
    int64_t experts = args->logits.shape[1], k = args->expert_ids.shape[1];
    int64_t groups = moe_max(args->groups, 1), size = experts / groups;
    bool grouped = groups > 1;
    if (!moe_check_range(call, "groups", args->groups, 0, MOE_MAX_EXPERTS))
        return false;
    if (experts % groups != 0)
        return MOE_FAIL(call, MOE_ERR_SHAPE,
                        "logits has %" PRId64 " experts, but groups is %d, which must divide that",
                        experts, args->groups);
    if (!moe_check_range(call, "top_groups", args->top_groups, grouped, groups) ||
        !moe_check_range(call, "group_top", args->group_top, 0, grouped ? size : MOE_MAX_EXPERTS))
        return false;
    int64_t left = grouped ? args->top_groups * size : experts;
    return k <= left || MOE_FAIL(call, MOE_ERR_SHAPE,
                                 "expert_ids has k = %" PRId64 ", but %s %" PRId64 " experts", k,
                                 grouped ? "top_groups leaves" : "logits has", left);
}

static bool check(moe_call *call, const moe_route_args *args) {
    if (!isfinite(args->scale))
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "scale is %g, but must be finite", args->scale);
    return moe_check_enum(call, "score", (int)args->score, MOE_SCORE_SQRTSOFTPLUS + 1,
                          "moe_score") &&
           check_tensors(call, args) && check_groups(call, args) &&
           moe_check_overlap(call, NULL, NULL);
}

moe_status moe_route(moe_context *ctx, const moe_route_args *args) {
    moe_call call;
    if (moe_call_begin(&call, ctx, __func__, args) && check(&call, args) &&
        moe_element_count(&args->expert_ids) > 0) {
        moe_route_args filled = *args;
        filled.group_top = args->group_top ? args->group_top : 1;
        filled.scale = args->scale != 0 ? args->scale : 1;
        (ctx->reference ? moe_reference_route : moe_run_route)(&call, &filled);
    }
    return moe_call_end(&call);
}
