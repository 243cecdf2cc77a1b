#include "support/support.h"

DEFINE_OP(permute, moe_token_permute);

/* Tokens are [T, H]. With 0 experts there is no cum_count. */
static moe_token_permute_args permuted(moe_context *ctx, moe_tensor tokens, moe_tensor ids,
                                       int64_t num_out_tokens, int64_t rows, int64_t experts) {
    moe_token_permute_args args = {
        .tokens = tokens,
        .expert_ids = ids,
        .num_out_tokens = num_out_tokens,
        .permuted = TENSOR(tokens.dtype, rows, tokens.shape[1]),
        .row_map = TENSOR(MOE_I32, moe_element_count(&ids)),
        .cum_count = experts ? TENSOR(MOE_I32, experts) : ABSENT,
    };
    assert_ok(ctx, moe_token_permute(ctx, &args));
    return args;
}

/* Expert 0 has slots 2 and 4, expert 1 has 0 and 3, and expert 2 has 1 and 5. */
static const int32_t six_ids[] = {1, 2, 0, 1, 0, 2};
static const float three_tokens[] = {10, 20, 30};

static void sorts_the_rows_by_expert(moe_context *ctx) {
    const double rows[] = {0.2, 0.3, 0.1, 0.2, 0.1, 0.3};
    for (moe_dtype dtype = MOE_F32; dtype <= MOE_BF16; dtype++) {
        moe_tensor tokens = filled(TENSOR(dtype, 3, 4), VALUES(0.1, 0.1, 0.1, 0.1, 0.2, 0.2, 0.2,
                                                               0.2, 0.3, 0.3, 0.3, 0.3));
        moe_token_permute_args a = permuted(ctx, tokens, MOE_TENSOR(six_ids, 3, 2), 0, 6, 3);
        assert_true(holds(a.row_map, VALUES(2, 4, 0, 3, 1, 5)));
        assert_true(holds(a.cum_count, VALUES(2, 4, 6)));
        for (int r = 0; r < 6; r++)
            assert_true(same_bits(slice(a.permuted, r, 1), filled(TENSOR(dtype, 4), 1, &rows[r])));
    }
}

/* The map above is its own inverse. This one is not: the sorted slots are 1, 2, 0. */
static void maps_slots_to_rows(moe_context *ctx) {
    const int64_t ids[] = {2, 0, 1};
    moe_token_permute_args a =
        permuted(ctx, MOE_TENSOR(three_tokens, 3, 1), MOE_TENSOR(ids, 3), 0, 3, 0);
    assert_true(holds(a.row_map, VALUES(2, 0, 1)));
    assert_true(holds(a.permuted, VALUES(20, 30, 10)));
}

static void zeroes_the_rows_that_dropped_slots_leave(moe_context *ctx) {
    const int32_t ids[] = {1, -1, 0, 1};
    moe_token_permute_args a =
        permuted(ctx, MOE_TENSOR(three_tokens, 2, 1), MOE_TENSOR(ids, 2, 2), 0, 4, 2);
    assert_true(holds(a.row_map, VALUES(1, -1, 0, 2)));
    assert_true(holds(a.permuted, VALUES(20, 10, 20, 0)));
    assert_true(holds(a.cum_count, VALUES(1, 3)));
}

static void keeps_num_out_tokens_rows(moe_context *ctx) {
    moe_tensor tokens = MOE_TENSOR(three_tokens, 3, 1), ids = MOE_TENSOR(six_ids, 3, 2);
    for (int64_t asked = -3; asked <= 3; asked += 6) {
        moe_token_permute_args a = permuted(ctx, tokens, ids, asked, 3, 3);
        assert_true(holds(a.row_map, VALUES(2, -1, 0, -1, 1, -1)));
        assert_true(holds(a.permuted, VALUES(20, 30, 10)));
        assert_true(holds(a.cum_count, VALUES(2, 3, 3)));
    }
    assert_true(holds(permuted(ctx, tokens, ids, INT64_MAX, 6, 3).cum_count, VALUES(2, 4, 6)));
    assert_true(holds(permuted(ctx, tokens, ids, INT64_MIN, 0, 3).row_map, VALUES(-1)));
}

static void sorts_huge_ids_without_allocating(moe_context *ctx) {
    const int64_t ids[] = {INT64_MAX, 1LL << 32, INT32_MAX, -1, 1, INT64_MAX - 1};
    moe_token_permute_args a =
        permuted(ctx, MOE_TENSOR(three_tokens, 3, 1), MOE_TENSOR(ids, 3, 2), 0, 6, 0);
    assert_true(holds(a.row_map, VALUES(4, 2, 1, -1, 0, 3)));
    assert_int_equal(heap.requests, 0);
}

static void takes_an_empty_batch(moe_context *ctx) {
    moe_token_permute_args a = permuted(ctx, TENSOR(MOE_F32, 0, 4), TENSOR(MOE_I32, 0, 2), 0, 0, 3);
    assert_true(holds(a.cum_count, VALUES(0)));
}

static int64_t kept_rows(int64_t slots, int64_t asked) {
    if (asked == 0)
        return slots;
    return asked > 0 ? moe_min(asked, slots) : moe_max(0, slots + asked);
}

static test_call random_permute(bool large) {
    int64_t tokens = large ? 4300 : random_int(0, 40),
            top_k = large ? 4 : random_int(0, one_in(8) ? 20 : 5);
    int64_t slots = tokens * top_k, experts = random_int(1, 20), shape[3] = {tokens};
    int ndim = large ? 1 : (int)random_int(1, 3);
    for (int axis = 1; axis < ndim; axis++)
        shape[axis] = random_int(0, ndim == 3   ? 6
                                    : one_in(3) ? 700
                                                : 70); /* long rows are streamed */
    moe_dtype dtype = (moe_dtype)random_int(MOE_F32, MOE_BOOL), id_dtype = random_index_dtype();

    moe_token_permute_args args = {.tokens = random_bytes(new_strided_tensor(dtype, ndim, shape))};
    if (one_in(2))
        args.cum_count = STRIDED(random_index_dtype(), experts);
    else if (one_in(2))
        experts = (int64_t)1 << (id_dtype == MOE_I32 ? random_int(12, 31) : random_int(30, 62));
    args.expert_ids = top_k == 1 ? STRIDED(id_dtype, tokens) : STRIDED(id_dtype, tokens, top_k);
    random_ids(args.expert_ids, experts);
    args.num_out_tokens = one_in(2) ? 0 : random_int(-slots - 2, slots + 2);
    shape[0] = kept_rows(slots, args.num_out_tokens);
    args.permuted = new_strided_tensor(dtype, ndim, shape);
    args.row_map = STRIDED(random_index_dtype(), slots);
    return (test_call){
        test_copy(&args, sizeof args), {args.permuted, args.row_map, args.cum_count}, 0};
}

static void rejects_bad_arguments(void) {
    int32_t ids[] = {1, 2, 0, 1, 0, 2};
    moe_token_permute_args a = {
        .tokens = gaussian(TENSOR(MOE_F32, 3, 4), 1),
        .expert_ids = MOE_TENSOR(ids, 3, 2),
        .permuted = TENSOR(MOE_F32, 6, 4),
        .row_map = TENSOR(MOE_I32, 6),
        .cum_count = TENSOR(MOE_I32, 3),
    };
    const char *any = "F32, F16, BF16, F64, F8_E4M3, F8_E5M2, I8, U8, I16, I32, I64 or BOOL";
    const field fields[] = {
        {&a.tokens, "tokens", any, INPUT},
        {&a.expert_ids, "expert_ids", IDS, INPUT},
        {&a.permuted, "permuted", any, OUTPUT},
        {&a.row_map, "row_map", INDICES, OUTPUT},
        {&a.cum_count, "cum_count", INDICES, OUTPUT | OPTIONAL},
    };
    const rejection rows[] = {
        {{SET(ids[5], 3)}, MOE_ERR_INDEX, "expert_ids[2, 1] is 3, but cum_count has 3 experts"},
        {{SET(ids[5], -2), SET(a.cum_count, ABSENT)},
         MOE_ERR_INDEX,
         "expert_ids[2, 1] is -2, but the least allowed is -1"},
        {{SET(a.tokens.ndim, 0)}, MOE_ERR_SHAPE, "tokens has shape [], but must be [T, ...]"},
        {{SET(a.expert_ids, MOE_TENSOR(ids, 3, 2, 1))},
         MOE_ERR_SHAPE,
         "expert_ids has shape [3, 2, 1], but must be [T, k] or [T]"},
        {{SET(a.expert_ids, MOE_TENSOR(ids, 6))},
         MOE_ERR_SHAPE,
         "expert_ids has shape [6], but must be [3]"},
        {{SET(a.expert_ids.shape[1], 1 << 30)},
         MOE_ERR_SHAPE,
         "expert_ids has 3221225472 slots, but the limit is 2147483647"},
        {{SET(a.permuted.dtype, MOE_BF16)},
         MOE_ERR_DTYPE,
         "permuted is BF16, but must be F32 like tokens"},
        {{SET(a.permuted.shape[1], 3)},
         MOE_ERR_SHAPE,
         "permuted has shape [6, 3], but must be [6, 4]"},
        {{SET(a.num_out_tokens, -1)},
         MOE_ERR_SHAPE,
         "permuted has shape [6, 4], but must be [5, 4]"},
        {{SET(a.row_map.shape[0], 5)}, MOE_ERR_SHAPE, "row_map has shape [5], but must be [6]"},
        {{SET(a.cum_count.ndim, 0)}, MOE_ERR_SHAPE, "cum_count has shape [], but must be [E]"},
        {{SET(a.tokens, slice(a.permuted, 3, 3))}, MOE_ERR_ALIAS, "permuted overlaps tokens"},
        {{SET(a.cum_count, slice(a.row_map, 1, 3))}, MOE_ERR_ALIAS, "row_map overlaps cum_count"},
    };
    assert_fields_checked(permute, &a, fields);
    assert_rejections(permute, &a, rows);
}

/* Sorted by id, the slots are 2, 4, 0, 3, 1, 5, of tokens 1, 2, 0, 1, 0, 2. */
static void keeps_canns_row_map(moe_context *ctx) {
    const float tokens[] = {1, 10, 100};
    const int16_t ids[] = {1, 2, 0, 1, 0, 2};
    moe_token_permute_args a = {
        MOE_TENSOR(tokens, 3, 1), MOE_TENSOR(ids, 3, 2), 4,   TENSOR(MOE_F32, 4, 1),
        TENSOR(MOE_I32, 6),       TENSOR(MOE_I32, 3),    true};
    assert_ok(ctx, moe_token_permute(ctx, &a));
    assert_true(holds(a.row_map, VALUES(2, 4, 0, 3, 1, 5)));
    assert_true(holds(a.permuted, VALUES(10, 100, 1, 10)));
    assert_true(holds(a.cum_count, VALUES(2, 4, 4)));
    moe_token_unpermute_args back = {a.permuted, a.row_map, .out = TENSOR(MOE_F32, 3, 1)};
    assert_int_equal(moe_token_unpermute(ctx, &back), MOE_ERR_INDEX);
    back.full_row_map = true;
    assert_ok(ctx, moe_token_unpermute(ctx, &back));
    assert_true(holds(back.out, VALUES(1, 20, 100)));
    set(&a.row_map, 5, 6);
    assert_int_equal(moe_token_unpermute(ctx, &back), MOE_ERR_INDEX);
    assert_true(says(ctx, "moe_token_unpermute", "row_map[5] is 6, but row_map has 6 slots"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(sorts_the_rows_by_expert),
        TEST_BACKENDS(maps_slots_to_rows),
        TEST_BACKENDS(zeroes_the_rows_that_dropped_slots_leave),
        TEST_BACKENDS(keeps_num_out_tokens_rows),
        TEST_BACKENDS(sorts_huge_ids_without_allocating),
        TEST_BACKENDS(takes_an_empty_batch),
        TEST_PROMISES(permute, random_permute, 150),
        TEST(rejects_bad_arguments),
        TEST_BACKENDS(keeps_canns_row_map),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
