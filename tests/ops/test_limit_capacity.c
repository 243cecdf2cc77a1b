#include "support/support.h"

DEFINE_OP(limit, moe_limit_capacity);

/* Expert 3 is named four times and has room for three; experts 1 and 2 just fit. */
static void drops_what_does_not_fit(moe_context *ctx) {
    const int32_t capacity[] = {0, 3, 1, 3};
    moe_tensor ids = filled(TENSOR(MOE_I32, 8), VALUES(1, 3, 3, 3, 3, 2, 1, 1));
    const moe_tensor outs[] = {TENSOR(MOE_I64, 8), ids};
    for (int i = 0; i < MOE_COUNT_OF(outs); i++) {
        assert_ok(ctx, moe_limit_capacity(ctx, &(moe_limit_capacity_args){
                                                   ids, MOE_TENSOR(capacity, 4), .out = outs[i]}));
        assert_true(holds(outs[i], VALUES(1, 3, 3, 3, -1, 2, 1, 1)));
    }
}

/* A dropped slot takes no room, and a capacity of 2^32 is not one of 0. */
static void takes_dropped_ids_and_any_capacity(moe_context *ctx) {
    const int64_t ids[] = {-1, 0, 1, 2, 1, 2}, capacity[] = {0, 1, 1LL << 32};
    moe_limit_capacity_args a = {MOE_TENSOR(ids, 3, 2), MOE_TENSOR(capacity, 3),
                                 .out = TENSOR(MOE_I32, 3, 2)};
    assert_ok(ctx, moe_limit_capacity(ctx, &a));
    assert_true(holds(a.out, VALUES(-1, -1, 1, 2, -1, 2)));
    a.expert_ids = a.out = TENSOR(MOE_I32, 0, 2);
    assert_ok(ctx, moe_limit_capacity(ctx, &a));
}

static test_call random_limit(bool large) {
    int64_t tokens = large ? 6000 : random_int(0, 200), k = large ? 3 : random_int(1, 5);
    int64_t experts = random_int(1, 20);
    moe_limit_capacity_args a = {
        random_ids(STRIDED(one_in(3) ? MOE_I16 : random_index_dtype(), tokens, k), experts),
        integers(STRIDED(random_index_dtype(), experts), 0, 2 * tokens * k / experts), ABSENT,
        one_in(2) ? gaussian(STRIDED(random_float_dtype(), tokens, k), 1) : ABSENT};
    a.out = one_in(3) ? a.expert_ids : STRIDED(random_index_dtype(), tokens, k);
    return (test_call){test_copy(&a, sizeof a), {a.out}, 0};
}

static void rejects_bad_arguments(void) {
    int32_t ids[] = {0, 1, 2, 1, 0}, capacity[] = {1, 1, 1};
    moe_limit_capacity_args a = {MOE_TENSOR(ids, 2, 2), MOE_TENSOR(capacity, 3),
                                 TENSOR(MOE_I32, 2, 2), filled(TENSOR(MOE_F32, 2, 2), VALUES(1))};
    const field fields[] = {
        {&a.expert_ids, "expert_ids", IDS, INPUT},
        {&a.capacity, "capacity", INDICES, INPUT},
        {&a.out, "out", IDS, OUTPUT},
        {&a.weights, "weights", FLOATS, INPUT | OPTIONAL},
    };
    const rejection rows[] = {
        {{SET(ids[3], 3)}, MOE_ERR_INDEX, "expert_ids[1, 1] is 3, but capacity has 3 experts"},
        {{SET(capacity[2], -1)}, MOE_ERR_INDEX, "capacity[2] is -1, but the least allowed is 0"},
        {{SET(a.capacity, MOE_TENSOR(capacity, 1, 3))},
         MOE_ERR_SHAPE,
         "capacity has shape [1, 3], but must be [E]"},
        {{SET(a.weights.ndim, 1)}, MOE_ERR_SHAPE, "weights has shape [2], but must be [2, 2]"},
        {{SET(a.out.dtype, MOE_I16), SET(a.capacity, TENSOR(MOE_I32, 32769))},
         MOE_ERR_DTYPE,
         "out is I16, but there are 32769 experts"},
        {{SET(a.out.ndim, 1)}, MOE_ERR_SHAPE, "out has shape [2], but must be [2, 2]"},
        {{SET(a.out.data, ids + 1)},
         MOE_ERR_ALIAS,
         "out overlaps expert_ids without being the same view"},
    };
    assert_fields_checked(limit, &a, fields);
    assert_rejections(limit, &a, rows);
}

/* Expert 0 keeps 0.9. Expert 1 keeps 2, and the first of the two zeros; -1 and NaN rank below. */
static void keeps_the_heaviest(moe_context *ctx) {
    const int32_t capacity[] = {1, 2};
    moe_limit_capacity_args a = {
        filled(TENSOR(MOE_I16, 8), VALUES(0, 0, 1, 1, 1, 1, 1, -1)), MOE_TENSOR(capacity, 2),
        TENSOR(MOE_I16, 8), filled(TENSOR(MOE_F32, 8), VALUES(0.1, 0.9, NAN, -1, -0.0, 0, 2, 9))};
    assert_ok(ctx, moe_limit_capacity(ctx, &a));
    assert_true(holds(a.out, VALUES(-1, 0, -1, -1, 1, -1, 1, -1)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(drops_what_does_not_fit), TEST_BACKENDS(takes_dropped_ids_and_any_capacity),
        TEST_PROMISES(limit, random_limit, 60), TEST(rejects_bad_arguments),
        TEST_BACKENDS(keeps_the_heaviest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
