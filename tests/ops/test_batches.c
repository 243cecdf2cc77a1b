/* A token's result does not depend on the other tokens, or on how the batch is worked through. */
#include "support/support.h"

/* Each token names expert 0, and every third one names expert 1 before it. */
static moe_layer_args batch(const moe_experts *experts, int64_t tokens) {
    moe_layer_args a = {.experts = experts};
    a.x = gaussian(TENSOR(MOE_F32, tokens, experts->hidden), 1);
    a.expert_ids = filled(TENSOR(MOE_I32, tokens, 2), VALUES(-1, 0));
    for (int64_t t = 0; t < tokens; t += 3)
        set(&a.expert_ids, 2 * t, 1);
    a.weights = uniform(TENSOR(MOE_F32, tokens, 2), 0.1, 1);
    return a;
}

static moe_tensor run_part(moe_context *ctx, moe_layer_args a, int64_t first, int64_t count) {
    a.x = slice(a.x, first, count);
    a.expert_ids = slice(a.expert_ids, first, count);
    a.weights = slice(a.weights, first, count);
    a.out = new_tensor(MOE_F32, 2, a.x.shape);
    assert_ok(ctx, moe_layer(ctx, &a));
    return a.out;
}

static moe_tensor run_all(moe_context *ctx, moe_layer_args a) {
    return run_part(ctx, a, 0, a.x.shape[0]);
}

/* Without a kernel, a format is decoded by code that never sees the batch. That is slow, and it is
 * the same path for all, so the formats up to WINT4 stand for the rest. */
static bool repeats_a_case(const moe_context *ctx, moe_layer_args a) {
    const moe_projection *down = &a.experts->banks[0].projections[MOE_DOWN];
    return down->plain_format > MOE_FORMAT_WINT4 &&
           strcmp(moe_context_backend(ctx), "portable") == 0;
}

static void check_everywhere(void (*check)(moe_context *ctx, moe_layer_args a), moe_layer_args a) {
    FOR_EACH_TUNED_BACKEND(ctx) {
        if (repeats_a_case(ctx, a))
            continue;
        FOR_EACH_PRECISION(precision) {
            size_t mark = memory_mark();
            a.precision = precision;
            check(ctx, a);
            memory_release(mark);
        }
    }
}

static const char *format_of(moe_layer_args a) {
    const moe_matrix *matrix = &a.experts->banks[0].projections[MOE_DOWN].first;
    moe_dtype dtype = matrix->parts[MOE_PART_DATA].dtype;
    return is_real(dtype) ? moe_dtype_name(dtype) : matrix->format->name;
}

/* Every size where a kernel for few rows may give way to a tiled one, or a tile may end. */
static void check_batch_sizes(moe_context *ctx, moe_layer_args a) {
    static const int64_t sizes[] = {
        1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 16, 17, 33, MOE_MATMUL_MAX_ROWS};
    moe_tensor whole = run_all(ctx, a);
    assert_true(all_finite(whole));
    for (int i = 0; i < MOE_COUNT_OF(sizes); i++) {
        describe_case("%s, precision %d, %" PRId64 " rows", format_of(a), a.precision, sizes[i]);
        int64_t first = random_int(0, a.x.shape[0] - sizes[i]);
        assert_true(same_bits(run_part(ctx, a, first, sizes[i]), slice(whole, first, sizes[i])));
    }
}

static void same_bits_in_any_batch(void) {
    FOR_EACH_KIND(kind) {
        moe_expert_bank bank = random_bank(kind, 2, 131, 37);
        for (int pack = 0; pack < 2; pack++) {
            moe_experts_desc desc = {.banks = &bank, .bank_count = 1, .pack = pack};
            check_everywhere(check_batch_sizes, batch(make_experts(desc), 110));
        }
    }
}

/* The layer stages its results if they are under 1/32 of a piece, or if there are fewer than four
 * strips of columns a thread. Here there are nine strips, and a token's results take 4.5 KB. */
static void check_combines(moe_context *ctx, moe_layer_args a) {
    static const struct {
        const char *name;
        schedule plan;
    } ways[] = {
        {"direct", {1, false, 1 << 20}},
        {"direct, on two threads", {2, false, 1 << 20}},
        {"direct, in pieces", {2, true, 16 << 10}},
        {"staged, in pieces", {3, true, 32 << 10}},
        {"a token at a time", {1, false, 1}},
        {"staged, on many threads", {32, true, 0}},
    };
    set_schedule(ctx, (schedule){0});
    moe_tensor staged = run_all(ctx, a);
    assert_true(all_finite(staged));
    for (int i = 0; i < MOE_COUNT_OF(ways); i++) {
        describe_case("%s, precision %d, %s", format_of(a), a.precision, ways[i].name);
        set_schedule(ctx, ways[i].plan);
        assert_true(same_bits(run_all(ctx, a), staged));
    }
}

static void same_bits_staged_direct_and_in_pieces(void) {
    FOR_EACH_KIND(kind) {
        check_everywhere(check_combines, batch(swiglu_experts(random_bank(kind, 2, 531, 9)), 9));
    }
}

/* For so many rows and columns that the sums, or one expert's results, take several slabs. */
static void check_slabs(moe_context *ctx, moe_layer_args a) {
    set_schedule(ctx, (schedule){1, false, 16 << 10});
    moe_tensor in_pieces = run_all(ctx, a);
    for (int64_t piece_bytes = 0; piece_bytes <= 4 << 20; piece_bytes += 4 << 20) {
        set_schedule(ctx, (schedule){1, false, piece_bytes});
        assert_true(same_bits(run_all(ctx, a), in_pieces));
    }
}

static void same_bits_across_slabs(void) {
    const weight_kind *dense = kind_of(MOE_FORMAT_DENSE);
    check_everywhere(check_slabs, batch(swiglu_experts(random_bank(dense, 2, 450, 3)), 190));
    check_everywhere(check_slabs, batch(swiglu_experts(random_bank(dense, 2, 450, 3)), 96));
    check_everywhere(check_slabs, batch(swiglu_experts(random_bank(dense, 2, 3, 450)), 96));
}

/* Tokens 1 to 5 are spoilt, and the others must not notice. */
static void check_odd_tokens(moe_context *ctx, moe_layer_args a) {
    int64_t tokens = a.x.shape[0];
    describe_case("%s, precision %d", format_of(a), a.precision);
    moe_tensor clean = run_all(ctx, a);
    a.x = copy_of(a.x);
    set(&a.x, a.x.shape[1] + random_int(0, a.x.shape[1] - 1), NAN);
    set(&a.x, 2 * a.x.shape[1] + 7, -INFINITY);
    filled(slice(a.x, 3, 1), VALUES(0));
    filled(slice(a.x, 4, 1), VALUES(1e-20));
    filled(slice(a.x, 5, 1), VALUES(1e-38));

    moe_tensor out = run_all(ctx, a);
    assert_true(same_bits(slice(out, 0, 1), slice(clean, 0, 1)));
    assert_true(holds(slice(out, 1, 1), VALUES(NAN)));
    assert_true(holds(slice(out, 3, 1), VALUES(0)));
    assert_true(all_finite(slice(out, 4, 2)));
    assert_true(same_bits(slice(out, 6, tokens - 6), slice(clean, 6, tokens - 6)));
    for (int64_t t = 1; t <= 5; t++)
        assert_true(t == 2 || same_bits(run_part(ctx, a, t, 1), slice(out, t, 1)));
}

static void nan_and_nearly_empty_tokens_keep_to_themselves(void) {
    FOR_EACH_KIND(kind) {
        moe_expert_bank bank = random_bank(kind, 2, 70, 20);
        for (int pack = 0; pack < 2; pack++) {
            moe_experts_desc clamped = {.banks = &bank, .bank_count = 1, .limit = 1, .pack = pack};
            check_everywhere(check_odd_tokens, batch(make_experts(clamped), 17));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(same_bits_in_any_batch),
        TEST(same_bits_staged_direct_and_in_pieces),
        TEST(same_bits_across_slabs),
        TEST(nan_and_nearly_empty_tokens_keep_to_themselves),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
