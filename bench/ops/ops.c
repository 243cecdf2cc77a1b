#include "ops/ops.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "machine.h"
#include "ops/check.h"
#include "ops/pytorch.h"
#include "report.h"

/* A context's allocator, which keeps each block's size in the page before it. */
typedef struct ledger {
    size_t bytes;
    int64_t allocations;
} ledger;

#define HEADER 4096

static void *counted_allocate(void *allocator, size_t bytes, size_t alignment) {
    if (alignment > HEADER)
        return NULL;
    ledger *account = allocator;
    size_t *block = allocate(1, HEADER + bytes);
    *block = bytes;
    account->bytes += bytes;
    account->allocations++;
    return (char *)block + HEADER;
}

static void counted_release(void *allocator, void *memory) {
    size_t *block = (size_t *)((char *)memory - HEADER);
    ((ledger *)allocator)->bytes -= *block;
    free(block);
}

/* One workload at one size. */
typedef struct trial {
    const op_workload *workload;
    int64_t tokens;
    op_limit limit;
    moe_context *ctx;
    operands data, result;
} trial;

static void call_op(const trial *t) {
    must(t->ctx, t->workload->call(t->ctx, t->data.tensors));
}

static void call_copy(const trial *t) {
    int first = t->data.first_output, threads = moe_context_threads(t->ctx);
    size_t bytes = byte_count(&t->data.tensors[first]);
#pragma omp parallel for num_threads(threads)
    for (size_t thread = 0; thread < (size_t)threads; thread++) {
        size_t begin = bytes * thread / (size_t)threads,
               end = bytes * (thread + 1) / (size_t)threads;
        memcpy((char *)t->data.tensors[first].data + begin,
               (char *)t->result.tensors[first].data + begin, end - begin);
    }
}

/* The ms per call. Batches double, so that reading the clock costs a short call nothing. */
static double turn(void (*call)(const trial *), const trial *t) {
    call(t);
    int64_t calls = 0;
    double start = now_ms(), elapsed = 0;
    for (int64_t batch = 1; elapsed < TURN_MS; batch *= 2) {
        for (int64_t i = 0; i < batch; i++)
            call(t);
        calls += batch;
        elapsed = now_ms() - start;
    }
    return elapsed / (double)calls;
}

static double limit_ms(const trial *t) {
    if (t->limit == LIMIT_READ)
        return (double)byte_count(&t->data.tensors[0]) / 1e6 /
               sample_read_bandwidth(moe_context_threads(t->ctx));
    return t->limit == LIMIT_COPY ? turn(call_copy, t) : NAN;
}

typedef struct timings {
    double ours, limit, pytorch;
} timings;

static timings median_times(const trial *t, pytorch *peer, int rounds) {
    double *ours = allocate(3L * rounds, sizeof *ours), *limit = ours + rounds;
    double *theirs = limit + rounds;
    for (int round = 0; round < rounds; round++) {
        ours[round] = turn(call_op, t);
        limit[round] = limit_ms(t);
        theirs[round] = peer ? pytorch_turn(peer) : NAN;
    }
    timings medians = {median(ours, rounds), median(limit, rounds), median(theirs, rounds)};
    free(ours);
    return medians;
}

static void bench_workload(const moe_context *model, pytorch *peer, int rounds,
                           const op_workload *workload, int64_t tokens) {
    static const char *const limit_names[] = {"-", "copy", "read"};
    /* One token stays in the cache, so memory is no limit to it. */
    trial t = {workload, tokens, tokens > 1 ? workload->limit : LIMIT_NONE,
               .data = workload->create(tokens)};
    ledger account = {0};
    must(NULL, moe_context_create(&(moe_context_options){.threads = moe_context_threads(model),
                                                         .backend = moe_context_backend(model),
                                                         .allocate = counted_allocate,
                                                         .release = counted_release,
                                                         .allocator = &account},
                                  &t.ctx));
    size_t context_bytes = account.bytes;
    t.result = checked_result(t.ctx, workload, &t.data);
    int64_t first_allocations = account.allocations;
    const char *formulation = peer ? pytorch_load(peer, workload, &t.data, &t.result) : "-";
    timings ms = median_times(&t, peer, rounds);
    const cell cells[] = {
        {"op", 16, .text = workload->name},
        {"T", 7, 0, .number = (double)tokens},
        {"us", 10, 2, .number = 1e3 * ms.ours},
        {"scratch_B", 9, 0, .number = (double)(account.bytes - context_bytes)},
        {"allocs", 6, 0, .number = (double)(account.allocations - first_allocations)},
        {"limit", 5, .text = limit_names[t.limit]},
        {"limit_us", 8, 0, .number = 1e3 * ms.limit},
        {"limit_%", 7, 1, .number = 100 * ms.limit / ms.ours},
        {"pytorch_us", 10, 2, .number = 1e3 * ms.pytorch},
        {"speedup", 7, 2, .number = ms.pytorch / ms.ours},
        {"pytorch_way", 0, .text = formulation},
    };
    report_row(cells, COUNT_OF(cells));
    moe_context_destroy(t.ctx);
    free_outputs(&t.result);
    for (int i = 0; i < t.data.count; i++)
        free(t.data.tensors[i].data);
}

void bench_ops(const moe_context *ctx, const ops_options *options) {
    pytorch *peer =
        options->python ? pytorch_start(options->python, moe_context_threads(ctx)) : NULL;
    bool found = false;
    for (int one_token = 0; one_token < 2; one_token++) {
        report_break();
        for (const op_workload *w = op_workloads; w->name; w++) {
            if (w->on_request ? strcmp(w->name, options->only) != 0
                              : !strstr(w->name, options->only))
                continue;
            found = true;
            bench_workload(ctx, peer, options->rounds, w,
                           one_token ? 1 : (int64_t)ceil((double)w->tokens * options->scale));
        }
    }
    if (peer)
        pytorch_stop(peer);
    if (!found)
        die("no op has \"%s\" in its name; see --help", options->only);
}
