#include "api/api.h"

/* Each output may be the same view as its own input, and the output's check then stands for both.
 */
static bool check_overlap(moe_call *call, const moe_causal_conv_args *args) {
    for (int i = 0; i < call->operand_count; i++)
        if (call->operands[i].tensor == &args->x && moe_same_view(&args->x, &args->out))
            call->operands[i] = call->operands[--call->operand_count];
    return moe_check_overlap(call, &args->state, &args->state_out);
}

static bool check_conv(moe_call *call, const moe_causal_conv_args *args) {
    const int64_t *x = args->x.shape;
    if (!moe_check_input(call, "x", &args->x, MOE_FLOATS) ||
        !moe_check_ndim(call, "x", &args->x, 3, 3, "[B, S, C]") ||
        !moe_check_input(call, "weight", &args->weight, MOE_FLOATS) ||
        !moe_check_ndim(call, "weight", &args->weight, 2, 2, "[C, W]"))
        return false;
    const int64_t width = args->weight.shape[1];
    if (width < 1 || width > MOE_MAX_CONV_WIDTH)
        return MOE_FAIL(call, MOE_ERR_SHAPE, "weight has shape %s, but W must be from 1 to %d",
                        moe_shape_text(&args->weight).chars, MOE_MAX_CONV_WIDTH);
    const int64_t state[] = {x[0], x[2], width - 1};
    return moe_check_shape(call, "weight", &args->weight, MOE_SHAPE(x[2], width)) &&
           moe_check_input(call, "state", &args->state, MOE_FLOATS | MOE_OPTIONAL) &&
           moe_check_shape(call, "state", &args->state, 3, state) &&
           moe_check_output(call, "out", &args->out, MOE_FLOATS) &&
           moe_check_shape(call, "out", &args->out, 3, x) &&
           moe_check_output(call, "state_out", &args->state_out, MOE_FLOATS | MOE_OPTIONAL) &&
           moe_check_shape(call, "state_out", &args->state_out, 3, state) &&
           check_overlap(call, args);
}

static bool has_elements(const moe_tensor *t) {
    return moe_present(t) && moe_element_count(t) > 0;
}

moe_status moe_causal_conv(moe_context *ctx, const moe_causal_conv_args *args) {
    moe_call call;
    if (moe_call_begin(&call, ctx, __func__, args) && check_conv(&call, args) &&
        (has_elements(&args->out) || has_elements(&args->state_out)))
        (ctx->reference ? moe_reference_causal_conv : moe_run_causal_conv)(&call, args);
    return moe_call_end(&call);
}

static bool check_heads(moe_call *call, const moe_delta_rule_args *args) {
    const int64_t *q = args->q.shape, *v = args->v.shape;
    if (!moe_check_input(call, "q", &args->q, MOE_FLOATS) ||
        !moe_check_ndim(call, "q", &args->q, 4, 4, "[B, S, Hk, Dk]") ||
        !moe_check_input(call, "k", &args->k, MOE_FLOATS) ||
        !moe_check_shape(call, "k", &args->k, 4, q) ||
        !moe_check_input(call, "v", &args->v, MOE_FLOATS) ||
        !moe_check_ndim(call, "v", &args->v, 4, 4, "[B, S, H, Dv]") ||
        !moe_check_shape(call, "v", &args->v, MOE_SHAPE(q[0], q[1], v[2], v[3])))
        return false;
    if (q[2] == 0 || v[2] % q[2] != 0)
        return MOE_FAIL(call, MOE_ERR_SHAPE,
                        "v has %" PRId64 " heads, but q has %" PRId64 ", which must divide that",
                        v[2], q[2]);
    if (q[3] == 0)
        return MOE_FAIL(call, MOE_ERR_SHAPE, "q has shape %s, but Dk must be at least 1",
                        moe_shape_text(&args->q).chars);
    return moe_check_limit(call, "q", q[3], MOE_MAX_HEAD_SIZE, "elements in a head") &&
           moe_check_limit(call, "v", v[3], MOE_MAX_HEAD_SIZE, "elements in a head");
}

static bool check_rule(moe_call *call, const moe_delta_rule_args *args) {
    if (!isfinite(args->scale))
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "scale is %g, but must be finite", args->scale);
    if (!check_heads(call, args))
        return false;
    const int64_t *v = args->v.shape, columns = args->q.shape[3];
    const int64_t gate[] = {v[0], v[1], v[2], columns}, state[] = {v[0], v[2], v[3], columns};
    const moe_dtypes states = MOE_ONLY(MOE_F32) | MOE_OPTIONAL;
    return moe_check_input(call, "gate", &args->gate, MOE_FLOATS) &&
           moe_check_shape(call, "gate", &args->gate, args->gate.ndim == 4 ? 4 : 3, gate) &&
           moe_check_input(call, "beta", &args->beta, MOE_FLOATS) &&
           moe_check_shape(call, "beta", &args->beta, 3, v) &&
           moe_check_input(call, "state", &args->state, states) &&
           moe_check_shape(call, "state", &args->state, 4, state) &&
           moe_check_output(call, "out", &args->out, MOE_FLOATS) &&
           moe_check_shape(call, "out", &args->out, 4, v) &&
           moe_check_output(call, "state_out", &args->state_out, states) &&
           moe_check_shape(call, "state_out", &args->state_out, 4, state) &&
           moe_check_overlap(call, &args->state, &args->state_out);
}

moe_status moe_delta_rule(moe_context *ctx, const moe_delta_rule_args *args) {
    moe_call call;
    if (moe_call_begin(&call, ctx, __func__, args) && check_rule(&call, args) &&
        (has_elements(&args->out) || has_elements(&args->state_out))) {
        moe_delta_rule_args filled = *args;
        filled.scale = args->scale != 0 ? args->scale : 1 / sqrtf((float)args->q.shape[3]);
        (ctx->reference ? moe_reference_delta_rule : moe_run_delta_rule)(&call, &filled);
    }
    return moe_call_end(&call);
}
