/* moe_dequantize. test_wint2_codes.c has every byte under many code parameters. */
#include "support/support.h"

DEFINE_OP(dequantize, moe_dequantize);

/* The first column of the first expert. */
static moe_tensor column_of(moe_context *ctx, moe_weight weight, int64_t k) {
    moe_dequantize_args args = {weight, TENSOR(MOE_F32, 1, k)};
    assert_ok(ctx, moe_dequantize(ctx, &args));
    return RESHAPED(args.out, k);
}

static moe_weight wint2_of_byte(uint8_t byte, double code_scale, double code_zp, int64_t k) {
    moe_weight weight = wint2_of_code(0, 1, 1, k);
    filled(weight.data, VALUES(byte));
    filled(weight.code_scale, VALUES(code_scale));
    filled(weight.code_zp, VALUES(code_zp));
    return weight;
}

/* 165 * 128 = 21120 = 101 001 010 000 000. Its windows are 101001, 001010, 010000 and 000000,
 * which are 41, 10, 16 and 0, less 32 each. */
static void cuts_a_code_into_overlapping_windows(moe_context *ctx) {
    assert_true(
        holds(column_of(ctx, wint2_of_byte(165, 128, 0, 64), 64), VALUES(9, -22, -16, -32)));
}

/* floor(200 * -0.01 + 0.5) = -2 = ...111110, so only the last window is not 63. */
static void shifts_a_negative_code_arithmetically(moe_context *ctx) {
    assert_true(
        holds(column_of(ctx, wint2_of_byte(200, -0.01, 0, 64), 64), VALUES(31, 31, 31, 30)));
}

/* With e = 2^-23, 3 * (1 + e) - 3 is 3e if fused. Unfused, the product is a tie and rounds to
 * 3 + 4e. Scaled by 2^23, the code is 3 and not 4. */
static void fuses_the_multiply_and_the_add(moe_context *ctx) {
    moe_weight weight = wint2_of_byte(3, 0x1p23 + 1, -3 * 0x1p23, 64);
    assert_true(holds(column_of(ctx, weight, 64), VALUES(-32, -32, -32, -29)));
}

/* Code 0 is q = -32. The nibbles are 3, 10 and 5, and the last is unused. */
static void scales_by_the_high_nibble_first(moe_context *ctx) {
    moe_weight weight = wint2_of_code(0, 1, 1, 192);
    filled(weight.local_scale, VALUES(0x3a, 0x5f));
    weight.super_scale = filled(TENSOR(MOE_BF16, 1), VALUES(-0.25));
    weight.bias = filled(TENSOR(MOE_F32, 1), VALUES(1000));
    moe_tensor column = column_of(ctx, weight, 192);
    assert_true(holds(slice(column, 0, 64), VALUES(24)));
    assert_true(holds(slice(column, 64, 64), VALUES(80)));
    assert_true(holds(slice(column, 128, 64), VALUES(40)));
}

static void reads_a_transposed_dense_weight(moe_context *ctx) {
    const float k_by_n[] = {1, 2, 3, 4, 5, 6};
    moe_dequantize_args args = {
        .weight.data = moe_tensor_view(k_by_n, MOE_F32, MOE_SHAPE(1, 3, 2), (int64_t[]){6, 1, 3}),
        .out = TENSOR(MOE_F16, 1, 3, 2)};
    assert_ok(ctx, moe_dequantize(ctx, &args));
    assert_true(holds(args.out, VALUES(1, 4, 2, 5, 3, 6)));
}

static test_call random_dequantize(bool large) {
    const weight_kind *kind = random_kind();
    int64_t experts = large ? 1 : random_int(0, 3),
            n = valid_n(kind, large ? 1 : random_int(0, 35));
    int64_t k = valid_k(kind, large ? 17000 : random_int(0, one_in(4) ? 600 : 130));
    moe_dequantize_args args = {.weight = random_weight(kind, VARIED, experts, n, k)};
    args.out = STRIDED(random_float_dtype(), experts, n, k);
    return (test_call){
        test_copy(&args, sizeof args), {args.out}, args.weight.rotation > 1 ? 1e-6 : 0};
}

static void rejects_a_bad_weight_or_output(void) {
    moe_dequantize_args a = {random_weight(kind_of(MOE_FORMAT_WINT2), PLAIN, 2, 3, 64),
                             TENSOR(MOE_F16, 2, 3, 64)};
    moe_weight *w = &a.weight;
    w->bias = TENSOR(MOE_I8, 7); /* ignored, whatever it is */
    const field fields[] = {
        {&w->data, "weight.data", "U8", INPUT},
        {&w->local_scale, "weight.local_scale", "U8", INPUT},
        {&w->super_scale, "weight.super_scale", FLOATS, INPUT | OPTIONAL},
        {&w->code_scale, "weight.code_scale", "F32", INPUT},
        {&w->code_zp, "weight.code_zp", "F32", INPUT},
        {&a.out, "out", FLOATS, OUTPUT},
    };
    const rejection rows[] = {
        {{SET(w->format, (moe_format)99)},
         MOE_ERR_ARGUMENT,
         "weight.format is 99, but a moe_format is from 0 to *"},
        {{SET(w->format, MOE_FORMAT_DENSE)},
         MOE_ERR_DTYPE,
         "weight.data is U8, but must be F32, F16 or BF16"},
        {{SET(w->format, MOE_FORMAT_DENSE), SET(w->data, a.out)},
         MOE_ERR_ARGUMENT,
         "weight.local_scale is set, but DENSE has none"},
        {{SET(w->data.ndim, 1)},
         MOE_ERR_SHAPE,
         "weight.data has shape [2], but must be a matrix for each expert, [E, rows, columns]"},
        {{SET(w->data.shape[1], 8)},
         MOE_ERR_SHAPE,
         "weight.data has 8 rows, but WINT2 needs a multiple of 16, which holds 64 inputs"},
        {{SET(w->data.shape[0], MOE_MAX_EXPERTS + 1)},
         MOE_ERR_SHAPE,
         "weight.data has 1048577 experts, but the limit is 1048576"},
        {{SET(w->data.shape[1], 1 << 29)},
         MOE_ERR_SHAPE,
         "weight.data has 2147483648 inputs, but the limit is 2147483647"},
        {{SET(w->data.shape[2], 1LL << 31)},
         MOE_ERR_SHAPE,
         "weight.data has 2147483648 outputs, but the limit is 2147483647"},
        {{SET(w->local_scale.shape[1], 0)},
         MOE_ERR_SHAPE,
         "weight.local_scale has shape [2, 0, 3], but must be [2, 1, 3]"},
        {{SET(w->super_scale.shape[1], 2)},
         MOE_ERR_SHAPE,
         "weight.super_scale has shape [2, 2], but must be [2, 3]"},
        {{SET(w->code_scale.shape[0], 1)},
         MOE_ERR_SHAPE,
         "weight.code_scale has shape [1, 3], but must be [2, 3]"},
        {{SET(w->code_zp, RESHAPED(w->code_zp, 3))},
         MOE_ERR_SHAPE,
         "weight.code_zp has shape [3], but must be [2, 3]"},
        {{SET(a.out, RESHAPED(a.out, 2, 64, 3))},
         MOE_ERR_SHAPE,
         "out has shape [2, 64, 3], but must be [2, 3, 64]"},
        {{SET(a.out, RESHAPED(a.out, 3, 64))},
         MOE_ERR_SHAPE,
         "out has shape [3, 64], but must be [2, 3, 64]"},
        {{SET(w->data.data, a.out.data)}, MOE_ERR_ALIAS, "out overlaps weight.data"},
    };
    assert_fields_checked(dequantize, &a, fields);
    assert_rejections(dequantize, &a, rows);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(cuts_a_code_into_overlapping_windows),
        TEST_BACKENDS(shifts_a_negative_code_arithmetically),
        TEST_BACKENDS(fuses_the_multiply_and_the_add),
        TEST_BACKENDS(scales_by_the_high_nibble_first),
        TEST_BACKENDS(reads_a_transposed_dense_weight),
        TEST_PROMISES(dequantize, random_dequantize, 50),
        TEST(rejects_a_bad_weight_or_output),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
