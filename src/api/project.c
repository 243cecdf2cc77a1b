#include "api/weight/weight.h"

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

static bool check_inputs(moe_call *call, const moe_tensor *x, const char *name,
                         const moe_projection *weight) {
    return x->ndim == 0 || x->shape[x->ndim - 1] == weight->first.k ||
           MOE_FAIL(call, MOE_ERR_SHAPE, "x has shape %s, but %s has %" PRId64 " inputs",
                    moe_shape_text(x).chars, name, weight->first.k);
}

static bool check(moe_call *call, const moe_project_args *args, moe_projection *weight,
                  moe_slots *slots) {
    const moe_tensor *x = &args->x, *ids = &args->expert_ids;
    if (!moe_check_weight(call, "weight.", &args->weight, MOE_WEIGHT_APPLIED, weight) ||
        !moe_check_precision(call, args->precision) || !moe_check_input(call, "x", x, MOE_FLOATS) ||
        !moe_check_input(call, "expert_ids", ids, MOE_EXPERT_IDS | MOE_OPTIONAL) ||
        !moe_check_output(call, "out", &args->out, MOE_FLOATS) ||
        !check_inputs(call, x, "weight", weight))
        return false;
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

#define NAMES(i)                                                                                   \
    { "weights[" #i "]", "weights[" #i "].", "outs[" #i "]" }
static const struct {
    const char *weight, *scope, *out;
} names[MOE_MAX_PROJECTIONS] = {NAMES(0), NAMES(1), NAMES(2), NAMES(3),
                                NAMES(4), NAMES(5), NAMES(6), NAMES(7)};

/* A call has room for the tensors of one weight at a time. */
static bool check_one_of(moe_call *call, const moe_project_each_args *args, int32_t i,
                         moe_projection *weight) {
    const int operands = call->operand_count;
    if (!moe_check_weight(call, names[i].scope, &args->weights[i], MOE_WEIGHT_APPLIED, weight) ||
        !check_inputs(call, &args->x, names[i].weight, weight) ||
        !moe_check_shape(call, names[i].out, &args->outs[i],
                         MOE_SHAPE(args->x.shape[0], weight->first.n)) ||
        !moe_check_overlap(call, NULL, NULL))
        return false;
    call->operand_count = operands;
    return weight->experts == 1 ||
           MOE_FAIL(call, MOE_ERR_SHAPE, "%s has %" PRId64 " experts, but must have one",
                    names[i].weight, weight->experts);
}

static bool check_each(moe_call *call, const moe_project_each_args *args, moe_projection *weights) {
    if (!moe_check_range(call, "count", args->count, 1, MOE_MAX_PROJECTIONS))
        return false;
    if (!args->weights || !args->outs)
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "%s is required", args->outs ? "weights" : "outs");
    bool valid = moe_check_precision(call, args->precision) &&
                 moe_check_input(call, "x", &args->x, MOE_FLOATS) &&
                 moe_check_ndim(call, "x", &args->x, 2, 2, "[T, K]") &&
                 moe_check_limit(call, "x", args->x.shape[0], MOE_MAX_SLOTS, "rows");
    for (int32_t i = 0; valid && i < args->count; i++)
        valid = moe_check_output(call, names[i].out, &args->outs[i], MOE_FLOATS);
    for (int32_t i = 0; valid && i < args->count; i++)
        valid = check_one_of(call, args, i, &weights[i]);
    return valid;
}

/* x is encoded once, so that can include a rotation only if all have it. */
static void share_rotation(moe_projection *weights, int32_t count) {
    const moe_rotation wanted = moe_rotation_of(&weights->first);
    bool shared = weights->rotated_ahead;
    for (int32_t i = 1; shared && i < count; i++) {
        const moe_rotation own = moe_rotation_of(&weights[i].first);
        shared = moe_same_rotation(&own, &wanted, weights->first.k);
    }
    for (int32_t i = 0; i < count; i++)
        weights[i].rotated_ahead = shared;
}

moe_status moe_project_each(moe_context *ctx, const moe_project_each_args *args) {
    moe_call call;
    moe_projection weights[MOE_MAX_PROJECTIONS];
    weights[0] = (moe_projection){0};
    if (moe_call_begin(&call, ctx, __func__, args) && check_each(&call, args, weights) &&
        args->x.shape[0] > 0) {
        share_rotation(weights, args->count);
        (ctx->reference ? moe_reference_project_each : moe_run_project_each)(&call, args, weights);
    }
    return moe_call_end(&call);
}
