#include "support/support.h"

DEFINE_OP(conv, moe_causal_conv);
DEFINE_OP(rule, moe_delta_rule);

#define LN2 0.6931471805599453
#define LN3 1.0986122886681098

/* Channel 0 has the inputs 1, 2 and then 3, 4; channel 1 has 5, 6 and then 7, 8. */
static moe_causal_conv_args two_channels(void) {
    return (moe_causal_conv_args){.x = filled(TENSOR(MOE_F16, 1, 2, 2), VALUES(3, 7, 4, 8)),
                                  .weight =
                                      filled(TENSOR(MOE_BF16, 2, 3), VALUES(100, 10, 1, 1, 0, -1)),
                                  .state = filled(TENSOR(MOE_F32, 1, 2, 2), VALUES(1, 2, 5, 6)),
                                  .out = TENSOR(MOE_F32, 1, 2, 2),
                                  .state_out = TENSOR(MOE_F32, 1, 2, 2)};
}

/* Channel 0 reads its last three inputs as digits, and channel 1 takes the newest from the oldest.
 */
static void convolves_each_channel_with_its_past(moe_context *ctx) {
    moe_causal_conv_args a = two_channels();
    assert_ok(ctx, moe_causal_conv(ctx, &a));
    assert_true(holds(a.out, VALUES(123, -2, 234, -2)) && holds(a.state_out, VALUES(3, 4, 7, 8)));
    a.state = ABSENT;
    a.out = a.x;
    assert_ok(ctx, moe_causal_conv(ctx, &a));
    assert_true(holds(a.out, VALUES(3, -7, 34, -8)) && holds(a.state_out, VALUES(3, 4, 7, 8)));
}

/* sigmoid(ln 3) = 3/4, and sigmoid(-ln 3) = 1/4. */
static void applies_silu(moe_context *ctx) {
    const moe_causal_conv_args a = {filled(TENSOR(MOE_F32, 1, 3, 1), VALUES(LN3, -LN3, -200)),
                                    filled(TENSOR(MOE_F32, 1, 1), VALUES(1)), .silu = true,
                                    .out = TENSOR(MOE_F32, 1, 3, 1)};
    assert_ok(ctx, moe_causal_conv(ctx, &a));
    assert_true(close_to(a.out, filled(copy_of(a.x), VALUES(0.75 * LN3, -0.25 * LN3, 0)), 1e-6));
}

static moe_delta_rule_args two_tokens(void) {
    return (moe_delta_rule_args){.q = filled(TENSOR(MOE_F32, 1, 2, 1, 2), VALUES(1, 1, 2, -1)),
                                 .k = filled(TENSOR(MOE_F16, 1, 2, 1, 2), VALUES(1, 0, 0, 1)),
                                 .v = filled(TENSOR(MOE_BF16, 1, 2, 1, 2), VALUES(5, 1, 0, 6)),
                                 .gate = filled(TENSOR(MOE_F32, 1, 2, 1), VALUES(-LN2, 0)),
                                 .beta = filled(TENSOR(MOE_F32, 1, 2, 1), VALUES(0.5, 1)),
                                 .state = filled(TENSOR(MOE_F32, 1, 1, 2, 2), VALUES(2, 4, 6, 8)),
                                 .scale = 1,
                                 .out = TENSOR(MOE_F32, 1, 2, 1, 2),
                                 .state_out = TENSOR(MOE_F32, 1, 1, 2, 2)};
}

static bool is_near(moe_tensor t, int count, const double *values) {
    return close_to(t, filled(copy_of(t), count, values), 1e-6);
}

/* The first token halves M to ((1, 2), (3, 4)). Its key reads the first column, (1, 3), which goes
 * half way to (5, 1): M = ((3, 2), (2, 4)), and M (1, 1) = (5, 6). The second token sets the second
 * column to (0, 6): M = ((3, 0), (2, 6)), and M (2, -1) = (6, -2). */
static void the_state_learns_each_value(moe_context *ctx) {
    moe_delta_rule_args a = two_tokens();
    assert_ok(ctx, moe_delta_rule(ctx, &a));
    assert_true(is_near(a.out, VALUES(5, 6, 6, -2)) && is_near(a.state_out, VALUES(3, 0, 2, 6)));
    a.scale = 0;
    a.state_out = a.state;
    assert_ok(ctx, moe_delta_rule(ctx, &a));
    assert_true(is_near(a.out, VALUES(5 / M_SQRT2, 6 / M_SQRT2, 6 / M_SQRT2, -2 / M_SQRT2)));
    assert_true(is_near(a.state, VALUES(3, 0, 2, 6)));
}

/* Now only the first column is halved, so the second stays (4, 8), and the first token gets (7,
 * 10). */
static void each_column_may_have_its_gate(moe_context *ctx) {
    moe_delta_rule_args a = two_tokens();
    a.gate = filled(TENSOR(MOE_F32, 1, 2, 1, 2), VALUES(-LN2, 0, 0, 0));
    assert_ok(ctx, moe_delta_rule(ctx, &a));
    assert_true(is_near(a.out, VALUES(7, 10, 6, -2)));
}

/* From a state of zeros, with k, v and beta all 1, each head gives its query. */
static void heads_are_grouped_or_tiled(moe_context *ctx) {
    moe_delta_rule_args a = {.q = filled(TENSOR(MOE_F32, 1, 1, 2, 1), VALUES(3, 5)),
                             .k = filled(TENSOR(MOE_F32, 1, 1, 2, 1), VALUES(1)),
                             .v = filled(TENSOR(MOE_F32, 1, 1, 4, 1), VALUES(1)),
                             .gate = filled(TENSOR(MOE_F32, 1, 1, 4), VALUES(0)),
                             .beta = filled(TENSOR(MOE_F32, 1, 1, 4), VALUES(1)),
                             .out = TENSOR(MOE_F32, 1, 1, 4, 1)};
    assert_ok(ctx, moe_delta_rule(ctx, &a));
    assert_true(holds(a.out, VALUES(3, 3, 5, 5)));
    a.tiled_heads = true;
    assert_ok(ctx, moe_delta_rule(ctx, &a));
    assert_true(holds(a.out, VALUES(3, 5, 3, 5)));
}

/* It may be absent, or the same view as the state that comes in. */
static void draw_states(moe_tensor *state, moe_tensor *state_out, moe_dtype dtype, int ndim,
                        const int64_t *shape) {
    if (!one_in(4))
        *state = gaussian(new_strided_tensor(dtype, ndim, shape), 1);
    if (!one_in(4))
        *state_out = one_in(2) ? *state : new_strided_tensor(dtype, ndim, shape);
}

static test_call draw_conv(bool large) {
    moe_causal_conv_args *a = test_memory(sizeof *a);
    const int64_t batch = random_int(1, 2), steps = random_int(large, 9);
    const int64_t channels = random_int(large ? 600 : 1, large ? 1100 : 40);
    const int64_t width = large ? MOE_MAX_CONV_WIDTH : random_int(1, 5);
    a->x = gaussian(STRIDED(random_float_dtype(), batch, steps, channels), 1);
    a->weight = gaussian(STRIDED(random_float_dtype(), channels, width), 1);
    a->silu = one_in(2);
    a->out = one_in(3) ? a->x : STRIDED(random_float_dtype(), batch, steps, channels);
    draw_states(&a->state, &a->state_out, random_float_dtype(),
                MOE_SHAPE(batch, channels, width - 1));
    return (test_call){a, {a->out, a->state_out}, 1e-5};
}

static test_call draw_rule(bool large) {
    moe_delta_rule_args *a = test_memory(sizeof *a);
    const int64_t batch = random_int(1, 2), steps = random_int(large, 6),
                  key_heads = random_int(1, 2);
    const int64_t heads = key_heads * random_int(1, 2);
    const int64_t columns = large ? 128 : one_in(2) ? 16 * random_int(1, 3) : random_int(1, 40);
    const int64_t rows = large ? 70 : one_in(2) ? 4 * random_int(1, 9) : random_int(1, 40);
    a->q = gaussian(STRIDED(random_float_dtype(), batch, steps, key_heads, columns), 1);
    a->k = gaussian(new_strided_tensor(random_float_dtype(), 4, a->q.shape),
                    1 / sqrt((double)columns));
    a->v = gaussian(STRIDED(random_float_dtype(), batch, steps, heads, rows), 1);
    a->gate = uniform(new_strided_tensor(random_float_dtype(), (int)random_int(3, 4),
                                         (const int64_t[]){batch, steps, heads, columns}),
                      -2, 0);
    a->beta = uniform(STRIDED(random_float_dtype(), batch, steps, heads), 0, 1);
    a->scale = one_in(2) ? 0 : (float)random_real(0.1, 2);
    a->tiled_heads = one_in(2);
    a->out = new_strided_tensor(random_float_dtype(), 4, a->v.shape);
    draw_states(&a->state, &a->state_out, MOE_F32, MOE_SHAPE(batch, heads, rows, columns));
    return (test_call){a, {a->out, a->state_out}, 1e-5};
}

static moe_tensor token_of(moe_tensor t, int64_t step) {
    t.data = moe_address(&t, step * t.strides[1]);
    t.shape[1] = 1;
    return t;
}

static void token_by_token_gives_the_same_bits(moe_context *ctx) {
    moe_causal_conv_args c = *(const moe_causal_conv_args *)draw_conv(true).args;
    c.out = new_tensor(MOE_F32, 3, c.x.shape);
    c.state = gaussian(TENSOR(MOE_F32, c.x.shape[0], c.x.shape[2], c.weight.shape[1] - 1), 1);
    c.state_out = ABSENT;
    assert_ok(ctx, moe_causal_conv(ctx, &c));
    for (int64_t s = 0; s < c.x.shape[1]; s++) {
        moe_causal_conv_args one = {token_of(c.x, s),
                                    c.weight,
                                    c.state,
                                    c.silu,
                                    token_of(new_tensor(MOE_F32, 3, c.x.shape), s),
                                    c.state};
        assert_ok(ctx, moe_causal_conv(ctx, &one));
        assert_true(same_bits(one.out, token_of(c.out, s)));
    }
    if (ctx->reference) /* which keeps the state in double within a call */
        return;
    moe_delta_rule_args r = *(const moe_delta_rule_args *)draw_rule(true).args;
    r.out = new_tensor(MOE_F32, 4, r.v.shape);
    r.state = gaussian(TENSOR(MOE_F32, r.v.shape[0], r.v.shape[2], 70, 128), 1);
    r.state_out = copy_of(r.state);
    assert_ok(ctx, moe_delta_rule(ctx, &r));
    for (int64_t s = 0; s < r.v.shape[1]; s++) {
        moe_delta_rule_args one = {token_of(r.q, s),
                                   token_of(r.k, s),
                                   token_of(r.v, s),
                                   token_of(r.gate, s),
                                   token_of(r.beta, s),
                                   r.state,
                                   r.scale,
                                   r.tiled_heads,
                                   token_of(new_tensor(MOE_F32, 4, r.v.shape), s),
                                   r.state};
        assert_ok(ctx, moe_delta_rule(ctx, &one));
        assert_true(same_bits(one.out, token_of(r.out, s)));
    }
    assert_true(same_bits(r.state, r.state_out));
}

static void rejects_bad_convolutions(void) {
    moe_causal_conv_args a = two_channels();
    const field fields[] = {{&a.x, "x", FLOATS, INPUT},
                            {&a.weight, "weight", FLOATS, INPUT},
                            {&a.state, "state", FLOATS, INPUT | OPTIONAL},
                            {&a.out, "out", FLOATS, OUTPUT},
                            {&a.state_out, "state_out", FLOATS, OUTPUT | OPTIONAL}};
    assert_fields_checked(conv, &a, fields);
    const rejection rows[] = {
        {{SET(a.weight.shape[1], 17)},
         MOE_ERR_SHAPE,
         "weight has shape [2, 17], but W must be from 1 to 16"},
        {{SET(a.weight.shape[1], 0)},
         MOE_ERR_SHAPE,
         "weight has shape [2, 0], but W must be from 1 to 16"},
        {{SET(a.weight.shape[0], 1)}, MOE_ERR_SHAPE, "weight has shape [1, 3], but must be [2, 3]"},
        {{SET(a.state.shape[2], 1)},
         MOE_ERR_SHAPE,
         "state has shape [1, 2, 1], but must be [1, 2, 2]"},
        {{SET(a.state_out.shape[1], 1)},
         MOE_ERR_SHAPE,
         "state_out has shape [1, 1, 2], but must be [1, 2, 2]"},
        {{SET(a.out.shape[1], 1)}, MOE_ERR_SHAPE, "out has shape [1, 1, 2], but must be [1, 2, 2]"},
        {{SET(a.out, a.state)}, MOE_ERR_ALIAS, "out overlaps state"},
        {{SET(a.out, a.x), SET(a.state_out, a.x)}, MOE_ERR_ALIAS, "*out overlaps *out"},
        {{SET(a.out, a.x), SET(a.out.dtype, MOE_BF16)}, MOE_ERR_ALIAS, "out overlaps x"},
    };
    assert_rejections(conv, &a, rows);
}

static void rejects_bad_rules(void) {
    moe_delta_rule_args a = two_tokens();
    const field fields[] = {
        {&a.q, "q", FLOATS, INPUT},       {&a.k, "k", FLOATS, INPUT},
        {&a.v, "v", FLOATS, INPUT},       {&a.gate, "gate", FLOATS, INPUT},
        {&a.beta, "beta", FLOATS, INPUT}, {&a.state, "state", "F32", INPUT | OPTIONAL},
        {&a.out, "out", FLOATS, OUTPUT},  {&a.state_out, "state_out", "F32", OUTPUT | OPTIONAL}};
    assert_fields_checked(rule, &a, fields);
    const rejection rows[] = {
        {{SET(a.scale, INFINITY)}, MOE_ERR_ARGUMENT, "scale is inf, but must be finite"},
        {{SET(a.k.shape[3], 1)},
         MOE_ERR_SHAPE,
         "k has shape [1, 2, 1, 1], but must be [1, 2, 1, 2]"},
        {{SET(a.v.shape[1], 1)},
         MOE_ERR_SHAPE,
         "v has shape [1, 1, 1, 2], but must be [1, 2, 1, 2]"},
        {{SET(a.q.shape[2], 2), SET(a.k.shape[2], 2)},
         MOE_ERR_SHAPE,
         "v has 1 heads, but q has 2, which must divide that"},
        {{SET(a.q.shape[3], 0), SET(a.k.shape[3], 0)},
         MOE_ERR_SHAPE,
         "q has shape [1, 2, 1, 0], but Dk must be at least 1"},
        {{SET(a.v.shape[3], 1025)},
         MOE_ERR_SHAPE,
         "v has 1025 elements in a head, but the limit is 1024"},
        {{SET(a.gate.shape[1], 1)},
         MOE_ERR_SHAPE,
         "gate has shape [1, 1, 1], but must be [1, 2, 1]"},
        {{SET(a.beta.shape[1], 1)},
         MOE_ERR_SHAPE,
         "beta has shape [1, 1, 1], but must be [1, 2, 1]"},
        {{SET(a.state.shape[2], 1)},
         MOE_ERR_SHAPE,
         "state has shape [1, 1, 1, 2], but must be [1, 1, 2, 2]"},
        {{SET(a.state_out.shape[3], 1)},
         MOE_ERR_SHAPE,
         "state_out has shape [1, 1, 2, 1], but must be [1, 1, 2, 2]"},
        {{SET(a.out, a.q)}, MOE_ERR_ALIAS, "out overlaps q"},
        {{SET(a.state_out, a.state), SET(a.state_out.strides[2], 1),
          SET(a.state_out.strides[3], 2)},
         MOE_ERR_ALIAS,
         "state_out overlaps state without being the same view"},
    };
    assert_rejections(rule, &a, rows);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(convolves_each_channel_with_its_past),
        TEST_BACKENDS(applies_silu),
        TEST_BACKENDS(the_state_learns_each_value),
        TEST_BACKENDS(each_column_may_have_its_gate),
        TEST_BACKENDS(heads_are_grouped_or_tiled),
        TEST_BACKENDS(token_by_token_gives_the_same_bits),
        TEST_PROMISES(conv, draw_conv, 60),
        TEST_PROMISES(rule, draw_rule, 60),
        TEST(rejects_bad_convolutions),
        TEST(rejects_bad_rules),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
