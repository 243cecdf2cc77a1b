#include "api/api.h"

static bool check_inputs(moe_call *call, const moe_token_permute_args *args, moe_slots *slots) {
    const moe_tensor *ids = &args->expert_ids;
    if (!moe_check_input(call, "tokens", &args->tokens, MOE_ANY_DTYPE) ||
        !moe_check_ndim(call, "tokens", &args->tokens, 1, MOE_MAX_DIMS, "[T, ...]") ||
        !moe_check_input(call, "expert_ids", ids, MOE_EXPERT_IDS) ||
        !moe_check_ndim(call, "expert_ids", ids, 1, 2, "[T, k] or [T]"))
        return false;
    slots->top_k = ids->ndim == 2 ? ids->shape[1] : 1;
    const int64_t shape[] = {args->tokens.shape[0], slots->top_k};
    return moe_check_shape(call, "expert_ids", ids, ids->ndim, shape) &&
           moe_check_slots(call, "expert_ids", ids);
}

static bool check_outputs(moe_call *call, const moe_token_permute_args *args) {
    int64_t count = moe_element_count(&args->expert_ids), asked = args->num_out_tokens;
    moe_tensor wanted = args->tokens;
    wanted.shape[0] = asked > 0 ? moe_min(asked, count) : moe_max(count + asked, 0);
    return moe_check_output(call, "permuted", &args->permuted, MOE_ANY_DTYPE) &&
           moe_check_same_dtype(call, "permuted", &args->permuted, "tokens", &args->tokens) &&
           moe_check_shape(call, "permuted", &args->permuted, wanted.ndim, wanted.shape) &&
           moe_check_output(call, "row_map", &args->row_map, MOE_INDICES) &&
           moe_check_shape(call, "row_map", &args->row_map, 1, &count) &&
           moe_check_output(call, "cum_count", &args->cum_count, MOE_INDICES | MOE_OPTIONAL) &&
           moe_check_per_expert(call, "cum_count", &args->cum_count) &&
           moe_check_overlap(call, NULL, NULL);
}

static moe_index_rule id_rule(const moe_tensor *cum_count) {
    return moe_present(cum_count) ? moe_ids_into("cum_count", cum_count->shape[0], "experts")
                                  : (moe_index_rule){.least = -1, .most = INT64_MAX};
}

moe_status moe_token_permute(moe_context *ctx, const moe_token_permute_args *args) {
    moe_call call;
    moe_slots slots = {0};
    if (moe_call_begin(&call, ctx, __func__, args) && check_inputs(&call, args, &slots) &&
        check_outputs(&call, args) &&
        moe_read_slots(&call, "expert_ids", &args->expert_ids, id_rule(&args->cum_count), &slots))
        (ctx->reference ? moe_reference_permute : moe_run_permute)(&call, args, &slots);
    return moe_call_end(&call);
}
