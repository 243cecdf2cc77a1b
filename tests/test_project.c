#include "support/support.h"

DEFINE_OP(project, moe_project);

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

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(projects_each_token_by_its_experts),
        TEST_BACKENDS(takes_an_input_for_each_slot),
        TEST_BACKENDS(needs_no_ids_for_one_expert),
        TEST_BACKENDS(takes_empty_axes),
        TEST_BACKENDS(gives_a_token_the_same_bits_in_any_batch),
        TEST_PROMISES(project, random_project, 100),
        TEST(rejects_bad_arguments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
