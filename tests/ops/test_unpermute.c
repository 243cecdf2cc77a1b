#include "support/support.h"

DEFINE_OP(unpermute, moe_token_unpermute);

static moe_tensor combined(moe_context *ctx, moe_tensor permuted, moe_tensor row_map,
                           moe_tensor weights, int64_t tokens) {
    moe_token_unpermute_args args = {permuted, row_map, weights,
                                     .out = TENSOR(permuted.dtype, tokens, permuted.shape[1])};
    assert_ok(ctx, moe_token_unpermute(ctx, &args));
    return args.out;
}

/* Token 0 is 0.5 * (5, 6) + 2 * (1, 2), and token 1 is -1 * (3, 4) + 0.25 * (5, 6). */
static void sums_the_weighted_rows(moe_context *ctx) {
    const int32_t row_map[] = {2, 0, 1, 2};
    for (moe_dtype dtype = MOE_F32; dtype <= MOE_BF16; dtype++) {
        moe_tensor rows = filled(TENSOR(dtype, 3, 2), VALUES(1, 2, 3, 4, 5, 6));
        moe_tensor weights = filled(TENSOR(dtype, 2, 2), VALUES(0.5, 2, -1, 0.25));
        assert_true(holds(combined(ctx, rows, MOE_TENSOR(row_map, 4), weights, 2),
                          VALUES(4.5, 7, -1.75, -2.5)));
        assert_true(
            holds(combined(ctx, rows, MOE_TENSOR(row_map, 4), ABSENT, 2), VALUES(6, 8, 8, 10)));
    }
}

/* Token 0 keeps one of its two slots: 0.5 * 10. Token 1 keeps both: 0.5 * 20 + 0.5 * 20. */
static void undoes_a_permute_with_a_dropped_id(moe_context *ctx) {
    const float tokens[] = {10, 20}, weights[] = {0.5F, 0.5F, 0.5F, 0.5F};
    const int32_t ids[] = {1, -1, 0, 1};
    moe_token_permute_args a = {.tokens = MOE_TENSOR(tokens, 2, 1),
                                .expert_ids = MOE_TENSOR(ids, 2, 2),
                                .permuted = TENSOR(MOE_F32, 4, 1),
                                .row_map = TENSOR(MOE_I64, 4)};
    assert_ok(ctx, moe_token_permute(ctx, &a));
    assert_true(
        holds(combined(ctx, a.permuted, a.row_map, MOE_TENSOR(weights, 2, 2), 2), VALUES(5, 20)));
}

static void skips_dropped_slots_whatever_their_weight(moe_context *ctx) {
    const float rows[] = {NAN, 3}, weights[] = {NAN, INFINITY, NAN, 2};
    const int32_t row_map[] = {-1, -1, -1, 1};
    assert_true(holds(
        combined(ctx, MOE_TENSOR(rows, 2, 1), MOE_TENSOR(row_map, 4), MOE_TENSOR(weights, 2, 2), 2),
        VALUES(0, 6)));
}

/* bf16 has steps of 2 at 256, so a sum kept in it would stay at 256. */
static void rounds_once(moe_context *ctx) {
    const int32_t row_map[] = {0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1};
    moe_tensor rows = filled(TENSOR(MOE_BF16, 2, 37), VALUES(1));
    filled(slice(rows, 0, 1), VALUES(256));
    assert_true(holds(combined(ctx, rows, MOE_TENSOR(row_map, 11), ABSENT, 1), VALUES(266)));
}

static void takes_an_empty_batch(moe_context *ctx) {
    combined(ctx, TENSOR(MOE_F32, 0, 4), TENSOR(MOE_I32, 0), TENSOR(MOE_F32, 0, 2), 0);
    assert_true(
        holds(combined(ctx, TENSOR(MOE_F32, 0, 4), TENSOR(MOE_I32, 0), ABSENT, 2), VALUES(0)));
}

static test_call random_unpermute(bool large) {
    int64_t tokens = large ? 1500 : random_int(0, 12), top_k = large ? 11 : random_int(0, 11);
    int64_t rows = random_int(1, 9), hidden = large ? 2 : random_int(4, 90);
    if (!large && one_in(12))
        hidden += 2048;
    moe_token_unpermute_args args = {0};
    args.permuted = gaussian(STRIDED(random_float_dtype(), rows, hidden), 1);
    args.row_map = random_ids(STRIDED(random_index_dtype(), tokens * top_k), rows);
    if (!one_in(4))
        args.weights = uniform(STRIDED(random_float_dtype(), tokens, top_k), -0.2, 1);
    args.out = STRIDED(random_float_dtype(), tokens, hidden);
    return (test_call){test_copy(&args, sizeof args), {args.out}, 1e-6};
}

static void rejects_bad_arguments(void) {
    int32_t row_map[] = {2, 0, 1, 2};
    moe_token_unpermute_args a = {gaussian(TENSOR(MOE_F32, 3, 5), 1), MOE_TENSOR(row_map, 4),
                                  gaussian(TENSOR(MOE_F32, 2, 2), 1), .out = TENSOR(MOE_F32, 2, 5)};
    const field fields[] = {
        {&a.permuted, "permuted", FLOATS, INPUT},
        {&a.row_map, "row_map", INDICES, INPUT},
        {&a.weights, "weights", FLOATS, INPUT | OPTIONAL},
        {&a.out, "out", FLOATS, OUTPUT},
    };
    const rejection rows[] = {
        {{SET(row_map[3], 3)}, MOE_ERR_INDEX, "row_map[3] is 3, but permuted has 3 rows"},
        {{SET(row_map[3], -2)}, MOE_ERR_INDEX, "row_map[3] is -2, but the least allowed is -1"},
        {{SET(a.permuted.ndim, 1)}, MOE_ERR_SHAPE, "permuted has shape [3], but must be [R, H]"},
        {{SET(a.permuted.shape[0], 1LL << 31)},
         MOE_ERR_SHAPE,
         "permuted has 2147483648 rows, but the limit is 2147483647"},
        {{SET(a.row_map, MOE_TENSOR(row_map, 2, 2))},
         MOE_ERR_SHAPE,
         "row_map has shape [2, 2], but must be [T*k]"},
        {{SET(a.row_map.shape[0], 1LL << 31)},
         MOE_ERR_SHAPE,
         "row_map has 2147483648 slots, but the limit is 2147483647"},
        {{SET(a.row_map.shape[0], 2)}, MOE_ERR_SHAPE, "row_map has shape [2], but must be [4]"},
        {{SET(a.row_map.shape[0], 3), SET(a.weights, ABSENT)},
         MOE_ERR_SHAPE,
         "row_map has 3 entries, but must be a multiple of the 2 tokens of out"},
        {{SET(a.weights.ndim, 1)}, MOE_ERR_SHAPE, "weights has shape [2], but must be [T, k]"},
        {{SET(a.weights.shape[0], 1)},
         MOE_ERR_SHAPE,
         "weights has shape [1, 2], but must be [2, 2]"},
        {{SET(a.out.ndim, 1)}, MOE_ERR_SHAPE, "out has shape [2], but must be [T, H]"},
        {{SET(a.out.shape[1], 4)}, MOE_ERR_SHAPE, "out has shape [2, 4], but must be [2, 5]"},
        {{SET(a.out, slice(a.permuted, 0, 2))}, MOE_ERR_ALIAS, "out overlaps permuted"},
    };
    assert_fields_checked(unpermute, &a, fields);
    assert_rejections(unpermute, &a, rows);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(sums_the_weighted_rows),
        TEST_BACKENDS(undoes_a_permute_with_a_dropped_id),
        TEST_BACKENDS(skips_dropped_slots_whatever_their_weight),
        TEST_BACKENDS(rounds_once),
        TEST_BACKENDS(takes_an_empty_batch),
        TEST_PROMISES(unpermute, random_unpermute, 80),
        TEST(rejects_bad_arguments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
