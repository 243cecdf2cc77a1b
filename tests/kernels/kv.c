/* The steps of kv_rmsnorm_rope_cache. */
#include "checks.h"

static moe_floats floats_of(moe_tensor t) {
    return (moe_floats){t.data, t.dtype};
}

static void check_sum_squares(const moe_kernels *kernels, unsigned variant) {
    (void)variant;
    FOR_EACH_LENGTH(n) {
        for (moe_dtype dtype = MOE_F32; dtype <= MOE_BF16; dtype++) {
            describe_case("%s, length %d", moe_dtype_name(dtype), (int)n);
            moe_tensor x = gaussian(TENSOR(dtype, n), 1);
            double wanted = 0;
            for (int64_t i = 0; i < n; i++)
                wanted += get(&x, i) * get(&x, i);
            float sum = kernels->kv.sum_squares(floats_of(x), n);
            assert_near(MOE_TENSOR(&sum, 1), 0, wanted, 2e-6 * wanted);
            TIMED(moe_dtype_name(dtype), n) kernels->kv.sum_squares(floats_of(x), n);
        }
    }
}

/* The products stay clear of f16's subnormals, so rounding is relative. */
static void try_normalize(const moe_kernels *kernels, moe_dtype dtype, moe_dtype x_dtype,
                          moe_dtype gamma_dtype, int64_t n) {
    describe_case("%s from %s and %s, length %d", moe_dtype_name(dtype), moe_dtype_name(x_dtype),
                  moe_dtype_name(gamma_dtype), (int)n);
    moe_tensor x = uniform(TENSOR(x_dtype, n), 0.1, 4), y = TENSOR(dtype, n);
    moe_tensor gamma = uniform(TENSOR(gamma_dtype, n), 0.5, 2);
    for (int64_t i = 0; i < n; i++)
        set(&x, i, get(&x, i) * (one_in(2) ? 1 : -1));
    float factor = (float)random_real(0.5, 2);
    kernels->kv.normalize(dtype, y.data, floats_of(x), factor, floats_of(gamma), n);
    for (int64_t i = 0; i < n; i++) {
        double wanted = get(&x, i) * factor * get(&gamma, i);
        assert_near(y, i, wanted, (rounding_of(dtype) + 0x1p-22) * fabs(wanted));
    }
    if (dtype == x_dtype && dtype == gamma_dtype)
        TIMED(moe_dtype_name(dtype), n) {
            kernels->kv.normalize(dtype, y.data, floats_of(x), factor, floats_of(gamma), n);
        }
}

static void check_normalize(const moe_kernels *kernels, unsigned variant) {
    (void)variant;
    FOR_EACH_LENGTH(n) {
        for (moe_dtype x = MOE_F32; x <= MOE_BF16; x++)
            for (moe_dtype gamma = MOE_F32; gamma <= MOE_BF16; gamma++)
                try_normalize(kernels, MOE_F32, x, gamma, n);
        try_normalize(kernels, MOE_F16, MOE_F16, MOE_F16, n);
        try_normalize(kernels, MOE_BF16, MOE_BF16, MOE_BF16, n);
    }
}

/* The members of a pair are either neighbours or half a row apart. */
typedef struct rope_style {
    const char *name;
    moe_rope_style style;
    bool reads_neighbours, writes_neighbours;
} rope_style;

static void try_rope(const moe_kernels *kernels, const rope_style *s, int64_t pairs,
                     moe_dtype dtype, moe_dtype angles) {
    describe_case("%s, %d pairs", s->name, (int)pairs);
    int64_t n = 2 * pairs;
    moe_tensor x = uniform(TENSOR(dtype, n), -1, 1), y = TENSOR(dtype, n);
    moe_tensor cos = uniform(TENSOR(angles, n), -1, 1), sin = uniform(TENSOR(angles, n), -1, 1);
    kernels->kv.rope(s->style, y.data, floats_of(x), floats_of(cos), floats_of(sin), n);
    for (int64_t p = 0; p < pairs; p++) {
        double a = get(&x, s->reads_neighbours ? 2 * p : p);
        double b = get(&x, s->reads_neighbours ? 2 * p + 1 : pairs + p);
        int64_t i = s->writes_neighbours ? 2 * p : p, j = i + (s->writes_neighbours ? 1 : pairs);
        double slack =
            (rounding_of(dtype) + 0x1p-22) * (fabs(a) + fabs(b)) + (dtype == MOE_F16 ? 0x1p-25 : 0);
        assert_near(y, i, a * get(&cos, i) - b * get(&sin, i), slack);
        assert_near(y, j, b * get(&cos, j) + a * get(&sin, j), slack);
    }
    if (angles == MOE_BF16)
        TIMED(s->name, n) {
            kernels->kv.rope(s->style, y.data, floats_of(x), floats_of(cos), floats_of(sin), n);
        }
}

static void check_rope(const moe_kernels *kernels, unsigned variant) {
    static const rope_style styles[] = {
        {"deinterleave", MOE_ROPE_DEINTERLEAVE, true, false},
        {"half", MOE_ROPE_HALF, false, false},
        {"pairs", MOE_ROPE_PAIRS, true, true},
    };
    (void)variant;
    FOR_EACH_LENGTH(pairs) {
        for (int i = 0; i < MOE_COUNT_OF(styles); i++)
            for (moe_dtype dtype = MOE_F32; dtype <= MOE_BF16; dtype++) {
                try_rope(kernels, &styles[i], pairs, dtype, dtype);
                try_rope(kernels, &styles[i], pairs, dtype, MOE_F32);
            }
    }
}

static moe_tensor rounded_to(moe_tensor values, moe_dtype dtype) {
    if (dtype != MOE_I8)
        return converted(values, dtype);
    moe_tensor out = TENSOR(MOE_I8, values.shape[0]);
    for (int64_t i = 0; i < values.shape[0]; i++) {
        double value = get(&values, i);
        ((int8_t *)out.data)[i] = (int8_t)(isnan(value) ? 0 : rint(fmin(fmax(value, -128), 127)));
    }
    return out;
}

/* The factors are small integers, so that ties survive them. */
static void try_quantize(const moe_kernels *kernels, moe_dtype dtype, int singles, int64_t n) {
    describe_case("%s, singles %d, length %d", moe_dtype_name(dtype), singles, (int)n);
    moe_tensor scales = integers(TENSOR(MOE_F32, singles & 1 ? 1 : n), 1, 5);
    moe_tensor offsets = integers(TENSOR(MOE_F32, singles & 2 ? 1 : n), -2, 2);
    moe_factors scale = {scales.data, singles & 1}, offset = {offsets.data, singles & 2};
    moe_tensor y = awkward_floats(n), values = TENSOR(MOE_F32, n), to = TENSOR(dtype, n);
    for (int64_t i = 0; i < n; i++)
        set(&values, i,
            get(&y, i) * get(&scales, i % scales.shape[0]) + get(&offsets, i % offsets.shape[0]));
    kernels->kv.quantize(dtype, to.data, y.data, scale, offset, n);
    assert_true(same_bits(to, rounded_to(values, dtype)));
    if (singles == 0)
        TIMED(moe_dtype_name(dtype), n) {
            kernels->kv.quantize(dtype, to.data, y.data, scale, offset, n);
        }
}

static void check_quantize(const moe_kernels *kernels, unsigned variant) {
    static const moe_dtype dtypes[] = {MOE_I8, MOE_F8_E4M3, MOE_F8_E5M2};
    (void)variant;
    FOR_EACH_LENGTH(n) {
        for (int i = 0; i < MOE_COUNT_OF(dtypes); i++)
            for (int singles = 0; singles < 4; singles++)
                try_quantize(kernels, dtypes[i], singles, n);
    }
}

const kernel kv_kernels[] = {
    {ENTRY(kv.sum_squares), PORTABLE | FLOAT, check_sum_squares, 0},
    {ENTRY(kv.normalize), PORTABLE | FLOAT, check_normalize, 0},
    {ENTRY(kv.rope), PORTABLE | FLOAT, check_rope, 0},
    {ENTRY(kv.quantize), PORTABLE | VECTOR, check_quantize, 0},
    {0},
};
