/* A call for one token stays on the calling thread and allocates nothing, even the first time. */
#include "support/support.h"

enum {
    HIDDEN = 7168,
    EXPERTS = 256,
    TOP_K = 8
};

static void refuse_tasks(void *pool, moe_task_fn run, void *job, int64_t tasks) {
    (void)pool, (void)run, (void)job;
    fail_msg("%d tasks went to the pool", (int)tasks);
}

static void dispatch(moe_context *ctx) {
    moe_tensor ids = TENSOR(MOE_I32, 1, TOP_K), weights = TENSOR(MOE_F32, 1, TOP_K);
    moe_tensor cum_count = TENSOR(MOE_I64, EXPERTS), row_map = TENSOR(MOE_I32, TOP_K);
    moe_tensor x = gaussian(TENSOR(MOE_F32, 1, HIDDEN), 1), rows = TENSOR(MOE_F32, TOP_K, HIDDEN);
    moe_tensor out = TENSOR(MOE_F32, 1, HIDDEN);
    assert_ok(ctx,
              moe_route(ctx, &(moe_route_args){.logits = gaussian(TENSOR(MOE_F32, 1, EXPERTS), 1),
                                               .groups = 8,
                                               .top_groups = 4,
                                               .normalize = true,
                                               .expert_ids = ids,
                                               .weights = weights}));
    assert_ok(ctx, moe_limit_capacity(
                       ctx, &(moe_limit_capacity_args){
                                ids, filled(TENSOR(MOE_I32, EXPERTS), VALUES(1)), ids, weights}));
    assert_ok(ctx, moe_expert_count(
                       ctx, &(moe_expert_count_args){ids, TENSOR(MOE_I32, EXPERTS), cum_count}));
    assert_ok(ctx,
              moe_assign_pos(ctx, &(moe_assign_pos_args){ids, cum_count, TENSOR(MOE_I32, TOP_K)}));
    assert_ok(ctx, moe_token_permute(ctx, &(moe_token_permute_args){x, ids, 0, rows, row_map,
                                                                    .cum_count = cum_count}));
    assert_ok(ctx, moe_token_unpermute(
                       ctx, &(moe_token_unpermute_args){rows, row_map, weights, .out = out}));
    assert_true(close_to(out, x, 1e-6)); /* the weights sum to 1 */
}

static void dispatch_needs_no_thread_and_no_memory(moe_context *backend) {
    moe_context_options options = heap_options();
    options.backend = moe_context_backend(backend);
    options.threads = 64;
    options.parallel_for = refuse_tasks;
    moe_context *ctx;
    assert_ok(NULL, moe_context_create(&options, &ctx));
    int64_t requests = heap.requests;
    dispatch(ctx);
    assert_int_equal(heap.requests, requests);
    moe_context_destroy(ctx);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST_BACKENDS(dispatch_needs_no_thread_and_no_memory)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
