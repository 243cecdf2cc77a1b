/* cmocka tests that start from a fixed seed and fresh contexts, and clean up after themselves. */
#ifndef MOE_TESTS_HARNESS_H
#define MOE_TESTS_HARNESS_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>
#include <moeops/moeops.h>

#include "runtime/util.h"

typedef struct test_body {
    const char *name;
    void (*once)(void);
    void (*on_backend)(moe_context *ctx);
    void (*with_data)(const void *data);
    const void *data;
} test_body;

void run_body(void **state);
int clean_up(void **state);

/* clang-format off */
#define TEST_ENTRY(title, ...) \
    {title, run_body, NULL, clean_up, &(test_body){.name = title, __VA_ARGS__}}
/* clang-format on */

/* Entries for cmocka's list: a function that runs once, and one that runs on every backend. */
#define TEST(function) TEST_ENTRY(#function, .once = (function))
#define TEST_BACKENDS(function) TEST_ENTRY(#function, .on_backend = (function))

/* Says which case the test has reached. It is printed, with the backend, if the test fails. */
MOE_PRINTF(1, 2) void describe_case(const char *format, ...);

/* assert_ok(ctx, call) prints the library's message if the call fails. */
bool succeeded(const moe_context *ctx, moe_status status);
#define assert_ok(ctx, ...) assert_true(succeeded(ctx, __VA_ARGS__))

/* An op, for helpers that serve them all. */
typedef struct test_op {
    const char *name;
    moe_status (*call)(moe_context *ctx, const void *args);
} test_op;

#define DEFINE_OP(variable, function)                                                              \
    static moe_status call_##function(moe_context *ctx, const void *args) {                        \
        return function(ctx, (const function##_args *)args);                                       \
    }                                                                                              \
    static const test_op variable = {#function, call_##function}

#endif
