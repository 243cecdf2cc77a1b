#include "api/api.h"

static bool check(moe_call *call, const moe_convert_args *args) {
    moe_dtypes reals = MOE_FLOATS | MOE_FP8S | MOE_ONLY(MOE_F64);
    return moe_check_input(call, "in", &args->in, reals) &&
           moe_check_output(call, "out", &args->out, reals) &&
           moe_check_shape(call, "out", &args->out, args->in.ndim, args->in.shape) &&
           moe_check_overlap(call, NULL, NULL);
}

moe_status moe_convert(moe_context *ctx, const moe_convert_args *args) {
    moe_call call;
    if (moe_call_begin(&call, ctx, __func__, args) && check(&call, args))
        (ctx->reference ? moe_reference_convert : moe_run_convert)(&call, args);
    return moe_call_end(&call);
}
