/* Valid calls of the ops that take weights. */
#include "fuzz/weights.h"

#define MOST_BANKS 2

/* The experts are made anew for each call, so that their description can be spoiled too. */
typedef struct experts_call {
    moe_expert_bank banks[MOST_BANKS];
    moe_experts_desc desc;
    bool fused;
    moe_layer_args layer;
    moe_expert_ffn_args ffn;
} experts_call;

static moe_status call_with_experts(moe_context *ctx, const void *args) {
    experts_call call = *(const experts_call *)args;
    moe_experts *experts;
    moe_status status = moe_experts_create(ctx, &call.desc, &experts);
    if (status != MOE_OK)
        return status;
    call.layer.experts = call.ffn.experts = experts;
    status = call.fused ? moe_layer(ctx, &call.layer) : moe_expert_ffn(ctx, &call.ffn);
    moe_experts_destroy(experts);
    return status;
}

static const test_op layer_op = {"moe_layer", call_with_experts};
static const test_op ffn_op = {"moe_expert_ffn", call_with_experts};
DEFINE_OP(wint2_op, wint2_expert_ffn);
DEFINE_OP(project_op, moe_project);
DEFINE_OP(dequantize_op, moe_dequantize);
DEFINE_OP(quantize_op, moe_quantize);

void draw_dequantize(trial *t) {
    moe_dequantize_args *a = begin_trial(t, &dequantize_op, sizeof *a);
    const weight_kind *kind = pick_kind();
    int64_t experts = pick_length(2), n = valid_n(kind, pick_length(20));
    int64_t k = valid_k(kind, pick_length(200));
    put_weight(t, &a->weight, kind, experts, n, k);
    moe_weight plain = a->weight;
    if (plain.format == MOE_FORMAT_PACKED)
        assert_ok(NULL, moe_unpack_describe(NULL, &a->weight, &plain));
    t->bound = plain.rotation > 1 ? 1e-6 : 0;
    put(t, &a->out, COMPUTED, FLOAT_TENSOR(experts, n, k));
}

void draw_quantize(trial *t) {
    static const moe_format formats[] = {MOE_FORMAT_Q8_0, MOE_FORMAT_Q4_0, MOE_FORMAT_WINT2};
    moe_quantize_args *a = begin_trial(t, &quantize_op, sizeof *a);
    const weight_kind *kind = kind_of(PICK_FROM(formats));
    int64_t experts = pick_length(2), n = pick_length(3), k = valid_k(kind, pick_length(130));
    put(t, &a->source, READ, GAUSSIAN_TENSOR(experts, n, k));
    put(t, &a->importance, READ,
        PERHAPS(uniform(pick_flag() ? STRIDED(MOE_F32, k) : STRIDED(MOE_F32, experts, k), 0, 2)));
    const bool fed = !moe_present(&a->importance) && pick_flag();
    put(t, &a->hessian, READ,
        fed ? gaussian(STRIDED(pick_flag() ? MOE_F32 : MOE_F64, k, k), 1) : ABSENT);
    add_float(t, &a->damping);
    a->weight = blank_weight(kind, VARIED, experts, n, k);
    add_weight(t, &a->weight, fed || kind->format == MOE_FORMAT_WINT2 ? ROUNDED : MOVED);
}

/* The promise is for many long tokens, and the search finds the unluckiest of short ones. */
static void put_precision(trial *t, moe_precision *precision) {
    *precision = (moe_precision)pick_flag();
    add_integer(t, precision);
    t->bound = 5 * error_bound(*precision);
}

void draw_project(trial *t) {
    moe_project_args *a = begin_trial(t, &project_op, sizeof *a);
    const weight_kind *kind = pick_kind();
    bool routed = pick_flag();
    int64_t experts = routed ? pick_length(3) : 1, n = valid_n(kind, pick_length(70));
    int64_t k = pick_inputs(kind), tokens = pick_length(20), top_k = pick_length(3);
    put_weight(t, &a->weight, kind, experts, n, k);
    put_precision(t, &a->precision);
    put(t, &a->x, READ,
        routed && pick_flag() ? GAUSSIAN_TENSOR(tokens, top_k, k) : GAUSSIAN_TENSOR(tokens, k));
    put(t, &a->expert_ids, READ,
        routed ? integers(INDEX_TENSOR(tokens, top_k), -1, experts - 1) : ABSENT);
    put(t, &a->out, COMPUTED, routed ? FLOAT_TENSOR(tokens, top_k, n) : FLOAT_TENSOR(tokens, n));
}

static void put_groups(trial *t, int64_t experts, int64_t hidden, moe_tensor *x,
                       moe_tensor *cum_count, moe_tensor *counts, moe_tensor *out) {
    bool padded = pick_flag();
    int64_t capacity = pick_length(10), rows = 0;
    moe_tensor values = integers(INDEX_TENSOR(experts), 0, capacity);
    for (int64_t e = 0; !padded && e < experts; e++) {
        rows += (int64_t)get(&values, e);
        set(&values, e, (double)rows);
    }
    rows += pick(0, 2);
    put(t, counts, READ, padded ? values : ABSENT);
    put(t, cum_count, READ, padded ? ABSENT : values);
    put(t, x, READ,
        padded ? GAUSSIAN_TENSOR(experts, capacity, hidden) : GAUSSIAN_TENSOR(rows, hidden));
    put(t, out, COMPUTED, new_strided_tensor(random_float_dtype(), x->ndim, x->shape));
}

void draw_wint2_ffn(trial *t) {
    wint2_expert_ffn_args *a = begin_trial(t, &wint2_op, sizeof *a);
    const weight_kind *kind = kind_of(pick_flag() ? MOE_FORMAT_WINT2_CUTLASS : MOE_FORMAT_WINT2);
    int64_t experts = pick_length(2), hidden = valid_k(kind, pick_length(130));
    int64_t width = valid_k(kind, pick_length(70));
    put_weight(t, &a->gate_up, kind, experts, 2 * width, hidden);
    put_weight(t, &a->down, kind, experts, hidden, width);
    put_precision(t, &a->precision);
    put_groups(t, experts, hidden, &a->x, &a->cum_count, &a->counts, &a->out);
}

/* Returns the number of its experts. */
static int64_t put_bank(trial *t, moe_expert_bank *bank, const weight_kind *kind, int64_t hidden,
                        bool gated) {
    const weight_kind *down = pick_kind();
    int64_t experts = pick_length(3), width = valid_k(down, pick_length(40));
    if (hidden * width > 10000) /* too slow to search through */
        width = pick(1, 16);
    if (gated && pick_flag()) {
        put_weight(t, &bank->gate_up, kind, experts, 2 * width, hidden);
    } else {
        put_weight(t, &bank->up, kind, experts, width, hidden);
        if (gated)
            put_weight(t, &bank->gate, pick_flag() ? pick_kind() : kind, experts, width, hidden);
    }
    put_weight(t, &bank->down, down, experts, hidden, width);
    moe_tensor *scales[] = {&bank->down_scale, &bank->up_scale, &bank->gate_scale};
    for (int i = 0; i < 2 + gated; i++)
        put(t, scales[i], READ, PERHAPS(uniform(FLOAT_TENSOR(experts), 0.5, 1.5)));
    return experts;
}

/* Returns the number of experts. */
static int64_t put_experts(trial *t, experts_call *call, int64_t *hidden) {
    moe_experts_desc *desc = &call->desc;
    desc->banks = call->banks;
    desc->bank_count = pick(1, MOST_BANKS);
    desc->pack = pick_flag();
    desc->activation = (moe_activation)pick(0, MOE_ACT_REGLU);
    bool gated = desc->activation != MOE_ACT_RELU2;
    if (gated) {
        desc->alpha = desc->activation == MOE_ACT_SWIGLU ? (float)pick(0, 4) / 2 : 0;
        desc->limit = (float)pick(0, 7);
        desc->up_offset = (float)pick(0, 1);
        desc->limit_after = pick_flag();
    }
    add_integer(t, &desc->activation);
    add_float(t, &desc->alpha);
    add_float(t, &desc->limit);
    add_float(t, &desc->up_offset);
    const weight_kind *kind = pick_kind();
    *hidden = valid_k(kind, pick_length(130));
    int64_t experts = 0;
    for (int32_t b = 0; b < desc->bank_count; b++)
        experts += put_bank(t, &call->banks[b], b ? pick_kind() : kind, *hidden, gated);
    return experts;
}

void draw_expert_ffn(trial *t) {
    experts_call *call = begin_trial(t, &ffn_op, sizeof *call);
    moe_expert_ffn_args *a = &call->ffn;
    int64_t hidden, experts = put_experts(t, call, &hidden);
    put_precision(t, &a->precision);
    put_groups(t, experts, hidden, &a->x, &a->cum_count, &a->counts, &a->out);
}

void draw_layer(trial *t) {
    experts_call *call = begin_trial(t, &layer_op, sizeof *call);
    moe_layer_args *a = &call->layer;
    int64_t hidden, experts = put_experts(t, call, &hidden);
    int64_t tokens = pick_length(10), k = pick_length(3), mapped = pick_length(9);
    call->fused = true;
    a->accumulate = pick_flag();
    a->weigh_inputs = pick_flag();
    put_precision(t, &a->precision);
    put(t, &a->x, READ, GAUSSIAN_TENSOR(tokens, hidden));
    put(t, &a->expert_map, READ, PERHAPS(integers(INDEX_TENSOR(mapped), -1, experts - 1)));
    int64_t named = moe_present(&a->expert_map) ? mapped : experts;
    put(t, &a->expert_ids, READ, integers(INDEX_TENSOR(tokens, k), -1, named - 1));
    put(t, &a->weights, READ, PERHAPS(uniform(FLOAT_TENSOR(tokens, k), 0, 1)));
    put(t, &a->out, COMPUTED, pick_flag() ? a->x : GAUSSIAN_TENSOR(tokens, hidden));
}
