#include "layer/layer.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "layer/batches.h"
#include "layer/entries.h"
#include "machine.h"
#include "report.h"

#define MOST_ENTRIES 32

/* A contender's turn in a round is as many calls as make up this many tokens. */
#define TOKENS_PER_TURN 32

typedef struct contest {
    const layer_options *options;
    const layer_shape *shape;
    moe_context *ctx;
    batch probe, input;
    entry entries[MOST_ENTRIES];
    int entry_count;
} contest;

bool next_item(const char **list, char item[64]) {
    size_t length = strcspn(*list, ",");
    snprintf(item, 64, "%.*s", (int)length, *list);
    *list += length + ((*list)[length] == ',');
    return length > 0;
}

/* Puts the probe token first in the batch, and compares each contender's output for it. */
static void check_results(const contest *c) {
    const layer_shape *shape = c->shape;
    memcpy(c->input.x, c->probe.x, (size_t)shape->hidden * sizeof(float));
    memcpy(c->input.ids, c->probe.ids, (size_t)shape->top_k * sizeof(int32_t));
    memcpy(c->input.weights, c->probe.weights, (size_t)shape->top_k * sizeof(float));
    for (const entry *e = c->entries; e < c->entries + c->entry_count; e++) {
        e->contender->prepare(e->contender, &c->input);
        double error = relative_error(e->contender->run(e->contender), e->expected, shape->hidden);
        if (!(error <= e->tolerance))
            die("%s:%s:%s is off by %g from the reference at T = %d, where %g is allowed",
                e->library, e->format, e->variant, error, c->input.tokens, e->tolerance);
    }
}

/* What a round measures, beside each entry's time. */
enum {
    BANDWIDTH,
    INT8_PEAK,
    FLOAT_PEAK,
    TOUCHED,
    FIRST_ENTRY
};

static void run_round(const contest *c, double *samples, int64_t stride) {
    const char *backend = moe_context_backend(c->ctx);
    int threads = moe_context_threads(c->ctx);
    samples[BANDWIDTH * stride] = sample_read_bandwidth(threads);
    samples[INT8_PEAK * stride] = sample_peak(backend, false, threads);
    samples[FLOAT_PEAK * stride] = sample_peak(backend, true, threads);

    int calls = (TOKENS_PER_TURN + c->input.tokens - 1) / c->input.tokens;
    int64_t slots = (int64_t)c->input.tokens * c->shape->top_k;
    int32_t *routings = allocate(calls * slots, sizeof *routings);
    batch input = c->input;
    for (int call = 0; call < calls; call++) {
        input.ids = routings + call * slots;
        samples[TOUCHED * stride] +=
            (double)draw_experts(c->shape, c->options->skewed, &input) / calls;
    }
    for (int i = 0; i < c->entry_count; i++) {
        contender *turn = c->entries[i].contender;
        double times[TOKENS_PER_TURN];
        for (int call = 0; call < calls; call++) {
            input.ids = routings + call * slots;
            turn->prepare(turn, &input);
            double start = now_ms();
            turn->run(turn);
            times[call] = now_ms() - start;
        }
        samples[(FIRST_ENTRY + i) * stride] = median(times, calls);
    }
    free(routings);
}

static void report_entry(const contest *c, int i, const double *medians) {
    const entry *e = &c->entries[i];
    const layer_shape *shape = c->shape;
    double ms = medians[FIRST_ENTRY + i], peak = medians[e->float_weights ? FLOAT_PEAK : INT8_PEAK];
    double megabytes = medians[TOUCHED] * e->contender->expert_bytes / 1e6;
    double megaops = 6.0 * shape->hidden * shape->width * shape->top_k * c->input.tokens / 1e6;
    double floor_ms = fmax(megabytes / medians[BANDWIDTH], peak > 0 ? megaops / peak : 0);
    const cell cells[] = {
        {"shape", 10, .text = shape->name},
        {"routing", 7, .text = c->options->skewed ? "skewed" : "uniform"},
        {"T", 5, 0, .number = c->input.tokens},
        {"library", 7, .text = e->library},
        {"format", 10, .text = e->format},
        {"variant", 8, .text = e->variant},
        {"ms", 9, 3, .number = ms},
        {"GB/s", 6, 1, .number = megabytes / ms},
        {"GOPS", 6, 0, .number = megaops / ms},
        {"floor_ms", 8, 3, .number = floor_ms},
        {"floor_%", 7, 1, .number = 100 * floor_ms / ms},
        {"vs_first", 8, 2, .number = ms / medians[FIRST_ENTRY]},
        {"max_GB/s", 8, 1, .number = medians[BANDWIDTH]},
        {"max_GOPS", 8, 0, .number = peak > 0 ? peak : NAN},
        {"pack_GB/s", 9, 1, .number = e->pack_rate > 0 ? e->pack_rate : NAN},
    };
    report_row(cells, COUNT_OF(cells));
}

static void time_batch(contest *c, int32_t tokens) {
    int rounds = c->options->rounds, series = FIRST_ENTRY + c->entry_count;
    c->input = new_batch(c->shape, tokens);
    check_results(c);
    double *samples = allocate((int64_t)series * rounds, sizeof *samples);
    for (int round = 0; round < rounds; round++)
        run_round(c, samples + round, rounds);
    double medians[FIRST_ENTRY + MOST_ENTRIES] = {0};
    for (int64_t i = 0; i < series; i++)
        medians[i] = median(samples + i * rounds, rounds);
    if (c->entry_count > 1)
        report_break();
    for (int i = 0; i < c->entry_count; i++)
        report_entry(c, i, medians);
    free(samples);
    free_batch(&c->input);
}

static void add_entry(contest *c, const char *name, const entry_setup *setup) {
    if (c->entry_count == MOST_ENTRIES)
        die("a run takes at most %d contenders", MOST_ENTRIES);
    entry *e = &c->entries[c->entry_count];
    *e = (entry){0};
    if (sscanf(name, "%15[a-z]:%15[a-z0-9_-]:%31[a-z+]", e->library, e->format, e->variant) < 2)
        die("\"%s\" is not LIBRARY:FORMAT[:VARIANT], in lower case", name);
    e->float_weights =
        (e->format[0] == 'f' && strcmp(e->format, "fp4") != 0) || strcmp(e->format, "bf16") == 0;
    if (strcmp(e->library, "moeops") == 0)
        set_up_moeops(e, setup);
    else if (!set_up_peer(e, setup))
        fprintf(stderr, "moeops-bench: left out %s, which that peer lacks for this CPU and shape\n",
                name);
    c->entry_count += e->contender != NULL;
}

int32_t parse_tokens(const char *item) {
    char *end;
    long tokens = strtol(item, &end, 10);
    if (*end || tokens < 1 || tokens > 1 << 20)
        die("--tokens has \"%s\", but takes numbers from 1 to %d", item, 1 << 20);
    return (int32_t)tokens;
}

static void bench_shape(moe_context *ctx, const layer_options *options, const layer_shape *shape) {
    contest c = {.options = options, .shape = shape, .ctx = ctx, .probe = new_batch(shape, 1)};
    entry_setup setup = {shape, ctx, NULL, &c.probe};
    must(NULL,
         moe_context_create(&(moe_context_options){.backend = "reference"}, &setup.reference));
    char item[64];
    for (const char *list = options->contenders; next_item(&list, item);)
        add_entry(&c, item, &setup);
    for (const char *list = options->tokens; next_item(&list, item);)
        time_batch(&c, parse_tokens(item));
    for (int i = 0; i < c.entry_count; i++) {
        c.entries[i].contender->destroy(c.entries[i].contender);
        free(c.entries[i].expected);
    }
    moe_context_destroy(setup.reference);
    free_batch(&c.probe);
}

void bench_layers(moe_context *ctx, const layer_options *options) {
    char item[64];
    for (const char *list = options->shapes; next_item(&list, item);)
        bench_shape(ctx, options, shape_named(item));
}
