/* moe_expert_count and moe_assign_pos. */
#include "support/support.h"

DEFINE_OP(expert_count, moe_expert_count);
DEFINE_OP(assign_pos, moe_assign_pos);

static moe_expert_count_args counted(moe_context *ctx, moe_tensor ids, int64_t experts) {
    moe_expert_count_args args = {ids, TENSOR(MOE_I32, experts), TENSOR(MOE_I64, experts)};
    assert_ok(ctx, moe_expert_count(ctx, &args));
    return args;
}

static moe_tensor positions(moe_context *ctx, moe_expert_count_args count, int64_t length) {
    moe_assign_pos_args args = {count.expert_ids, count.cum_count, TENSOR(MOE_I32, length)};
    assert_ok(ctx, moe_assign_pos(ctx, &args));
    return args.pos;
}

/* Expert 0 has slots 0 and 2, and expert 2 has slots 1 and 3. */
static void counts_and_lists_the_slots(moe_context *ctx) {
    const int64_t ids[] = {0, 2, 0, 2};
    moe_expert_count_args count = counted(ctx, MOE_TENSOR(ids, 2, 2), 6);
    assert_true(holds(count.counts, VALUES(2, 0, 2, 0, 0, 0)));
    assert_true(holds(count.cum_count, VALUES(2, 2, 4, 4, 4, 4)));
    assert_true(holds(positions(ctx, count, 4), VALUES(0, 2, 1, 3)));
}

/* Expert 0 has slot 1. The ranks of the slots would be 2, 0, 1. */
static void lists_slots_and_not_ranks(moe_context *ctx) {
    const int32_t ids[] = {2, 0, 1};
    assert_true(holds(positions(ctx, counted(ctx, MOE_TENSOR(ids, 3), 3), 3), VALUES(1, 2, 0)));
}

static void skips_dropped_ids(moe_context *ctx) {
    const int32_t ids[] = {1, -1, 0, 1};
    moe_expert_count_args count = counted(ctx, MOE_TENSOR(ids, 2, 2), 2);
    assert_true(holds(count.counts, VALUES(1, 2)));
    assert_true(holds(positions(ctx, count, 3), VALUES(2, 0, 3)));
    assert_true(holds(positions(ctx, count, 5), VALUES(2, 0, 3, -1, -1)));
}

static void counts_a_repeated_id_twice(moe_context *ctx) {
    const int32_t ids[] = {0, 0, 0, 1};
    assert_true(holds(counted(ctx, MOE_TENSOR(ids, 2, 2), 2).counts, VALUES(3, 1)));
}

static void takes_as_many_experts_as_the_limit(moe_context *ctx) {
    int32_t ids[] = {2048, 256, 1024, 255};
    moe_expert_count_args count = counted(ctx, MOE_TENSOR(ids, 4), 2049);
    assert_true(holds(positions(ctx, count, 4), VALUES(3, 1, 2, 0)));

    ids[0] = MOE_MAX_EXPERTS - 1;
    moe_expert_count_args args = {MOE_TENSOR(ids, 4), TENSOR(MOE_I32, MOE_MAX_EXPERTS), ABSENT};
    assert_ok(ctx, moe_expert_count(ctx, &args));
    assert_true(holds(slice(args.counts, MOE_MAX_EXPERTS - 2, 2), VALUES(0, 1)));
}

static void takes_an_empty_batch(moe_context *ctx) {
    moe_expert_count_args count = counted(ctx, MOE_TENSOR((int32_t *)NULL, 0, 2), 3);
    assert_true(holds(count.counts, VALUES(0)));
    assert_true(holds(count.cum_count, VALUES(0)));
    assert_true(holds(positions(ctx, count, 2), VALUES(-1)));
    positions(ctx, count, 0);
}

static test_call random_count(bool large) {
    int64_t experts = one_in(4) ? random_int(2000, 5000) : random_int(1, 40), shape[3];
    int ndim = large ? 2 : (int)random_int(0, 3);
    for (int axis = 0; axis < ndim; axis++)
        shape[axis] = large ? 131 : random_int(0, 12);
    moe_expert_count_args args = {0};
    args.expert_ids = random_ids(new_strided_tensor(random_index_dtype(), ndim, shape), experts);
    args.counts = STRIDED(random_index_dtype(), experts);
    if (one_in(2))
        args.cum_count = STRIDED(random_index_dtype(), experts);
    return (test_call){test_copy(&args, sizeof args), {args.counts, args.cum_count}, 0};
}

static test_call random_assign_pos(bool large) {
    moe_expert_count_args count = *(const moe_expert_count_args *)random_count(large).args;
    int64_t experts = count.counts.shape[0];
    count.cum_count = STRIDED(random_index_dtype(), experts);
    assert_ok(reference_backend(), moe_expert_count(reference_backend(), &count));
    int64_t length = (int64_t)get(&count.cum_count, experts - 1) + random_int(0, 3);
    moe_assign_pos_args args = {count.expert_ids, count.cum_count,
                                STRIDED(random_index_dtype(), length)};
    return (test_call){test_copy(&args, sizeof args), {args.pos}, 0};
}

static void count_rejects_bad_arguments(void) {
    int64_t ids[] = {0, 2, 1, 2};
    moe_expert_count_args a = {MOE_TENSOR(ids, 2, 2), TENSOR(MOE_I32, 3), TENSOR(MOE_I32, 3)};
    const field fields[] = {
        {&a.expert_ids, "expert_ids", IDS, INPUT},
        {&a.counts, "counts", INDICES, OUTPUT},
        {&a.cum_count, "cum_count", INDICES, OUTPUT | OPTIONAL},
    };
    const rejection rows[] = {
        {{SET(ids[2], 3), SET(ids[3], 9)},
         MOE_ERR_INDEX,
         "expert_ids[1, 0] is 3, but counts has 3 experts"},
        {{SET(ids[3], -2)}, MOE_ERR_INDEX, "expert_ids[1, 1] is -2, but the least allowed is -1"},
        {{SET(ids[0], 1LL << 32)},
         MOE_ERR_INDEX,
         "expert_ids[0, 0] is 4294967296, but counts has 3 experts"},
        {{SET(a.expert_ids.shape[0], 1 << 30)},
         MOE_ERR_SHAPE,
         "expert_ids has 2147483648 slots, but the limit is 2147483647"},
        {{SET(a.counts, RESHAPED(a.counts, 1, 3))},
         MOE_ERR_SHAPE,
         "counts has shape [1, 3], but must be [E]"},
        {{SET(a.counts.shape[0], MOE_MAX_EXPERTS + 1)},
         MOE_ERR_SHAPE,
         "counts has 1048577 experts, but the limit is 1048576"},
        {{SET(a.cum_count.shape[0], 2)}, MOE_ERR_SHAPE, "cum_count has shape [2], but must be [3]"},
        {{SET(a.cum_count, a.counts)}, MOE_ERR_ALIAS, "counts overlaps cum_count"},
    };
    assert_fields_checked(expert_count, &a, fields);
    assert_rejections(expert_count, &a, rows);
}

static void finds_the_first_stray_id_on_any_thread(moe_context *ctx) {
    moe_expert_count_args args = {integers(STRIDED(MOE_I32, 3000), 0, 2), TENSOR(MOE_I32, 3),
                                  ABSENT};
    set(&args.expert_ids, 2999, 8);
    set(&args.expert_ids, 1700, 7);
    set_schedule(ctx, (schedule){.threads = 3, .host_pool = true});
    uint64_t digest = memory_digest();
    assert_int_equal(moe_expert_count(ctx, &args), MOE_ERR_INDEX);
    assert_true(says(ctx, expert_count.name, "expert_ids[1700] is 7, but counts has 3 experts"));
    assert_true(memory_digest() == digest);
}

static void assign_pos_rejects_bad_arguments(void) {
    int32_t ids[] = {0, 2, 1, 2}, cum_count[] = {1, 2, 4};
    moe_assign_pos_args a = {MOE_TENSOR(ids, 2, 2), MOE_TENSOR(cum_count, 3), TENSOR(MOE_I32, 4)};
    const field fields[] = {
        {&a.expert_ids, "expert_ids", IDS, INPUT},
        {&a.cum_count, "cum_count", INDICES, INPUT},
        {&a.pos, "pos", INDICES, OUTPUT},
    };
    const rejection rows[] = {
        {{SET(ids[1], 3)}, MOE_ERR_INDEX, "expert_ids[0, 1] is 3, but cum_count has 3 experts"},
        {{SET(ids[1], -2)}, MOE_ERR_INDEX, "expert_ids[0, 1] is -2, but the least allowed is -1"},
        {{SET(cum_count[1], 3)}, MOE_ERR_INDEX, "cum_count[1] is 3, but expert_ids gives 2"},
        {{SET(cum_count[2], 3)}, MOE_ERR_INDEX, "cum_count[2] is 3, but expert_ids gives 4"},
        {{SET(a.expert_ids.shape[0], 1 << 30)},
         MOE_ERR_SHAPE,
         "expert_ids has 2147483648 slots, but the limit is 2147483647"},
        {{SET(a.cum_count, MOE_TENSOR(cum_count, 3, 1))},
         MOE_ERR_SHAPE,
         "cum_count has shape [3, 1], but must be [E]"},
        {{SET(a.pos.shape[0], 3)}, MOE_ERR_SHAPE, "pos has 3 entries, but cum_count ends at 4"},
        {{SET(a.pos, RESHAPED(a.pos, 2, 2))},
         MOE_ERR_SHAPE,
         "pos has shape [2, 2], but must be [n]"},
        {{SET(a.expert_ids, a.pos)}, MOE_ERR_ALIAS, "pos overlaps expert_ids"},
    };
    assert_fields_checked(assign_pos, &a, fields);
    assert_rejections(assign_pos, &a, rows);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(counts_and_lists_the_slots),
        TEST_BACKENDS(lists_slots_and_not_ranks),
        TEST_BACKENDS(skips_dropped_ids),
        TEST_BACKENDS(counts_a_repeated_id_twice),
        TEST_BACKENDS(takes_as_many_experts_as_the_limit),
        TEST_BACKENDS(takes_an_empty_batch),
        TEST_PROMISES(expert_count, random_count, 60),
        TEST_PROMISES(assign_pos, random_assign_pos, 60),
        TEST(count_rejects_bad_arguments),
        TEST_BACKENDS(finds_the_first_stray_id_on_any_thread),
        TEST(assign_pos_rejects_bad_arguments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
