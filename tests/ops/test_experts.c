/* moe_experts: its activations, its lifetime and its checks. */
#include "support/support.h"

static moe_tensor through_expert_0(moe_context *ctx, const moe_experts *experts, moe_tensor x) {
    moe_layer_args args = {.experts = experts,
                           .x = x,
                           .expert_ids = filled(TENSOR(MOE_I32, x.shape[0], 1), VALUES(0)),
                           .out = new_tensor(MOE_F32, 2, x.shape)};
    assert_ok(ctx, moe_layer(ctx, &args));
    return args.out;
}

/* gate = x and up = 2x, in 19 equal hidden units whose mean is the result. */
static const moe_experts *scalar_expert(moe_experts_desc desc) {
    moe_expert_bank bank = {.up.data = filled(TENSOR(MOE_F32, 19, 1), VALUES(2)),
                            .down.data = filled(TENSOR(MOE_F32, 1, 19), VALUES(1.0 / 19))};
    if (desc.activation != MOE_ACT_RELU2)
        bank.gate.data = filled(TENSOR(MOE_F32, 19, 1), VALUES(1));
    desc.banks = &bank;
    desc.bank_count = 1;
    return make_experts(desc);
}

static void applies_the_activation(moe_context *ctx) {
    const moe_experts *swiglu = scalar_expert((moe_experts_desc){0});
    const moe_experts *gpt_oss =
        scalar_expert((moe_experts_desc){.alpha = 1.702F, .limit = 7, .up_offset = 1});
    const moe_experts *geglu = scalar_expert((moe_experts_desc){.activation = MOE_ACT_GEGLU});
    const moe_experts *relu2 = scalar_expert((moe_experts_desc){.activation = MOE_ACT_RELU2});
    const moe_experts *reglu = scalar_expert((moe_experts_desc){.activation = MOE_ACT_REGLU});
    const moe_experts *step = scalar_expert((moe_experts_desc){.limit = 7, .limit_after = true});
    const struct {
        const moe_experts *expert;
        float x;
        double wanted;
    } rows[] = {
        /* sigmoid(1) = 0.7310586, and sigmoid(-1) is the rest of 1. exp(200) overflows f32. */
        {swiglu, 1, 1 * 0.7310586 * 2},
        {swiglu, -1, -1 * 0.2689414 * -2},
        {swiglu, 200, 200 * 400},
        {swiglu, -200, 0},
        /* The gate is capped from above only; up on both sides, before its offset. */
        {gpt_oss, 10, 7 / (1 + exp(-1.702 * 7)) * (7 + 1)},
        {gpt_oss, -8, -8 / (1 + exp(1.702 * 8)) * (-7 + 1)},
        /* tanh(sqrt(2 / pi) * 1.044715) = 0.6823840 */
        {geglu, 1, 0.5 * (1 + 0.6823840) * 2},
        {geglu, -1, -0.5 * (1 - 0.6823840) * -2},
        {geglu, 1e15F, 2e30},
        {geglu, -100, 0},
        {reglu, 1.5F, 1.5 * 3},
        {reglu, -1, 0},
        /* silu(9) = 8.9989 is capped. Capping the gate first would give 7 sigmoid(7) * 7 = 48.96.
         */
        {step, 9, 7 * 7},
        {step, 1, 1 * 0.7310586 * 2},
        {relu2, 1.5F, 9},
        {relu2, -1, 0},
    };
    for (int i = 0; i < MOE_COUNT_OF(rows); i++) {
        moe_tensor out = through_expert_0(ctx, rows[i].expert, MOE_TENSOR(&rows[i].x, 1, 1));
        describe_case("row %d gives %.9g", i, get(&out, 0));
        assert_true(fabs(get(&out, 0) - rows[i].wanted) <= 1e-5 * rows[i].wanted + 1e-20);
        out = through_expert_0(ctx, rows[i].expert, filled(TENSOR(MOE_F32, 1, 1), VALUES(NAN)));
        assert_true(isnan(get(&out, 0)));
    }
}

/* gate = 30 + 2 and up = -1 + 4, where sigmoid is 1 in f32; so the result is 96 * 0.5 + 1. */
static void outlives_its_context_and_description(moe_context *ctx) {
    const float gate_up[] = {30, -1}, gate_up_bias[] = {2, 4}, down[] = {0.5F}, one[] = {1};
    moe_expert_bank bank = {
        .gate_up = {.data = MOE_TENSOR(gate_up, 2, 1), .bias = MOE_TENSOR(gate_up_bias, 2)},
        .down = {.data = MOE_TENSOR(down, 1, 1), .bias = MOE_TENSOR(one, 1)}};
    moe_context *maker;
    moe_experts *experts;
    assert_ok(NULL, moe_context_create(NULL, &maker));
    assert_ok(maker, moe_experts_create(maker, &(moe_experts_desc){.banks = &bank, .bank_count = 1},
                                        &experts));
    moe_context_destroy(maker);
    memset(&bank, 0xff, sizeof bank);
    moe_tensor out = through_expert_0(ctx, experts, MOE_TENSOR(one, 1, 1));
    moe_experts_destroy(experts);
    moe_experts_destroy(NULL);
    assert_true(close_to(out, filled(TENSOR(MOE_F32, 1), VALUES(49)), 1e-6));
}

/* With x = 1 and ReGLU, the three experts give
 *
 *   gate = 3 * (1, 2, 0.5) + 1 = (4, 7, 2.5)     up = 2 * (-1, 4, 2) + 1 = (-1, 9, 5)
 *   y = gate * up * 0.5 * (2, -1, 8) + 10 = (6, -21.5, 60) */
static void scales_each_expert_before_its_bias(moe_context *ctx) {
    for (int way = 0; way < 4; way++) {
        moe_expert_bank bank = {
            .gate_up = {.data = filled(TENSOR(MOE_F32, 3, 2, 1), VALUES(3, 2)),
                        .bias = filled(TENSOR(MOE_F32, 3, 2), VALUES(1))},
            .down = {.data = filled(TENSOR(MOE_F32, 3, 1, 1), VALUES(0.5)),
                     .bias = filled(TENSOR(MOE_F32, 3, 1), VALUES(10))},
            .gate_scale = filled(TENSOR(MOE_F32, 3), VALUES(1, 2, 0.5)),
            .up_scale = filled(new_strided_tensor(MOE_BF16, MOE_SHAPE(3)), VALUES(-1, 4, 2)),
            .down_scale = filled(TENSOR(MOE_F16, 3), VALUES(2, -1, 8))};
        if (way % 2) {
            bank.gate = bank.up = bank.down;
            bank.gate.bias = bank.up.bias = filled(TENSOR(MOE_F32, 3, 1), VALUES(1));
            bank.gate.data = filled(TENSOR(MOE_F32, 3, 1, 1), VALUES(3));
            bank.up.data = filled(TENSOR(MOE_F32, 3, 1, 1), VALUES(2));
            bank.gate_up = (moe_weight){0};
        }
        moe_experts_desc desc = {&bank, 1, MOE_ACT_REGLU, .pack = way / 2};
        moe_layer_args args = {.experts = make_experts(desc),
                               .x = filled(TENSOR(MOE_F32, 3, 1), VALUES(1)),
                               .expert_ids = filled(TENSOR(MOE_I32, 3, 1), VALUES(2, 0, 1)),
                               .out = TENSOR(MOE_F32, 3, 1)};
        if (desc.pack) {
            filled(bank.gate_scale, VALUES(NAN));
            filled(bank.up_scale, VALUES(NAN));
            filled(bank.down_scale, VALUES(NAN));
        }
        assert_ok(ctx, moe_layer(ctx, &args));
        assert_true(holds(args.out, VALUES(60, 6, -21.5)));
        args.out = moe_tensor_view(bank.gate_scale.data, MOE_F32, MOE_SHAPE(3, 1), NULL);
        assert_int_equal(moe_layer(ctx, &args), desc.pack ? MOE_OK : MOE_ERR_ALIAS);
    }
}

typedef struct create_args {
    const moe_experts_desc *desc;
    moe_experts **experts;
    bool out_of_memory;
} create_args;

static moe_status call_create(moe_context *ctx, const void *args) {
    const create_args *a = args;
    heap = (test_heap){.refused_request = a->out_of_memory};
    if (a->experts)
        *a->experts = (moe_experts *)&heap;
    moe_status status = moe_experts_create(ctx, a->desc, a->experts);
    if (a->experts) {
        assert_int_equal(*a->experts != NULL, status == MOE_OK);
        moe_experts_destroy(*a->experts);
    }
    return status;
}

static const test_op create = {"moe_experts_create", call_create};

static void rejects_a_bad_description(void) {
    const weight_kind *dense = kind_of(MOE_FORMAT_DENSE);
    moe_expert_bank banks[] = {random_bank(dense, 2, 4, 3), random_bank(dense, 1, 4, 5)};
    moe_weight half = random_weight(dense, PLAIN, 1, 5, 4), none = {0};
    moe_expert_bank *b = &banks[1];
    moe_expert_bank ungated = {.up = half, .down = b->down, .gate_scale = TENSOR(MOE_F32, 1)};
    moe_experts_desc desc = {.banks = banks, .bank_count = 2};
    moe_experts *experts;
    create_args a = {&desc, &experts, false};
    const rejection rows[] = {
        {{SET(banks[0].down.bias, TENSOR(MOE_F32, 7))},
         MOE_ERR_SHAPE,
         "banks[0].down.bias has shape [7], but must be [*]"},
        {{SET(banks[0].down.bias, TENSOR(MOE_I32, 7))},
         MOE_ERR_DTYPE,
         "banks[0].down.bias is I32, but must be " FLOATS},
        {{SET(a.desc, NULL)}, MOE_ERR_ARGUMENT, "desc is NULL"},
        {{SET(a.experts, NULL)}, MOE_ERR_ARGUMENT, "experts is NULL"},
        {{SET(a.out_of_memory, true)}, MOE_ERR_MEMORY, "cannot allocate * bytes"},
        {{SET(desc.banks, NULL)}, MOE_ERR_ARGUMENT, "banks is required"},
        {{SET(desc.bank_count, 0)}, MOE_ERR_ARGUMENT, "bank_count is 0, but must be at least 1"},
        {{SET(desc.bank_count, MOE_MAX_EXPERTS + 1)},
         MOE_ERR_SHAPE,
         "banks has 1048577 banks, but the limit is 1048576"},
        {{SET(desc.activation, (moe_activation)4)},
         MOE_ERR_ARGUMENT,
         "activation is 4, but a moe_activation is from 0 to 3"},
        {{SET(desc.activation, MOE_ACT_RELU2), SET(desc.limit_after, true)},
         MOE_ERR_ARGUMENT,
         "limit_after is set, but this activation has no limit"},
        {{SET(banks[0].up_scale, TENSOR(MOE_F32, 3))},
         MOE_ERR_SHAPE,
         "banks[0].up_scale has shape [3], but must be [2]"},
        {{SET(b->down_scale, TENSOR(MOE_I32, 1))},
         MOE_ERR_DTYPE,
         "banks[1].down_scale is I32, but must be " FLOATS},
        {{SET(desc.activation, MOE_ACT_RELU2), SET(desc.banks, &ungated), SET(desc.bank_count, 1)},
         MOE_ERR_ARGUMENT,
         "banks[0].gate_scale is set, but MOE_ACT_RELU2 takes up alone"},
        {{SET(desc.limit, -1)},
         MOE_ERR_ARGUMENT,
         "limit is -1, but must be positive, or 0 for none"},
        {{SET(desc.limit, NAN)},
         MOE_ERR_ARGUMENT,
         "limit is nan, but must be positive, or 0 for none"},
        {{SET(desc.alpha, INFINITY)}, MOE_ERR_ARGUMENT, "alpha is inf, but must be finite"},
        {{SET(desc.up_offset, NAN)}, MOE_ERR_ARGUMENT, "up_offset is nan, but must be finite"},
        {{SET(desc.activation, MOE_ACT_GEGLU), SET(desc.alpha, 2)},
         MOE_ERR_ARGUMENT,
         "alpha is 2, but this activation has none: leave it 0"},
        {{SET(desc.activation, MOE_ACT_RELU2), SET(desc.limit, 7)},
         MOE_ERR_ARGUMENT,
         "limit is 7, but this activation has none: leave it 0"},
        {{SET(desc.activation, MOE_ACT_RELU2), SET(desc.up_offset, 1)},
         MOE_ERR_ARGUMENT,
         "up_offset is 1, but this activation has none: leave it 0"},

        {{SET(b->gate_up, none)}, MOE_ERR_ARGUMENT, "banks[1].gate_up.data is required"},
        {{SET(b->down, none)}, MOE_ERR_ARGUMENT, "banks[1].down.data is required"},
        {{SET(b->gate, half)},
         MOE_ERR_ARGUMENT,
         "banks[1].gate.data is set, but so is banks[1].gate_up.data"},
        {{SET(b->up, half)},
         MOE_ERR_ARGUMENT,
         "banks[1].up.data is set, but so is banks[1].gate_up.data"},
        {{SET(b->gate_up, none), SET(b->gate, half)},
         MOE_ERR_ARGUMENT,
         "banks[1].up.data is required"},
        {{SET(b->gate_up, none), SET(b->up, half)},
         MOE_ERR_ARGUMENT,
         "banks[1].gate.data is required; only MOE_ACT_RELU2 takes up alone"},
        {{SET(desc.activation, MOE_ACT_RELU2)},
         MOE_ERR_ARGUMENT,
         "banks[0].gate_up.data is set, but MOE_ACT_RELU2 takes up alone"},
        {{SET(desc.activation, MOE_ACT_RELU2), SET(banks[0].gate_up, none),
          SET(banks[0].gate, half)},
         MOE_ERR_ARGUMENT,
         "banks[0].gate.data is set, but MOE_ACT_RELU2 takes up alone"},

        {{SET(b->down.data.dtype, MOE_F64)},
         MOE_ERR_DTYPE,
         "banks[1].down.data is F64, but must be F32, F16 or BF16"},
        {{SET(b->gate_up, half)},
         MOE_ERR_SHAPE,
         "banks[1].gate_up.data has 5 outputs, but gate and up need an even number"},
        {{SET(b->gate_up, none), SET(b->up, half), SET(b->gate, b->down)},
         MOE_ERR_SHAPE,
         "banks[1].gate.data holds [E, N, K] = [1, 4, 5], but banks[1].up.data calls for [1, 5, "
         "4]"},
        {{SET(b->down, banks[0].down)},
         MOE_ERR_SHAPE,
         "banks[1].down.data holds [E, N, K] = [2, 4, 3], but banks[1].gate_up.data calls for [1, "
         "4, 5]"},
        {{SET(b->gate_up.data.shape[2], 3), SET(b->down.data.shape[1], 3)},
         MOE_ERR_SHAPE,
         "banks[1].gate_up.data has 3 inputs, but banks[0] has hidden size 4"},
        {{SET(b->gate_up.data.shape[0], MOE_MAX_EXPERTS),
          SET(b->down.data.shape[0], MOE_MAX_EXPERTS)},
         MOE_ERR_SHAPE,
         "banks has 1048578 experts, but the limit is 1048576"},
    };
    assert_rejections(create, &a, rows);
    assert_int_equal(call_create(NULL, &a), MOE_ERR_ARGUMENT);
    assert_true(says(NULL, create.name, "ctx is NULL"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(applies_the_activation),
        TEST_BACKENDS(outlives_its_context_and_description),
        TEST_BACKENDS(scales_each_expert_before_its_bias),
        TEST(rejects_a_bad_description),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
