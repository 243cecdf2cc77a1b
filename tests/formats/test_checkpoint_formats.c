/* The formats of safetensors checkpoints, on weights worked out by hand. */
#include "support/support.h"

DEFINE_OP(dequantize, moe_dequantize);
DEFINE_OP(unpack, moe_unpack);

#define WORD(bits) ((double)(int32_t)(bits))

/* `wanted` is [N, K]. The weight must decode to it, and give it as its products with the rows of
 * the identity, which no encoding rounds: in place and packed, one row at a time and together. */
static void assert_weights(moe_context *ctx, moe_weight weight, moe_tensor wanted) {
    const int64_t n = wanted.shape[0], k = wanted.shape[1];
    moe_tensor identity = filled(TENSOR(MOE_F32, k, k), VALUES(0));
    for (int64_t i = 0; i < k; i++)
        set(&identity, i * k + i, 1);
    for (int way = 0; way < 8; way++) {
        describe_case("way %d", way);
        const moe_weight own = way % 2 ? packed(weight) : weight;
        moe_dequantize_args decoded = {own, TENSOR(MOE_F32, n, k)};
        assert_ok(ctx, moe_dequantize(ctx, &decoded));
        assert_true(close_to(decoded.out, wanted, 0));

        moe_tensor products = TENSOR(MOE_F32, n, k);
        moe_tensor out =
            moe_tensor_view(products.data, MOE_F32, MOE_SHAPE(k, n), (int64_t[]){1, k});
        for (int64_t first = 0, rows = way / 2 % 2 ? 1 : k; first < k; first += rows) {
            moe_project_args args = {own, slice(identity, first, rows),
                                     .precision = (moe_precision)(way / 4),
                                     .out = slice(out, first, rows)};
            assert_ok(ctx, moe_project(ctx, &args));
        }
        assert_true(close_to(products, wanted, 1e-6));
    }
}

/* Each row repeats `count` of the values, which follow each other row by row. */
static moe_tensor rows_of(int64_t n, int64_t k, int64_t count, const double *values) {
    moe_tensor rows = TENSOR(MOE_F32, n, k);
    for (int64_t i = 0; i < n * k; i++)
        set(&rows, i, values[i / k * count + i % k % count]);
    return rows;
}

static void multiply_block(moe_tensor t, moe_range rows, moe_range inputs, double factor) {
    for (int64_t n = rows.begin; n < rows.end; n++)
        for (int64_t i = n * t.shape[1] + inputs.begin; i < n * t.shape[1] + inputs.end; i++)
            set(&t, i, get(&t, i) * factor);
}

/* A sign, four bits of exponent with bias 7, and three of mantissa: 0x38 is 1, 0xc4 is -2 * 1.5,
 * 0x7e is 256 * 1.75, and the subnormal 0x01 is 2^-6 / 8. The blocks are 2 x 32, so the last row
 * and the last eight inputs are in blocks that are cut short. */
static void fp8_scales_each_block(moe_context *ctx) {
    moe_weight w = {MOE_FORMAT_FP8, filled(TENSOR(MOE_U8, 3, 40), VALUES(0x38, 0xc4, 0x7e, 0x01)),
                    .group_inputs = 32, .group_outputs = 2};
    moe_tensor wanted = filled(TENSOR(MOE_F32, 3, 40), VALUES(1, -3, 448, 0x1p-9));
    multiply_block(wanted, (moe_range){0, 2}, (moe_range){0, 32}, 2);
    multiply_block(wanted, (moe_range){0, 2}, (moe_range){32, 40}, 0.25);
    multiply_block(wanted, (moe_range){2, 3}, (moe_range){32, 40}, 8);
    w.scales = filled(TENSOR(MOE_F32, 2, 2), VALUES(2, 0.25, 1, 8));
    assert_weights(ctx, w, wanted);
    w.data.dtype = MOE_F8_E4M3;
    w.scales = filled(TENSOR(MOE_U8, 2, 2), VALUES(128, 125, 127, 130));
    assert_weights(ctx, w, wanted);
}

/* The second row's scales are 4 and 0.5, for 32 inputs each. Unsigned, every byte is 128 more. */
static void int8_is_signed_or_biased(moe_context *ctx) {
    moe_weight w = {MOE_FORMAT_INT8, filled(TENSOR(MOE_I8, 2, 64), VALUES(-128, 127, 0, 5)),
                    .scales = filled(TENSOR(MOE_F16, 2, 2), VALUES(1, 1, 4, 0.5))};
    moe_tensor wanted = filled(TENSOR(MOE_F32, 2, 64), VALUES(-128, 127, 0, 5));
    multiply_block(wanted, (moe_range){1, 2}, (moe_range){0, 32}, 4);
    multiply_block(wanted, (moe_range){1, 2}, (moe_range){32, 64}, 0.5);
    assert_weights(ctx, w, wanted);
    w.data = filled(TENSOR(MOE_U8, 2, 64), VALUES(0, 255, 128, 133));
    assert_weights(ctx, w, wanted);
}

/* 0xf3 is 1.5 and then -6. The scales 0x38, 0x40 and 0x30 are 1, 2 and 0.5. So the first output's
 * two groups have 1 * 3 and 0.5 * 3, and the second's 2 * 0.25 and 1 * 0.25. */
static void nvfp4_planar_multiplies_two_scales(moe_context *ctx) {
    const moe_weight w = {MOE_FORMAT_NVFP4_PLANAR, filled(TENSOR(MOE_U8, 2, 16), VALUES(0xf3)),
                          filled(TENSOR(MOE_U8, 2, 2), VALUES(0x38, 0x30, 0x40, 0x38)),
                          .super_scale = filled(TENSOR(MOE_F32, 2), VALUES(3, 0.25))};
    moe_tensor wanted = filled(TENSOR(MOE_F32, 2, 32), VALUES(1.5, -6));
    multiply_block(wanted, (moe_range){0, 1}, (moe_range){0, 16}, 3);
    multiply_block(wanted, (moe_range){0, 1}, (moe_range){16, 32}, 1.5);
    multiply_block(wanted, (moe_range){1, 2}, (moe_range){0, 16}, 0.5);
    multiply_block(wanted, (moe_range){1, 2}, (moe_range){16, 32}, 0.25);
    assert_weights(ctx, w, wanted);
}

/* 0x40 is 2. */
static void fp8_takes_its_groups_from_the_shapes(moe_context *ctx) {
    moe_weight w = {MOE_FORMAT_FP8, filled(TENSOR(MOE_U8, 2, 6), VALUES(0x40)),
                    .scales = filled(TENSOR(MOE_BF16, 1, 1), VALUES(3))};
    assert_weights(ctx, w, filled(TENSOR(MOE_F32, 2, 6), VALUES(6)));
    w.scales = filled(TENSOR(MOE_F16, 2, 1), VALUES(3, 5));
    assert_weights(ctx, w, rows_of(2, 6, 1, (double[]){6, 10}));
    w.scales = filled(TENSOR(MOE_F32, 1, 3), VALUES(3, 5, 7));
    assert_weights(ctx, w, filled(TENSOR(MOE_F32, 2, 6), VALUES(6, 6, 10, 10, 14, 14)));
    /* Two groups may be of 3 each, or of 4 and 2. */
    w.scales.shape[1] = 2;
    int64_t shape[3];
    assert_int_equal(moe_weight_shape(ctx, &w, shape), MOE_ERR_SHAPE);
    assert_true(says(ctx, "moe_weight_shape", "*2 groups for 6 inputs, which may be of 3 or *"));
    w.group_inputs = 3;
    assert_weights(ctx, w, filled(TENSOR(MOE_F32, 2, 6), VALUES(6, 6, 6, 10, 10, 10)));
}

static void an_fp8_nan_spoils_its_own_output(moe_context *ctx) {
    moe_project_args a = {{MOE_FORMAT_FP8, filled(TENSOR(MOE_U8, 3, 64), VALUES(0x38)),
                           .scales = filled(TENSOR(MOE_F32, 1, 1), VALUES(0.5))},
                          .precision = MOE_PRECISION_FAST};
    set(&a.weight.data, 5, 0x7f);
    set(&a.weight.data, 2 * 64 + 40, 0xff);
    for (int64_t rows = 1; rows <= 9; rows += 8) {
        a.x = filled(TENSOR(MOE_F32, rows, 64), VALUES(1));
        a.out = TENSOR(MOE_F32, rows, 3);
        assert_ok(ctx, moe_project(ctx, &a));
        assert_true(holds(a.out, VALUES(NAN, 32, NAN)));
    }
}

/* Codes 0 to 7 are 0, 0.5, 1, 1.5, 2, 3, 4 and 6, and 8 more negates. The low nibble comes first,
 * so 0x21 is (0.5, 1), 0xf3 is (1.5, -6), 0x5c is (-2, 3), and 0x06 is (4, 0). */
static void fp4_has_neighbours_in_a_byte(moe_context *ctx) {
    moe_weight w = {MOE_FORMAT_FP4, filled(TENSOR(MOE_U8, 2, 32), VALUES(0x21, 0xf3, 0x5c, 0x06)),
                    .scales = filled(TENSOR(MOE_U8, 2, 2), VALUES(127, 129, 126, 127))};
    moe_tensor wanted = filled(TENSOR(MOE_F32, 2, 64), VALUES(0.5, 1, 1.5, -6, -2, 3, 4, 0));
    multiply_block(wanted, (moe_range){0, 1}, (moe_range){32, 64}, 4);
    multiply_block(wanted, (moe_range){1, 2}, (moe_range){0, 32}, 0.5);
    assert_weights(ctx, w, wanted);
}

/* From its lowest nibble up, 0xf9876210 is 0, 1, 2, 6, 7, 8, 9, 15. */
#define EIGHT_INPUTS WORD(0xf9876210)

static void int4_takes_eight_or_its_zeros(moe_context *ctx) {
    for (int64_t k = 8; k <= 32; k += 24) { /* less than a unit, and a whole one */
        moe_weight w = {MOE_FORMAT_INT4, filled(TENSOR(MOE_I32, 2, k / 8), VALUES(EIGHT_INPUTS)),
                        .scales = filled(TENSOR(MOE_BF16, 2, 1), VALUES(1, 0.5))};
        assert_weights(
            ctx, w,
            rows_of(2, k, 8,
                    (double[]){-8, -7, -6, -2, -1, 0, 1, 7, -4, -3.5, -3, -1, -0.5, 0, 0.5, 3.5}));
        /* Output 0 has the zero 2, and output 1 has 15. */
        w.zeros = filled(TENSOR(MOE_I32, 1, 1), VALUES(0xf2));
        assert_weights(
            ctx, w,
            rows_of(2, k, 8,
                    (double[]){-2, -1, 0, 4, 5, 6, 7, 13, -7.5, -7, -6.5, -4.5, -4, -3.5, -3, 0}));
    }
}

/* Every q is 9. The zeros 8, 0, 3, 1, 15, 8, 8, 8 are the word 0x888f1308, and less 0x11111111 that
 * is 0x777e01f7: the 0 has borrowed from the 3. */
static void gptq_adds_one_to_its_zeros(moe_context *ctx) {
    moe_weight w = {MOE_FORMAT_GPTQ, filled(TENSOR(MOE_I32, 4, 8), VALUES(WORD(0x99999999))),
                    .scales = filled(TENSOR(MOE_F16, 1, 8), VALUES(1, 1, 1, 1, 1, 2, 3, 4)),
                    .zeros = filled(TENSOR(MOE_I32, 1, 1), VALUES(0x777e01f7))};
    assert_weights(ctx, w, rows_of(8, 32, 1, (double[]){1, 9, 6, 8, -6, 2, 3, 4}));
}

/* Group 0 is (q - 8) * 1, and group 1 is (q - 2) * 10. */
static moe_weight two_gptq_groups(void) {
    moe_weight w = {MOE_FORMAT_GPTQ, filled(TENSOR(MOE_I32, 8, 24), VALUES(EIGHT_INPUTS)),
                    .scales = filled(TENSOR(MOE_F16, 2, 24), VALUES(1)),
                    .zeros = filled(TENSOR(MOE_I32, 2, 3), VALUES(0x77777777)),
                    .input_groups = filled(TENSOR(MOE_I32, 64), VALUES(1, 0))};
    filled(slice(w.scales, 1, 1), VALUES(10));
    filled(slice(w.zeros, 1, 1), VALUES(0x11111111));
    return w;
}

static void gptq_follows_input_groups(moe_context *ctx) {
    moe_weight w = two_gptq_groups();
    assert_weights(ctx, w, filled(TENSOR(MOE_F32, 24, 64), VALUES(-20, -7, 0, -2, 50, 0, 70, 7)));
    /* Groups of 48 and 16, which no order turns into two of 32. */
    w.input_groups = filled(TENSOR(MOE_I64, 64), VALUES(0, 0, 0, 1));
    assert_weights(ctx, w, filled(TENSOR(MOE_F32, 24, 64), VALUES(-8, -7, -6, 40, -1, 0, 1, 130)));
}

/* The nibbles are columns 0, 2, 4, 6, 1, 3, 5, 7. So 0xf9876210 gives the columns 0, 7, 1, 8, 2, 9,
 * 6, 15, and the zeros 0x00030010 give column 2 a 1 and column 1 a 3. Every other input has q = 0.
 */
static void awq_has_the_even_columns_first(moe_context *ctx) {
    moe_weight w = {MOE_FORMAT_AWQ, filled(TENSOR(MOE_I32, 32, 1), VALUES(EIGHT_INPUTS, 0)),
                    .scales = filled(TENSOR(MOE_F16, 1, 8), VALUES(1, 1, 1, 1, 1, 1, 1, 2)),
                    .zeros = filled(TENSOR(MOE_I32, 1, 1), VALUES(0x00030010))};
    assert_weights(
        ctx, w, rows_of(8, 32, 2, (double[]){0, 0, 4, -3, 0, -1, 8, 0, 2, 0, 9, 0, 6, 0, 30, 0}));
}

/* Groups of every size, and input_groups of every kind, against the reference. */
static void agree_with_the_reference(moe_context *ctx) {
    for (int trial = 0; trial < 100; trial++) {
        size_t mark = memory_mark();
        const weight_kind *kind = kind_of((moe_format)(MOE_FORMAT_FP8 + trial % 5));
        const int64_t n = valid_n(kind, random_int(30, 70)), tokens = one_in(2) ? 5 : 60;
        const int64_t step = one_in(4) ? moe_format_at(kind->format)->block_inputs : MOE_UNIT;
        const int64_t k = moe_round_up(random_int(30, 300), step);
        describe_case("%s, %d x %d", kind->name, (int)n, (int)k);
        moe_project_args a = {random_weight(kind, VARIED, 2, n, k),
                              gaussian(TENSOR(MOE_F32, tokens, k), 1),
                              filled(TENSOR(MOE_I32, tokens, 1), VALUES(0, 0, 1, 0, 0)),
                              (moe_precision)one_in(3), TENSOR(MOE_F32, tokens, 1, n)};
        assert_ok(reference_backend(), moe_project(reference_backend(), &a));
        const moe_tensor wanted = a.out;
        a.weight = one_in(3) ? a.weight : packed(a.weight);
        a.out = TENSOR(MOE_F32, tokens, 1, n);
        assert_ok(ctx, moe_project(ctx, &a));
        assert_true(close_to(a.out, wanted, error_bound(a.precision)));
        memory_release(mark);
    }
}

/* They are the caller's memory, which may change after it has been checked. */
static void input_groups_that_change_stay_in_bounds(moe_context *ctx) {
    moe_weight up = two_gptq_groups(), copy;
    moe_pack_args packing = {up, TENSOR(MOE_U8, 64 + 24 * (32 + 2 * 2 + 2) + 64 * 4), &copy};
    assert_ok(ctx, moe_pack(ctx, &packing));
    const moe_tensor down = filled(TENSOR(MOE_F32, 64, 24), VALUES(1));
    const moe_expert_bank banks[] = {{.up = up, .down.data = down},
                                     {.up = copy, .down.data = down}};
    moe_layer_args a = {make_experts((moe_experts_desc){banks, 2, .activation = MOE_ACT_RELU2}),
                        filled(TENSOR(MOE_F32, 1, 64), VALUES(0)),
                        filled(TENSOR(MOE_I32, 1, 2), VALUES(0, 1)), .out = TENSOR(MOE_F32, 1, 64)};
    moe_tensor places =
        MOE_TENSOR((int32_t *)((char *)packing.out.data + packing.out.shape[0]) - 64, 64);
    for (int64_t first = 0; first < 2; first++) {
        const double wild[] = {INT32_MAX, INT32_MIN, INT32_MAX};
        filled(up.input_groups, 2, wild + first);
        filled(places, 2, wild + first);
        assert_ok(ctx, moe_layer(ctx, &a));
        assert_true(holds(a.out, VALUES(0)));
    }
}

static void describe_gives_the_usual_groups(void) {
    static const char *const wanted[][3] = {{"[2, 136, 160]", "[2, 2, 2]", "[]"},
                                            {"[2, 136, 80]", "[2, 136, 5]", "[]"},
                                            {"[2, 136, 20]", "[2, 136, 5]", "[]"},
                                            {"[2, 20, 136]", "[2, 2, 136]", "[2, 2, 17]"},
                                            {"[2, 160, 17]", "[2, 2, 136]", "[2, 2, 17]"}};
    static const moe_dtype dtypes[] = {MOE_F8_E4M3, MOE_U8, MOE_I32, MOE_I32, MOE_I32};
    for (int i = 0; i < MOE_COUNT_OF(wanted); i++) {
        moe_weight w;
        assert_ok(NULL,
                  moe_weight_describe(NULL, (moe_format)(MOE_FORMAT_FP8 + i), 2, 136, 160, &w));
        assert_int_equal(w.data.dtype, dtypes[i]);
        assert_string_equal(moe_shape_text(&w.data).chars, wanted[i][0]);
        assert_string_equal(moe_shape_text(&w.scales).chars, wanted[i][1]);
        assert_string_equal(moe_shape_text(&w.zeros).chars, wanted[i][2]);
        assert_false(moe_present(&w.input_groups));
    }
}

static void rejects_bad_groups(void) {
    moe_dequantize_args a = {two_gptq_groups(), TENSOR(MOE_F32, 24, 64)};
    moe_weight *w = &a.weight;
    int32_t *groups = w->input_groups.data;
    const field fields[] = {{&w->scales, "weight.scales", FLOATS, INPUT},
                            {&w->zeros, "weight.zeros", "I32", INPUT},
                            {&w->input_groups, "weight.input_groups", INDICES, OPTIONAL}};
    const moe_weight dense = {.data = gaussian(TENSOR(MOE_F32, 24, 64), 1)};
    const moe_weight fp4 = random_weight(kind_of(MOE_FORMAT_FP4), PLAIN, 1, 24, 64);
    const rejection rows[] = {
        {{SET(groups[63], 2)},
         MOE_ERR_INDEX,
         "weight.input_groups[63] is 2, but must be from 0 to 1, since scales has 2 groups"},
        {{SET(groups[5], -1)}, MOE_ERR_INDEX, "weight.input_groups[5] is -1, but must be from *"},
        {{SET(w->input_groups.shape[0], 63)}, MOE_ERR_SHAPE, "weight.input_groups has shape [63]*"},
        {{SET(w->scales, RESHAPED(w->scales, 3, 16))},
         MOE_ERR_SHAPE,
         "weight.scales has 3 groups for 64 inputs, which do not divide evenly: set group_inputs"},
        {{SET(w->scales.shape[0], 0)}, MOE_ERR_SHAPE, "weight.scales has 0 groups for 64 inputs*"},
        {{SET(w->scales.shape[1], 12)}, MOE_ERR_SHAPE, "weight.scales has shape [2, 12], but *"},
        {{SET(w->group_inputs, 16)},
         MOE_ERR_SHAPE,
         "weight.scales has shape [2, 24], but *[4, 24]"},
        {{SET(w->zeros.shape[1], 2)}, MOE_ERR_SHAPE, "weight.zeros has shape [2, 2], but *[2, 3]"},
        {{SET(w->group_inputs, -32)},
         MOE_ERR_ARGUMENT,
         "weight.group_inputs is -32, but must not be negative"},
        {{SET(w->group_outputs, 2)},
         MOE_ERR_ARGUMENT,
         "weight.group_outputs is 2, but in GPTQ it is 1"},
        {{SET(*w, fp4), SET(w->group_inputs, 16)},
         MOE_ERR_ARGUMENT,
         "weight.group_inputs is 16, but in FP4 it is 32"},
        {{SET(*w, dense), SET(w->group_inputs, 32)},
         MOE_ERR_ARGUMENT,
         "weight.group_inputs is set, but DENSE has none"},
        {{SET(*w, fp4), SET(w->zeros, w->zeros)},
         MOE_ERR_ARGUMENT,
         "weight.zeros is set, but FP4 has none"},
        {{SET(a.out.data, groups)}, MOE_ERR_ALIAS, "out overlaps weight.*"},
    };
    assert_fields_checked(dequantize, &a, fields);
    assert_rejections(dequantize, &a, rows);

    moe_unpack_args back = {packed(*w), two_gptq_groups()};
    const rejection other_groups[] = {
        {{SET(back.weight.group_inputs, 40)},
         MOE_ERR_SHAPE,
         "weight has (group_inputs, group_outputs) [40, 1], but in packed they were [32, 1]"}};
    assert_rejections(unpack, &back, other_groups);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(fp8_scales_each_block),
        TEST_BACKENDS(fp8_takes_its_groups_from_the_shapes),
        TEST_BACKENDS(an_fp8_nan_spoils_its_own_output),
        TEST_BACKENDS(fp4_has_neighbours_in_a_byte),
        TEST_BACKENDS(int4_takes_eight_or_its_zeros),
        TEST_BACKENDS(gptq_adds_one_to_its_zeros),
        TEST_BACKENDS(gptq_follows_input_groups),
        TEST_BACKENDS(awq_has_the_even_columns_first),
        TEST_BACKENDS(int8_is_signed_or_biased),
        TEST_BACKENDS(nvfp4_planar_multiplies_two_scales),
        TEST_BACKENDS(agree_with_the_reference),
        TEST_BACKENDS(input_groups_that_change_stay_in_bounds),
        TEST(describe_gives_the_usual_groups),
        TEST(rejects_bad_groups),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
