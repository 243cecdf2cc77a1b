/* A host that uses OpenMP, forks, and only then loads the library. It is not linked to it. */
#include <dlfcn.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>
#include <moeops/moeops.h>

#define COUNT (1 << 20)
#define LOADED(library, function) (__extension__(__typeof__(&(function))) dlsym(library, #function))

static bool converts_on_two_threads(void) {
    static float in[COUNT];
    static double out[COUNT];
    in[COUNT - 1] = 3;
    void *library = dlopen(LIBRARY, RTLD_NOW);
    moe_context *ctx;
    moe_convert_args args = {{in, MOE_F32, 1, {COUNT}, {1}}, {out, MOE_F64, 1, {COUNT}, {1}}};
    return library &&
           LOADED(library, moe_context_create)(&(moe_context_options){.threads = 2}, &ctx) ==
               MOE_OK &&
           LOADED(library, moe_convert)(ctx, &args) == MOE_OK && out[COUNT - 1] == 3;
}

static void works_when_loaded_in_a_forked_child(void **state) {
    (void)state;
    int started = 0, status;
#pragma omp parallel num_threads(2) reduction(+ : started)
    started++;
    assert_int_equal(started, 2); /* the child inherits a pool whose thread is gone */
    pid_t child = fork();
    if (child == 0) {
        alarm(60); /* ends a hang */
        _exit(converts_on_two_threads() ? 0 : 1);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(works_when_loaded_in_a_forked_child)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
