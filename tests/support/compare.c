#include "reference/elements.h"
#include "support/support.h"

bool is_real(moe_dtype dtype) {
    return (MOE_FLOATS | MOE_FP8S | MOE_ONLY(MOE_F64)) & MOE_ONLY(dtype);
}

static bool differs(const moe_tensor *t, int64_t position, double got, double wanted) {
    print_error("Element %s of %s %s is %.9g, not %.9g\n", moe_position_text(t, position).chars,
                moe_dtype_name(t->dtype), moe_shape_text(t).chars, got, wanted);
    return false;
}

bool holds(moe_tensor t, int count, const double *values) {
    int64_t n = moe_element_count(&t);
    assert_true(n > 0 && n % count == 0);
    for (int64_t i = 0; i < n; i++) {
        double got = get(&t, i), wanted = values[i % count];
        if (got != wanted && !(isnan(got) && isnan(wanted)))
            return differs(&t, i, got, wanted);
    }
    return true;
}

/* For a message: a real's value, or an integer's bits. */
static double shown(const moe_tensor *t, int64_t position) {
    int64_t bits = 0;
    memcpy(&bits, moe_element(t, position), moe_dtype_size(t->dtype));
    return is_real(t->dtype) ? get(t, position) : (double)bits;
}

bool same_bits(moe_tensor got, moe_tensor wanted) {
    int64_t n = moe_element_count(&got);
    assert_int_equal(got.dtype, wanted.dtype);
    assert_int_equal(n, moe_element_count(&wanted));
    bool same_strides = memcmp(got.strides, wanted.strides, sizeof got.strides) == 0;
    if (n == 0 || (same_strides && memcmp(got.data, wanted.data, span_bytes(got)) == 0))
        return true;
    for (int64_t i = 0; i < n; i++)
        if (memcmp(moe_element(&got, i), moe_element(&wanted, i), moe_dtype_size(got.dtype)) != 0 &&
            !(isnan(shown(&got, i)) && isnan(shown(&wanted, i))))
            return differs(&got, i, shown(&got, i), shown(&wanted, i));
    return true;
}

double relative_error(moe_tensor got, moe_tensor wanted) {
    assert_int_equal(moe_element_count(&got), moe_element_count(&wanted));
    double error = 0, norm = 0;
    for (int64_t i = 0, n = moe_element_count(&got); i < n; i++) {
        double value = get(&wanted, i), miss = get(&got, i) - value;
        error += miss * miss;
        norm += value * value;
    }
    return error == 0 ? 0 : sqrt(error / norm);
}

bool close_to(moe_tensor got, moe_tensor wanted, double bound) {
    bound += got.dtype == MOE_BF16 ? 0x1p-7 : 0;
    bound += got.dtype == MOE_F16 ? 0x1p-10 : 0;
    double error = relative_error(got, wanted);
    if (error <= bound)
        return true;
    print_error("The relative error of %s %s is %.3g, above %.3g\n", moe_dtype_name(got.dtype),
                moe_shape_text(&got).chars, error, bound);
    return false;
}

bool all_finite(moe_tensor t) {
    for (int64_t i = 0, n = moe_element_count(&t); i < n; i++)
        if (!isfinite(get(&t, i))) {
            print_error("Element %s is %g\n", moe_position_text(&t, i).chars, get(&t, i));
            return false;
        }
    return true;
}

double error_bound(moe_precision precision) {
    return precision == MOE_PRECISION_EXACT ? 1e-5 : 2e-2;
}

double small_sample_bound(moe_precision precision) {
    return error_bound(precision) * (precision == MOE_PRECISION_FAST ? 2 : 1);
}
