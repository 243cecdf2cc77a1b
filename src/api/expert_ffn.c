#include "api/weight/experts.h"

static bool check_ascending(moe_call *call, const int32_t *cum_count, int64_t experts) {
    for (int64_t e = 1; e < experts; e++)
        if (cum_count[e] < cum_count[e - 1])
            return MOE_FAIL(call, MOE_ERR_INDEX,
                            "cum_count[%" PRId64 "] is %d, but must be at least the %d before it",
                            e, cum_count[e], cum_count[e - 1]);
    return true;
}

static bool check(moe_call *call, const moe_expert_ffn_args *args, moe_row_groups *groups) {
    const moe_tensor *x = &args->x;
    bool padded = moe_present(&args->counts);
    if (padded == moe_present(&args->cum_count))
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "%s",
                        padded ? "cum_count and counts are both set, but only one may be"
                               : "cum_count or counts is required");
    const char *name = padded ? "counts" : "cum_count";
    const moe_tensor *values = padded ? &args->counts : &args->cum_count;
    if (!moe_check_expert_call(call, args->experts, args->precision, x, padded ? 3 : 2,
                               padded ? "[E, capacity, H] with counts" : "[R, H] with cum_count",
                               &args->out))
        return false;
    int64_t experts = args->experts->count, capacity = x->shape[padded];
    *groups = (moe_row_groups){NULL, padded, capacity, padded ? x->shape[0] * capacity : capacity};
    if ((padded && !moe_check_shape(call, "x", x, MOE_SHAPE(experts, capacity, x->shape[2]))) ||
        !moe_check_limit(call, "x", groups->rows, MOE_MAX_SLOTS, "rows") ||
        !moe_check_input(call, name, values, MOE_INDICES) ||
        !moe_check_shape(call, name, values, 1, &experts) ||
        !moe_check_weights_apart(call, args->experts) || !moe_check_overlap(call, NULL, NULL))
        return false;
    groups->values = moe_read_indices32(
        call, name, values, moe_counts_of("x", capacity, padded ? "rows an expert" : "rows"));
    return groups->values && (padded || check_ascending(call, groups->values, experts));
}

static void check_and_run(moe_call *call, const moe_expert_ffn_args *args) {
    moe_row_groups groups;
    if (check(call, args, &groups) && moe_element_count(&args->out) > 0)
        (call->ctx->reference ? moe_reference_expert_ffn : moe_run_expert_ffn)(call, args, &groups);
}

moe_status moe_expert_ffn(moe_context *ctx, const moe_expert_ffn_args *args) {
    moe_call call;
    if (moe_call_begin(&call, ctx, __func__, args))
        check_and_run(&call, args);
    return moe_call_end(&call);
}

static bool check_wint2(moe_call *call, const char *name, moe_format format, bool packed) {
    const char *format_name = moe_format_name(format);
    return !format_name || format == MOE_FORMAT_WINT2 || format == MOE_FORMAT_WINT2_CUTLASS ||
           format == MOE_FORMAT_PACKED ||
           MOE_FAIL(call, MOE_ERR_ARGUMENT,
                    "%s.format is %s%s, but must be WINT2; moe_expert_ffn takes the others", name,
                    packed ? "PACKED from " : "", format_name);
}

static bool check_given(moe_call *call, const char *name, const moe_weight *weight) {
    return moe_weight_present(weight) ? check_wint2(call, name, weight->format, false)
                                      : MOE_FAIL(call, MOE_ERR_ARGUMENT, "%s is required", name);
}

static void run_wint2(moe_call *call, const wint2_expert_ffn_args *args) {
    static const moe_bank_names names = {"gate_up.", "gate.", "up.", "down."};
    const moe_expert_bank weights = {.gate_up = args->gate_up, .down = args->down};
    moe_bank bank;
    moe_experts experts = {.banks = &bank, .activation = {MOE_ACT_SWIGLU, 1, INFINITY, 0, false}};
    if (!moe_add_bank(call, &weights, &names, &bank, &experts) ||
        !check_wint2(call, "gate_up", bank.projections[MOE_UP].plain_format, true) ||
        !check_wint2(call, "down", bank.projections[MOE_DOWN].plain_format, true))
        return;
    moe_plan_rows(&experts, &bank);
    check_and_run(call, &(moe_expert_ffn_args){&experts, args->x, args->cum_count, args->counts,
                                               args->precision, args->out});
}

moe_status wint2_expert_ffn(moe_context *ctx, const wint2_expert_ffn_args *args) {
    moe_call call;
    if (moe_call_begin(&call, ctx, __func__, args) &&
        check_given(&call, "gate_up", &args->gate_up) && check_given(&call, "down", &args->down))
        run_wint2(&call, args);
    return moe_call_end(&call);
}
