/* The matmul kernels on inputs worked out by hand. kernels/ checks them on random ones. */
#include "support/support.h"

/* Each result must be within `slack` of that value, from the kernels for few rows and for many, in
 * place and packed. */
static void assert_every_result(moe_context *ctx, product p, double wanted, double slack) {
    for (int way = 0; way < 4; way++) {
        size_t mark = memory_mark();
        p.rows_a_call = way % 2;
        p.pack = way / 2;
        moe_tensor out = multiply(ctx, p);
        for (int64_t i = 0; i < moe_element_count(&out); i++)
            if (!(fabs(get(&out, i) - wanted) <= slack))
                fail_msg("Result %d is %.9g, not %.9g", (int)i, get(&out, i), wanted);
        memory_release(mark);
    }
}

/* Codes 0 and 32767 are q = -32 and q = 31 throughout. A group of either against the largest int8
 * sums far past 16 bits. The whole sum is below 2^24, so f32 holds it; 128 is not a whole number of
 * steps of 128 / 127, and may be a rounding or two off. */
static void does_not_saturate(moe_context *ctx) {
    static const double activations[] = {127, -127, 128, -128};
    for (int q = -32; q <= 31; q += 63)
        for (int i = 0; i < MOE_COUNT_OF(activations); i++) {
            describe_case("q = %d against %g", q, activations[i]);
            product p = {.weight = wint2_of_code(q < 0 ? 0 : 32767, 1, 33, 256),
                         .x = filled(TENSOR(MOE_F32, 17, 256), 1, &activations[i])};
            filled(p.weight.local_scale, VALUES(0xff));
            assert_every_result(ctx, p, 256 * 15 * q * activations[i], i < 2 ? 0 : 4);
        }
}

/* Blocks from flat to peaked, all of one sign, against the largest weights of each sign. So their
 * sums lie on both sides of every limit of 16 bits. A step is at most 1 / 63 of the peak, so
 * rounding moves the 62 other activations by less than 0.5 together. */
static void does_not_saturate_at_any_peak(moe_context *ctx) {
    moe_weight q8 = {MOE_FORMAT_Q8_0, .data = filled(TENSOR(MOE_U8, 1, 2, 34), VALUES(127))};
    for (int64_t block = 0; block < 2; block++) { /* the scale is 1, which is 0x3c00 */
        set(&q8.data, 34 * block, 0x00);
        set(&q8.data, 34 * block + 1, 0x3c);
    }
    const struct {
        moe_weight weight;
        double value;
    } kinds[] = {{wint2_of_code(0, 1, 1, 64), -32},
                 {{MOE_FORMAT_Q8_0, .data = RESHAPED(q8.data, 1, 68)}, 127}};
    for (int kind = 0; kind < MOE_COUNT_OF(kinds); kind++)
        for (int percent = -100; percent <= 100; percent++) {
            describe_case("%g against %d%%", kinds[kind].value, percent);
            double rest = percent / 100.0, peak = percent < 0 ? -1 : 1;
            product p = {.weight = kinds[kind].weight,
                         .x = filled(TENSOR(MOE_F32, 5, 64), 1, &rest)};
            for (int64_t i = 0; i < moe_element_count(&p.x); i += 32)
                set(&p.x, i, peak);
            assert_every_result(ctx, p, kinds[kind].value * (2 * peak + 62 * rest),
                                fabs(kinds[kind].value) / 2);
        }
}

static moe_tensor rows_with_an_outlier(void) {
    moe_tensor x = filled(TENSOR(MOE_F32, 17, 128), VALUES(1));
    for (int64_t r = 0; r < 17; r++)
        set(&x, r * 128, 1270);
    return x;
}

static void keeps_small_values_beside_an_outlier(moe_context *ctx) {
    for (moe_dtype dtype = MOE_F32; dtype <= MOE_BF16; dtype++) {
        product p = {.weight.data = filled(TENSOR(dtype, 1, 128), VALUES(1)),
                     .x = rows_with_an_outlier(),
                     .precision = MOE_PRECISION_EXACT};
        set(&p.weight.data, 0, 0);
        assert_every_result(ctx, p, 127, 0);
    }

    /* Code 100 000 100 100 100 is q = 0, -28, 4, 4, so the outlier meets a zero, and each block
     * of 64 sums to 16 * -20. In int8 the first one's step is 10, so FAST may lose its ones, but
     * none of the second's: the result is from -640 to -320. */
    product p = {wint2_of_code(040444, 1, 1, 128), rows_with_an_outlier(),
                 .precision = MOE_PRECISION_EXACT};
    assert_every_result(ctx, p, -640, 0);
    p.precision = MOE_PRECISION_FAST;
    assert_every_result(ctx, p, -480, 160.001);
}

/* Code 32767 is q = 31 throughout. The inverse of a step of 1e-38 / 127 overflows f32, so FAST may
 * drop that block, but must not spoil the block of 1e-35 that follows each of these. */
static void scales_nearly_empty_blocks(moe_context *ctx) {
    static const double activations[] = {0, 1e-20, 1e-38};
    for (int i = 0; i < MOE_COUNT_OF(activations); i++) {
        FOR_EACH_PRECISION(precision) {
            describe_case("%g, precision %d", activations[i], precision);
            product p = {.weight = wint2_of_code(32767, 1, 5, 128), .precision = precision};
            p.x = TENSOR(MOE_F32, 17, 128);
            for (int64_t j = 0; j < moe_element_count(&p.x); j++)
                set(&p.x, j, j % 128 < 64 ? activations[i] : 1e-35);
            double first = 64 * 31 * activations[i], sum = first + 64 * 31 * 1e-35;
            bool may_drop = i == 2 && precision == MOE_PRECISION_FAST;
            assert_every_result(ctx, p, sum, sum * 1e-5 + (may_drop ? first : 0));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(does_not_saturate),
        TEST_BACKENDS(does_not_saturate_at_any_peak),
        TEST_BACKENDS(keeps_small_values_beside_an_outlier),
        TEST_BACKENDS(scales_nearly_empty_blocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
