/* How work is cut for many threads and several NUMA nodes. A pool runs the tasks as its workers in
 * turn, and the kernels are watched for the weights that they read. */
#include "ops/matmul/homes.h"
#include "support/support.h"

#define MOST_LOOPS 256

static struct {
    const moe_kernels *real;
    moe_kernels watched;
    int32_t threads, homes, worker;
    int loops;
    int64_t tasks[MOST_LOOPS], weights, local_weights;
    size_t bytes;
} seen;

static int32_t home_of(int32_t worker) {
    return worker * seen.homes / seen.threads;
}

/* Each home has a worker free in turn, as when they are equally fast. */
static void run_in_turn(void *pool, moe_task_fn run, void *job, int64_t tasks) {
    (void)pool;
    seen.tasks[seen.loops++ % MOST_LOOPS] = tasks;
    const int32_t each = seen.threads / seen.homes;
    for (int32_t task = 0; task < tasks; task++)
        run(job, task,
            seen.worker = (seen.homes - 1 - task % seen.homes) * each + task / seen.homes % each);
}

static void watch(const moe_matmul_job *job) {
    for (int64_t column = job->first; column < job->first + job->columns; column++) {
        seen.weights += job->matrix->k;
        if (moe_home_of_column(seen.homes, job->matrix->n, column) == home_of(seen.worker))
            seen.local_weights += job->matrix->k;
    }
    seen.real->matmul[MOE_PRECISION_FAST][MOE_PACKED_LAYOUT(job->matrix->packing)].run(job);
}

/* Refusing the workspace of a very long batch tells its size, and saves running the batch. */
static void *count_bytes(void *allocator, size_t bytes, size_t alignment) {
    (void)allocator;
    seen.bytes += bytes;
    return bytes > 120 << 20 ? NULL : moe_libc_allocator.allocate(NULL, bytes, alignment);
}

static moe_context *open_context(const moe_context *backend, int32_t threads, int32_t homes) {
    moe_matmul *matmul =
        &seen.watched.matmul[MOE_PRECISION_FAST][MOE_PACKED_LAYOUT(MOE_PACKING_LINEAR4)];
    memset(&seen, 0, sizeof seen);
    seen.real = backend->kernels;
    seen.watched = *backend->kernels;
    seen.threads = threads;
    seen.homes = homes;
    matmul->run = matmul->run ? watch : NULL;
    moe_context *ctx;
    const moe_context_options options = {threads,     backend->backend,           run_in_turn, NULL,
                                         count_bytes, moe_libc_allocator.release, NULL};
    assert_ok(NULL, moe_context_create(&options, &ctx));
    ctx->kernels = &seen.watched;
    ctx->homes = homes;
    ctx->home_of = home_of;
    return ctx;
}

static bool has_packed_kernels(const moe_context *ctx) {
    return ctx->kernels->multiply_panel;
}

static moe_weight some_weight(int64_t experts, int64_t n, int64_t k) {
    return packed(random_weight(kind_of(MOE_FORMAT_Q4_0), PLAIN, experts, n, k));
}

/* Slot s names expert s % experts. */
static moe_layer_args layer_of(moe_expert_bank bank, int64_t experts, int64_t hidden,
                               int64_t tokens, int64_t top_k) {
    const moe_tensor ids = TENSOR(MOE_I32, tokens, top_k);
    for (int64_t slot = 0; slot < tokens * top_k; slot++)
        ((int32_t *)ids.data)[slot] = (int32_t)(slot % experts);
    return (moe_layer_args){swiglu_experts(bank), gaussian(TENSOR(MOE_F32, tokens, hidden), 1), ids,
                            .out = TENSOR(MOE_F32, tokens, hidden)};
}

/* It must give the bits of the backend's own context. */
static void run_layer(moe_context *backend, moe_context *ctx, moe_layer_args a) {
    assert_ok(ctx, moe_layer(ctx, &a));
    moe_context_destroy(ctx);
    const moe_tensor found = a.out;
    a.out = new_tensor(MOE_F32, 2, found.shape);
    assert_ok(backend, moe_layer(backend, &a));
    assert_true(same_bits(found, a.out));
}

/* At the sizes of Qwen3-30B. Activate has a task for each 32 of eight experts' 768 columns. */
static void one_token_keeps_64_threads_busy(void) {
    const moe_weight up = some_weight(8, 768, 2048), square = some_weight(1, 2048, 2048);
    const moe_expert_bank bank = {.gate = up, .up = up, .down = some_weight(8, 2048, 768)};
    const moe_layer_args a = layer_of(bank, 8, 2048, 1, 8);
    FOR_EACH_TUNED_BACKEND(backend) {
        if (!has_packed_kernels(backend))
            continue;
        run_layer(backend, open_context(backend, 64, 1), a);
        assert_int_equal(seen.loops, 3);
        assert_int_equal(seen.tasks[0], 8 * 24);
        assert_in_range(seen.tasks[1], 128, 1024);

        moe_context *ctx = open_context(backend, 64, 1);
        assert_ok(ctx, moe_project(ctx, &(moe_project_args){square, a.x, .out = a.out}));
        moe_context_destroy(ctx);
        assert_int_equal(seen.tasks[0], 2048 / 16);
    }
}

/* The batch takes several pieces, and with many threads a piece takes several waves. */
static void more_threads_read_no_more_weights(void) {
    const moe_expert_bank bank = {.gate_up = some_weight(8, 128, 512),
                                  .down = some_weight(8, 512, 64)};
    const moe_layer_args a = layer_of(bank, 8, 512, 150, 4);
    FOR_EACH_TUNED_BACKEND(backend) {
        int64_t with_two = 0;
        for (int32_t threads = 2; has_packed_kernels(backend) && threads < 100; threads += 27) {
            moe_context *ctx = open_context(backend, threads, 1);
            ctx->piece_bytes = 512 << 10;
            run_layer(backend, ctx, a);
            with_two = threads == 2 ? seen.weights : with_two;
            assert_int_equal(seen.weights, with_two);
            assert_in_range(seen.weights, 2 * 8 * 3 * 64 * 512, 3 * 8 * 3 * 64 * 512);
        }
    }
}

/* Fused or not, staged or not, and with a width that the stripes do not divide. */
static void nine_tenths_of_the_weights_are_read_at_home(void) {
    const moe_weight up = some_weight(2, 704, 512), down = some_weight(2, 512, 704);
    const moe_expert_bank banks[] = {{.gate = up, .up = up, .down = down},
                                     {.gate_up = some_weight(2, 1408, 512), .down = down}};
    FOR_EACH_TUNED_BACKEND(backend) {
        for (int i = 0; has_packed_kernels(backend) && i < 8; i++) {
            describe_case("case %d", i);
            const bool batch = i & 2;
            moe_context *ctx = open_context(backend, batch ? 4 : 64, i & 4 ? 4 : 2);
            ctx->piece_bytes = 512 << 10;
            run_layer(backend, ctx, layer_of(banks[i & 1], 2, 512, batch ? 9 : 1, 2));
            assert_in_range(seen.local_weights, seen.weights * 9 / 10 + 1, seen.weights);
        }
    }
}

static void a_long_batch_stays_under_256_mib(void) {
    const int64_t tokens = 32768, hidden = 7168, width = 2048;
    moe_expert_bank bank = {0};
    assert_ok(NULL,
              moe_weight_describe(NULL, MOE_FORMAT_WINT2, 8, 2 * width, hidden, &bank.gate_up));
    assert_ok(NULL, moe_weight_describe(NULL, MOE_FORMAT_WINT2, 8, hidden, width, &bank.down));
    const size_t gate_up = moe_weight_bytes(&bank.gate_up),
                 weights = gate_up + moe_weight_bytes(&bank.down);
    const size_t bytes = weights + (size_t)(tokens * hidden) * sizeof(float);
    char *memory = map_pages(bytes);
    assert_non_null(memory);
    moe_weight_place(&bank.gate_up, memory);
    moe_weight_place(&bank.down, memory + gate_up);
    const moe_tensor x = MOE_TENSOR((float *)(memory + weights), tokens, hidden);
    moe_layer_args a = {swiglu_experts(bank), x, integers(TENSOR(MOE_I32, tokens, 8), 0, 7),
                        .out = x};
    FOR_EACH_TUNED_BACKEND(backend) {
        FOR_EACH_PRECISION(precision) {
            for (int32_t threads = 2; threads <= 64; threads *= 32) {
                moe_context *ctx = open_context(backend, threads, 1);
                a.precision = precision;
                assert_int_equal(moe_layer(ctx, &a), MOE_ERR_MEMORY);
                moe_context_destroy(ctx);
                assert_in_range(seen.bytes, 120 << 20, 256 << 20);
            }
        }
    }
    unmap_pages(memory, bytes);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(one_token_keeps_64_threads_busy),
        TEST(more_threads_read_no_more_weights),
        TEST(nine_tenths_of_the_weights_are_read_at_home),
        TEST(a_long_batch_stays_under_256_mib),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
