/* A context for every backend that can run here, and control over how it cuts and runs its work.
 * A backend with optional layers is also there without them, as on a CPU that lacks them. */
#ifndef MOE_TESTS_BACKENDS_H
#define MOE_TESTS_BACKENDS_H

#include "runtime/context.h"
#include "support/harness.h"

void open_backends(void);
void close_backends(void);

/* The backend after `previous`, or the reference for NULL; NULL after the last. */
moe_context *next_backend(const moe_context *previous);
moe_context *reference_backend(void);
const char *current_backend(void);

/* NOLINTBEGIN(bugprone-macro-parentheses): the argument is declared */
#define FOR_EACH_BACKEND(ctx) for (moe_context *ctx = NULL; (ctx = next_backend(ctx));)

/* All but the reference. */
#define FOR_EACH_TUNED_BACKEND(ctx)                                                                \
    for (moe_context *ctx = reference_backend(); (ctx = next_backend(ctx));)
/* NOLINTEND(bugprone-macro-parentheses) */

/* What must never change a result. */
typedef struct schedule {
    int32_t threads;     /* 0: one. With more, even the least work is shared out */
    bool host_pool;      /* tasks run in a scrambled order, by workers in an unusual FP mode */
    int64_t piece_bytes; /* 0: the default */
} schedule;

/* Also drops the context's scratch, so that no earlier result can stand in for a missing one. */
void set_schedule(moe_context *ctx, schedule plan);
schedule random_schedule(int32_t threads);

/* Flush to zero, and round upwards, on this thread. */
void set_unusual_fp_mode(bool on);
bool in_unusual_fp_mode(void);

/* The contexts' allocator, whose memory starts as NaN. Each test starts with these at zero. */
typedef struct test_heap {
    int64_t requests;
    int64_t refused_request; /* counting from 1; 0: none */
    size_t latest_bytes;
} test_heap;

extern test_heap heap;

/* Options that use it. */
moe_context_options heap_options(void);

bool same_kernels(const moe_kernels *a, const moe_kernels *b);

#endif
