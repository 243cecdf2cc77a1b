#include "api/weight/weight.h"

moe_status moe_dequantize(moe_context *ctx, const moe_dequantize_args *args) {
    moe_call call;
    moe_projection weight;
    if (moe_call_begin(&call, ctx, __func__, args) &&
        moe_check_weight(&call, "weight.", &args->weight, MOE_WEIGHT_DECODED, &weight) &&
        moe_check_output(&call, "out", &args->out, MOE_FLOATS) &&
        moe_check_matrices(&call, "out", &args->out, &weight) &&
        moe_check_overlap(&call, NULL, NULL) && moe_element_count(&args->out) > 0)
        (ctx->reference ? moe_reference_dequantize : moe_run_dequantize)(&call, &weight,
                                                                         &args->out);
    return moe_call_end(&call);
}
