/* What every op promises, tested on random calls. */
#ifndef MOE_TESTS_PROMISES_H
#define MOE_TESTS_PROMISES_H

#include "support/harness.h"

#define MOST_OUTPUTS 6

typedef struct test_call {
    const void *args;                 /* in test_memory */
    moe_tensor outputs[MOST_OUTPUTS]; /* they may be absent, or inputs too */
    double bound; /* on the relative error of real outputs against the reference; 0: same bits */
} test_call;

/* A `large` call should need more scratch than a context has built in. */
typedef test_call (*draw_fn)(bool large);

typedef struct random_calls {
    const test_op *op;
    draw_fn draw;
    int count; /* to compare with the reference */
} random_calls;

/* `data` is a random_calls. */
void agrees_with_the_reference(const void *data);
void same_bits_on_any_schedule(const void *data);
void survives_a_failed_allocation(const void *data);

#define PROMISE(op, draw, count, promise)                                                          \
    TEST_ENTRY(#draw ": " #promise, .with_data = (promise),                                        \
               .data = &(random_calls){&(op), draw, count})

/* Entries for cmocka's list. */
#define TEST_PROMISES(op, draw, count)                                                             \
    PROMISE(op, draw, count, agrees_with_the_reference),                                           \
        PROMISE(op, draw, count, same_bits_on_any_schedule),                                       \
        PROMISE(op, draw, count, survives_a_failed_allocation)

/* The same comparison, on every backend, for one call. */
void assert_agrees(const test_op *op, test_call call);

#endif
