#include <float.h>

#include "quantize/quantizer.h"
#include "support/support.h"

DEFINE_OP(quantize, moe_quantize);

/* The source is [1, N, K]. */
static moe_weight quantized(moe_context *ctx, moe_tensor source, moe_tensor importance) {
    moe_quantize_args args = {source, importance,
                              .weight = blank_weight(kind_of(MOE_FORMAT_WINT2), PLAIN, 1,
                                                     source.shape[1], source.shape[2])};
    assert_ok(ctx, moe_quantize(ctx, &args));
    return args.weight;
}

static moe_tensor round_trip(moe_context *ctx, moe_tensor source, moe_tensor importance) {
    return dequantized(quantized(ctx, source, importance), 1, source.shape[1], source.shape[2]);
}

/* Only nibble 0 decodes a group of zeros exactly, and the widest group needs one above 0. So the
 * groups (zeros, Gaussian, zeros) give the bytes 0x0n and 0x00. */
static void gives_an_empty_group_the_nibble_zero(moe_context *ctx) {
    moe_tensor source = filled(TENSOR(MOE_F32, 3, 64), VALUES(0));
    gaussian(slice(source, 1, 1), 1);
    moe_weight weight = quantized(ctx, RESHAPED(source, 1, 1, 192), ABSENT);
    assert_in_range((int)get(&weight.local_scale, 0), 0x01, 0x0f);
    assert_true(holds(slice(RESHAPED(weight.local_scale, 2), 1, 1), VALUES(0)));
    moe_tensor back = RESHAPED(dequantized(weight, 1, 1, 192), 3, 64);
    assert_true(holds(slice(back, 0, 1), VALUES(0)));
    assert_true(close_to(slice(back, 1, 1), slice(source, 1, 1), 0.5));
}

/* A power of two changes no rounding, so all of it must go into super_scale. */
static void puts_a_common_factor_in_the_super_scale(moe_context *ctx) {
    moe_tensor source = gaussian(TENSOR(MOE_F32, 1, 1, 256), 1), scaled = copy_of(source);
    for (int64_t i = 0; i < 256; i++)
        set(&scaled, i, get(&source, i) * 0x1p-20);
    moe_weight a = quantized(ctx, source, ABSENT), b = quantized(ctx, scaled, ABSENT);
    assert_true(same_bits(b.data, a.data));
    assert_true(same_bits(b.local_scale, a.local_scale));
    assert_true(holds(b.super_scale, VALUES(get(&a.super_scale, 0) * 0x1p-20)));
}

/* No code of two bits a weight gets below 1/16. Evenly spaced codes give 0.163, and ggml's IQ2_XXS
 * 0.118; we promise 0.107. */
static void loses_a_tenth_of_the_variance(moe_context *ctx) {
    moe_tensor source = gaussian(TENSOR(MOE_F32, 1, 32, 512), 0.02);
    double error = relative_error(round_trip(ctx, source, ABSENT), source);
    assert_in_range((int)(1000 * error * error), 62, 106);
}

/* The candidates are about equally good, so 32 columns all choose the same once in 3^31 draws. */
static void chooses_code_parameters_for_each_column(moe_context *ctx) {
    moe_weight weight = quantized(ctx, gaussian(TENSOR(MOE_F32, 1, 32, 128), 1), ABSENT);
    int others = 0;
    for (int64_t n = 0; n < 32; n++) {
        double slope = 256 * get(&weight.code_scale, n), first = get(&weight.code_zp, n) + 0.5;
        /* All are on the grid, with 15-bit codes. */
        assert_true(slope == floor(slope) && first == floor(first));
        assert_true(slope > 0 && first >= 0 && first + 255 * slope / 256 < 32768);
        others += get(&weight.code_zp, n) != get(&weight.code_zp, 0);
    }
    assert_true(others > 0);
}

/* The column is Gaussian, and four times as wide in its first group, which sets the super scale.
 * The second group's spread suggests a step near 0.07, which reaches only 31 * 0.07 = 2.2. Its one
 * important weight is 5, so the nibble must climb to more than twice that guess. */
static void widens_a_group_for_an_important_outlier(moe_context *ctx) {
    moe_tensor groups = gaussian(TENSOR(MOE_F32, 2, 64), 1);
    gaussian(slice(groups, 0, 1), 4);
    moe_tensor importance = filled(TENSOR(MOE_F32, 128), VALUES(1));
    set(&groups, 65, 5);
    set(&importance, 65, 10000);
    moe_tensor back = round_trip(ctx, RESHAPED(groups, 1, 1, 128), importance);
    assert_true(fabs(get(&back, 65) - 5) < 0.2);
}

static moe_tensor every_fourth(moe_tensor t) {
    return moe_tensor_view(t.data, t.dtype, MOE_SHAPE(moe_element_count(&t) / 4), (int64_t[]){4});
}

/* A byte that serves one weight in four has 256 choices for it. */
static void favours_important_inputs(moe_context *ctx) {
    moe_tensor source = gaussian(TENSOR(MOE_F32, 1, 8, 256), 1);
    moe_tensor importance = filled(TENSOR(MOE_F32, 256), VALUES(1000, 1, 1, 0));
    moe_tensor plain = round_trip(ctx, source, ABSENT),
               weighted = round_trip(ctx, source, importance);
    assert_true(close_to(every_fourth(weighted), every_fourth(source),
                         relative_error(every_fourth(plain), every_fourth(source)) / 2));
    assert_true(same_bits(round_trip(ctx, source, filled(importance, VALUES(0))), plain));
}

static void keeps_extreme_blocks_finite(moe_context *ctx) {
    const double values[] = {0, 1e-20, 1e-38, 1e-45, FLT_MAX, -FLT_MAX};
    for (int i = 0; i < MOE_COUNT_OF(values); i++)
        for (moe_dtype dtype = MOE_F32; dtype <= MOE_BF16; dtype++) {
            describe_case("%g with %s scales", values[i], moe_dtype_name(dtype));
            /* Column 0 is that value throughout. Column 1 has it beside an ordinary group. */
            moe_tensor groups = filled(TENSOR(MOE_F32, 4, 64), 1, &values[i]);
            gaussian(slice(groups, 3, 1), 1);
            moe_quantize_args args = {
                RESHAPED(groups, 2, 128), ABSENT,
                .weight = blank_weight(kind_of(MOE_FORMAT_WINT2), PLAIN, 1, 2, 128)};
            args.weight.super_scale = TENSOR(dtype, 2);
            assert_ok(ctx, moe_quantize(ctx, &args));
            assert_true(all_finite(args.weight.super_scale));
            assert_true(all_finite(dequantized(args.weight, 1, 2, 128)));
        }
}

static test_call random_quantize(bool large) {
    const weight_kind *kind = random_kind();
    while (!moe_quantizer_of(moe_format_at(kind->format)))
        kind = random_kind();
    /* Two tasks, each with more inputs than the context's own scratch holds. */
    int64_t experts = large ? 2 : random_int(1, 2), n = large ? 1 : random_int(1, 5);
    int64_t k = valid_k(kind, large ? 4160 : random_int(1, 192));
    if (!large && one_in(4))
        n += 64, k = valid_k(kind, 1);
    moe_quantize_args args = {.weight = blank_weight(kind, VARIED, experts, n, k)};
    args.source = gaussian(STRIDED(random_float_dtype(), experts, n, k), 1);
    if (one_in(2))
        args.importance =
            uniform(one_in(2) ? STRIDED(MOE_F32, k) : STRIDED(MOE_F32, experts, k), 0.5, 2);
    const moe_weight *w = &args.weight;
    return (test_call){
        test_copy(&args, sizeof args),
        {w->data, w->local_scale, w->super_scale, w->code_scale, w->code_zp, w->bias},
        0};
}

static double error_on(moe_context *ctx, const test_call *call) {
    const moe_quantize_args *args = call->args;
    const int64_t *shape = args->source.shape;
    for (int i = 0; i <= MOE_PART_CODE_ZP; i++)
        random_bytes(call->outputs[i]);
    assert_ok(ctx, moe_quantize(ctx, args));
    if (moe_present(&args->weight.bias))
        assert_true(holds(args->weight.bias, VALUES(NAN)));
    return relative_error(dequantized(args->weight, shape[0], shape[1], shape[2]), args->source);
}

/* Near-ties may fall either way, so the backends agree on the error and not on the bytes. */
static void is_as_good_as_the_reference(void) {
    for (int round = 0; round < 16; round++) {
        describe_case("call %d", round);
        test_call call = random_quantize(false);
        double wanted = error_on(reference_backend(), &call);
        assert_true(wanted < 0.45);
        FOR_EACH_TUNED_BACKEND(ctx) {
            assert_true(fabs(error_on(ctx, &call) - wanted) < 0.01 * wanted);
        }
    }
}

/* These weights want a super scale of about 5e-9, and f16's least is 6e-8. Nibble 1 then fits. */
static void keeps_small_weights_with_an_f16_scale(moe_context *ctx) {
    moe_quantize_args a = {gaussian(TENSOR(MOE_F32, 1, 4, 256), 1e-6), ABSENT,
                           .weight = blank_weight(kind_of(MOE_FORMAT_WINT2), PLAIN, 1, 4, 256)};
    a.weight.super_scale = TENSOR(MOE_F16, 1, 4);
    assert_ok(ctx, moe_quantize(ctx, &a));
    assert_true(close_to(dequantized(a.weight, 1, 4, 256), a.source, 0.4));
}

static void takes_an_empty_weight(moe_context *ctx) {
    moe_quantize_args none = {.source = TENSOR(MOE_F32, 0, 1, 1 << 30)};
    assert_ok(ctx, moe_weight_describe(ctx, MOE_FORMAT_WINT2, 0, 1, 1 << 30, &none.weight));
    assert_ok(ctx, moe_quantize(ctx, &none));
    assert_int_equal(heap.requests, 0);
    quantized(ctx, TENSOR(MOE_F32, 1, 0, 64), ABSENT);
    assert_true(all_finite(quantized(ctx, TENSOR(MOE_F32, 1, 2, 0), ABSENT).super_scale));
}

static void rejects_bad_arguments(void) {
    moe_quantize_args a = {gaussian(TENSOR(MOE_F32, 2, 3, 64), 1),
                           uniform(TENSOR(MOE_F32, 2, 64), 0, 1),
                           .weight = blank_weight(kind_of(MOE_FORMAT_WINT2), PLAIN, 2, 3, 64)};
    float *source = a.source.data, *importance = a.importance.data;
    const field fields[] = {
        {&a.source, "source", FLOATS, INPUT},
        {&a.importance, "importance", "F32", INPUT | OPTIONAL},
        {&a.weight.data, "weight.data", "U8", OUTPUT},
        {&a.weight.local_scale, "weight.local_scale", "U8", OUTPUT},
        {&a.weight.super_scale, "weight.super_scale", FLOATS, OUTPUT},
        {&a.weight.code_scale, "weight.code_scale", "F32", OUTPUT},
        {&a.weight.code_zp, "weight.code_zp", "F32", OUTPUT},
    };
    const rejection rows[] = {
        {{SET(a.weight, (moe_weight){0})}, MOE_ERR_ARGUMENT, "weight is required"},
        {{SET(source[383], NAN)}, MOE_ERR_ARGUMENT, "source[1, 2, 63] is nan, but must be finite"},
        {{SET(source[65], INFINITY)},
         MOE_ERR_ARGUMENT,
         "source[0, 1, 1] is inf, but must be finite"},
        {{SET(source[0], -INFINITY)},
         MOE_ERR_ARGUMENT,
         "source[0, 0, 0] is -inf, but must be finite"},
        {{SET(importance[70], -0.5F)},
         MOE_ERR_ARGUMENT,
         "importance[1, 6] is -0.5, but must be finite and not negative"},
        {{SET(importance[1], NAN)},
         MOE_ERR_ARGUMENT,
         "importance[0, 1] is nan, but must be finite and not negative"},
        {{SET(a.weight.format, MOE_FORMAT_DENSE)},
         MOE_ERR_UNSUPPORTED,
         "weight.format is DENSE, which has no quantizer"},
        {{SET(a.weight.format, (moe_format)-1)},
         MOE_ERR_ARGUMENT,
         "weight.format is -1, but a moe_format is from 0 to *"},
        {{SET(a.source.shape[2], 60)},
         MOE_ERR_SHAPE,
         "source has shape [2, 3, 60], but must be [2, 3, 64]"},
        {{SET(a.importance.ndim, 0)},
         MOE_ERR_SHAPE,
         "importance has shape [], but must be [K] or [E, K]"},
        {{SET(a.importance.ndim, 1)}, MOE_ERR_SHAPE, "importance has shape [2], but must be [64]"},
        {{SET(a.importance.shape[0], 1)},
         MOE_ERR_SHAPE,
         "importance has shape [1, 64], but must be [2, 64]"},
        {{SET(a.weight.code_zp, a.weight.code_scale)},
         MOE_ERR_ALIAS,
         "weight.code_scale overlaps weight.code_zp"},
        {{SET(a.weight.data.data, source)}, MOE_ERR_ALIAS, "weight.data overlaps source"},
    };
    assert_fields_checked(quantize, &a, fields);
    assert_rejections(quantize, &a, rows);
}

/* 65504 / 127 = 515.78 rounds to the f16 scale 516, at which 127 steps would be 65532. */
static void keeps_f16_weights_within_f16(moe_context *ctx) {
    static const moe_format formats[] = {MOE_FORMAT_Q8_0, MOE_FORMAT_Q4_0, MOE_FORMAT_WINT2};
    static const double bounds[] = {0.01, 0.1, 0.45};
    moe_tensor source = uniform(TENSOR(MOE_F16, 1, 64, 64), -65504, 65504);
    moe_tensor identity = filled(TENSOR(MOE_F32, 64, 64), VALUES(0));
    for (int64_t i = 0; i < 64; i++) {
        set(&source, i * 65, i % 2 ? 65504 : -65504);
        set(&identity, i * 65, 1);
    }
    for (int i = 0; i < 2 * MOE_COUNT_OF(formats); i++) {
        describe_case("%s, case %d", moe_format_name(formats[i / 2]), i % 2);
        moe_quantize_args a = {source,
                               .weight = blank_weight(kind_of(formats[i / 2]), PLAIN, 1, 64, 64),
                               .hessian = i % 2 ? identity : ABSENT};
        moe_dequantize_args back = {a.weight, TENSOR(MOE_F16, 1, 64, 64)};
        assert_ok(ctx, moe_quantize(ctx, &a));
        assert_ok(ctx, moe_dequantize(ctx, &back));
        assert_true(close_to(back.out, source, bounds[i / 2]));
    }
}

static bool counts_down(void *left) {
    return (*(int *)left)-- == 0;
}

/* It is stopped at each chance in turn, until there is none left and it gives the usual bytes. */
static void stops_when_it_is_asked_to(void) {
    moe_context *ctx = next_backend(reference_backend());
    const weight_kind *kind = kind_of(MOE_FORMAT_Q8_0);
    set_schedule(ctx, (schedule){.threads = 1});
    const moe_tensor source = gaussian(TENSOR(MOE_F32, 1, 36000, 32), 1);
    for (int fed = 0; fed < 2; fed++) {
        moe_quantize_args a = {source, .weight = blank_weight(kind, PLAIN, 1, 36000, 32),
                               .hessian =
                                   fed ? filled(TENSOR(MOE_F32, 32, 32), VALUES(1)) : ABSENT};
        assert_ok(ctx, moe_quantize(ctx, &a));
        const moe_tensor wanted = a.weight.data;
        int chances = 0, left = 0;
        a.weight = blank_weight(kind, PLAIN, 1, 36000, 32);
        a.interrupt = counts_down;
        a.user = &left;
        while (moe_quantize(ctx, &a) == MOE_ERR_INTERRUPTED)
            left = ++chances;
        assert_true(chances >= 4); /* two turns of checking, and two of work */
        assert_true(same_bits(a.weight.data, wanted));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(gives_an_empty_group_the_nibble_zero),
        TEST_BACKENDS(puts_a_common_factor_in_the_super_scale),
        TEST_BACKENDS(loses_a_tenth_of_the_variance),
        TEST_BACKENDS(chooses_code_parameters_for_each_column),
        TEST_BACKENDS(widens_a_group_for_an_important_outlier),
        TEST_BACKENDS(favours_important_inputs),
        TEST_BACKENDS(keeps_extreme_blocks_finite),
        TEST(is_as_good_as_the_reference),
        PROMISE(quantize, random_quantize, 0, same_bits_on_any_schedule),
        PROMISE(quantize, random_quantize, 0, survives_a_failed_allocation),
        TEST_BACKENDS(keeps_small_weights_with_an_f16_scale),
        TEST_BACKENDS(takes_an_empty_weight),
        TEST(rejects_bad_arguments),
        TEST_BACKENDS(keeps_f16_weights_within_f16),
        TEST(stops_when_it_is_asked_to),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
