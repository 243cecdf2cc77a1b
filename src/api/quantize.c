#include <float.h>

#include "api/weight/weight.h"
#include "quantize/column.h"
#include "quantize/quantizer.h"

#define CHUNK 1024
#define DEFAULT_DAMPING 0.3F

/* That every value is finite and at least `least`; `rule` says so in words. */
static bool check_values(moe_call *call, const char *name, const moe_tensor *t, float least,
                         const char *rule) {
    if (!moe_present(t))
        return true;
    moe_tensor merged = moe_merge_axes(t);
    int64_t count = moe_element_count(t);
    for (int64_t first = 0; first < count; first += CHUNK) {
        if (first % MOE_WEIGHTS_PER_TURN == 0 && !moe_goes_on(call))
            return false;
        float values[CHUNK];
        int64_t n = moe_min(CHUNK, count - first);
        moe_load_floats(call->ctx->kernels, &merged, first, n, values);
        for (int64_t i = 0; i < n; i++)
            if (!(values[i] >= least && values[i] <= FLT_MAX))
                return MOE_FAIL(call, MOE_ERR_ARGUMENT, "%s%s is %g, but must be %s", name,
                                moe_position_text(t, first + i).chars, values[i], rule);
    }
    return true;
}

static bool check_hessian_values(moe_call *call, const moe_tensor *t) {
    if (t->dtype != MOE_F64)
        return check_values(call, "hessian", t, -FLT_MAX, "finite");
    const moe_tensor merged = moe_merge_axes(t);
    for (int64_t first = 0, count = moe_element_count(t); first < count; first += CHUNK) {
        double values[CHUNK];
        const int64_t n = moe_min(CHUNK, count - first);
        moe_gather(&merged, first, n, values);
        for (int64_t i = 0; i < n; i++)
            if (!isfinite(values[i]))
                return MOE_FAIL(call, MOE_ERR_ARGUMENT, "hessian%s is %g, but must be finite",
                                moe_position_text(t, first + i).chars, values[i]);
    }
    return true;
}

static bool check_statistics(moe_call *call, const moe_quantize_args *args) {
    const moe_dtypes wide = MOE_ONLY(MOE_F32) | MOE_ONLY(MOE_F64);
    if (!(args->damping >= 0 && args->damping <= FLT_MAX))
        return MOE_FAIL(call, MOE_ERR_ARGUMENT,
                        "damping is %g, but must be finite and not negative", args->damping);
    return moe_check_input(call, "importance", &args->importance,
                           MOE_ONLY(MOE_F32) | MOE_OPTIONAL) &&
           moe_check_ndim(call, "importance", &args->importance, 1, 2, "[K] or [E, K]") &&
           moe_check_input(call, "hessian", &args->hessian, wide | MOE_OPTIONAL) &&
           moe_check_ndim(call, "hessian", &args->hessian, 2, 3, "[K, K] or [E, K, K]") &&
           (!moe_present(&args->hessian) || moe_check_absent(call, "importance", &args->importance,
                                                             "so is hessian, which includes it"));
}

static bool check_quantizer(moe_call *call, const moe_weight *weight) {
    const char *name = moe_format_name(weight->format);
    if (!moe_weight_present(weight))
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "weight is required");
    return !name || moe_quantizer_of(moe_format_at(weight->format)) ||
           MOE_FAIL(call, MOE_ERR_UNSUPPORTED, "weight.format is %s, which has no quantizer", name);
}

static bool check(moe_call *call, const moe_quantize_args *args, moe_projection *weight) {
    const moe_tensor *importance = &args->importance, *hessian = &args->hessian;
    call->interrupt = args->interrupt;
    call->user = args->user;
    if (!moe_check_input(call, "source", &args->source, MOE_FLOATS) ||
        !check_statistics(call, args) || !check_quantizer(call, &args->weight) ||
        !moe_check_weight(call, "weight.", &args->weight, MOE_WEIGHT_QUANTIZED, weight))
        return false;
    const int64_t per_expert[] = {weight->experts, weight->first.k, weight->first.k};
    const int shared = moe_present(hessian) ? hessian->ndim == 2 : importance->ndim == 1;
    return moe_check_matrices(call, "source", &args->source, weight) &&
           moe_check_shape(call, "importance", importance, 2 - shared, per_expert + shared) &&
           moe_check_shape(call, "hessian", hessian, 3 - shared, per_expert + shared) &&
           moe_check_overlap(call, NULL, NULL) &&
           check_values(call, "source", &args->source, -FLT_MAX, "finite") &&
           check_values(call, "importance", importance, 0, "finite and not negative") &&
           check_hessian_values(call, hessian);
}

static void give_each_expert(moe_tensor *t, int ndim, int64_t experts) {
    if (!moe_present(t))
        return;
    *t = moe_expand_dims(t, ndim);
    if (t->shape[0] == 1)
        t->strides[0] = 0;
    t->shape[0] = experts;
}

moe_status moe_quantize(moe_context *ctx, const moe_quantize_args *args) {
    moe_call call;
    moe_projection weight;
    if (moe_call_begin(&call, ctx, __func__, args) && check(&call, args, &weight) &&
        weight.experts > 0 && weight.first.n > 0) {
        moe_quantize_args own = *args;
        own.source = moe_merge_axes(&args->source);
        own.damping = args->damping > 0 ? args->damping : DEFAULT_DAMPING;
        give_each_expert(&own.importance, 2, weight.experts);
        give_each_expert(&own.hessian, 3, weight.experts);
        const bool fed = moe_present(&own.hessian) && weight.first.k > 0;
        (fed ? moe_run_quantize_with_feedback : moe_run_quantize)(&call, &own, &weight);
    }
    return moe_call_end(&call);
}
