/* This library as a contender. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "layer/entries.h"
#include "layer/weights.h"

#define MOST_COPIES 65

typedef struct ours {
    contender base;
    const layer_shape *shape;
    moe_context *ctx, *own_ctx;
    moe_precision precision;
    bool ffn_alone;
    int copies, current;
    moe_expert_bank banks[MOST_COPIES];
    moe_experts *experts[MOST_COPIES];
    const batch *input;
    int32_t capacity; /* tokens that the buffers below hold */
    float *out, *permuted, *results;
    int32_t *row_map, *cum_count;
} ours;

moe_layer_args layer_args(const moe_experts *experts, const layer_shape *shape, const batch *input,
                          float *out) {
    return (moe_layer_args){
        .experts = experts,
        .x = MOE_TENSOR(input->x, input->tokens, shape->hidden),
        .expert_ids = MOE_TENSOR(input->ids, input->tokens, shape->top_k),
        .weights = MOE_TENSOR(input->weights, input->tokens, shape->top_k),
        .out = MOE_TENSOR(out, input->tokens, shape->hidden),
    };
}

float *expected_output(const entry_setup *setup, const moe_expert_bank *bank) {
    moe_context *ctx = setup->reference;
    moe_experts *experts;
    must(ctx,
         moe_experts_create(ctx, &(moe_experts_desc){.banks = bank, .bank_count = 1}, &experts));
    float *out = allocate(setup->shape->hidden, sizeof *out);
    moe_layer_args args = layer_args(experts, setup->shape, setup->probe, out);
    must(ctx, moe_layer(ctx, &args));
    moe_experts_destroy(experts);
    return out;
}

static void free_buffers(ours *self) {
    free(self->out);
    free(self->permuted);
    free(self->results);
    free(self->row_map);
    free(self->cum_count);
}

static void prepare(contender *base, const batch *input) {
    ours *self = (ours *)base;
    const layer_shape *shape = self->shape;
    int64_t slots = self->ffn_alone ? (int64_t)input->tokens * shape->top_k : 0;
    if (self->capacity < input->tokens) {
        free_buffers(self);
        self->capacity = input->tokens;
        self->out = allocate((int64_t)input->tokens * shape->hidden, sizeof(float));
        self->permuted = allocate(slots * shape->hidden, sizeof(float));
        self->results = allocate(slots * shape->hidden, sizeof(float));
        self->row_map = allocate(slots, sizeof(int32_t));
        self->cum_count = allocate(shape->experts, sizeof(int32_t));
    }
    self->input = input;
    self->current = (self->current + 1) % self->copies;
    if (self->ffn_alone)
        must(self->ctx,
             moe_token_permute(
                 self->ctx, &(moe_token_permute_args){
                                .tokens = MOE_TENSOR(input->x, input->tokens, shape->hidden),
                                .expert_ids = MOE_TENSOR(input->ids, input->tokens, shape->top_k),
                                .permuted = MOE_TENSOR(self->permuted, slots, shape->hidden),
                                .row_map = MOE_TENSOR(self->row_map, slots),
                                .cum_count = MOE_TENSOR(self->cum_count, shape->experts),
                            }));
}

static const float *run_layer(contender *base) {
    ours *self = (ours *)base;
    moe_layer_args args =
        layer_args(self->experts[self->current], self->shape, self->input, self->out);
    args.precision = self->precision;
    must(self->ctx, moe_layer(self->ctx, &args));
    return self->out;
}

/* wint2_expert_ffn on permuted rows. Only the first token, which is checked, is combined. */
static const float *run_ffn(contender *base) {
    ours *self = (ours *)base;
    const layer_shape *shape = self->shape;
    int64_t slots = (int64_t)self->input->tokens * shape->top_k;
    must(self->ctx,
         wint2_expert_ffn(self->ctx, &(wint2_expert_ffn_args){
                                         .gate_up = self->banks[self->current].gate_up,
                                         .down = self->banks[self->current].down,
                                         .x = MOE_TENSOR(self->permuted, slots, shape->hidden),
                                         .cum_count = MOE_TENSOR(self->cum_count, shape->experts),
                                         .out = MOE_TENSOR(self->results, slots, shape->hidden),
                                     }));
    must(self->ctx, moe_token_unpermute(
                        self->ctx, &(moe_token_unpermute_args){
                                       .permuted = MOE_TENSOR(self->results, slots, shape->hidden),
                                       .row_map = MOE_TENSOR(self->row_map, shape->top_k),
                                       .weights = MOE_TENSOR(self->input->weights, 1, shape->top_k),
                                       .out = MOE_TENSOR(self->out, 1, shape->hidden),
                                   }));
    return self->out;
}

static void destroy(contender *base) {
    ours *self = (ours *)base;
    for (int copy = 0; copy < self->copies; copy++) {
        moe_experts_destroy(self->experts[copy]);
        free(self->banks[copy].gate_up.data.data);
        free(self->banks[copy].down.data.data);
    }
    free_buffers(self);
    moe_context_destroy(self->own_ctx);
    free(self);
}

/* The same [E, N, K] shape, with the memory read as [E, K, N]. */
static void transpose(moe_tensor *data) {
    data->strides[1] = 1;
    data->strides[2] = data->shape[1];
}

/* Whether the variants, which are joined by +, include that one. Counts its letters in *known. */
static bool has_variant(const entry *e, const char *name, size_t *known) {
    char list[sizeof e->variant + 2], item[sizeof list];
    snprintf(list, sizeof list, "+%s+", e->variant);
    snprintf(item, sizeof item, "+%s+", name);
    bool found = strstr(list, item) != NULL;
    *known += found ? strlen(name) + (*known > 0) : 0;
    return found;
}

/* In place, each copy of the layer has weights of its own. Packed, all are made from the first. */
static void create_copies(ours *self, entry *e, moe_context *ctx, bool pack, double bytes) {
    const moe_expert_bank *first = &self->banks[0];
    double times[MOST_COPIES];
    for (int copy = 0; copy < self->copies; copy++) {
        if (copy > 0 && !pack)
            self->banks[copy] = (moe_expert_bank){.gate_up = copy_weight(&first->gate_up),
                                                  .down = copy_weight(&first->down)};
        moe_experts_desc desc = {
            .banks = &self->banks[pack ? 0 : copy], .bank_count = 1, .pack = pack};
        double start = now_ms();
        must(ctx, moe_experts_create(ctx, &desc, &self->experts[copy]));
        times[copy] = now_ms() - start;
    }
    e->pack_rate = pack ? bytes / median(times, self->copies) / 1e6 : 0;
}

void set_up_moeops(entry *e, const entry_setup *setup) {
    const layer_shape *shape = setup->shape;
    size_t known = 0;
    bool pack = has_variant(e, "packed", &known), exact = has_variant(e, "exact", &known);
    bool ffn_alone = !pack && has_variant(e, "ffn", &known);
    bool rotated = has_variant(e, "rotated", &known);
    bool serial = has_variant(e, "serial", &known);
    bool transposed = e->float_weights && has_variant(e, "transposed", &known);
    if (known != strlen(e->variant))
        die("moeops has no variant \"%s\"; it has packed or ffn, exact, rotated, serial and, for "
            "floats, "
            "transposed, joined by +",
            e->variant);
    ours *self = allocate(1, sizeof *self);
    self->shape = shape;
    moe_context_options one = {.threads = 1, .backend = moe_context_backend(setup->ctx)};
    if (serial)
        must(NULL, moe_context_create(&one, &self->own_ctx));
    self->ctx = serial ? self->own_ctx : setup->ctx;
    self->precision = exact ? MOE_PRECISION_EXACT : MOE_PRECISION_FAST;
    self->ffn_alone = ffn_alone;

    moe_expert_bank *bank = &self->banks[0];
    bank->gate_up =
        random_weight(setup->ctx, e->format, shape->experts, 2 * shape->width, shape->hidden);
    bank->down = random_weight(setup->ctx, e->format, shape->experts, shape->hidden, shape->width);
    if (transposed) {
        transpose(&bank->gate_up.data);
        transpose(&bank->down.data);
    }
    if (rotated) {
        bank->gate_up = with_rotation(bank->gate_up, shape->hidden);
        bank->down = with_rotation(bank->down, shape->width);
    }
    double bytes = (double)(moe_weight_bytes(&bank->gate_up) + moe_weight_bytes(&bank->down));
    self->copies = copies_of(bytes);
    create_copies(self, e, setup->ctx, pack, bytes);
    self->base =
        (contender){bytes / shape->experts, prepare, ffn_alone ? run_ffn : run_layer, destroy};
    e->contender = &self->base;
    e->expected = setup->probe ? expected_output(setup, bank) : NULL;
    e->tolerance = exact ? 1e-5 : 2.5e-2;
}
