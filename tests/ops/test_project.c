#include "support/support.h"

DEFINE_OP(project, moe_project);
DEFINE_OP(project_each, moe_project_each);

/* Expert 0 takes (a, b) to (a + 2b, 3a + 4b, 5b) + (10, 20, 30), and expert 1 to (a, b, -a). */
static moe_weight two_experts(void) {
    return (moe_weight){
        .data = filled(TENSOR(MOE_F16, 2, 3, 2), VALUES(1, 2, 3, 4, 0, 5, 1, 0, 0, 1, -1, 0)),
        .bias = filled(TENSOR(MOE_BF16, 2, 3), VALUES(10, 20, 30, 0, 0, 0))};
}

static moe_project_args two_tokens(void) {
    return (moe_project_args){.weight = two_experts(),
                              .x = filled(TENSOR(MOE_F32, 2, 2), VALUES(1, 2, 3, -1)),
                              .expert_ids = filled(TENSOR(MOE_I32, 2, 2), VALUES(1, 0, -1, 0)),
                              .out = TENSOR(MOE_F32, 2, 2, 3)};
}

/* (1, 2) gives (1, 2, -1) and (5, 11, 10) + the bias. (3, -1) gives nothing, not even a bias, and
 * (1, 5, -5) + the bias. */
static void projects_each_token_by_its_experts(moe_context *ctx) {
    moe_project_args a = two_tokens();
    for (int pack = 0; pack < 2; pack++, a.weight = packed(a.weight)) {
        a.out = TENSOR(MOE_F32, 2, 2, 3);
        assert_ok(ctx, moe_project(ctx, &a));
        assert_true(holds(a.out, VALUES(1, 2, -1, 15, 31, 40, 0, 0, 0, 11, 25, 25)));
    }
}

/* (1, 2) gives (1, 2, -1); (0, 1) gives (2, 4, 5) + the bias; and (2, 0) gives (2, 6, 0) + that. */
static void takes_an_input_for_each_slot(moe_context *ctx) {
    moe_project_args a = two_tokens();
    a.x = filled(TENSOR(MOE_BF16, 2, 2, 2), VALUES(1, 2, 0, 1, NAN, NAN, 2, 0));
    assert_ok(ctx, moe_project(ctx, &a));
    assert_true(holds(a.out, VALUES(1, 2, -1, 12, 24, 35, 0, 0, 0, 12, 26, 30)));
}

static void needs_no_ids_for_one_expert(moe_context *ctx) {
    moe_project_args a = two_tokens();
    a.weight = (moe_weight){.data = slice(a.weight.data, 0, 1), .bias = slice(a.weight.bias, 0, 1)};
    a.expert_ids = ABSENT;
    a.out = TENSOR(MOE_F16, 2, 3);
    assert_ok(ctx, moe_project(ctx, &a));
    assert_true(holds(a.out, VALUES(15, 31, 40, 11, 25, 25)));
}

static void takes_empty_axes(moe_context *ctx) {
    moe_project_args a = two_tokens();
    a.weight.data = TENSOR(MOE_F32, 2, 3, 0);
    a.x = TENSOR(MOE_F32, 2, 0);
    assert_ok(ctx, moe_project(ctx, &a));
    assert_true(holds(a.out, VALUES(0, 0, 0, 10, 20, 30, 0, 0, 0, 10, 20, 30)));

    a = two_tokens();
    a.expert_ids = TENSOR(MOE_I64, 2, 0);
    a.out = TENSOR(MOE_F32, 2, 0, 3);
    assert_ok(ctx, moe_project(ctx, &a));
}

static moe_tensor result_of(moe_context *ctx, moe_project_args a, int64_t first, int64_t count) {
    a.x = slice(a.x, first, count);
    a.expert_ids = slice(a.expert_ids, first, count);
    a.out = TENSOR(MOE_F32, count, a.out.shape[1], a.out.shape[2]);
    assert_ok(ctx, moe_project(ctx, &a));
    return a.out;
}

static void gives_a_token_the_same_bits_in_any_batch(moe_context *ctx) {
    FOR_EACH_KIND(kind) {
        describe_case("%s", kind->name);
        int64_t n = valid_n(kind, 37), k = valid_k(kind, 70);
        moe_project_args a = {.weight = packed(random_weight(kind, PLAIN, 2, n, k)),
                              .x = gaussian(TENSOR(MOE_F32, 20, 2, k), 1),
                              .expert_ids = integers(TENSOR(MOE_I32, 20, 2), -1, 1),
                              .out = TENSOR(MOE_F32, 20, 2, n)};
        moe_tensor whole = result_of(ctx, a, 0, 20);
        assert_true(all_finite(whole));
        for (int64_t count = 1; count <= 5; count++)
            assert_true(same_bits(result_of(ctx, a, count, count), slice(whole, count, count)));
    }
}

static test_call random_project(bool large) {
    int64_t experts = random_int(1, 3), n = any_length(150), k = any_length(300);
    int64_t tokens = large ? 120 : random_int(1, 9), top_k = random_int(1, 3);
    moe_project_args a = {any_weight(experts, n, k), .precision = (moe_precision)one_in(2)};
    moe_dtype in = random_float_dtype(), out = random_float_dtype();
    bool routed = experts > 1 || one_in(2);
    a.x = gaussian(routed && one_in(2) ? STRIDED(in, tokens, top_k, k) : STRIDED(in, tokens, k), 1);
    if (routed)
        a.expert_ids = random_ids(STRIDED(random_index_dtype(), tokens, top_k), experts);
    a.out = routed ? STRIDED(out, tokens, top_k, n) : STRIDED(out, tokens, n);
    return (test_call){test_copy(&a, sizeof a), {a.out}, error_bound(a.precision)};
}

static void rejects_bad_arguments(void) {
    moe_project_args a = two_tokens();
    int32_t *ids = a.expert_ids.data;
    const moe_weight one = {.data = slice(a.weight.data, 0, 1)};
    const field fields[] = {
        {&a.weight.data, "weight.data", FLOATS, INPUT},
        {&a.x, "x", FLOATS, INPUT},
        {&a.expert_ids, "expert_ids", IDS, INPUT | OPTIONAL},
        {&a.out, "out", FLOATS, OUTPUT},
    };
    const rejection rows[] = {
        {{SET(a.precision, (moe_precision)2)},
         MOE_ERR_ARGUMENT,
         "precision is 2, but a moe_precision is from 0 to 1"},
        {{SET(ids[3], 2)}, MOE_ERR_INDEX, "expert_ids[1, 1] is 2, but weight has 2 experts"},
        {{SET(ids[3], -2)}, MOE_ERR_INDEX, "expert_ids[1, 1] is -2, but the least allowed is -1"},
        {{SET(a.expert_ids, ABSENT)},
         MOE_ERR_ARGUMENT,
         "expert_ids is required, since weight has 2 experts"},
        {{SET(a.expert_ids, ABSENT), SET(a.weight, one)},
         MOE_ERR_SHAPE,
         "out has shape [2, 2, 3], but must be [2, 3]"},
        {{SET(a.expert_ids, ABSENT), SET(a.weight, one), SET(a.x, RESHAPED(a.x, 2, 1, 2))},
         MOE_ERR_SHAPE,
         "x has shape [2, 1, 2], but must be [T, K] without expert_ids"},
        {{SET(a.x.shape[1], 1)}, MOE_ERR_SHAPE, "x has shape [2, 1], but weight has 2 inputs"},
        {{SET(a.x.ndim, 1)}, MOE_ERR_SHAPE, "x has shape [2], but must be [T, K] or [T, k, K]"},
        {{SET(a.x, RESHAPED(a.x, 2, 1, 2))},
         MOE_ERR_SHAPE,
         "x has shape [2, 1, 2], but must be [2, 2, 2]"},
        {{SET(a.expert_ids.ndim, 1)},
         MOE_ERR_SHAPE,
         "expert_ids has shape [2], but must be [T, k]"},
        {{SET(a.expert_ids.shape[0], 1)},
         MOE_ERR_SHAPE,
         "expert_ids has shape [1, 2], but must be [2, 2]"},
        {{SET(a.out.shape[2], 2)}, MOE_ERR_SHAPE, "out has shape [2, 2, 2], but must be [2, 2, 3]"},
        {{SET(a.x.data, a.out.data)}, MOE_ERR_ALIAS, "out overlaps x"},
        {{SET(a.weight.data.data, a.out.data)}, MOE_ERR_ALIAS, "out overlaps weight.data"},
    };
    assert_fields_checked(project, &a, fields);
    assert_rejections(project, &a, rows);
}

/* The experts of two_experts apart, and the second with only its first two outputs. */
static moe_project_each_args two_weights(void) {
    const moe_project_args a = two_tokens();
    moe_weight weights[] = {
        {.data = slice(a.weight.data, 0, 1), .bias = slice(a.weight.bias, 0, 1)},
        {.data = slice(a.weight.data, 1, 1)}};
    weights[1].data.shape[1] = 2;
    const moe_tensor outs[] = {TENSOR(MOE_F32, 2, 3), TENSOR(MOE_F16, 2, 2)};
    return (moe_project_each_args){test_copy(weights, sizeof weights), 2, a.x,
                                   .outs = test_copy(outs, sizeof outs)};
}

static void projects_by_each_weight(moe_context *ctx) {
    const moe_project_each_args a = two_weights();
    assert_ok(ctx, moe_project_each(ctx, &a));
    assert_true(holds(a.outs[0], VALUES(15, 31, 40, 11, 25, 25)));
    assert_true(holds(a.outs[1], VALUES(1, 2, 3, -1)));
}

static test_call random_each(bool large) {
    const int64_t k = any_length(300), tokens = large ? 120 : random_int(4, 9);
    moe_weight *weights = test_memory(3 * sizeof *weights);
    moe_tensor *outs = test_memory(3 * sizeof *outs);
    const moe_project_each_args a = {weights, (int32_t)random_int(1, 3),
                                     gaussian(STRIDED(random_float_dtype(), tokens, k), 1),
                                     (moe_precision)one_in(2), outs};
    for (int i = 0; i < a.count; i++) {
        const int64_t n = any_length(150);
        weights[i] = any_weight(1, n, k);
        outs[i] = STRIDED(random_float_dtype(), tokens, n);
    }
    return (test_call){
        test_copy(&a, sizeof a), {outs[0], outs[1], outs[2]}, small_sample_bound(a.precision)};
}

/* The second token has an outlier. */
static void each_weight_gets_the_bits_of_moe_project(moe_context *ctx) {
    moe_weight weights[MOE_MAX_PROJECTIONS];
    moe_tensor outs[MOE_MAX_PROJECTIONS];
    const moe_project_each_args a = {weights, MOE_MAX_PROJECTIONS,
                                     gaussian(TENSOR(MOE_F32, 3, 256), 1), .outs = outs};
    set(&a.x, 300, 1e4);
    for (int i = 0; i < a.count; i++) {
        const weight_kind *kind = random_kind();
        weights[i] = random_weight(kind, PLAIN, 1, valid_n(kind, 20), 256);
        weights[i] = one_in(2) ? packed(weights[i]) : weights[i];
        outs[i] = TENSOR(MOE_F32, 3, valid_n(kind, 20));
    }
    assert_ok(ctx, moe_project_each(ctx, &a));
    for (int i = 0; i < a.count; i++) {
        const moe_project_args one = {weights[i], a.x,
                                      .out = new_tensor(MOE_F32, 2, outs[i].shape)};
        assert_ok(ctx, moe_project(ctx, &one));
        assert_true(same_bits(outs[i], one.out));
    }
}

static void rejects_bad_lists(void) {
    moe_project_each_args a = two_weights();
    moe_weight *weights = (moe_weight *)a.weights;
    moe_tensor *outs = (moe_tensor *)a.outs;
    const field fields[] = {{&weights[1].data, "weights[1].data", FLOATS, INPUT},
                            {&a.x, "x", FLOATS, INPUT},
                            {&outs[1], "outs[1]", FLOATS, OUTPUT}};
    const rejection rows[] = {
        {{SET(a.count, 0)}, MOE_ERR_ARGUMENT, "count is 0, but must be from 1 to 8"},
        {{SET(a.count, 9)}, MOE_ERR_ARGUMENT, "count is 9, but must be from 1 to 8"},
        {{SET(a.weights, NULL)}, MOE_ERR_ARGUMENT, "weights is required"},
        {{SET(a.outs, NULL)}, MOE_ERR_ARGUMENT, "outs is required"},
        {{SET(weights[0], two_experts())},
         MOE_ERR_SHAPE,
         "weights[0] has 2 experts, but must have one"},
        {{SET(weights[1].data.shape[2], 1)},
         MOE_ERR_SHAPE,
         "x has shape [2, 2], but weights[1] has 1 inputs"},
        {{SET(outs[0].shape[1], 2)}, MOE_ERR_SHAPE, "outs[0] has shape [2, 2], but must be [2, 3]"},
        {{SET(outs[1].data, outs[0].data)}, MOE_ERR_ALIAS, "outs[0] overlaps outs[1]"},
        {{SET(weights[1].data.data, outs[0].data)},
         MOE_ERR_ALIAS,
         "outs[0] overlaps weights[1].data"},
    };
    assert_fields_checked(project_each, &a, fields);
    assert_rejections(project_each, &a, rows);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(projects_each_token_by_its_experts),
        TEST_BACKENDS(takes_an_input_for_each_slot),
        TEST_BACKENDS(needs_no_ids_for_one_expert),
        TEST_BACKENDS(takes_empty_axes),
        TEST_BACKENDS(gives_a_token_the_same_bits_in_any_batch),
        TEST_PROMISES(project, random_project, 100),
        TEST(rejects_bad_arguments),
        TEST_BACKENDS(projects_by_each_weight),
        TEST_BACKENDS(each_weight_gets_the_bits_of_moe_project),
        TEST_PROMISES(project_each, random_each, 40),
        TEST(rejects_bad_lists),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
