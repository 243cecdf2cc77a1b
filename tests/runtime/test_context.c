#include <stdlib.h>

#include "runtime/parallel.h"
#include "support/support.h"

static void assert_chooses(const char *option, const char *wanted) {
    moe_context *ctx;
    assert_ok(NULL, moe_context_create(&(moe_context_options){.backend = option}, &ctx));
    assert_string_equal(moe_context_backend(ctx), wanted);
    assert_string_equal(moe_last_error(ctx), "");
    moe_context_destroy(ctx);
}

static void takes_the_option_then_the_environment_then_the_best(void) {
    assert_string_equal(moe_backend_name(0), "reference");
    assert_string_equal(moe_backend_name(1), "portable");
    assert_null(moe_backend_name(-1));
    const char *best = NULL;
    set_variable("MOEOPS_BACKEND", "reference");
    for (int32_t i = 0; moe_backend_name(i); i++) {
        best = moe_backend_name(i);
        assert_chooses(best, best);
    }
    assert_chooses(NULL, "reference");
    set_variable("MOEOPS_BACKEND", "");
    assert_chooses(NULL, best);
    set_variable("MOEOPS_BACKEND", NULL);
    assert_chooses(NULL, best);
}

static void run_in_order(void *pool, moe_task_fn run, void *job, int64_t tasks) {
    *(int64_t *)pool += tasks;
    for (int64_t task = 0; task < tasks; task++)
        run(job, task, 0);
}

static void gives_large_work_to_the_hosts_pool(void) {
    int64_t tasks = 0;
    moe_context *ctx;
    moe_context_options options = {
        .threads = 5, .backend = "portable", .parallel_for = run_in_order, .pool = &tasks};
    assert_ok(NULL, moe_context_create(&options, &ctx));
    assert_int_equal(moe_context_threads(ctx), 5);
    moe_tensor in = filled(TENSOR(MOE_F32, 1 << 16), VALUES(3)), out = TENSOR(MOE_BF16, 1 << 16);
    assert_ok(ctx, moe_convert(ctx, &(moe_convert_args){slice(in, 0, 9), slice(out, 0, 9)}));
    assert_int_equal(tasks, 0);
    assert_ok(ctx, moe_convert(ctx, &(moe_convert_args){in, out}));
    assert_true(tasks > 1);
    assert_true(holds(out, VALUES(3)));
    moe_context_destroy(ctx);
}

static void has_the_threads_that_it_is_given(void) {
    moe_context *ctx;
    assert_ok(NULL, moe_context_create(&(moe_context_options){.threads = 3}, &ctx));
    assert_int_equal(moe_context_threads(ctx), 3);
    moe_context_destroy(ctx);
}

static void assert_refused(moe_context_options options, moe_status status, const char *message) {
    moe_context *ctx = reference_backend();
    describe_case("%s", message);
    assert_int_equal(moe_context_create(&options, &ctx), status);
    assert_true(says(NULL, "moe_context_create", message));
    assert_null(ctx);
}

static void rejects_bad_options(void) {
    moe_context_options own = heap_options();
    const struct {
        moe_context_options options;
        moe_status status;
        const char *message;
    } rows[] = {
        {{.threads = -1}, MOE_ERR_ARGUMENT, "threads is -1, but must be from 0 to 4096"},
        {{.threads = 4097}, MOE_ERR_ARGUMENT, "threads is 4097, but must be from 0 to 4096"},
        {{.parallel_for = run_in_order},
         MOE_ERR_ARGUMENT,
         "threads is 0, but parallel_for needs the number of its workers"},
        {{.allocate = own.allocate},
         MOE_ERR_ARGUMENT,
         "release is NULL, but allocate and release go together"},
        {{.release = own.release},
         MOE_ERR_ARGUMENT,
         "allocate is NULL, but allocate and release go together"},
        {{.backend = "sse9"},
         MOE_ERR_UNSUPPORTED,
         "backend is \"sse9\", but this machine can run: reference, portable*"},
        {own, MOE_ERR_MEMORY, "cannot allocate * bytes"},
    };
    heap.refused_request = 1;
    for (int i = 0; i < MOE_COUNT_OF(rows); i++)
        assert_refused(rows[i].options, rows[i].status, rows[i].message);

    set_variable("MOEOPS_BACKEND", "sse9");
    assert_refused(own, MOE_ERR_UNSUPPORTED,
                   "MOEOPS_BACKEND is \"sse9\", but this machine can run: *");
    set_variable("MOEOPS_BACKEND", NULL);

    assert_int_equal(moe_context_create(NULL, NULL), MOE_ERR_ARGUMENT);
    assert_true(says(NULL, "moe_context_create", "ctx is NULL"));
}

static void refuses_a_backend_that_the_cpu_lacks(void) {
    const moe_backend *backend;
    for (int i = 0; (backend = moe_backend_at(i)); i++)
        if (backend->needs & ~moe_cpu_detect())
            assert_refused((moe_context_options){.backend = backend->name}, MOE_ERR_UNSUPPORTED,
                           "backend is \"*\", but this machine can run: *");
}

static void answers_without_a_context(void) {
    assert_string_equal(moe_version(), MOE_VERSION);
    assert_string_equal(moe_status_name(MOE_OK), "MOE_OK");
    assert_string_equal(moe_status_name(MOE_ERR_MEMORY), "MOE_ERR_MEMORY");
    assert_string_equal(moe_status_name((moe_status)-1), "unknown status");
    assert_string_equal(moe_context_backend(NULL), "");
    assert_int_equal(moe_context_threads(NULL), 0);
    moe_context_destroy(NULL);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(takes_the_option_then_the_environment_then_the_best),
        TEST(gives_large_work_to_the_hosts_pool),
        TEST(has_the_threads_that_it_is_given),
        TEST(rejects_bad_options),
        TEST(refuses_a_backend_that_the_cpu_lacks),
        TEST(answers_without_a_context),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
