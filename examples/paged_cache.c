/* DeepSeek's latent attention cache, in pages: a prefill of two prompts, then decode steps, with
 * both caches checked against the reference. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/demo.h"

enum {
    LATENT = 512, /* G: normalized, into v_cache */
    ROPE = 64,    /* Dr: rotated, into k_cache */
    WIDTH = LATENT + ROPE,
    PAGE_ROWS = 16,
    PAGES = 16,
    SLOTS = PAGES * PAGE_ROWS,
    SEQUENCES = 2,
    PROMPT = 40,
    DECODE_STEPS = 24,
    POSITIONS = PROMPT + DECODE_STEPS,
    MOST_TOKENS = SEQUENCES * PROMPT,
};

/* One step of bf16. */
#define TOLERANCE 0x1p-7

typedef struct cache {
    moe_bf16 k[SLOTS * ROPE], v[SLOTS * LATENT];
} cache;

/* Pages are the host's business: the op sees only each token's slot. */
typedef struct page_table {
    int64_t pages[SEQUENCES][PAGES];
    int64_t used;
    int64_t length; /* of every sequence */
} page_table;

/* The new tokens of all sequences. */
typedef struct step {
    float kv[MOST_TOKENS * WIDTH];
    int64_t positions[MOST_TOKENS], slots[MOST_TOKENS];
} step;

/* What the layer holds for good. The tables have each angle of each position once. */
typedef struct constants {
    float gamma[LATENT], cos[POSITIONS][ROPE / 2], sin[POSITIONS][ROPE / 2];
} constants;

static int64_t take_slot(page_table *table, int64_t sequence, int64_t position) {
    int64_t *page = &table->pages[sequence][position / PAGE_ROWS];
    if (position % PAGE_ROWS == 0)
        *page = table->used++;
    return *page * PAGE_ROWS + position % PAGE_ROWS;
}

static void fill_constants(constants *layer) {
    for (int i = 0; i < LATENT; i++)
        layer->gamma[i] = 1 + random_gaussian() / 10;
    for (int position = 0; position < POSITIONS; position++)
        for (int i = 0; i < ROPE / 2; i++) {
            float angle = (float)position * powf(10000, -2 * (float)i / (float)ROPE);
            layer->cos[position][i] = cosf(angle);
            layer->sin[position][i] = sinf(angle);
        }
}

/* Random numbers stand in for the model's down-projection. */
static void draw_step(step *next, page_table *table, int64_t count) {
    for (int64_t i = 0; i < SEQUENCES * count * WIDTH; i++)
        next->kv[i] = random_gaussian();
    for (int64_t s = 0; s < count; s++, table->length++)
        for (int64_t b = 0; b < SEQUENCES; b++) {
            next->positions[b * count + s] = table->length;
            next->slots[b * count + s] = take_slot(table, b, table->length);
        }
}

static moe_status append(moe_context *ctx, cache *to, const constants *layer, const step *next,
                         int64_t count) {
    kv_rmsnorm_rope_cache_args args = {
        .kv = MOE_TENSOR(next->kv, SEQUENCES, 1, count, WIDTH),
        .gamma = MOE_TENSOR(layer->gamma, LATENT),
        .cos = MOE_TENSOR(layer->cos[0], POSITIONS, ROPE / 2),
        .sin = MOE_TENSOR(layer->sin[0], POSITIONS, ROPE / 2),
        .positions = MOE_TENSOR(next->positions, SEQUENCES, count),
        .index = MOE_TENSOR(next->slots, SEQUENCES * count),
        .epsilon = 1e-6F,
        .cache_mode = MOE_CACHE_PAGED,
        .k_cache = MOE_TENSOR(to->k, PAGES, PAGE_ROWS, 1, ROPE),
        .v_cache = MOE_TENSOR(to->v, PAGES, PAGE_ROWS, 1, LATENT),
    };
    return kv_rmsnorm_rope_cache(ctx, &args);
}

static bool agree(moe_context *ctx, const moe_bf16 *found, const moe_bf16 *wanted, int64_t n) {
    float *wide = allocate(2 * n, sizeof *wide);
    must(ctx, moe_convert(ctx, &(moe_convert_args){MOE_TENSOR(found, n), MOE_TENSOR(wide, n)}));
    must(ctx,
         moe_convert(ctx, &(moe_convert_args){MOE_TENSOR(wanted, n), MOE_TENSOR(wide + n, n)}));
    double error = relative_error(wide, wide + n, n);
    free(wide);
    return error <= TOLERANCE;
}

int main(void) {
    static cache found, wanted;
    static step next;
    static constants layer;
    moe_context *ctx = create_context(NULL), *reference = create_context("reference");
    page_table table = {0};
    fill_constants(&layer);

    for (int round = 0; round <= DECODE_STEPS; round++) {
        int64_t count = round == 0 ? PROMPT : 1;
        draw_step(&next, &table, count);
        must(ctx, append(ctx, &found, &layer, &next, count));
        must(reference, append(reference, &wanted, &layer, &next, count));
        if (round == 0 || round == DECODE_STEPS)
            printf("after %s: %d sequences of %d tokens in %d pages\n",
                   round ? "decode" : "prefill", SEQUENCES, (int)table.length, (int)table.used);
    }

    /* A slot outside the cache fails the whole call, so even the first token is not written. */
    next.slots[0] = 0;
    next.slots[1] = SLOTS;
    if (append(ctx, &found, &layer, &next, 1) != MOE_ERR_INDEX)
        die("a slot outside the cache was not refused");
    printf("refused: %s\n", moe_last_error(ctx));

    if (!agree(ctx, found.k, wanted.k, (int64_t)SLOTS * ROPE) ||
        !agree(ctx, found.v, wanted.v, (int64_t)SLOTS * LATENT))
        die("the caches differ from the reference");
    puts("both caches match the reference");
    moe_context_destroy(reference);
    moe_context_destroy(ctx);
    return 0;
}
