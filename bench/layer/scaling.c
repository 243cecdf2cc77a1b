/* The context is told that it has many workers, but its pool runs every task on the calling thread
 * and times it. Dealing those times to the first free worker gives the call's length on real cores,
 * if memory bandwidth and wake-ups were free. */
#include "layer/scaling.h"

#include <stdio.h>
#include <stdlib.h>

#include "layer/batches.h"
#include "layer/entries.h"
#include "report.h"

typedef struct task_log {
    int32_t workers;
    int barriers;
    int64_t tasks;
    double in_tasks_ms, spread_ms;
} task_log;

static void time_tasks(void *pool, moe_task_fn run, void *job, int64_t tasks) {
    task_log *log = pool;
    double entered = now_ms(), longest = 0, *busy = allocate(log->workers, sizeof *busy);
    for (int64_t task = 0; task < tasks; task++) {
        int32_t first_free = 0;
        for (int32_t worker = 1; worker < log->workers; worker++)
            first_free = busy[worker] < busy[first_free] ? worker : first_free;
        double start = now_ms();
        run(job, task, 0);
        busy[first_free] += now_ms() - start;
        longest = busy[first_free] > longest ? busy[first_free] : longest;
    }
    free(busy);
    log->barriers++;
    log->tasks += tasks;
    log->in_tasks_ms += now_ms() - entered;
    log->spread_ms += longest;
}

static void model_batch(contender *layer, task_log *log, const layer_shape *shape, int32_t tokens,
                        const layer_options *options) {
    batch input = new_batch(shape, tokens);
    double *serial = allocate(options->rounds, sizeof *serial);
    double *speedup = allocate(options->rounds, sizeof *speedup);
    for (int round = 0; round < options->rounds; round++) {
        draw_experts(shape, options->skewed, &input);
        layer->prepare(layer, &input);
        *log = (task_log){.workers = log->workers};
        double start = now_ms();
        layer->run(layer);
        double total = now_ms() - start, alone = total - log->in_tasks_ms;
        serial[round] = 100 * alone / total;
        speedup[round] = total / (alone + log->spread_ms);
    }
    const cell cells[] = {
        {"shape", 10, .text = shape->name},
        {"T", 5, 0, .number = tokens},
        {"workers", 7, 0, .number = log->workers},
        {"barriers", 8, 0, .number = log->barriers},
        {"tasks", 6, 0, .number = (double)log->tasks},
        {"serial_%", 8, 2, .number = median(serial, options->rounds)},
        {"modelled_speedup", 16, 1, .number = median(speedup, options->rounds)},
    };
    report_row(cells, COUNT_OF(cells));
    free(serial);
    free(speedup);
    free_batch(&input);
}

void bench_scaling(const char *backend, int32_t workers, const layer_options *options) {
    task_log log = {.workers = workers};
    moe_context *ctx;
    moe_context_options pooled = {
        .threads = workers, .backend = backend, .parallel_for = time_tasks, .pool = &log};
    must(NULL, moe_context_create(&pooled, &ctx));
    char item[64];
    for (const char *shapes = options->shapes; next_item(&shapes, item);) {
        entry e = {.library = "moeops"};
        if (sscanf(options->contenders, "moeops:%15[a-z0-9_-]:%31[a-z+]", e.format, e.variant) < 1)
            die("--scaling takes one contender, of moeops");
        entry_setup setup = {.shape = shape_named(item), .ctx = ctx};
        set_up_moeops(&e, &setup);
        for (const char *list = options->tokens; next_item(&list, item);)
            model_batch(e.contender, &log, setup.shape, parse_tokens(item), options);
        e.contender->destroy(e.contender);
    }
    moe_context_destroy(ctx);
}
