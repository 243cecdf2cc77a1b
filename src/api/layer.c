#include "api/weight/experts.h"

static bool check(moe_call *call, const moe_layer_args *args) {
    const moe_tensor *ids = &args->expert_ids;
    return moe_check_expert_call(call, args->experts, args->precision, &args->x, 2, "[T, H]",
                                 &args->out) &&
           moe_check_input(call, "expert_ids", ids, MOE_EXPERT_IDS) &&
           moe_check_ndim(call, "expert_ids", ids, 2, 2, "[T, k]") &&
           moe_check_shape(call, "expert_ids", ids, MOE_SHAPE(args->x.shape[0], ids->shape[1])) &&
           moe_check_slots(call, "expert_ids", ids) &&
           moe_check_input(call, "weights", &args->weights, MOE_FLOATS | MOE_OPTIONAL) &&
           moe_check_shape(call, "weights", &args->weights, 2, ids->shape) &&
           moe_check_input(call, "expert_map", &args->expert_map, MOE_EXPERT_IDS | MOE_OPTIONAL) &&
           moe_check_per_expert(call, "expert_map", &args->expert_map) &&
           moe_check_weights_apart(call, args->experts) &&
           moe_check_overlap(call, &args->x, &args->out);
}

/* The slots, with local ids. */
static bool read_slots(moe_call *call, const moe_layer_args *args, moe_slots *slots) {
    moe_index_rule local = moe_ids_into("the layer", args->experts->count, "experts");
    slots->top_k = args->expert_ids.shape[1];
    if (!moe_present(&args->expert_map))
        return moe_read_slots(call, "expert_ids", &args->expert_ids, local, slots);

    const int32_t *map = moe_read_indices32(call, "expert_map", &args->expert_map, local);
    moe_index_rule global = moe_ids_into("expert_map", args->expert_map.shape[0], "entries");
    int32_t *ids = map ? moe_read_indices32(call, "expert_ids", &args->expert_ids, global) : NULL;
    if (!ids)
        return false;
    slots->ids = ids;
    slots->count = moe_element_count(&args->expert_ids);
    for (int64_t slot = 0; slot < slots->count; slot++)
        ids[slot] = ids[slot] < 0 ? -1 : map[ids[slot]];
    return true;
}

moe_status moe_layer(moe_context *ctx, const moe_layer_args *args) {
    moe_call call;
    moe_slots slots = {0};
    if (moe_call_begin(&call, ctx, __func__, args) && check(&call, args) &&
        read_slots(&call, args, &slots) && moe_element_count(&args->out) > 0)
        (ctx->reference ? moe_reference_layer : moe_run_layer)(&call, args, &slots);
    return moe_call_end(&call);
}
