/* How the layer cuts its work and how much memory it takes, at the sizes of real models. The pool
 * here only counts its tasks, so the large tensors are never touched. */
#include <stdlib.h>

#include "support/support.h"

#define MOST_LOOPS 64

typedef struct tally {
    int loops;
    int64_t tasks[MOST_LOOPS];
    size_t bytes;
    moe_status status;
} tally;

static void count_tasks(void *pool, moe_task_fn run, void *job, int64_t tasks) {
    (void)run, (void)job;
    tally *counts = pool;
    counts->tasks[counts->loops++ % MOST_LOOPS] = tasks;
}

/* Refusing the workspace of a very long batch tells its size, and saves running the batch. */
static void *count_bytes(void *allocator, size_t bytes, size_t alignment) {
    ((tally *)allocator)->bytes += bytes;
    return bytes > 120 << 20 ? NULL : moe_libc_allocator.allocate(NULL, bytes, alignment);
}

static void release(void *allocator, void *memory) {
    (void)allocator;
    moe_release(&moe_libc_allocator, memory);
}

typedef struct workload {
    int64_t tokens, hidden, width, experts, top_k;
    int32_t threads;
    moe_precision precision;
} workload;

/* Token t names the experts from t on. */
static tally run_layer(const moe_context *backend, workload w) {
    tally counts = {0};
    moe_context *ctx;
    moe_context_options options = {
        w.threads, moe_context_backend(backend), count_tasks, &counts, count_bytes, release,
        &counts};
    assert_ok(NULL, moe_context_create(&options, &ctx));

    moe_expert_bank bank = {0};
    assert_ok(ctx, moe_weight_describe(ctx, MOE_FORMAT_WINT2, w.experts, 2 * w.width, w.hidden,
                                       &bank.gate_up));
    assert_ok(ctx,
              moe_weight_describe(ctx, MOE_FORMAT_WINT2, w.experts, w.hidden, w.width, &bank.down));
    size_t gate_up = moe_weight_bytes(&bank.gate_up),
           weights = gate_up + moe_weight_bytes(&bank.down);
    size_t bytes = weights + (size_t)(w.tokens * w.hidden) * sizeof(float);
    char *memory = map_pages(bytes);
    assert_non_null(memory);
    moe_weight_place(&bank.gate_up, memory);
    moe_weight_place(&bank.down, memory + gate_up);

    moe_tensor x = MOE_TENSOR((float *)(memory + weights), w.tokens, w.hidden);
    moe_tensor ids = TENSOR(MOE_I32, w.tokens, w.top_k);
    for (int64_t slot = 0; slot < w.tokens * w.top_k; slot++)
        ((int32_t *)ids.data)[slot] = (int32_t)((slot / w.top_k + slot % w.top_k) % w.experts);
    counts.status = moe_layer(ctx, &(moe_layer_args){.experts = swiglu_experts(bank),
                                                     .x = x,
                                                     .expert_ids = ids,
                                                     .precision = w.precision,
                                                     .out = x});
    moe_context_destroy(ctx);
    unmap_pages(memory, bytes);
    return counts;
}

/* Activate has a task for each of eight experts' 768 / 64 strips, and down one for every one or two
 * of their 2048 / 64. */
static void one_token_makes_even_tasks_for_64_threads(void) {
    FOR_EACH_TUNED_BACKEND(ctx) {
        tally counts = run_layer(ctx, (workload){1, 2048, 768, 128, 8, 64, MOE_PRECISION_FAST});
        assert_int_equal(counts.loops, 2);
        assert_int_equal(counts.tasks[0], 8 * 12);
        assert_in_range(counts.tasks[1], 8 * 16, 8 * 32);
    }
}

/* The loops are encode, activate, down and combine. */
static void a_batch_has_four_barriers_even_on_one_expert(void) {
    FOR_EACH_TUNED_BACKEND(ctx) {
        for (int64_t experts = 1; experts <= 128; experts *= 128) {
            tally counts =
                run_layer(ctx, (workload){512, 2048, 768, experts, 8, 64, MOE_PRECISION_FAST});
            assert_int_equal(counts.loops, 4);
            for (int loop = 0; loop < counts.loops; loop++)
                assert_in_range(counts.tasks[loop], 64, 2048);
        }
    }
}

static void a_long_batch_stays_under_256_mib(void) {
    FOR_EACH_TUNED_BACKEND(ctx) {
        FOR_EACH_PRECISION(precision) {
            tally counts = run_layer(ctx, (workload){32768, 7168, 2048, 32, 8, 2, precision});
            assert_int_equal(counts.status, MOE_ERR_MEMORY);
            assert_in_range(counts.bytes, 120 << 20, 256 << 20);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(one_token_makes_even_tasks_for_64_threads),
        TEST(a_batch_has_four_barriers_even_on_one_expert),
        TEST(a_long_batch_stays_under_256_mib),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
