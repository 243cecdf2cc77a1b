#include "api/api.h"

static bool check_tensors(moe_call *call, const moe_token_unpermute_args *args) {
    return moe_check_input(call, "permuted", &args->permuted, MOE_FLOATS) &&
           moe_check_ndim(call, "permuted", &args->permuted, 2, 2, "[R, H]") &&
           moe_check_limit(call, "permuted", args->permuted.shape[0], MOE_MAX_SLOTS, "rows") &&
           moe_check_input(call, "row_map", &args->row_map, MOE_INDICES) &&
           moe_check_ndim(call, "row_map", &args->row_map, 1, 1, "[T*k]") &&
           moe_check_slots(call, "row_map", &args->row_map) &&
           moe_check_input(call, "weights", &args->weights, MOE_FLOATS | MOE_OPTIONAL) &&
           moe_check_ndim(call, "weights", &args->weights, 2, 2, "[T, k]") &&
           moe_check_output(call, "out", &args->out, MOE_FLOATS) &&
           moe_check_ndim(call, "out", &args->out, 2, 2, "[T, H]") &&
           moe_check_shape(call, "out", &args->out,
                           MOE_SHAPE(args->out.shape[0], args->permuted.shape[1]));
}

static bool find_top_k(moe_call *call, const moe_token_unpermute_args *args, moe_slots *slots) {
    int64_t tokens = args->out.shape[0], count = args->row_map.shape[0];
    if (moe_present(&args->weights)) {
        slots->top_k = args->weights.shape[1];
        return moe_check_shape(call, "weights", &args->weights, MOE_SHAPE(tokens, slots->top_k)) &&
               moe_check_shape(call, "row_map", &args->row_map, MOE_SHAPE(tokens * slots->top_k));
    }
    slots->top_k = tokens ? count / tokens : 0;
    return tokens * slots->top_k == count ||
           MOE_FAIL(call, MOE_ERR_SHAPE,
                    "row_map has %" PRId64 " entries, but must be a multiple of the %" PRId64
                    " tokens of out",
                    count, tokens);
}

/* The drivers get -1 for every entry that is skipped. */
static bool read_rows(moe_call *call, const moe_token_unpermute_args *args, moe_slots *slots) {
    const int64_t rows = args->permuted.shape[0], count = args->row_map.shape[0];
    const bool cut = args->full_row_map && rows < count;
    int32_t *map = moe_read_indices32(call, "row_map", &args->row_map,
                                      cut ? moe_ids_into("row_map", count, "slots")
                                          : moe_ids_into("permuted", rows, "rows"));
    for (int64_t slot = 0; map && cut && slot < count; slot++)
        map[slot] = map[slot] < rows ? map[slot] : -1;
    slots->ids = map;
    slots->count = count;
    return map != NULL;
}

moe_status moe_token_unpermute(moe_context *ctx, const moe_token_unpermute_args *args) {
    moe_call call;
    moe_slots slots = {0};
    if (moe_call_begin(&call, ctx, __func__, args) && check_tensors(&call, args) &&
        find_top_k(&call, args, &slots) && moe_check_overlap(&call, NULL, NULL) &&
        read_rows(&call, args, &slots) && moe_element_count(&args->out) > 0)
        (ctx->reference ? moe_reference_unpermute : moe_run_unpermute)(&call, args, &slots);
    return moe_call_end(&call);
}
