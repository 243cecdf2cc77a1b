/* Reserving a context's scratch, giving it back, and changing its threads. */
#include "support/support.h"

enum {
    HIDDEN = 512,
    TOP_K = 3
};

static const moe_experts *some_experts(void) {
    return swiglu_experts(random_bank(kind_of(MOE_FORMAT_Q4_0), 4, HIDDEN, 32));
}

static moe_layer_args batch_of(const moe_experts *experts, int64_t tokens) {
    return (moe_layer_args){experts, gaussian(TENSOR(MOE_F32, tokens, HIDDEN), 1),
                            random_ids(TENSOR(MOE_I32, tokens, TOP_K), 4),
                            .out = TENSOR(MOE_F32, tokens, HIDDEN)};
}

/* With pieces of 2 MiB, these batches are staged, whole, and cut into several. */
static void a_reserved_layer_allocates_nothing(void) {
    static const int64_t batches[] = {1, 10, 11, 129, 250, 400};
    const moe_experts *experts = some_experts();
    FOR_EACH_TUNED_BACKEND(ctx) {
        for (int most = 0; most < MOE_COUNT_OF(batches); most += 2) {
            set_schedule(ctx, (schedule){.threads = 1 + most % 3, .piece_bytes = 2 << 20});
            size_t bytes = 0;
            assert_ok(ctx, moe_layer_scratch_bytes(ctx, experts, batches[most + 1], TOP_K, &bytes));
            assert_ok(ctx, moe_context_reserve(ctx, bytes));
            const int64_t requests = heap.requests;
            for (int b = 0; b <= most + 1; b++) {
                moe_layer_args a = batch_of(experts, batches[b]);
                a.precision = b % 2 ? MOE_PRECISION_FAST : MOE_PRECISION_EXACT;
                assert_ok(ctx, moe_layer(ctx, &a));
            }
            assert_int_equal(heap.requests, requests);
            assert_int_equal(moe_context_scratch_bytes(ctx), bytes);
        }
    }
}

static void trimming_gives_it_all_back(void) {
    const moe_layer_args a = batch_of(some_experts(), 40);
    FOR_EACH_TUNED_BACKEND(ctx) {
        assert_ok(ctx, moe_layer(ctx, &a));
        const moe_tensor before = copy_of(a.out);
        assert_int_equal(moe_context_scratch_bytes(ctx), heap.latest_bytes);
        moe_context_trim(ctx);
        assert_int_equal(moe_context_scratch_bytes(ctx), 0);
        assert_ok(ctx, moe_context_reserve(ctx, 100)); /* too little, so it grows again */
        assert_ok(ctx, moe_layer(ctx, &a));
        assert_true(same_bits(a.out, before));
    }
    moe_context_trim(NULL);
    assert_int_equal(moe_context_scratch_bytes(NULL), 0);
}

static void what_a_trial_call_held_is_enough(moe_context *ctx) {
    moe_limit_capacity_args a = {random_ids(TENSOR(MOE_I32, 20001), 2),
                                 filled(TENSOR(MOE_I32, 2), VALUES(9)), TENSOR(MOE_I32, 20001),
                                 gaussian(TENSOR(MOE_F32, 20001), 1)};
    assert_ok(ctx, moe_limit_capacity(ctx, &a));
    assert_ok(ctx, moe_context_reserve(ctx, moe_context_scratch_bytes(ctx)));
    const int64_t requests = heap.requests;
    assert_ok(ctx, moe_limit_capacity(ctx, &a));
    assert_int_equal(heap.requests, requests);
}

static void a_failed_reservation_keeps_the_last(moe_context *ctx) {
    assert_ok(ctx, moe_context_reserve(ctx, 640));
    heap.refused_request = heap.requests + 1;
    assert_int_equal(moe_context_reserve(ctx, 6400), MOE_ERR_MEMORY);
    assert_true(says(ctx, "moe_context_reserve", "cannot allocate 6400 bytes"));
    assert_int_equal(moe_context_reserve(ctx, SIZE_MAX), MOE_ERR_MEMORY);
    assert_ok(ctx, moe_context_reserve(ctx, 64));
    assert_int_equal(moe_context_scratch_bytes(ctx), 640);
    assert_int_equal(moe_context_reserve(NULL, 64), MOE_ERR_ARGUMENT);
}

static void the_size_of_no_batch_is_refused(void) {
    moe_context *ctx = reference_backend();
    const moe_experts *experts = some_experts();
    size_t bytes = 7;
    assert_int_equal(moe_layer_scratch_bytes(ctx, NULL, 1, 1, &bytes), MOE_ERR_ARGUMENT);
    assert_int_equal(moe_layer_scratch_bytes(ctx, experts, 1, 1, NULL), MOE_ERR_ARGUMENT);
    assert_int_equal(moe_layer_scratch_bytes(ctx, experts, INT64_MAX, 2, &bytes), MOE_ERR_SHAPE);
    assert_int_equal(moe_layer_scratch_bytes(ctx, experts, 1, -2, &bytes), MOE_ERR_ARGUMENT);
    assert_true(says(ctx, "moe_layer_scratch_bytes", "top_k is -2, but must not be negative"));
    assert_int_equal(bytes, 7);
}

static moe_status set_two(moe_context *ctx, void *user) {
    (void)user;
    return moe_context_set_threads(ctx, 2);
}

static void threads_change_between_calls(moe_context *ctx) {
    const moe_layer_args a = batch_of(some_experts(), 5);
    set_schedule(ctx, (schedule){.threads = 2, .host_pool = true});
    assert_ok(ctx, moe_layer(ctx, &a));
    const moe_tensor before = copy_of(a.out);
    assert_ok(ctx, moe_context_set_threads(ctx, 5));
    assert_ok(ctx, moe_layer(ctx, &a));
    assert_true(same_bits(a.out, before));
    assert_int_equal(moe_context_set_threads(ctx, 0), MOE_ERR_ARGUMENT); /* a pool has no default */
    assert_int_equal(moe_context_set_threads(ctx, 4097), MOE_ERR_ARGUMENT);
    assert_int_equal(moe_team_run(ctx, 0, 1, set_two, NULL), MOE_ERR_ARGUMENT);
    assert_int_equal(moe_context_threads(ctx), 5);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(a_reserved_layer_allocates_nothing),
        TEST(trimming_gives_it_all_back),
        TEST_BACKENDS(what_a_trial_call_held_is_enough),
        TEST_BACKENDS(a_failed_reservation_keeps_the_last),
        TEST(the_size_of_no_batch_is_refused),
        TEST_BACKENDS(threads_change_between_calls),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
