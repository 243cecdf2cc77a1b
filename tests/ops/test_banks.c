/* Banks as real checkpoints have them, each against the same experts in a plainer form.
 * test_layer.c has the error bounds of every format alone. */
#include "support/support.h"

/* Enough for the kernels for many rows. */
#define TOKENS 24

/* Every token goes to one of the first `routed` experts. */
static moe_layer_args batch_of(const moe_experts *experts, int64_t routed) {
    return (moe_layer_args){.experts = experts,
                            .x = gaussian(TENSOR(MOE_F32, TOKENS, experts->hidden), 1),
                            .expert_ids = integers(TENSOR(MOE_I32, TOKENS, 1), 0, routed - 1)};
}

static moe_tensor result_of(moe_context *ctx, moe_layer_args a) {
    a.out = new_tensor(MOE_F32, 2, a.x.shape);
    assert_ok(ctx, moe_layer(ctx, &a));
    return a.out;
}

/* Within the bounds on every backend, and with the same bits for a token on its own. */
static void assert_gives(moe_layer_args a, moe_tensor wanted) {
    moe_layer_args alone = a;
    alone.x = slice(a.x, 0, 1);
    alone.expert_ids = slice(a.expert_ids, 0, 1);
    FOR_EACH_BACKEND(ctx) {
        FOR_EACH_PRECISION(precision) {
            describe_case("precision %d", precision);
            a.precision = alone.precision = precision;
            moe_tensor out = result_of(ctx, a);
            assert_true(close_to(out, wanted, error_bound(precision)));
            assert_true(same_bits(result_of(ctx, alone), slice(out, 0, 1)));
        }
    }
}

static void runs_a_q4_k_m_file(void) {
    const weight_kind *q4_k = kind_of(MOE_FORMAT_Q4_K), *q6_k = kind_of(MOE_FORMAT_Q6_K);
    moe_expert_bank bank = {.gate = random_weight(q4_k, PLAIN, 2, 256, 256),
                            .up = random_weight(q4_k, PLAIN, 2, 256, 256),
                            .down = random_weight(q6_k, PLAIN, 2, 256, 256)};
    moe_layer_args a = batch_of(swiglu_experts(bank), 2), plain = a;
    plain.experts = swiglu_experts((moe_expert_bank){
        .gate.data = dequantized(bank.gate, 2, 256, 256),
        .up.data = dequantized(bank.up, 2, 256, 256),
        .down.data = dequantized(bank.down, 2, 256, 256),
    });
    assert_gives(a, result_of(reference_backend(), plain));
}

/* Every `step`th output from `first` on, of weights [E, K, N] and their bias [E, N]. */
static moe_weight view_of(moe_tensor weights, moe_tensor bias, int64_t first, int64_t step) {
    int64_t e = weights.shape[0], k = weights.shape[1], n = weights.shape[2];
    return (moe_weight){.data =
                            moe_tensor_view((moe_bf16 *)weights.data + first, MOE_BF16,
                                            MOE_SHAPE(e, n / step, k), (int64_t[]){k * n, step, n}),
                        .bias = moe_tensor_view((moe_bf16 *)bias.data + first, MOE_BF16,
                                                MOE_SHAPE(e, n / step), (int64_t[]){n, step})};
}

/* The same, copied to row-major F32. */
static moe_weight copy_from(moe_tensor weights, moe_tensor bias, int64_t first, int64_t step) {
    int64_t e = weights.shape[0], k = weights.shape[1], n = weights.shape[2], width = n / step;
    moe_weight copy = {.data = TENSOR(MOE_F32, e, width, k), .bias = TENSOR(MOE_F32, e, width)};
    for (int64_t row = 0; row < e * width; row++) {
        int64_t expert = row / width, output = first + row % width * step;
        set(&copy.bias, row, get(&bias, expert * n + output));
        for (int64_t i = 0; i < k; i++)
            set(&copy.data, row * k + i, get(&weights, (expert * k + i) * n + output));
    }
    return copy;
}

/* Gate and up alternate along the last axis of [E, H, 2I]. With a deviation of 5, one in twelve
 * passes the limit of 7. */
static void runs_gpt_oss_through_views(void) {
    const int64_t hidden = 100, width = 72;
    moe_tensor gate_up = gaussian(TENSOR(MOE_BF16, 3, hidden, 2 * width), 0.5);
    moe_tensor gate_up_bias = gaussian(TENSOR(MOE_BF16, 3, 2 * width), 1);
    moe_tensor down = gaussian(TENSOR(MOE_BF16, 3, width, hidden), 0.01);
    moe_tensor down_bias = gaussian(TENSOR(MOE_BF16, 3, hidden), 1);
    moe_expert_bank views = {.gate = view_of(gate_up, gate_up_bias, 0, 2),
                             .up = view_of(gate_up, gate_up_bias, 1, 2),
                             .down = view_of(down, down_bias, 0, 1)};
    moe_expert_bank copies = {.gate = copy_from(gate_up, gate_up_bias, 0, 2),
                              .up = copy_from(gate_up, gate_up_bias, 1, 2),
                              .down = copy_from(down, down_bias, 0, 1)};
    moe_experts_desc desc = {
        .banks = &views, .bank_count = 1, .alpha = 1.702F, .limit = 7, .up_offset = 1};
    moe_layer_args a = batch_of(make_experts(desc), 3), plain = a;
    desc.banks = &copies;
    plain.experts = make_experts(desc);
    moe_tensor wanted = result_of(reference_backend(), plain);
    assert_gives(a, wanted);

    desc.limit = 0;
    plain.experts = make_experts(desc);
    assert_true(relative_error(result_of(reference_backend(), plain), wanted) > 0.1);
}

/* The layer is the sum of two layers of one bank each. */
static void adds_a_shared_expert_of_another_format(void) {
    const moe_expert_bank banks[] = {random_bank(kind_of(MOE_FORMAT_MXFP4), 3, 96, 64),
                                     random_bank(kind_of(MOE_FORMAT_Q8_0), 1, 96, 160)};
    moe_layer_args routed = batch_of(swiglu_experts(banks[0]), 3), a = routed;
    moe_layer_args shared = {.experts = swiglu_experts(banks[1]),
                             .x = routed.x,
                             .expert_ids = filled(TENSOR(MOE_I32, TOKENS, 1), VALUES(0)),
                             .accumulate = true,
                             .out = result_of(reference_backend(), routed)};
    assert_ok(reference_backend(), moe_layer(reference_backend(), &shared));

    a.experts = make_experts((moe_experts_desc){.banks = banks, .bank_count = 2});
    a.expert_ids = filled(TENSOR(MOE_I32, TOKENS, 2), VALUES(3));
    for (int64_t t = 0; t < TOKENS; t++)
        set(&a.expert_ids, 2 * t, get(&routed.expert_ids, t));
    assert_gives(a, shared.out);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(runs_a_q4_k_m_file),
        TEST(runs_gpt_oss_through_views),
        TEST(adds_a_shared_expert_of_another_format),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
