/* moe_quantize with a Hessian. */
#include <float.h>
#include <stdlib.h>

#include "quantize/cholesky.h"
#include "support/support.h"

DEFINE_OP(quantize, moe_quantize);

#define N 40
#define K 128

static const moe_format formats[] = {MOE_FORMAT_WINT2, MOE_FORMAT_Q4_0, MOE_FORMAT_Q8_0};

static moe_quantize_args arguments(moe_format format, moe_tensor source, moe_tensor hessian) {
    return (moe_quantize_args){source, .weight = blank_weight(kind_of(format), PLAIN, 1, N, K),
                               .hessian = hessian};
}

static moe_tensor round_trip(moe_context *ctx, moe_quantize_args args) {
    assert_ok(ctx, moe_quantize(ctx, &args));
    return dequantized(args.weight, 1, N, K);
}

static moe_tensor diagonal(double value, double elsewhere) {
    moe_tensor hessian = filled(TENSOR(MOE_F64, K, K), 1, &elsewhere);
    for (int64_t i = 0; i < K; i++)
        set(&hessian, i * K + i, value);
    return hessian;
}

/* L has the rows (2), (1, 3), and then 2 on the diagonal under a 1 in the first column. So A has 4
 * at the top, 2 down the rest of the first column, 10 and then 5 on the diagonal, and 1 elsewhere.
 */
static void cholesky_finds_the_factor(moe_context *ctx) {
    moe_tensor a = diagonal(5, 1), wanted = diagonal(2, 0);
    for (int64_t i = 1; i < K; i++) {
        set(&a, i * K, 2);
        set(&wanted, i * K, 1);
    }
    set(&a, 0, 4);
    set(&a, K + 1, 10);
    set(&wanted, K + 1, 3);
    moe_call call = {.ctx = ctx};
    assert_false(moe_cholesky(&call, (moe_square){copy_of(a).data, K, K}, 4));
    assert_true(moe_cholesky(&call, (moe_square){a.data, K, K}, 3.9));
    for (int64_t i = 0; i < K; i++)
        for (int64_t j = 0; j <= i; j++)
            assert_true(get(&a, i * K + j) == get(&wanted, i * K + j));
}

/* If all inputs are always equal, only the sum of a column matters. The scale is 1, from the -8 in
 * each block, and rounding alone loses 0.4 on each of the other 124 weights: 49.6. With feedback,
 * the sum stays within a step. */
static void makes_up_for_errors(moe_context *ctx) {
    moe_tensor source = filled(TENSOR(MOE_F32, 1, N, K), VALUES(0.4));
    for (int64_t i = 0; i < (int64_t)N * K; i += 32)
        set(&source, i, -8);
    moe_quantize_args args = arguments(MOE_FORMAT_Q4_0, source, diagonal(1, 1));
    args.damping = 0.01F;
    const moe_tensor back = round_trip(ctx, args);
    double sum = 0;
    for (int64_t i = 0; i < K; i++)
        sum += get(&back, i);
    assert_true(fabs(sum - (49.6 - 32)) < 1);
}

static double loss(moe_tensor found, moe_tensor source, moe_tensor hessian) {
    double sum = 0, errors[K];
    for (int64_t n = 0; n < N; n++) {
        for (int64_t i = 0; i < K; i++)
            errors[i] = get(&found, n * K + i) - get(&source, n * K + i);
        for (int64_t i = 0; i < (int64_t)K * K; i++)
            sum += errors[i / K] * ((const double *)hessian.data)[i] * errors[i % K];
    }
    return sum;
}

/* Each input is 0.9 of the one before, plus noise of variance 0.19. Independent errors lose their
 * variance, and ideal feedback 0.19 of it, whatever the rotation. Damping and clipping cost some.
 */
static void gains_from_correlated_inputs(moe_context *ctx) {
    const moe_tensor source = gaussian(TENSOR(MOE_F32, 1, N, K), 0.02);
    moe_tensor hessian = TENSOR(MOE_F64, K, K);
    for (int64_t i = 0; i < (int64_t)K * K; i++)
        set(&hessian, i, pow(0.9, (double)llabs(i / K - i % K)));
    for (int trial = 0; trial < 6; trial++) {
        describe_case("%s, trial %d", moe_format_name(formats[trial / 2]), trial);
        moe_quantize_args args = arguments(formats[trial / 2], source, ABSENT);
        if (trial % 2) {
            args.weight.input_signs = random_signs(TENSOR(MOE_I8, K));
            args.weight.rotation = 32;
        }
        const double plain = loss(round_trip(ctx, args), source, hessian);
        args.hessian = hessian;
        assert_true(loss(round_trip(ctx, args), source, hessian) < 0.45 * plain);
    }
}

static moe_tensor one_token(double outlier) {
    moe_tensor x = gaussian(TENSOR(MOE_F64, K), 1), hessian = TENSOR(MOE_F32, K, K);
    set(&x, 5, outlier);
    for (int64_t i = 0; i < (int64_t)K * K; i++)
        set(&hessian, i, get(&x, i / K) * get(&x, i % K));
    return hessian;
}

/* None of these says much, so the weights must come out about as well as without. WINT2 then
 * tries three codebooks and not one, which is worth 6% in rows this short. */
static void survives_any_finite_hessian(moe_context *ctx) {
    const moe_tensor source = gaussian(TENSOR(MOE_F32, 1, N, K), 1);
    const moe_tensor hessians[] = {diagonal(0, 0),
                                   diagonal(-1, 0),
                                   diagonal(0, 1),
                                   diagonal(DBL_MAX, -DBL_MAX),
                                   diagonal(5e-324, 0),
                                   one_token(1),
                                   gaussian(TENSOR(MOE_F32, K, K), 1)};

    static const double bounds[] = {1.03, 1.03, 1.25, 1.25, 1.03, 1.25, 1.25};
    for (int f = 0; f < MOE_COUNT_OF(formats); f++) {
        const double plain =
            relative_error(round_trip(ctx, arguments(formats[f], source, ABSENT)), source);
        for (int h = 0; h < MOE_COUNT_OF(hessians); h++) {
            describe_case("%s, Hessian %d", moe_format_name(formats[f]), h);
            assert_true(close_to(round_trip(ctx, arguments(formats[f], source, hessians[h])),
                                 source,
                                 bounds[h] * plain * (formats[f] == MOE_FORMAT_WINT2 ? 1.06 : 1)));
        }
    }
}

/* Plain rounding loses 3000^2 times the squared error of one weight, which the scale and the other
 * weights can make up. If the scale did not help, their own error would grow tenfold. */
static void serves_a_massive_input(moe_context *ctx) {
    const moe_tensor source = gaussian(TENSOR(MOE_F32, 1, N, K), 1);
    const moe_tensor narrow = one_token(3000), wide = TENSOR(MOE_F64, K, K);
    for (int64_t i = 0; i < (int64_t)K * K; i++)
        set(&wide, i, get(&narrow, i));
    moe_quantize_args args = arguments(MOE_FORMAT_Q4_0, source, ABSENT);
    const moe_tensor plain = round_trip(ctx, args);
    args.hessian = narrow;
    const moe_tensor fed = round_trip(ctx, args);
    assert_true(loss(fed, source, wide) < loss(plain, source, wide) / 100);
    assert_true(close_to(fed, source, 2.5 * relative_error(plain, source)));
}

/* Undamped, it gives 1.8 times the error. */
static void survives_the_importance_of_one_token(moe_context *ctx) {
    const moe_tensor source = gaussian(TENSOR(MOE_F32, 1, N, K), 1), hessian = one_token(30);
    moe_quantize_args args = arguments(MOE_FORMAT_WINT2, source, ABSENT);
    const double plain = relative_error(round_trip(ctx, args), source);
    args.importance = moe_tensor_view(hessian.data, MOE_F32, MOE_SHAPE(K), (int64_t[]){K + 1});
    assert_true(close_to(round_trip(ctx, args), source, 1.4 * plain));
}

/* A rotation spreads an input over its block, so only the block's mean importance can count. */
static void rotation_averages_importance(moe_context *ctx) {
    const moe_tensor source = gaussian(TENSOR(MOE_F32, 1, N, K), 1);
    moe_quantize_args args = arguments(MOE_FORMAT_WINT2, source, ABSENT);
    args.weight.rotation = 2;
    args.damping = 1e-30F; /* the two medians differ */
    args.importance = filled(TENSOR(MOE_F32, K), VALUES(64, 0, 0, 2));
    const moe_tensor uneven = round_trip(ctx, args);
    args.importance = filled(TENSOR(MOE_F32, K), VALUES(32, 32, 1, 1));
    assert_true(relative_error(round_trip(ctx, args), uneven) == 0);
    args.importance = ABSENT;
    assert_true(relative_error(round_trip(ctx, args), uneven) > 0.1);
}

static void keeps_extreme_weights_finite(moe_context *ctx) {
    static const double values[] = {0, 1e-45, 1e-20, FLT_MAX, -FLT_MAX};
    for (int i = 0; i < 3 * MOE_COUNT_OF(values); i++) {
        describe_case("%s, %g", moe_format_name(formats[i % 3]), values[i / 3]);
        moe_tensor source = filled(TENSOR(MOE_F32, 1, N, K), 1, &values[i / 3]);
        gaussian(slice(RESHAPED(source, (int64_t)N * K), 64, K), 1);
        moe_quantize_args args = arguments(formats[i % 3], source, one_token(3000));
        args.weight.rotation = i % 2 ? 64 : 0;
        const moe_tensor back = round_trip(ctx, args);
        assert_true(all_finite(back));
        assert_true(values[i / 3] != 0 || get(&back, (int64_t)N * K - 1) == 0);
    }
}

static test_call random_feedback(bool large) {
    const weight_kind *kind = kind_of(formats[random_int(0, 2)]);
    const int64_t experts = random_int(1, 2), n = large ? 33 : random_int(1, 40);
    const int64_t k = valid_k(kind, random_int(1, 130));
    moe_quantize_args args = {.weight = blank_weight(kind, VARIED, experts, n, k)};
    args.source = gaussian(STRIDED(random_float_dtype(), experts, n, k), 1);
    const moe_dtype dtype = one_in(2) ? MOE_F32 : MOE_F64;
    args.hessian = uniform(one_in(2) ? STRIDED(dtype, k, k) : STRIDED(dtype, experts, k, k), 0, 1);
    if (one_in(2)) /* definite, so that it is damped less and feeds back more */
        for (int64_t i = 0; i < k * k; i++)
            set(&args.hessian, i, pow(0.9, (double)llabs(i / k - i % k)));
    const moe_weight *w = &args.weight;
    return (test_call){
        test_copy(&args, sizeof args),
        {w->data, w->local_scale, w->super_scale, w->code_scale, w->code_zp, w->bias},
        0};
}

/* The second expert alone must come out as it does after the first. */
static void each_expert_has_its_own_hessian(moe_context *ctx) {
    const weight_kind *kind = kind_of(MOE_FORMAT_Q4_0);
    moe_quantize_args both = {gaussian(TENSOR(MOE_F32, 2, N, K), 1),
                              .weight = blank_weight(kind, PLAIN, 2, N, K),
                              .hessian = TENSOR(MOE_F32, 2, K, K)};
    for (int64_t e = 0; e < 2; e++)
        memcpy(slice(both.hessian, e, 1).data, one_token(1).data, sizeof(float[K][K]));
    moe_quantize_args second =
        arguments(MOE_FORMAT_Q4_0, slice(both.source, 1, 1), slice(both.hessian, 1, 1));
    assert_ok(ctx, moe_quantize(ctx, &both));
    assert_ok(ctx, moe_quantize(ctx, &second));
    assert_true(same_bits(slice(both.weight.data, 1, 1), second.weight.data));
}

static void rejects_bad_arguments(void) {
    moe_quantize_args a =
        arguments(MOE_FORMAT_Q8_0, gaussian(TENSOR(MOE_F32, 1, N, K), 1), diagonal(1, 0));
    double *entries = a.hessian.data;
    moe_tensor narrow = one_token(INFINITY);
    const rejection rows[] = {
        {{SET(entries[K + 2], NAN)}, MOE_ERR_ARGUMENT, "hessian[1, 2] is nan, but must be finite"},
        {{SET(a.hessian, narrow)}, MOE_ERR_ARGUMENT, "hessian[0, 5] is *inf, but must be finite"},
        {{SET(a.hessian.shape[0], 64)},
         MOE_ERR_SHAPE,
         "hessian has shape [64, 128], but must be [128, 128]"},
        {{SET(a.hessian.ndim, 1)},
         MOE_ERR_SHAPE,
         "hessian has shape [128], but must be [K, K] or [E, K, K]"},
        {{SET(a.importance, RESHAPED(narrow, K))},
         MOE_ERR_ARGUMENT,
         "importance is set, but so is hessian, which includes it"},
        {{SET(a.damping, -1)},
         MOE_ERR_ARGUMENT,
         "damping is -1, but must be finite and not negative"},
        {{SET(a.damping, NAN)}, MOE_ERR_ARGUMENT, "damping is nan, but *"},
        {{SET(a.weight.data.data, entries)}, MOE_ERR_ALIAS, "weight.data overlaps hessian"},
    };
    assert_fields_checked(quantize, &a,
                          ((field[]){{&a.hessian, "hessian", "F32 or F64", OPTIONAL}}));
    assert_rejections(quantize, &a, rows);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(cholesky_finds_the_factor),
        TEST_BACKENDS(makes_up_for_errors),
        TEST_BACKENDS(gains_from_correlated_inputs),
        TEST_BACKENDS(survives_any_finite_hessian),
        TEST_BACKENDS(serves_a_massive_input),
        TEST_BACKENDS(survives_the_importance_of_one_token),
        TEST_BACKENDS(rotation_averages_importance),
        TEST_BACKENDS(keeps_extreme_weights_finite),
        TEST_BACKENDS(each_expert_has_its_own_hessian),
        PROMISE(quantize, random_feedback, 0, same_bits_on_any_schedule),
        PROMISE(quantize, random_feedback, 0, survives_a_failed_allocation),
        TEST(rejects_bad_arguments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
