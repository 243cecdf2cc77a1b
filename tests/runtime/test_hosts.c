/* The library on threads that are not OpenMP's, so that ThreadSanitizer can judge it. */
#include <pthread.h>
#include <stdatomic.h>

#include "support/support.h"

enum {
    THREADS = 3,
    MOST_THREADS = 64,
    REPEATS = 8
};

static const int32_t sizes[] = {1, 2, 7, 16, MOST_THREADS};

typedef struct crew_member {
    void (*work)(void *shared, int32_t index);
    void *shared;
    int32_t index;
} crew_member;

static void *run_member(void *data) {
    crew_member *member = data;
    member->work(member->shared, member->index);
    return NULL;
}

/* Runs `work` on so many new threads at once. */
static void on_threads(int32_t count, void (*work)(void *shared, int32_t index), void *shared) {
    pthread_t threads[MOST_THREADS];
    crew_member members[MOST_THREADS];
    for (int32_t i = 0; i < count; i++) {
        members[i] = (crew_member){work, shared, i};
        assert_int_equal(pthread_create(&threads[i], NULL, run_member, &members[i]), 0);
    }
    for (int32_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

typedef struct pool_loop {
    moe_task_fn run;
    void *job;
    int64_t tasks;
} pool_loop;

/* Tasks are dealt out in turn, with no atomic whose ordering could hide a race between them. */
static void work_on_loop(void *shared, int32_t worker) {
    const pool_loop *loop = shared;
    for (int64_t task = worker; task < loop->tasks; task += THREADS)
        loop->run(loop->job, task, worker);
}

static void pthread_pool(void *pool, moe_task_fn run, void *job, int64_t tasks) {
    ++*(int *)pool;
    on_threads(THREADS, work_on_loop, &(pool_loop){run, job, tasks});
}

/* A layer, and a context for it that shares out even the least work. */
typedef struct host {
    moe_context *ctx;
    int loops;
    moe_layer_args layer;
    moe_status status;
} host;

static void destroy_context(void *ctx) {
    moe_context_destroy(ctx);
}

static void open_host(host *h, const moe_context *backend, moe_layer_args layer) {
    moe_context_options options = {.threads = THREADS,
                                   .backend = backend->backend,
                                   .parallel_for = pthread_pool,
                                   .pool = &h->loops};
    *h = (host){.layer = layer};
    assert_ok(NULL, moe_context_create(&options, &h->ctx));
    destroy_later(destroy_context, h->ctx);
    h->ctx->kernels = backend->kernels;
    h->ctx->grain = 1;
    h->layer.out = new_tensor(MOE_F32, 2, layer.out.shape);
}

/* A call that has been run on one thread. Its weights are read-only, and end at guard pages. */
static moe_layer_args finished_layer(moe_context *ctx) {
    moe_expert_bank bank = {.gate_up =
                                random_weight(kind_of(MOE_FORMAT_WINT2), VARIED, 3, 128, 128),
                            .down = random_weight(kind_of(MOE_FORMAT_Q4_0), VARIED, 3, 128, 64)};
    moe_layer_args a = {.experts = swiglu_experts(bank),
                        .x = gaussian(TENSOR(MOE_F32, 6, 128), 1),
                        .expert_ids = integers(TENSOR(MOE_I32, 6, 2), 0, 2),
                        .out = TENSOR(MOE_F32, 6, 128)};
    assert_ok(ctx, moe_layer(ctx, &a));
    return a;
}

static void run_own_host(void *hosts, int32_t index) {
    host *h = (host *)hosts + index;
    h->status = moe_layer(h->ctx, &h->layer);
}

static void contexts_on_pools_share_one_experts(moe_context *ctx) {
    moe_layer_args wanted = finished_layer(ctx);
    host hosts[THREADS];
    for (int i = 0; i < THREADS; i++)
        open_host(&hosts[i], ctx, wanted);
    on_threads(THREADS, run_own_host, hosts);
    for (int i = 0; i < THREADS; i++) {
        assert_ok(hosts[i].ctx, hosts[i].status);
        assert_true(same_bits(hosts[i].layer.out, wanted.out));
        assert_int_not_equal(hosts[i].loops, 0);
    }
}

/* 136 columns make several tasks of each expert, and end in part of a band. */
static void a_pool_packs_and_unpacks(moe_context *ctx) {
    host h;
    open_host(&h, ctx, finished_layer(ctx));
    FOR_EACH_KIND(kind) {
        describe_case("%s", kind->name);
        int64_t k = valid_k(kind, 64);
        moe_weight plain = random_weight(kind, PLAIN, 2, 136, k), wanted = packed(plain);
        moe_unpack_args unpack = {.weight = room_to_unpack(wanted, PLAIN)};
        int64_t bytes = wanted.data.shape[0];
        moe_pack_args pack = {plain, TENSOR(MOE_U8, moe_round_up(bytes, 16)), &unpack.packed};
        h.loops = 0;
        assert_ok(h.ctx, moe_pack(h.ctx, &pack));
        assert_ok(h.ctx, moe_unpack(h.ctx, &unpack));
        assert_int_equal(h.loops, 2);
        assert_true(same_bits(slice(pack.out, 0, bytes), wanted.data));
        assert_true(same_bits(unpack.weight.data, plain.data));
    }
}

typedef struct team_test {
    host host;
    int32_t size;
    int bodies; /* written by thread 0 alone */
    atomic_int wrong;
} team_test;

/* Every other body fails, so that a thread that got a stale status would show. */
static moe_status run_layer_or_fail(moe_context *ctx, void *user) {
    team_test *test = user;
    test->wrong += moe_context_threads(ctx) != test->size;
    return moe_layer(ctx, test->bodies++ % 2 == 0 ? &test->host.layer : NULL);
}

static void join_team(void *shared, int32_t ith) {
    team_test *test = shared;
    for (int i = 0; i < REPEATS; i++)
        test->wrong += moe_team_run(test->host.ctx, ith, test->size, run_layer_or_fail, test) !=
                       (i % 2 == 0 ? MOE_OK : MOE_ERR_ARGUMENT);
}

static void a_team_runs_bodies_back_to_back(moe_context *ctx) {
    moe_layer_args wanted = finished_layer(ctx);
    for (int i = 0; i < MOE_COUNT_OF(sizes); i++) {
        const int32_t size = sizes[i];
        team_test test = {.size = size};
        open_host(&test.host, ctx, wanted);
        test.host.ctx->threads = 2;
        on_threads(size, join_team, &test);
        assert_int_equal(test.wrong, 0);
        assert_int_equal(test.bodies, REPEATS);
        assert_int_equal(test.host.loops, 0);
        assert_int_equal(moe_context_threads(test.host.ctx), 2);
        assert_true(same_bits(test.host.layer.out, wanted.out));
        assert_true(says(test.host.ctx, "moe_layer", "args is NULL"));
    }
}

/* The calls have 2, 7, 16, 64, 1, 2, ... threads, and nothing else keeps those in step. */
static moe_status give_turn(moe_context *ctx, void *user) {
    team_test *test = user;
    test->wrong += moe_layer(ctx, &test->host.layer) != MOE_OK;
    return (moe_status)(test->bodies++ % 3);
}

static void join_changing_team(void *shared, int32_t ith) {
    team_test *test = shared;
    for (int i = 0; i < 2 * REPEATS; i++) {
        const int32_t size = sizes[(i + 1) % MOE_COUNT_OF(sizes)];
        if (ith < size)
            test->wrong +=
                moe_team_run(test->host.ctx, ith, size, give_turn, test) != (moe_status)(i % 3);
    }
}

static void a_team_may_change_its_size(moe_context *ctx) {
    const moe_layer_args wanted = finished_layer(ctx);
    team_test test = {0};
    open_host(&test.host, ctx, wanted);
    test.host.ctx->homes = 2;
    on_threads(MOST_THREADS, join_changing_team, &test);
    assert_int_equal(test.wrong, 0);
    assert_true(same_bits(test.host.layer.out, wanted.out));
}

/* One thread plays all three, the leader first. */
static void nobody_waits_for_a_late_thread(moe_context *ctx) {
    const moe_layer_args wanted = finished_layer(ctx);
    team_test test = {.size = THREADS};
    open_host(&test.host, ctx, wanted);
    for (int32_t i = 0; i < 2 * THREADS; i++)
        assert_int_equal(
            moe_team_run(test.host.ctx, i % THREADS, THREADS, run_layer_or_fail, &test),
            i < THREADS ? MOE_OK : MOE_ERR_ARGUMENT);
    assert_true(same_bits(test.host.layer.out, wanted.out));
}

/* Without OpenMP, these are the library's pool. */
static void its_own_threads_follow_their_number(moe_context *ctx) {
    const moe_layer_args wanted = finished_layer(ctx);
    host h;
    open_host(&h, ctx, wanted);
    h.ctx->parallel_for = NULL;
    for (int i = 0; i < 2 * MOE_COUNT_OF(sizes); i++) {
        assert_ok(h.ctx, moe_context_set_threads(h.ctx, sizes[i / 2]));
        memset(h.layer.out.data, 0, span_bytes(h.layer.out));
        assert_ok(h.ctx, moe_layer(h.ctx, &h.layer));
        assert_true(same_bits(h.layer.out, wanted.out));
    }
}

static moe_status nest(moe_context *ctx, void *user) {
    return moe_team_run(ctx, 0, 1, nest, user);
}

static void refuses_a_bad_team(void) {
    moe_context *ctx = reference_backend();
    const struct {
        moe_context *ctx;
        int32_t ith, nth;
        moe_status (*body)(moe_context *ctx, void *user);
        const char *message;
    } rows[] = {
        {NULL, 0, 1, nest, "ctx is NULL"},
        {ctx, 0, 1, NULL, "body is NULL"},
        {ctx, 0, 0, nest, "nth is 0, but must be from 1 to 4096"},
        {ctx, 0, 4097, nest, "nth is 4097, but must be from 1 to 4096"},
        {ctx, 2, 2, nest, "ith is 2, but must be from 0 to 1"},
        {ctx, -1, 2, nest, "ith is -1, but must be from 0 to 1"},
        {ctx, 0, 1, nest, "ctx is already running a body"},
    };
    for (int i = 0; i < MOE_COUNT_OF(rows); i++) {
        assert_int_equal(moe_team_run(rows[i].ctx, rows[i].ith, rows[i].nth, rows[i].body, NULL),
                         MOE_ERR_ARGUMENT);
        assert_true(says(rows[i].ctx, "moe_team_run", rows[i].message));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(contexts_on_pools_share_one_experts),
        TEST_BACKENDS(a_pool_packs_and_unpacks),
        TEST_BACKENDS(a_team_runs_bodies_back_to_back),
        TEST_BACKENDS(a_team_may_change_its_size),
        TEST_BACKENDS(nobody_waits_for_a_late_thread),
        TEST_BACKENDS(its_own_threads_follow_their_number),
        TEST(refuses_a_bad_team),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
