/* A whole decoder layer of Qwen3-MoE's kind, on generated weights: a prompt, and then a token at a
 * time. The reference backend runs beside it, with a cache of its own. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/demo.h"

/* clang-format off */
enum {
    HIDDEN = 256, HEADS = 8, KV_HEADS = 2, HEAD = 32, EXPERTS = 8, TOP_K = 2, WIDTH = 64,
    QUERIES = HEADS * HEAD, KEYS = KV_HEADS * HEAD, PROMPT = 40, CONTEXT = 48,
};
/* clang-format on */

#define EPSILON 1e-6F

typedef struct model {
    moe_weight qkv[3], output, router;
    moe_experts *experts;
    float gamma[HIDDEN]; /* Every norm shares it here. */
    float cos[CONTEXT][HEAD / 2], sin[CONTEXT][HEAD / 2];
} model;

/* One sequence: its cache, and room for the tokens of a step. */
typedef struct sequence {
    moe_context *ctx;
    int32_t length;
    moe_f16 k_cache[KV_HEADS * CONTEXT * HEAD], v_cache[KV_HEADS * CONTEXT * HEAD];
    float x[PROMPT * HIDDEN], normed[PROMPT * HIDDEN];
    float q[PROMPT * QUERIES], k[PROMPT * KEYS], v[PROMPT * KEYS];
    float rotated[PROMPT * QUERIES], attended[PROMPT * QUERIES];
    float logits[PROMPT * EXPERTS], weights[PROMPT * TOP_K];
    int32_t positions[PROMPT], ids[PROMPT * TOP_K];
} sequence;

/* Rows of [tokens, heads, HEAD], as the [1, heads, tokens, HEAD] that the KV op takes. */
static moe_tensor by_head(float *rows, int64_t tokens, int64_t heads) {
    return moe_tensor_view(rows, MOE_F32, 4, (int64_t[]){1, heads, tokens, HEAD},
                           (int64_t[]){0, HEAD, heads * HEAD, 1});
}

/* With no angles, the KV op is an RMS norm. */
static moe_tensor normalize(const model *m, sequence *s, int64_t tokens) {
    const moe_tensor none = MOE_TENSOR(m->cos[0], 0);
    must(s->ctx,
         kv_rmsnorm_rope_cache(s->ctx, &(kv_rmsnorm_rope_cache_args){
                                           .kv = MOE_TENSOR(s->x, 1, 1, tokens, HIDDEN),
                                           .gamma = MOE_TENSOR(m->gamma, HIDDEN),
                                           .cos = none,
                                           .sin = none,
                                           .epsilon = EPSILON,
                                           .k_out = MOE_TENSOR(s->normed, 1, 1, tokens, HIDDEN)}));
    return MOE_TENSOR(s->normed, tokens, HIDDEN);
}

static void attend(const model *m, sequence *s, int64_t tokens) {
    moe_context *ctx = s->ctx;
    const moe_tensor qkv[] = {MOE_TENSOR(s->q, tokens, QUERIES), MOE_TENSOR(s->k, tokens, KEYS),
                              MOE_TENSOR(s->v, tokens, KEYS)};
    must(ctx, moe_project_each(
                  ctx, &(moe_project_each_args){m->qkv, 3, normalize(m, s, tokens), .outs = qkv}));
    for (int64_t t = 0; t < tokens; t++)
        s->positions[t] = s->length++;

    /* Q and K get the same norm and rotation. Only K, and V, go to the cache. */
    kv_rmsnorm_rope_cache_args q = {.kv = by_head(s->q, tokens, HEADS),
                                    .gamma = MOE_TENSOR(m->gamma, HEAD),
                                    .cos = MOE_TENSOR(m->cos[0], CONTEXT, HEAD / 2),
                                    .sin = MOE_TENSOR(m->sin[0], CONTEXT, HEAD / 2),
                                    .positions = MOE_TENSOR(s->positions, 1, tokens),
                                    .epsilon = EPSILON,
                                    .rope_style = MOE_ROPE_HALF};
    kv_rmsnorm_rope_cache_args kv = q;
    q.k_out = by_head(s->rotated, tokens, HEADS);
    kv.kv = by_head(s->k, tokens, KV_HEADS);
    kv.v = by_head(s->v, tokens, KV_HEADS);
    kv.index = kv.positions;
    kv.k_cache = MOE_TENSOR(s->k_cache, 1, KV_HEADS, CONTEXT, HEAD);
    kv.v_cache = MOE_TENSOR(s->v_cache, 1, KV_HEADS, CONTEXT, HEAD);
    must(ctx, kv_rmsnorm_rope_cache(ctx, &q));
    must(ctx, kv_rmsnorm_rope_cache(ctx, &kv));

    const moe_attention_args attention = {.q = MOE_TENSOR(s->rotated, tokens, HEADS, HEAD),
                                          .k = kv.k_cache,
                                          .v = kv.v_cache,
                                          .key_counts = MOE_TENSOR(&s->length, 1),
                                          .causal = true,
                                          .out = MOE_TENSOR(s->attended, tokens, HEADS, HEAD)};
    const moe_project_args output = {m->output, MOE_TENSOR(s->attended, tokens, QUERIES),
                                     .out = MOE_TENSOR(s->normed, tokens, HIDDEN)};
    must(ctx, moe_attention(ctx, &attention));
    must(ctx, moe_project(ctx, &output));
    for (int64_t i = 0; i < tokens * HIDDEN; i++)
        s->x[i] += s->normed[i];
}

static void run_experts(const model *m, sequence *s, int64_t tokens) {
    const moe_project_args router = {m->router, normalize(m, s, tokens),
                                     .out = MOE_TENSOR(s->logits, tokens, EXPERTS)};
    const moe_route_args route = {.logits = router.out,
                                  .normalize = true,
                                  .expert_ids = MOE_TENSOR(s->ids, tokens, TOP_K),
                                  .weights = MOE_TENSOR(s->weights, tokens, TOP_K)};
    const moe_layer_args layer = {m->experts,         router.x,
                                  route.expert_ids,   route.weights,
                                  .accumulate = true, .out = MOE_TENSOR(s->x, tokens, HIDDEN)};
    must(s->ctx, moe_project(s->ctx, &router));
    must(s->ctx, moe_route(s->ctx, &route));
    must(s->ctx, moe_layer(s->ctx, &layer));
}

static moe_weight generate(int64_t experts, int64_t outputs, int64_t inputs) {
    float *values = allocate(experts * outputs * inputs, sizeof(float));
    fill_gaussian(values, experts * outputs * inputs, 1 / sqrtf((float)inputs));
    return (moe_weight){.data = MOE_TENSOR(values, experts, outputs, inputs)};
}

static void fill_constants(model *m) {
    for (int i = 0; i < HIDDEN; i++)
        m->gamma[i] = 1 + random_gaussian() / 10;
    for (int position = 0; position < CONTEXT; position++)
        for (int i = 0; i < HEAD / 2; i++) {
            float angle = (float)position * powf(10000, -2 * (float)i / (float)HEAD);
            m->cos[position][i] = cosf(angle);
            m->sin[position][i] = sinf(angle);
        }
}

int main(void) {
    static sequence both[2];
    both[0].ctx = create_context(NULL);
    both[1].ctx = create_context("reference");
    const moe_weight weights[] = {
        generate(1, QUERIES, HIDDEN),    generate(1, KEYS, HIDDEN),
        generate(1, KEYS, HIDDEN),       generate(1, HIDDEN, QUERIES),
        generate(1, EXPERTS, HIDDEN),    generate(EXPERTS, 2 * (int64_t)WIDTH, HIDDEN),
        generate(EXPERTS, HIDDEN, WIDTH)};
    const moe_expert_bank bank = {.gate_up = weights[5], .down = weights[6]};
    model m = {{weights[0], weights[1], weights[2]},
               weights[3],
               weights[4],
               .experts = create_swiglu(both[0].ctx, &bank, 1)};
    fill_constants(&m);

    for (int64_t tokens = PROMPT; both[0].length < CONTEXT; tokens = 1) {
        for (int64_t i = 0; i < tokens * HIDDEN; i++)
            both[0].x[i] = both[1].x[i] = random_gaussian();
        for (sequence *s = both; s < both + 2; s++) {
            attend(&m, s, tokens);
            run_experts(&m, s, tokens);
        }
        const double error = relative_error(both[0].x, both[1].x, tokens * HIDDEN);
        if (tokens > 1)
            printf("prompt of %d tokens: error %.1e\n", PROMPT, error);
        else
            printf("token %d: error %.1e\n", (int)both[0].length - 1, error);
        if (!(error < 1e-3))
            die("the layer does not match the reference");
    }
    puts("the layer matches the reference");

    moe_experts_destroy(m.experts);
    for (int i = 0; i < COUNT_OF(weights); i++)
        free(weights[i].data.data);
    moe_context_destroy(both[0].ctx);
    moe_context_destroy(both[1].ctx);
    return EXIT_SUCCESS;
}
