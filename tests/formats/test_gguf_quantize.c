/* moe_quantize to Q8_0 and Q4_0. test_quantize.c has its checks, and the promises of every op. */
#include <float.h>

#include "support/support.h"

/* `error` is for Gaussian weights. The largest of 32 is about 2.4 deviations, and takes `steps`
 * steps; rounding then leaves 1 / sqrt(12) of a step. */
static const struct target {
    moe_format format;
    double steps, error;
} targets[] = {{MOE_FORMAT_Q8_0, 127, 0.0055}, {MOE_FORMAT_Q4_0, 8, 0.087}};

#define FOR_EACH_TARGET(to)                                                                        \
    for (const struct target *(to) = targets; (to) < targets + MOE_COUNT_OF(targets); (to)++)

/* The source is [N, K]. */
static moe_weight quantized(moe_context *ctx, moe_format format, moe_tensor source,
                            moe_tensor importance) {
    describe_case("%s, from %g", moe_format_name(format), get(&source, 0));
    moe_quantize_args args = {
        source, importance,
        .weight = blank_weight(kind_of(format), PLAIN, 1, source.shape[0], source.shape[1])};
    assert_ok(ctx, moe_quantize(ctx, &args));
    return args.weight;
}

static moe_tensor round_trip(moe_context *ctx, moe_format format, moe_tensor source,
                             moe_tensor importance) {
    return dequantized(quantized(ctx, format, source, importance), 1, source.shape[0],
                       source.shape[1]);
}

/* Quarters from -127 up by eights fit exactly, under a scale of 0x3400 = 1/4. The largest weight
 * always takes the negative end, so their negation only flips the scale. */
static void writes_a_q8_0_block(moe_context *ctx) {
    for (int sign = 1; sign >= -1; sign -= 2) {
        moe_tensor source = TENSOR(MOE_F32, 1, 32);
        double bytes[34] = {0x00, sign > 0 ? 0x34 : 0xb4};
        for (int i = 0; i < 32; i++) {
            set(&source, i, sign * (8 * i - 127) / 4.0);
            bytes[2 + i] = (0x81 + 8 * i) % 256;
        }
        assert_true(holds(quantized(ctx, MOE_FORMAT_Q8_0, source, ABSENT).data, 34, bytes));
    }
}

/* Halves from -8 up to 7, and down again, fit exactly under a scale of 0x3800 = 1/2. */
static void writes_a_q4_0_block(moe_context *ctx) {
    moe_tensor source = TENSOR(MOE_BF16, 1, 32);
    for (int i = 0; i < 16; i++) {
        set(&source, i, (i - 8) / 2.0);
        set(&source, i + 16, (7 - i) / 2.0);
    }
    assert_true(holds(quantized(ctx, MOE_FORMAT_Q4_0, source, ABSENT).data,
                      VALUES(0x00, 0x38, 0xf0, 0xe1, 0xd2, 0xc3, 0xb4, 0xa5, 0x96, 0x87, 0x78, 0x69,
                             0x5a, 0x4b, 0x3c, 0x2d, 0x1e, 0x0f)));
}

/* Every scale that is tried rounds (-8, 1.25, 1.25, 1.25, 0, ...) to (-8, 1, 1, 1), or to
 * (-7, 1, 1, 1). Least squares gives 67.75 / 67 or 59.75 / 52, which leave squared errors of 0.179
 * and 0.032. The nearest f16 to the second is 1177 / 1024. */
static void fits_the_scale_by_least_squares(moe_context *ctx) {
    const double step = 1177.0 / 1024, wanted[32] = {-7 * step, step, step, step};
    const float source[32] = {-8, 1.25F, 1.25F, 1.25F};
    assert_true(
        holds(round_trip(ctx, MOE_FORMAT_Q4_0, MOE_TENSOR(source, 1, 32), ABSENT), 32, wanted));
}

static void loses_no_more_than_plain_rounding(moe_context *ctx) {
    moe_tensor source = gaussian(TENSOR(MOE_F32, 16, 512), 0.02);
    FOR_EACH_TARGET(to) {
        assert_true(close_to(round_trip(ctx, to->format, source, ABSENT), source, to->error));
    }
}

static double error_of_the_first_inputs(moe_tensor got, moe_tensor source) {
    moe_tensor a = RESHAPED(got, moe_element_count(&got) / 32, 32), b = a;
    b.data = source.data;
    a.shape[1] = b.shape[1] = 1;
    return relative_error(a, b);
}

/* Where one input of a block is all that counts, the scale can be fitted to it alone. */
static void favours_important_inputs(moe_context *ctx) {
    moe_tensor source = gaussian(TENSOR(MOE_F32, 16, 256), 1);
    moe_tensor importance = filled(TENSOR(MOE_F32, 256), VALUES(1));
    for (int64_t i = 0; i < 256; i += 32)
        set(&importance, i, 1e6);
    FOR_EACH_TARGET(to) {
        moe_tensor plain = round_trip(ctx, to->format, source, ABSENT);
        moe_tensor weighted = round_trip(ctx, to->format, source, importance);
        assert_true(error_of_the_first_inputs(weighted, source) <
                    error_of_the_first_inputs(plain, source) / 2);
    }
}

/* A scale is at most 65504, and at least 2^-24, which rounds anything under 2^-25 to zero. */
static void keeps_extreme_blocks_finite(moe_context *ctx) {
    FOR_EACH_TARGET(to) {
        const double most = to->steps * 65504;
        const double rows[][2] = {{0, 0},       {1e-20, 0},      {1e-38, 0},       {1e-45, 0},
                                  {1e10, most}, {FLT_MAX, most}, {-FLT_MAX, -most}};
        for (int i = 0; i < MOE_COUNT_OF(rows); i++) {
            moe_tensor source = filled(TENSOR(MOE_F32, 1, 64), 1, &rows[i][0]);
            assert_true(holds(round_trip(ctx, to->format, source, ABSENT), 1, &rows[i][1]));
        }
    }
}

/* These want scales of 1/4 and of 5/4 times f16's least. The nearest are 0, which would lose them
 * all, and 1, which would clip them by a fifth; 1 and 2 hold them exactly. */
static void rounds_a_subnormal_scale_up(moe_context *ctx) {
    const double values[][2] = {{32 * 0x1p-24, 158 * 0x1p-24}, {2 * 0x1p-24, 10 * 0x1p-24}};
    FOR_EACH_TARGET(to) {
        for (int i = 0; i < 2; i++) {
            moe_tensor source = filled(TENSOR(MOE_F32, 1, 32), 1, &values[to - targets][i]);
            assert_true(close_to(round_trip(ctx, to->format, source, ABSENT), source, 0));
        }
    }
}

/* Every other byte of a buffer, with the rows as the inner axis. */
static void writes_only_the_bytes_of_a_strided_output(moe_context *ctx) {
    moe_tensor source = gaussian(TENSOR(MOE_F16, 3, 96), 1);
    FOR_EACH_TARGET(to) {
        moe_tensor contiguous = quantized(ctx, to->format, source, ABSENT).data;
        int64_t length = contiguous.shape[2];
        uint8_t *buffer = filled(TENSOR(MOE_U8, length, 3, 2), VALUES(0x5a)).data;
        moe_tensor even = moe_tensor_view(buffer, MOE_U8, MOE_SHAPE(3, length), (int64_t[]){2, 6});
        moe_tensor odd = even;
        odd.data = buffer + 1;
        assert_ok(ctx, moe_quantize(ctx, &(moe_quantize_args){
                                             .source = source,
                                             .weight = {.format = to->format, .data = even}}));
        assert_true(same_bits(even, contiguous));
        assert_true(holds(odd, VALUES(0x5a)));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(writes_a_q8_0_block),
        TEST_BACKENDS(writes_a_q4_0_block),
        TEST_BACKENDS(fits_the_scale_by_least_squares),
        TEST_BACKENDS(loses_no_more_than_plain_rounding),
        TEST_BACKENDS(favours_important_inputs),
        TEST_BACKENDS(keeps_extreme_blocks_finite),
        TEST_BACKENDS(rounds_a_subnormal_scale_up),
        TEST_BACKENDS(writes_only_the_bytes_of_a_strided_output),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
