/* input_signs and rotation. The ops' own tests draw rotated weights too. */
#include "support/support.h"

DEFINE_OP(dequantize, moe_dequantize);
DEFINE_OP(unpack, moe_unpack);

/* The matrix has the rows (1, 1, 1, 1), (1, -1, 1, -1), (1, 1, -1, -1) and (1, -1, -1, 1), halved.
 * It takes the stored (1, 2, 4, 8) to (7.5, -2.5, -4.5, 1.5), and (2, 0, 0, 0) to four ones. */
static moe_weight two_blocks(void) {
    return (moe_weight){.data = filled(TENSOR(MOE_F32, 1, 8), VALUES(1, 2, 4, 8, 2, 0, 0, 0)),
                        .input_signs = signs_of(VALUES(1, -1, 1, 1, -1, 1, 1, 1)),
                        .rotation = 4};
}

static void dequantize_undoes_it(moe_context *ctx) {
    moe_dequantize_args a = {two_blocks(), TENSOR(MOE_F32, 1, 8)};
    for (int way = 0; way < 2; way++, a.weight = packed(a.weight)) {
        assert_ok(ctx, moe_dequantize(ctx, &a));
        assert_true(holds(a.out, VALUES(7.5, 2.5, -4.5, 1.5, -1, 1, 1, 1)));
    }
}

static void either_may_come_alone(moe_context *ctx) {
    moe_dequantize_args a = {two_blocks(), TENSOR(MOE_F32, 1, 8)};
    a.weight.rotation = 0;
    assert_ok(ctx, moe_dequantize(ctx, &a));
    assert_true(holds(a.out, VALUES(1, -2, 4, 8, -2, 0, 0, 0)));
    a.weight.rotation = 4;
    a.weight.input_signs = ABSENT;
    assert_ok(ctx, moe_dequantize(ctx, &a));
    assert_true(holds(a.out, VALUES(7.5, -2.5, -4.5, 1.5, 1, 1, 1, 1)));
}

/* With the signs, x is (2, -4, 0, 0, -6, 0, 0, 0), which rotates to (-1, 3, -1, 3, -3, -3, -3, -3).
 * Its product with the stored weights is -1 + 6 - 4 + 24 - 6. */
static void inputs_are_rotated(moe_context *ctx) {
    moe_project_args a = {two_blocks(),
                          filled(TENSOR(MOE_F32, 1, 8), VALUES(2, 4, 0, 0, 6, 0, 0, 0)),
                          .out = TENSOR(MOE_F32, 1, 1)};
    assert_ok(ctx, moe_project(ctx, &a));
    assert_true(holds(a.out, VALUES(19)));
}

static moe_weight rotated(moe_weight weight, int64_t k, int32_t rotation) {
    weight.input_signs = random_signs(TENSOR(MOE_I8, k));
    weight.rotation = rotation;
    return weight;
}

static moe_weight as_floats(moe_context *ctx, moe_weight weight, int64_t n, int64_t k) {
    moe_dequantize_args a = {weight, TENSOR(MOE_F32, 1, n, k)};
    assert_ok(ctx, moe_dequantize(ctx, &a));
    return (moe_weight){.data = a.out};
}

static moe_tensor layer_of(moe_context *ctx, moe_experts_desc desc, moe_tensor x) {
    moe_layer_args a = {make_experts(desc), x, filled(TENSOR(MOE_I32, x.shape[0], 2), VALUES(0, 1)),
                        .precision = MOE_PRECISION_EXACT, .out = new_tensor(MOE_F32, 2, x.shape)};
    assert_ok(ctx, moe_layer(ctx, &a));
    return a.out;
}

/* The banks share one rotation, or the second has other signs, or none. 128 and 256 are wider than
 * a strip, and 512 is too wide to be applied ahead. */
static void a_layer_equals_its_decoded_weights(moe_context *ctx) {
    static const int32_t widths[] = {2, 32, 128, 256, 512};
    const weight_kind *kind = kind_of(MOE_FORMAT_Q4_0);
    for (int trial = 0; trial < MOE_COUNT_OF(widths); trial++) {
        const int32_t rotation = widths[trial];
        const int64_t hidden = moe_max(rotation, 64), width = moe_max(2 * (int64_t)rotation, 64);
        describe_case("rotation %d", rotation);
        moe_expert_bank banks[2], plain[2];
        for (int b = 0; b < 2; b++) {
            banks[b] = random_bank(kind, 1, hidden, width);
            banks[b].down = rotated(banks[b].down, width, rotation);
            if (b == 0 || trial != 0)
                banks[b].gate_up = rotated(banks[b].gate_up, hidden, rotation);
            if (b == 1 && trial % 2)
                banks[b].gate_up.input_signs = copy_of(banks[0].gate_up.input_signs);
            plain[b] =
                (moe_expert_bank){.gate_up = as_floats(ctx, banks[b].gate_up, 2 * width, hidden),
                                  .down = as_floats(ctx, banks[b].down, hidden, width)};
        }
        const moe_tensor x = gaussian(TENSOR(MOE_F32, rotation < 256 ? 40 : 2, hidden), 1);
        const moe_tensor wanted =
            layer_of(ctx, (moe_experts_desc){.banks = plain, .bank_count = 2}, x);
        const moe_experts_desc desc = {.banks = banks, .bank_count = 2, .pack = trial != 2};
        set_schedule(ctx, random_schedule(3));
        const moe_tensor together = layer_of(ctx, desc, x);
        assert_true(close_to(together, wanted, error_bound(MOE_PRECISION_EXACT)));
        set_schedule(ctx, random_schedule(1));
        assert_true(same_bits(layer_of(ctx, desc, slice(x, 1, 1)), slice(together, 1, 1)));
    }
}

/* Read without its rotation, a weight has nothing to do with the source: the error is about 1.4. */
static void quantizing_stores_rotated_weights(moe_context *ctx) {
    moe_quantize_args a = {gaussian(TENSOR(MOE_F32, 1, 8, 128), 1),
                           .weight = blank_weight(kind_of(MOE_FORMAT_Q8_0), PLAIN, 1, 8, 128)};
    a.weight = rotated(a.weight, 128, 32);
    const moe_tensor signs = copy_of(a.weight.input_signs);
    make_read_only(a.weight.input_signs.data, 128);
    assert_ok(ctx, moe_quantize(ctx, &a));
    assert_true(same_bits(a.weight.input_signs, signs));
    assert_true(close_to(dequantized(a.weight, 1, 8, 128), a.source, 0.01));
    a.weight.rotation = 0;
    assert_true(relative_error(dequantized(a.weight, 1, 8, 128), a.source) > 1);
}

static void rejects_bad_arguments(void) {
    moe_dequantize_args a = {two_blocks(), TENSOR(MOE_F32, 1, 8)};
    moe_weight *w = &a.weight;
    int8_t *signs = w->input_signs.data;
    const moe_weight copy = packed(*w);
    const rejection rows[] = {
        {{SET(w->rotation, 3)},
         MOE_ERR_ARGUMENT,
         "weight.rotation is 3, but must be a power of two that divides the 8 inputs"},
        {{SET(w->rotation, 16)}, MOE_ERR_ARGUMENT, "weight.rotation is 16, but *"},
        {{SET(w->rotation, INT32_MIN)}, MOE_ERR_ARGUMENT, "weight.rotation is -2147483648, but *"},
        {{SET(signs[7], 0)}, MOE_ERR_ARGUMENT, "weight.input_signs[7] is 0, but must be 1 or -1"},
        {{SET(w->input_signs.shape[0], 4)},
         MOE_ERR_SHAPE,
         "weight.input_signs has shape [4], but must be [8]"},
        {{SET(*w, copy), SET(w->rotation, 4)},
         MOE_ERR_ARGUMENT,
         "weight.rotation is set, but PACKED has its own"},
    };
    assert_fields_checked(dequantize, &a,
                          ((field[]){{&w->input_signs, "weight.input_signs", "I8", OPTIONAL}}));
    assert_rejections(dequantize, &a, rows);

    moe_unpack_args back = {copy, two_blocks()};
    const rejection other[] = {{{SET(back.weight.rotation, 2)},
                                MOE_ERR_ARGUMENT,
                                "weight.rotation is 2, but in packed it was 4"}};
    assert_rejections(unpack, &back, other);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(dequantize_undoes_it),
        TEST_BACKENDS(either_may_come_alone),
        TEST_BACKENDS(inputs_are_rotated),
        TEST_BACKENDS(a_layer_equals_its_decoded_weights),
        TEST_BACKENDS(quantizing_stores_rotated_weights),
        TEST(rejects_bad_arguments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
