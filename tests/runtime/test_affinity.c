/* A program of its own, because OpenMP reads the affinity mask once, as it is loaded. */
#include <sched.h>
#include <stdlib.h>

#include "support/support.h"

static bool pinned;

/* What `taskset` would do, to a CPU that this process may use. */
static void pin_to_one_cpu(void) {
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET((size_t)sched_getcpu(), &cpus);
    pinned = sched_setaffinity(0, sizeof cpus, &cpus) == 0;
}

/* The loader runs these before the constructors of any library. */
__attribute__((section(".preinit_array"),
               used)) static void (*const before_openmp)(void) = pin_to_one_cpu;

static void one_cpu_gives_one_thread(void) {
    if (!pinned || getenv("OMP_NUM_THREADS"))
        skip();
    moe_context *ctx;
    assert_ok(NULL, moe_context_create(NULL, &ctx));
    assert_int_equal(moe_context_threads(ctx), 1);
    moe_context_destroy(ctx);
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(one_cpu_gives_one_thread)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
