/* The library's own threads, in the states that a host can leave them in. */
#include <stdlib.h>
#ifndef _WIN32
#include <sys/wait.h>
#include <unistd.h>
#endif

#include "support/support.h"

/* Work for several threads, whose results are subnormal: flushing to zero would lose them all. */
static moe_layer_args faint_layer(void) {
    moe_layer_args a = {.experts =
                            swiglu_experts(random_bank(kind_of(MOE_FORMAT_WINT2), 3, 128, 64))};
    a.x = gaussian(TENSOR(MOE_F32, 4, 128), 1);
    a.expert_ids = integers(TENSOR(MOE_I32, 4, 2), 0, 2);
    a.weights = filled(TENSOR(MOE_F32, 4, 2), VALUES(1e-39));
    a.out = TENSOR(MOE_F32, 4, 128);
    return a;
}

static moe_tensor result_on(moe_context *ctx, schedule plan, moe_layer_args a) {
    set_schedule(ctx, plan);
    a.out = new_tensor(MOE_F32, 2, a.out.shape);
    assert_ok(ctx, moe_layer(ctx, &a));
    return a.out;
}

static void same_bits_on_large_teams(moe_context *ctx) {
    moe_layer_args a = faint_layer();
    moe_tensor wanted = result_on(ctx, (schedule){0}, a);
    for (int32_t threads = 5; threads <= 32; threads += 9)
        assert_true(same_bits(result_on(ctx, (schedule){.threads = threads}, a), wanted));
}

/* A team of the host's leaves its mode on the threads that the library gets next. */
static void set_mode_of_the_team(bool unusual) {
#ifdef _OPENMP
#pragma omp parallel num_threads(3)
#endif
    set_unusual_fp_mode(unusual);
}

static void ignores_flush_to_zero(moe_context *ctx) {
    moe_layer_args a = faint_layer();
    moe_tensor wanted = result_on(ctx, (schedule){0}, a);
    assert_true(close_to(wanted, result_on(reference_backend(), (schedule){0}, a), 4e-2));
    assert_int_equal(fpclassify(*(float *)wanted.data), FP_SUBNORMAL);

    set_mode_of_the_team(true);
    moe_tensor on_openmp = result_on(ctx, (schedule){.threads = 3}, a);
    bool kept = in_unusual_fp_mode();
    set_mode_of_the_team(false);
    assert_true(kept);
    assert_true(same_bits(on_openmp, wanted));
    assert_true(same_bits(result_on(ctx, (schedule){.threads = 3, .host_pool = true}, a), wanted));
}

#ifndef _WIN32
static void works_in_a_forked_child(moe_context *ctx) {
    if (getenv("QEMU_CPU"))
        skip(); /* qemu itself aborts when a forked child starts a thread */
    moe_layer_args a = faint_layer();
    moe_tensor wanted = result_on(ctx, (schedule){.threads = 3}, a);
    pid_t child = fork();
    assert_true(child >= 0);
    if (child == 0) {
        alarm(60); /* ends a hang */
        bool same = moe_layer(ctx, &a) == MOE_OK &&
                    (ctx->reference || ctx->own->pool->started == 3) &&
                    memcmp(a.out.data, wanted.data, span_bytes(wanted)) == 0;
        _exit(same ? 0 : 1);
    }
    int status;
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}
#endif

#ifdef __GLIBC__
/* No stack of a petabyte can be had. */
static void goes_on_if_no_thread_can_start(moe_context *ctx) {
    const moe_layer_args a = faint_layer();
    const moe_tensor wanted = result_on(ctx, (schedule){0}, a);
    pthread_attr_t usual, huge;
    pthread_getattr_default_np(&usual);
    pthread_getattr_default_np(&huge);
    pthread_attr_setstacksize(&huge, (size_t)1 << 50);
    assert_int_equal(pthread_setattr_default_np(&huge), 0);
    const moe_tensor found = result_on(ctx, (schedule){.threads = 200}, a);
    pthread_setattr_default_np(&usual);
    assert_true(same_bits(found, wanted));
    assert_true(ctx->reference || ctx->own->pool->started == 1);
}
#endif

/* Each of the host's threads has a context that asks for four threads, and is granted one. */
static void works_inside_the_hosts_team(moe_context *ctx) {
    enum {
        HOSTS = 3
    };
    moe_layer_args calls[HOSTS] = {faint_layer()};
    moe_context *contexts[HOSTS];
    moe_status statuses[HOSTS];
    moe_tensor wanted = result_on(ctx, (schedule){0}, calls[0]);
    for (int i = 0; i < HOSTS; i++) {
        assert_ok(NULL, moe_context_create(&(moe_context_options){.backend = ctx->backend},
                                           &contexts[i]));
        contexts[i]->kernels = ctx->kernels;
        set_schedule(contexts[i], (schedule){.threads = 4});
        calls[i] = calls[0];
        calls[i].out = new_tensor(MOE_F32, 2, wanted.shape);
    }
#ifdef _OPENMP
#pragma omp parallel for num_threads(HOSTS)
#endif
    for (int i = 0; i < HOSTS; i++)
        statuses[i] = moe_layer(contexts[i], &calls[i]);
    for (int i = 0; i < HOSTS; i++) {
        assert_ok(contexts[i], statuses[i]);
        moe_context_destroy(contexts[i]);
        assert_true(same_bits(calls[i].out, wanted));
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(same_bits_on_large_teams),       TEST_BACKENDS(ignores_flush_to_zero),
#ifndef _WIN32
        TEST_BACKENDS(works_in_a_forked_child),
#endif
#ifdef __GLIBC__
        TEST_BACKENDS(goes_on_if_no_thread_can_start),
#endif
        TEST_BACKENDS(works_inside_the_hosts_team),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
