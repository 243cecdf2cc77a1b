#include "api/weight/weight.h"

static bool check_packed(moe_call *call, const moe_weight *weight, moe_projection *packed) {
    const char *name = moe_format_name(weight->format);
    if (!moe_weight_present(weight))
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "packed is required");
    if (name && weight->format != MOE_FORMAT_PACKED)
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "packed.format is %s, but must be PACKED", name);
    return moe_check_weight(call, "packed.", weight, MOE_WEIGHT_DECODED, packed);
}

moe_status moe_unpack_describe(moe_context *ctx, const moe_weight *packed, moe_weight *weight) {
    moe_call call;
    moe_projection checked;
    moe_call_open(&call, ctx, __func__);
    if (!packed || !weight)
        moe_record(&call, MOE_ERR_ARGUMENT, "%s is NULL", packed ? "weight" : "packed");
    else if (check_packed(&call, packed, &checked))
        *weight = moe_blank_weight(&checked);
    return moe_call_end(&call);
}

static bool check_target(moe_call *call, const moe_weight *weight, const moe_projection *packed,
                         moe_projection *plain) {
    const char *name = moe_format_name(weight->format);
    if (!moe_weight_present(weight))
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "weight is required");
    if (name && weight->format != packed->plain_format)
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "weight.format is %s, but packed was %s", name,
                        moe_format_name(packed->plain_format));
    if (!moe_check_weight(call, "weight.", weight, MOE_WEIGHT_UNPACKED, plain))
        return false;
    for (int part = 0; part < MOE_PART_BIAS; part++)
        if (plain->plain_dtypes[part] != packed->plain_dtypes[part])
            return MOE_FAIL(call, MOE_ERR_DTYPE, "weight.%s is %s, but in packed it was %s",
                            moe_part_name(part), moe_dtype_name(plain->plain_dtypes[part]),
                            moe_dtype_name(packed->plain_dtypes[part]));
    if (plain->first.rotation != packed->first.rotation)
        return MOE_FAIL(call, MOE_ERR_ARGUMENT,
                        "weight.rotation is %d, but in packed it was %" PRId64, weight->rotation,
                        packed->first.rotation);
    const moe_groups *found = &plain->first.groups, *wanted = &packed->first.groups;
    return moe_check_fit(call, "weight.", plain,
                         (const int64_t[]){packed->experts, packed->first.n, packed->first.k},
                         "packed.") &&
           ((found->inputs == wanted->inputs && found->outputs == wanted->outputs) ||
            MOE_FAIL(call, MOE_ERR_SHAPE,
                     "weight has (group_inputs, group_outputs) %s, but in packed they were %s",
                     moe_list_text(MOE_SHAPE(found->inputs, found->outputs)).chars,
                     moe_list_text(MOE_SHAPE(wanted->inputs, wanted->outputs)).chars));
}

moe_status moe_unpack(moe_context *ctx, const moe_unpack_args *args) {
    moe_call call;
    moe_projection packed, plain;
    if (moe_call_begin(&call, ctx, __func__, args) && check_packed(&call, &args->packed, &packed) &&
        check_target(&call, &args->weight, &packed, &plain) && moe_check_overlap(&call, NULL, NULL))
        moe_run_repack(ctx, &packed, &plain, 1);
    return moe_call_end(&call);
}
