#include <float.h>

#include "support/support.h"

DEFINE_OP(convert, moe_convert);

static const moe_dtype reals[] = {MOE_F32, MOE_F16, MOE_BF16, MOE_F64, MOE_F8_E4M3, MOE_F8_E5M2};

static moe_tensor converted(moe_context *ctx, moe_tensor in, moe_dtype dtype) {
    moe_convert_args args = {in, new_tensor(dtype, in.ndim, in.shape)};
    assert_ok(ctx, moe_convert(ctx, &args));
    return args.out;
}

static unsigned code_at(moe_tensor t, int64_t i) {
    return moe_dtype_size(t.dtype) == 1 ? ((uint8_t *)t.data)[i] : ((uint16_t *)t.data)[i];
}

static void narrows_to_nearest_even(moe_context *ctx) {
    static const struct {
        double value;
        moe_dtype dtype;
        unsigned code;
    } rows[] = {
        /* F16: bias 15, 10 bits. Steps are 2^-10 at 1, 32 at the top, and 2^-24 at the bottom. */
        {1, MOE_F16, 15 << 10},
        {-0.0, MOE_F16, 0x8000},
        {1 + 0x1p-11, MOE_F16, 0x3c00},
        {1 + 0x3p-11, MOE_F16, 0x3c02},
        {65519, MOE_F16, 0x7bff},
        {65520, MOE_F16, 0x7c00},
        {0x1p-25, MOE_F16, 0},
        {0x3p-25, MOE_F16, 2},
        /* BF16: the top half of an f32. Steps are 2^-7 at 1, and 2^-133 at the bottom. */
        {-2, MOE_BF16, 0x8000 | 128 << 7},
        {1 + 0x1p-8, MOE_BF16, 0x3f80},
        {1 + 0x3p-8, MOE_BF16, 0x3f82},
        {FLT_MAX, MOE_BF16, 0x7f80},
        {0x3p-134, MOE_BF16, 2},
        /* E4M3: bias 7, 3 bits. 256 is 2^8, where a step is 32; 1.0625 is half a step above 1. */
        {256, MOE_F8_E4M3, 0x78},
        {288, MOE_F8_E4M3, 0x79},
        {1.0625, MOE_F8_E4M3, 0x38},
        {1000, MOE_F8_E4M3, 0x7e},
        {-INFINITY, MOE_F8_E4M3, 0xfe},
        {0x1p-9, MOE_F8_E4M3, 1},
        /* E5M2: bias 15, 2 bits, so 1.375 lies between codes 0x3d and 0x3e. */
        {1.375, MOE_F8_E5M2, 0x3e},
        {61440, MOE_F8_E5M2, 0x7b},
        {INFINITY, MOE_F8_E5M2, 0x7b},
        {0x1p-16, MOE_F8_E5M2, 1},
        /* Just past a tie, by less than f32 can hold: rounding twice would go down. */
        {1 + 0x1p-11 + 0x1p-40, MOE_F16, 0x3c01},
        {1 + 0x1p-8 + 0x1p-40, MOE_BF16, 0x3f81},
        {1.0625 + 0x1p-40, MOE_F8_E4M3, 0x39},
        {1e300, MOE_BF16, 0x7f80},
        {-1e-300, MOE_BF16, 0x8000},
    };
    for (int i = 0; i < MOE_COUNT_OF(rows); i++) {
        describe_case("%a to %s", rows[i].value, moe_dtype_name(rows[i].dtype));
        /* Long enough for a whole vector and a tail. */
        moe_tensor in = filled(TENSOR(MOE_F64, 35), 1, &rows[i].value);
        moe_tensor out = converted(ctx, in, rows[i].dtype);
        assert_int_equal(code_at(out, 0), rows[i].code);
        assert_int_equal(code_at(out, 34), rows[i].code);
    }
}

static void widens_exactly(moe_context *ctx) {
    /* One, the least subnormal, the largest finite value negated, and the codes above that. */
    const moe_f16 f16[] = {{0x3c00}, {1}, {0xfbff}, {0x7c00}, {0x7c01}};
    const moe_bf16 bf16[] = {{0x3f80}, {1}, {0xff7f}, {0x7f80}, {0x7f81}};
    const moe_f8_e4m3 e4m3[] = {{0x38}, {1}, {0xfe}, {0x7f}};
    const moe_f8_e5m2 e5m2[] = {{0x3c}, {1}, {0xfb}, {0x7c}, {0x7d}};
    assert_true(holds(converted(ctx, MOE_TENSOR(f16, 5), MOE_F32),
                      VALUES(1, 0x1p-24, -65504, INFINITY, NAN)));
    assert_true(holds(converted(ctx, MOE_TENSOR(bf16, 5), MOE_F32),
                      VALUES(1, 0x1p-133, -0x1.fep127, INFINITY, NAN)));
    assert_true(holds(converted(ctx, MOE_TENSOR(e4m3, 4), MOE_F64), VALUES(1, 0x1p-9, -448, NAN)));
    assert_true(holds(converted(ctx, MOE_TENSOR(e5m2, 5), MOE_F64),
                      VALUES(1, 0x1p-16, -57344, INFINITY, NAN)));
}

/* Rounding by adding to the bits turns the first NaN into infinity, and the second into zero. */
static void keeps_every_nan(moe_context *ctx) {
    moe_tensor in = filled(TENSOR(MOE_I32, 19, 3), VALUES(0x7f800001, 0x7fffffff, -1));
    in.dtype = MOE_F32;
    for (int i = 0; i < MOE_COUNT_OF(reals); i++) {
        moe_convert_args args = {in, filled(TENSOR(reals[i], 19, 3), VALUES(0))};
        assert_ok(ctx, moe_convert(ctx, &args));
        assert_true(holds(args.out, VALUES(NAN)));
    }
}

static void assert_converts_like_the_reference(moe_tensor in, moe_dtype dtype) {
    describe_case("%s to %s", moe_dtype_name(in.dtype), moe_dtype_name(dtype));
    moe_tensor wanted = converted(reference_backend(), in, dtype);
    FOR_EACH_TUNED_BACKEND(ctx) {
        assert_true(same_bits(converted(ctx, in, dtype), wanted));
    }
}

/* Every code is widened. Every tie between two codes is narrowed, with the floats on each side. */
static void try_every_code(moe_dtype dtype) {
    int64_t count = 1 << 8 * moe_dtype_size(dtype);
    moe_tensor codes = TENSOR(dtype, count), ties = TENSOR(MOE_F32, count - 1, 3);
    for (int64_t i = 0; i < count; i++)
        memcpy(moe_address(&codes, i), &i, moe_dtype_size(dtype));
    assert_converts_like_the_reference(codes, MOE_F32);

    const float *values = converted(reference_backend(), codes, MOE_F32).data;
    float *around = ties.data;
    for (int64_t i = 0; i + 1 < count; i++) {
        float tie = values[i] / 2 + values[i + 1] / 2;
        *around++ = nextafterf(tie, -INFINITY);
        *around++ = tie;
        *around++ = nextafterf(tie, INFINITY);
    }
    assert_converts_like_the_reference(ties, dtype);
}

static void agrees_on_every_code_and_tie(void) {
    for (int i = 0; i < MOE_COUNT_OF(reals); i++)
        if (moe_dtype_size(reals[i]) <= 2)
            try_every_code(reals[i]);
}

static test_call random_convert(bool large) {
    int64_t shape[MOE_MAX_DIMS];
    int ndim = large ? 1 : (int)random_int(0, MOE_MAX_DIMS);
    for (int axis = 0; axis < ndim; axis++)
        shape[axis] = large ? 5003 : random_int(!one_in(30), ndim > 2 ? 3 : 70);
    moe_convert_args args;
    args.in = new_strided_tensor(reals[random_int(0, MOE_COUNT_OF(reals) - 1)], ndim, shape);
    args.out = new_strided_tensor(reals[random_int(0, MOE_COUNT_OF(reals) - 1)], ndim, shape);
    if (one_in(2))
        random_bytes(args.in);
    else
        gaussian(args.in, 10);
    return (test_call){test_copy(&args, sizeof args), {args.out}, 0};
}

static void rejects_bad_arguments(void) {
    moe_convert_args a = {gaussian(TENSOR(MOE_F32, 2, 3), 1), TENSOR(MOE_F16, 2, 3)};
    const char *dtypes = "F32, F16, BF16, F64, F8_E4M3 or F8_E5M2";
    const field fields[] = {{&a.in, "in", dtypes, INPUT}, {&a.out, "out", dtypes, OUTPUT}};
    const rejection rows[] = {
        {{SET(a.out, RESHAPED(a.out, 3, 2))},
         MOE_ERR_SHAPE,
         "out has shape [3, 2], but must be [2, 3]"},
        {{SET(a.out, RESHAPED(a.out, 6))}, MOE_ERR_SHAPE, "out has shape [6], but must be [2, 3]"},
        {{SET(a.out, a.in)}, MOE_ERR_ALIAS, "out overlaps in"},
        {{SET(a.out.data, moe_address(&a.in, 1))}, MOE_ERR_ALIAS, "out overlaps in"},
    };
    assert_fields_checked(convert, &a, fields);
    assert_rejections(convert, &a, rows);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(narrows_to_nearest_even),
        TEST_BACKENDS(widens_exactly),
        TEST_BACKENDS(keeps_every_nan),
        TEST(agrees_on_every_code_and_tie),
        TEST_PROMISES(convert, random_convert, 250),
        TEST(rejects_bad_arguments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
