#include "support/support.h"

DEFINE_OP(route, moe_route);

#define LN2 0.6931471805599453
#define LN3 1.0986122886681098

/* Routes one token. */
static moe_route_args routed(moe_context *ctx, moe_route_args args, int64_t k, int experts,
                             const double *logits) {
    args.logits = filled(TENSOR(MOE_F32, 1, experts), experts, logits);
    args.expert_ids = TENSOR(MOE_I32, 1, k);
    args.weights = TENSOR(MOE_F32, 1, k);
    assert_ok(ctx, moe_route(ctx, &args));
    return args;
}

static bool weighs(moe_route_args a, int count, const double *values) {
    return close_to(a.weights, filled(TENSOR(MOE_F32, 1, count), count, values), 1e-6);
}

/* The masses are 1, 4, 2, 3, so s = 0.1, 0.4, 0.2, 0.3; the top two sum to 0.7. */
static void takes_the_top_of_a_softmax(moe_context *ctx) {
    moe_route_args a = routed(ctx, (moe_route_args){0}, 2, VALUES(0, 2 * LN2, LN2, LN3));
    assert_true(holds(a.expert_ids, VALUES(1, 3)) && weighs(a, VALUES(0.4, 0.3)));
    a = routed(ctx, (moe_route_args){.normalize = true}, 2, VALUES(0, 2 * LN2, LN2, LN3));
    assert_true(holds(a.expert_ids, VALUES(1, 3)) && weighs(a, VALUES(4 / 7., 3 / 7.)));
}

/* ERNIE-4.5: the same s, and c = 0.6, 0.4, 0.2, 0.3. The weights are 0.1 and 0.4 over 0.5. */
static void chooses_with_the_bias_and_weighs_without(moe_context *ctx) {
    moe_route_args a = {.bias = filled(TENSOR(MOE_BF16, 4), VALUES(0.5, 0, 0, 0)),
                        .normalize = true};
    a = routed(ctx, a, 2, VALUES(0, 2 * LN2, LN2, LN3));
    assert_true(holds(a.expert_ids, VALUES(0, 1)) && weighs(a, VALUES(0.2, 0.8)));
}

/* DeepSeek-V2: the groups' best are 0.4 and 0.3, so expert 0 gets in ahead of expert 3. */
static void ranks_groups_by_their_best(moe_context *ctx) {
    moe_route_args a = {.groups = 2, .top_groups = 1, .scale = 16};
    a = routed(ctx, a, 2, VALUES(0, 2 * LN2, LN2, LN3));
    assert_true(holds(a.expert_ids, VALUES(1, 0)) && weighs(a, VALUES(6.4, 1.6)));
}

/* DeepSeek-V3: s = 3/4, 1/4, 1/4 | 1/2, 2/3, 1/4. The best two sum to 1 and 7/6, so the second
 * group wins without the best expert. A bias of -9 everywhere changes nothing, though it puts every
 * c below the zero that some routers give to dropped groups. 2/3 and 1/2 over 7/6 are 4/7 and 3/7.
 */
static void ranks_groups_by_their_best_two(moe_context *ctx) {
    moe_route_args a = {.score = MOE_SCORE_SIGMOID,
                        .bias = filled(TENSOR(MOE_F32, 6), VALUES(-9)),
                        .groups = 2,
                        .top_groups = 1,
                        .group_top = 2,
                        .normalize = true,
                        .scale = 2.5F};
    a = routed(ctx, a, 2, VALUES(LN3, -LN3, -LN3, 0, LN2, -LN3));
    assert_true(holds(a.expert_ids, VALUES(4, 3)) && weighs(a, VALUES(10 / 7., 7.5 / 7)));
}

static void gives_ties_to_the_lower_index(moe_context *ctx) {
    moe_route_args a = routed(ctx, (moe_route_args){.normalize = true}, 2, VALUES(1, 3, 3, 3));
    assert_true(holds(a.expert_ids, VALUES(1, 2)) && holds(a.weights, VALUES(0.5)));
    a = routed(ctx, (moe_route_args){0}, 2, VALUES(-0., 0, -1));
    assert_true(holds(a.expert_ids, VALUES(0, 1)));
    a = routed(ctx, (moe_route_args){.groups = 3, .top_groups = 1}, 2, VALUES(0, 0, 1, 2, 2, 1));
    assert_true(holds(a.expert_ids, VALUES(3, 2)));
}

/* All three sigmoids are 1 in f32. */
static void ranks_logits_whose_scores_saturate(moe_context *ctx) {
    moe_route_args a =
        routed(ctx, (moe_route_args){.score = MOE_SCORE_SIGMOID}, 2, VALUES(50, 70, 60));
    assert_true(holds(a.expert_ids, VALUES(1, 2)) && holds(a.weights, VALUES(1)));
}

static void never_gives_a_nan_weight(moe_context *ctx) {
    for (moe_score score = MOE_SCORE_SOFTMAX; score <= MOE_SCORE_SIGMOID; score++) {
        moe_route_args a = {.score = score, .normalize = true};
        a = routed(ctx, a, 2, VALUES(NAN, NAN, NAN, NAN));
        assert_true(holds(a.expert_ids, VALUES(0, 1)) && holds(a.weights, VALUES(0)));
        a = routed(ctx, a, 3, VALUES(NAN, -INFINITY, 5));
        assert_true(holds(a.expert_ids, VALUES(2, 0, 1)) && holds(a.weights, VALUES(1, 0, 0)));
    }
    moe_route_args a = routed(ctx, (moe_route_args){0}, 3, VALUES(9, INFINITY, NAN, INFINITY));
    assert_true(holds(a.expert_ids, VALUES(1, 3, 0)) && holds(a.weights, VALUES(0.5, 0.5, 0)));
}

/* sigmoid(-200) is 0 in f32. sigmoid(-95) is subnormal, and the inverse of its sum overflows f32.
 */
static void survives_underflow(moe_context *ctx) {
    moe_route_args a = {.score = MOE_SCORE_SIGMOID,
                        .normalize = true,
                        .bias = filled(TENSOR(MOE_F32, 4), VALUES(0, 0, 2, 1))};
    a = routed(ctx, a, 2, VALUES(-200, -200, -200, -200));
    assert_true(holds(a.expert_ids, VALUES(2, 3)) && holds(a.weights, VALUES(0)));
    assert_true(holds(routed(ctx, a, 2, VALUES(-95, -95, -95, -95)).weights, VALUES(0.5)));
}

/* A NaN ranks below minus infinity, but still above the experts of a dropped group. */
static void ranks_a_nan_bias_last(moe_context *ctx) {
    moe_route_args a = {.bias = filled(TENSOR(MOE_F32, 6), VALUES(0, 0, 0, NAN, -INFINITY, 1)),
                        .groups = 2,
                        .top_groups = 1};
    assert_true(holds(routed(ctx, a, 3, VALUES(0, 0, 0, 0, 0, 0)).expert_ids, VALUES(5, 4, 3)));
}

/* More than 256 * 256 experts, so that every level of the ranking is used. */
static void takes_very_many_experts(moe_context *ctx) {
    static float logits[65600];
    logits[65599] = 3;
    logits[256] = logits[65536] = 2;
    moe_route_args a = {.logits = MOE_TENSOR(logits, 1, 65600),
                        .expert_ids = TENSOR(MOE_I64, 1, 5),
                        .weights = TENSOR(MOE_F32, 1, 5)};
    assert_ok(ctx, moe_route(ctx, &a));
    assert_true(holds(a.expert_ids, VALUES(65599, 256, 65536, 0, 1)));
    double total = exp(3) + 2 * exp(2) + 65597;
    assert_true(
        weighs(a, VALUES(exp(3) / total, exp(2) / total, exp(2) / total, 1 / total, 1 / total)));
}

static void takes_an_empty_batch(moe_context *ctx) {
    assert_ok(ctx, moe_route(ctx, &(moe_route_args){.logits = TENSOR(MOE_F32, 0, 4),
                                                    .expert_ids = TENSOR(MOE_I32, 0, 2),
                                                    .weights = TENSOR(MOE_F32, 0, 2)}));
}

static test_call random_route(bool large) {
    moe_route_args a = {.score = (moe_score)random_int(0, 1),
                        .normalize = one_in(2),
                        .scale = one_in(2) ? 2.5F : 0,
                        .groups = (int32_t)random_int(0, 5)};
    int64_t size = large ? 17000 : random_int(1, one_in(8) ? 300 : 40), left = size, experts = size;
    if (a.groups > 1 && !large) {
        a.top_groups = (int32_t)random_int(1, a.groups);
        a.group_top = (int32_t)random_int(0, moe_min(size, 3));
        experts *= a.groups;
        left *= a.top_groups;
    } else {
        a.groups = 0;
    }
    int64_t tokens = large ? 2 : random_int(1, 9), k = random_int(1, moe_min(left, 20));
    a.logits = gaussian(STRIDED(random_float_dtype(), tokens, experts), 1.5);
    if (one_in(2) && !large)
        a.bias = gaussian(STRIDED(random_float_dtype(), experts), 0.1);
    a.expert_ids = STRIDED(random_index_dtype(), tokens, k);
    a.weights = STRIDED(random_float_dtype(), tokens, k);
    return (test_call){test_copy(&a, sizeof a), {a.expert_ids, a.weights}, 1e-6};
}

static void rejects_bad_arguments(void) {
    moe_route_args a = {.logits = gaussian(TENSOR(MOE_F32, 2, 6), 1),
                        .bias = gaussian(TENSOR(MOE_F32, 6), 1),
                        .groups = 2,
                        .top_groups = 1,
                        .expert_ids = TENSOR(MOE_I32, 2, 3),
                        .weights = TENSOR(MOE_F32, 2, 3)};
    const field fields[] = {
        {&a.logits, "logits", FLOATS, INPUT},
        {&a.bias, "bias", FLOATS, INPUT | OPTIONAL},
        {&a.expert_ids, "expert_ids", IDS, OUTPUT},
        {&a.weights, "weights", FLOATS, OUTPUT},
    };
    const rejection rows[] = {
        {{SET(a.score, (moe_score)3)},
         MOE_ERR_ARGUMENT,
         "score is 3, but a moe_score is from 0 to 2"},
        {{SET(a.scale, INFINITY)}, MOE_ERR_ARGUMENT, "scale is inf, but must be finite"},
        {{SET(a.groups, -1)}, MOE_ERR_ARGUMENT, "groups is -1, but must be from 0 to 1048576"},
        {{SET(a.groups, 4)},
         MOE_ERR_SHAPE,
         "logits has 6 experts, but groups is 4, which must divide that"},
        {{SET(a.top_groups, 0)}, MOE_ERR_ARGUMENT, "top_groups is 0, but must be from 1 to 2"},
        {{SET(a.top_groups, 3)}, MOE_ERR_ARGUMENT, "top_groups is 3, but must be from 1 to 2"},
        {{SET(a.groups, 0), SET(a.top_groups, 2)},
         MOE_ERR_ARGUMENT,
         "top_groups is 2, but must be from 0 to 1"},
        {{SET(a.group_top, 4)}, MOE_ERR_ARGUMENT, "group_top is 4, but must be from 0 to 3"},
        {{SET(a.groups, 3)},
         MOE_ERR_SHAPE,
         "expert_ids has k = 3, but top_groups leaves 2 experts"},
        {{SET(a.groups, 0), SET(a.logits.shape[1], 2), SET(a.bias, ABSENT)},
         MOE_ERR_SHAPE,
         "expert_ids has k = 3, but logits has 2 experts"},
        {{SET(a.logits.ndim, 1)}, MOE_ERR_SHAPE, "logits has shape [2], but must be [T, E]"},
        {{SET(a.logits.shape[1], 1 << 21)},
         MOE_ERR_SHAPE,
         "logits has 2097152 experts, but the limit is 1048576"},
        {{SET(a.bias.shape[0], 5)}, MOE_ERR_SHAPE, "bias has shape [5], but must be [6]"},
        {{SET(a.expert_ids.ndim, 1)},
         MOE_ERR_SHAPE,
         "expert_ids has shape [2], but must be [T, k]"},
        {{SET(a.expert_ids.shape[0], 1)},
         MOE_ERR_SHAPE,
         "expert_ids has shape [1, 3], but must be [2, 3]"},
        {{SET(a.weights.shape[1], 2)},
         MOE_ERR_SHAPE,
         "weights has shape [2, 2], but must be [2, 3]"},
        {{SET(a.weights.data, a.logits.data)}, MOE_ERR_ALIAS, "weights overlaps logits"},
    };
    assert_fields_checked(route, &a, fields);
    assert_rejections(route, &a, rows);
}

/* sqrt(log(1 + e^3)) = sqrt(3.0485874), and sqrt(log 2) = sqrt(0.6931472). A bias of 2 lifts
 * sqrt(log(1 + e^-150)) = e^-75 above both. Two infinite logits share the weight. */
static void scores_by_the_root_of_softplus(moe_context *ctx) {
    moe_route_args a = {filled(TENSOR(MOE_F32, 1, 3), VALUES(0, 3, -2)), MOE_SCORE_SQRTSOFTPLUS,
                        .expert_ids = TENSOR(MOE_I16, 1, 2), .weights = TENSOR(MOE_F32, 1, 2)};
    assert_ok(ctx, moe_route(ctx, &a));
    assert_true(holds(a.expert_ids, VALUES(1, 0)));
    assert_true(
        close_to(a.weights, filled(TENSOR(MOE_F32, 1, 2), VALUES(1.7460204, 0.8325546)), 2e-7));
    set(&a.logits, 2, -150);
    a.bias = filled(TENSOR(MOE_F32, 1, 3), VALUES(0, 0, 2)); /* [1, E], as ERNIE stores it */
    assert_ok(ctx, moe_route(ctx, &a));
    assert_true(holds(a.expert_ids, VALUES(2, 1)));
    assert_true(fabs(get(&a.weights, 0) / exp(-75) - 1) < 1e-6);
    filled(a.logits, VALUES(INFINITY, INFINITY, NAN));
    a.normalize = true;
    assert_ok(ctx, moe_route(ctx, &a));
    assert_true(holds(a.weights, VALUES(0.5)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(takes_the_top_of_a_softmax),
        TEST_BACKENDS(chooses_with_the_bias_and_weighs_without),
        TEST_BACKENDS(ranks_groups_by_their_best),
        TEST_BACKENDS(ranks_groups_by_their_best_two),
        TEST_BACKENDS(gives_ties_to_the_lower_index),
        TEST_BACKENDS(ranks_logits_whose_scores_saturate),
        TEST_BACKENDS(never_gives_a_nan_weight),
        TEST_BACKENDS(survives_underflow),
        TEST_BACKENDS(ranks_a_nan_bias_last),
        TEST_BACKENDS(takes_very_many_experts),
        TEST_BACKENDS(takes_an_empty_batch),
        TEST_PROMISES(route, random_route, 100),
        TEST(rejects_bad_arguments),
        TEST_BACKENDS(scores_by_the_root_of_softplus),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
