#include "kernels/portable/portable.h"

static float sum_squares(moe_floats x, int64_t n) {
    double sum = 0;
    for (int64_t i = 0; i < n; i++) {
        float value = moe_load_float(x.dtype, x.data, i);
        sum += value * value;
    }
    return (float)sum;
}

static void normalize(moe_dtype dtype, void *y, moe_floats x, float factor, moe_floats gamma,
                      int64_t n) {
    for (int64_t i = 0; i < n; i++) {
        float unit = moe_load_float(x.dtype, x.data, i) * factor;
        moe_store_float(dtype, y, i, unit * moe_load_float(gamma.dtype, gamma.data, i));
    }
}

static float element(moe_floats array, int64_t i) {
    return moe_load_float(array.dtype, array.data, i);
}

static void rope(moe_rope_style style, void *y, moe_floats x, moe_floats cos, moe_floats sin,
                 int64_t n) {
    for (int64_t pair = 0; pair < n / 2; pair++) {
        float first = element(x, style == MOE_ROPE_HALF ? pair : 2 * pair);
        float second = element(x, style == MOE_ROPE_HALF ? pair + n / 2 : 2 * pair + 1);
        int64_t i = style == MOE_ROPE_PAIRS ? 2 * pair : pair;
        int64_t j = style == MOE_ROPE_PAIRS ? i + 1 : i + n / 2;
        moe_store_float(x.dtype, y, i, first * element(cos, i) - second * element(sin, i));
        moe_store_float(x.dtype, y, j, second * element(cos, j) + first * element(sin, j));
    }
}

static void quantize(moe_dtype dtype, void *to, const float *y, moe_factors scale,
                     moe_factors offset, int64_t n) {
    for (int64_t i = 0; i < n; i++) {
        /* The product is exact in double, so an offset that cancels most of it loses nothing. */
        float value = (float)((double)y[i] * scale.values[scale.single ? 0 : i] +
                              offset.values[offset.single ? 0 : i]);
        if (dtype == MOE_I8)
            ((int8_t *)to)[i] =
                (int8_t)(isnan(value) ? 0 : rintf(fminf(fmaxf(value, INT8_MIN), INT8_MAX)));
        else
            moe_store_float(dtype, to, i, value);
    }
}

void moe_portable_install_kv(moe_kernels *kernels) {
    kernels->kv = (moe_kv_kernels){sum_squares, normalize, rope, quantize};
}
