/* moe_layer. test_batches.c has how a token's result stands apart from the rest of its batch. */
#include "support/support.h"

DEFINE_OP(layer, moe_layer);

/* squaring_experts take token 0, (1, 2), to (1, 2), (12, 0) and (10, 29),
 *                   and token 1, (3, 0), to (9, 18), (0, 0) and (10, 29). */
static moe_layer_args two_tokens(int count, const double *ids) {
    return (moe_layer_args){.experts = squaring_experts(),
                            .x = filled(TENSOR(MOE_F32, 2, 2), VALUES(1, 2, 3, 0)),
                            .expert_ids = filled(TENSOR(MOE_I32, 2, 2), count, ids),
                            .out = TENSOR(MOE_F32, 2, 2)};
}

static moe_tensor result_of(moe_context *ctx, moe_layer_args args) {
    assert_ok(ctx, moe_layer(ctx, &args));
    return args.out;
}

/* 0.5 * (12, 0) + 2 * (1, 2), and 1 * (10, 29) - 1 * (9, 18). */
static void sums_the_weighted_experts(moe_context *ctx) {
    moe_layer_args a = two_tokens(VALUES(1, 0, 2, 0));
    a.weights = filled(TENSOR(MOE_BF16, 2, 2), VALUES(0.5, 2, 1, -1));
    assert_true(holds(result_of(ctx, a), VALUES(8, 4, 1, 11)));
}

/* The experts square their input, all but the bias of the third, (10, 20). So these are
 * 0.25 * (12, 0) + 4 * (1, 2), and (10, 20) + 4 * (0, 9) + 1 * (9, 18). */
static void weighs_the_inputs(moe_context *ctx) {
    moe_layer_args a = two_tokens(VALUES(1, 0, 2, 0));
    a.weights = filled(TENSOR(MOE_F32, 2, 2), VALUES(0.5, 2, 2, 1));
    a.weigh_inputs = true;
    assert_true(holds(result_of(ctx, a), VALUES(7, 8, 19, 74)));
}

static void adds_a_repeated_expert_twice(moe_context *ctx) {
    assert_true(holds(result_of(ctx, two_tokens(VALUES(0, 0, 0, 1))), VALUES(2, 4, 9, 18)));
}

static void skips_dropped_ids_whatever_their_weight(moe_context *ctx) {
    moe_layer_args a = two_tokens(VALUES(-1, -1, -1, 2));
    a.weights = filled(TENSOR(MOE_F32, 2, 2), VALUES(NAN, 1, INFINITY, 1));
    set(&a.x, 0, NAN);
    assert_true(holds(result_of(ctx, a), VALUES(0, 0, 10, 29)));
    assert_true(holds(result_of(ctx, two_tokens(VALUES(-1))), VALUES(0)));
}

/* The local ids are 1, none, 0 and none. */
static void maps_ids_to_local_experts(moe_context *ctx) {
    const int64_t map[] = {-1, 2, -1, 0, 1};
    moe_layer_args a = two_tokens(VALUES(4, 0, 3, -1));
    a.expert_map = MOE_TENSOR(map, 5);
    assert_true(holds(result_of(ctx, a), VALUES(12, 0, 9, 18)));
}

/* (1, 2) + (12, 0), and (3, 0) + (9, 18). */
static void accumulates_in_place(moe_context *ctx) {
    moe_layer_args a = two_tokens(VALUES(1, -1, 0, -1));
    a.out = a.x;
    a.accumulate = true;
    assert_true(holds(result_of(ctx, a), VALUES(13, 2, 12, 18)));
}

static void takes_an_empty_batch(moe_context *ctx) {
    moe_layer_args a = two_tokens(VALUES(0));
    a.expert_ids = TENSOR(MOE_I32, 2, 0);
    assert_true(holds(result_of(ctx, a), VALUES(0)));
    a.x = a.out = TENSOR(MOE_F32, 0, 2);
    a.expert_ids = TENSOR(MOE_I32, 0, 2);
    result_of(ctx, a);
}

/* Gaussian tokens, each with top_k of the experts. */
static moe_layer_args gaussian_batch(const moe_experts *experts, int64_t tokens, int64_t top_k) {
    moe_layer_args a = {.experts = experts, .out = TENSOR(MOE_F32, tokens, experts->hidden)};
    a.x = gaussian(TENSOR(MOE_F32, tokens, experts->hidden), 1);
    a.expert_ids = integers(TENSOR(MOE_I32, tokens, top_k), 0, experts->count - 1);
    return a;
}

static void an_expert_of_no_width_gives_its_bias(moe_context *ctx) {
    FOR_EACH_KIND(kind) {
        moe_expert_bank bank = random_bank(kind, 1, 64, 0);
        bank.down.bias = filled(TENSOR(MOE_F32, valid_k(kind, 64)), VALUES(1, 2));
        FOR_EACH_PRECISION(precision) {
            moe_layer_args a = gaussian_batch(swiglu_experts(bank), 9, 1);
            a.precision = precision;
            assert_true(holds(result_of(ctx, a), VALUES(1, 2)));
        }
    }
}

static void assert_within_the_bounds(moe_layer_args a, double (*bound)(moe_precision)) {
    moe_tensor wanted = result_of(reference_backend(), a);
    FOR_EACH_TUNED_BACKEND(ctx) {
        FOR_EACH_PRECISION(precision) {
            a.precision = precision;
            a.out = new_tensor(MOE_F32, 2, wanted.shape);
            assert_true(close_to(result_of(ctx, a), wanted, bound(precision)));
        }
    }
}

static void keeps_the_error_bounds(void) {
    FOR_EACH_KIND(kind) {
        describe_case("%s", kind->name);
        const moe_experts *experts = swiglu_experts(random_bank(kind, 2, 192, 128));
        assert_within_the_bounds(gaussian_batch(experts, 32, 1), error_bound);
    }
}

/* Longer than one call of a kernel, and than one piece. */
static void takes_long_rows_and_long_batches(void) {
    FOR_EACH_KIND(kind) {
        describe_case("%s", kind->name);
        int64_t longer = MOE_MATMUL_MAX_COLUMNS + 37;
        const moe_experts *wide = swiglu_experts(random_bank(kind, 1, longer, 9));
        const moe_experts *deep = swiglu_experts(random_bank(kind, 1, 9, longer));
        assert_within_the_bounds(gaussian_batch(wide, 2, 1), small_sample_bound);
        assert_within_the_bounds(gaussian_batch(deep, 2, 1), small_sample_bound);
    }
    describe_case("4099 tokens");
    const moe_experts *tiny = swiglu_experts(random_bank(kind_of(MOE_FORMAT_DENSE), 3, 3, 2));
    assert_within_the_bounds(gaussian_batch(tiny, 4099, 2), error_bound);
}

/* A 16-bit output is the f32 output, rounded. */
static void rounds_once_on_store(moe_context *ctx) {
    const moe_experts *experts = swiglu_experts(random_bank(kind_of(MOE_FORMAT_DENSE), 3, 77, 9));
    moe_layer_args a = gaussian_batch(experts, 5, 3);
    moe_tensor wide = result_of(ctx, a);
    for (moe_dtype dtype = MOE_F16; dtype <= MOE_BF16; dtype++) {
        moe_convert_args rounded = {wide, TENSOR(dtype, 5, 77)};
        assert_ok(ctx, moe_convert(ctx, &rounded));
        a.out = TENSOR(dtype, 5, 77);
        assert_true(same_bits(result_of(ctx, a), rounded.out));
    }
}

/* The workspace is asked for and refused, so no tensor needs memory behind it. */
static void bounds_its_scratch_on_a_long_batch(void) {
    enum {
        TOKENS = 20000,
        HIDDEN = 7168,
        WIDTH = 2048
    };
    static const float one_row[HIDDEN];
    const int64_t repeated[] = {0, 0, 1};
    moe_expert_bank bank = {
        .gate_up.data =
            moe_tensor_view(one_row, MOE_F32, MOE_SHAPE(8, 2L * WIDTH, HIDDEN), repeated),
        .down.data = moe_tensor_view(one_row, MOE_F32, MOE_SHAPE(8, HIDDEN, WIDTH), repeated)};
    moe_layer_args a = {
        .experts = swiglu_experts(bank),
        .x = moe_tensor_view(one_row, MOE_F32, MOE_SHAPE(TOKENS, HIDDEN), repeated + 1),
        .expert_ids = moe_tensor_view((int32_t[8]){0}, MOE_I32, MOE_SHAPE(TOKENS, 8), repeated + 1),
        .out =
            MOE_TENSOR((moe_bf16 *)test_memory(sizeof(moe_bf16[TOKENS][HIDDEN])), TOKENS, HIDDEN)};
    FOR_EACH_TUNED_BACKEND(ctx) {
        heap = (test_heap){.refused_request = 2}; /* the first is the copy of the ids */
        assert_int_equal(moe_layer(ctx, &a), MOE_ERR_MEMORY);
        assert_in_range(heap.latest_bytes, 1 << 20, 256 << 20);
    }
}

static test_call random_layer(bool large) {
    moe_layer_args a = {.experts = random_experts(), .precision = (moe_precision)one_in(2)};
    int64_t tokens = large ? 17 : random_int(1, 9), top_k = random_int(1, 3);
    int64_t hidden = a.experts->hidden, ids = a.experts->count;
    if (one_in(3)) {
        a.expert_map = random_ids(STRIDED(random_index_dtype(), ids + 2), ids);
        ids += 2;
    }
    a.x = gaussian(STRIDED(random_float_dtype(), tokens, hidden), 1);
    a.expert_ids = random_ids(STRIDED(random_index_dtype(), tokens, top_k), ids);
    if (!one_in(4))
        a.weights = uniform(STRIDED(random_float_dtype(), tokens, top_k), 0.1, 1);
    a.out = one_in(4) ? a.x : STRIDED(random_float_dtype(), tokens, hidden);
    a.accumulate = one_in(3);
    a.weigh_inputs = one_in(4);
    if (a.accumulate)
        gaussian(a.out, 1);
    return (test_call){test_copy(&a, sizeof a), {a.out}, small_sample_bound(a.precision)};
}

static void rejects_bad_arguments(void) {
    moe_expert_bank bank = random_bank(kind_of(MOE_FORMAT_DENSE), 3, 4, 2);
    int32_t map[] = {2, -1, 0, 1}, ids[] = {0, 1, 2, 1};
    moe_layer_args a = gaussian_batch(swiglu_experts(bank), 2, 2);
    a.expert_ids = MOE_TENSOR(ids, 2, 2);
    a.weights = gaussian(TENSOR(MOE_F32, 2, 2), 1);
    a.expert_map = MOE_TENSOR(map, 4);
    const field fields[] = {
        {&a.x, "x", FLOATS, INPUT},
        {&a.expert_ids, "expert_ids", IDS, INPUT},
        {&a.weights, "weights", FLOATS, INPUT | OPTIONAL},
        {&a.expert_map, "expert_map", IDS, INPUT | OPTIONAL},
        {&a.out, "out", FLOATS, OUTPUT},
    };
    const rejection rows[] = {
        {{SET(a.experts, NULL)}, MOE_ERR_ARGUMENT, "experts is required"},
        {{SET(a.precision, (moe_precision)2)},
         MOE_ERR_ARGUMENT,
         "precision is 2, but a moe_precision is from 0 to 1"},
        {{SET(ids[3], 3), SET(a.expert_map, ABSENT)},
         MOE_ERR_INDEX,
         "expert_ids[1, 1] is 3, but the layer has 3 experts"},
        {{SET(ids[3], 4)}, MOE_ERR_INDEX, "expert_ids[1, 1] is 4, but expert_map has 4 entries"},
        {{SET(ids[3], -2)}, MOE_ERR_INDEX, "expert_ids[1, 1] is -2, but the least allowed is -1"},
        {{SET(map[3], 3)}, MOE_ERR_INDEX, "expert_map[3] is 3, but the layer has 3 experts"},
        {{SET(a.expert_map, MOE_TENSOR(map, 2, 2))},
         MOE_ERR_SHAPE,
         "expert_map has shape [2, 2], but must be [E]"},
        {{SET(a.x.ndim, 1)}, MOE_ERR_SHAPE, "x has shape [2], but must be [T, H]"},
        {{SET(a.x.shape[1], 3)},
         MOE_ERR_SHAPE,
         "x has shape [2, 3], but the experts have hidden size 4"},
        {{SET(a.out.shape[0], 1)}, MOE_ERR_SHAPE, "out has shape [1, 4], but must be [2, 4]"},
        {{SET(a.expert_ids.ndim, 1)},
         MOE_ERR_SHAPE,
         "expert_ids has shape [2], but must be [T, k]"},
        {{SET(a.expert_ids.shape[0], 1)},
         MOE_ERR_SHAPE,
         "expert_ids has shape [1, 2], but must be [2, 2]"},
        {{SET(a.expert_ids.shape[1], 1 << 30)},
         MOE_ERR_SHAPE,
         "expert_ids has 2147483648 slots, but the limit is 2147483647"},
        {{SET(a.weights.shape[1], 1)},
         MOE_ERR_SHAPE,
         "weights has shape [2, 1], but must be [2, 2]"},
        {{SET(a.out, a.x), SET(a.out.dtype, MOE_F16)},
         MOE_ERR_ALIAS,
         "out overlaps x without being the same view"},
        {{SET(a.out, a.x), SET(a.out.strides[0], 1), SET(a.out.strides[1], 2)},
         MOE_ERR_ALIAS,
         "out overlaps x without being the same view"},
        {{SET(a.weights.data, a.out.data)}, MOE_ERR_ALIAS, "out overlaps weights"},
        {{SET(a.out.data, bank.down.data.data)},
         MOE_ERR_ALIAS,
         "out overlaps the experts' weights"},
    };
    assert_fields_checked(layer, &a, fields);
    assert_rejections(layer, &a, rows);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(sums_the_weighted_experts),
        TEST_BACKENDS(weighs_the_inputs),
        TEST_BACKENDS(adds_a_repeated_expert_twice),
        TEST_BACKENDS(skips_dropped_ids_whatever_their_weight),
        TEST_BACKENDS(maps_ids_to_local_experts),
        TEST_BACKENDS(accumulates_in_place),
        TEST_BACKENDS(takes_an_empty_batch),
        TEST_BACKENDS(an_expert_of_no_width_gives_its_bias),
        TEST(keeps_the_error_bounds),
        TEST(takes_long_rows_and_long_batches),
        TEST_BACKENDS(rounds_once_on_store),
        TEST(bounds_its_scratch_on_a_long_batch),
        TEST_PROMISES(layer, random_layer, 50),
        TEST(rejects_bad_arguments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
