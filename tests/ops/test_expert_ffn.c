/* moe_expert_ffn and wint2_expert_ffn, in both forms. */
#include "support/support.h"

DEFINE_OP(expert_ffn, moe_expert_ffn);
DEFINE_OP(wint2_ffn, wint2_expert_ffn);

/* Expert 0 has the row (1, 2), expert 1 has none, and expert 2 has (3, 4) and (0, 1). */
static void runs_each_row_through_its_expert(moe_context *ctx) {
    const float sorted[] = {1, 2, 3, 4, 0, 1, NAN, NAN};
    const float padded[] = {1, 2, NAN, NAN, NAN, NAN, NAN, NAN, 3, 4, 0, 1};
    const int32_t cum_count[] = {1, 1, 3}, counts[] = {1, 0, 2};
    moe_expert_ffn_args a = {.experts = squaring_experts(),
                             .x = MOE_TENSOR(sorted, 4, 2),
                             .cum_count = MOE_TENSOR(cum_count, 3),
                             .out = TENSOR(MOE_F32, 4, 2)};
    assert_ok(ctx, moe_expert_ffn(ctx, &a));
    assert_true(holds(a.out, VALUES(1, 2, 10, 69, 10, 21, 0, 0)));

    a = (moe_expert_ffn_args){.experts = a.experts,
                              .x = MOE_TENSOR(padded, 3, 2, 2),
                              .counts = MOE_TENSOR(counts, 3),
                              .out = TENSOR(MOE_BF16, 3, 2, 2)};
    assert_ok(ctx, moe_expert_ffn(ctx, &a));
    assert_true(holds(a.out, VALUES(1, 2, 0, 0, 0, 0, 0, 0, 10, 69, 10, 21)));
}

/* Code 21120 is q = 9, -22, -16, -32, so x = (1, 0, ...) gives 9 in every gate and up. Their biases
 * make that 32 and 0.5, and sigmoid(32) is 1 in f32: every hidden value is 16. A column of down
 * sums to 16 * -61 = -976, times 1 for expert 0 and 0.5 for expert 1. With its bias of 16, the
 * results are -15600 and -7792. Each block of activations has one magnitude, so int8 loses nothing.
 */
static wint2_expert_ffn_args worked_example(void) {
    wint2_expert_ffn_args a = {.gate_up = wint2_of_code(21120, 2, 128, 64),
                               .down = wint2_of_code(21120, 2, 64, 64)};
    a.gate_up.bias = TENSOR(MOE_F32, 2, 128);
    a.down.super_scale = TENSOR(MOE_F16, 2, 64);
    a.down.bias = filled(TENSOR(MOE_BF16, 2, 64), VALUES(16));
    for (int64_t i = 0; i < 256; i++)
        set(&a.gate_up.bias, i, i % 128 < 64 ? 23 : -8.5);
    for (int64_t i = 0; i < 128; i++)
        set(&a.down.super_scale, i, i < 64 ? 1 : 0.5);
    return a;
}

static void assert_rows(moe_tensor out, int count, const double *values) {
    moe_tensor rows = RESHAPED(out, count, 64);
    for (int r = 0; r < count; r++)
        assert_true(close_to(slice(rows, r, 1), filled(TENSOR(MOE_F32, 64), 1, &values[r]), 1e-6));
}

/* In both forms, the last row belongs to no expert, and lies in the guard page. */
static void wint2_gives_the_worked_example(moe_context *ctx) {
    const int64_t cum_count[] = {2, 3}, counts[] = {2, 1};
    moe_tensor x = TENSOR(MOE_F32, 3, 64);
    for (int64_t i = 0; i < moe_element_count(&x); i++)
        set(&x, i, i % 64 == 0);
    FOR_EACH_PRECISION(precision) {
        wint2_expert_ffn_args sorted = worked_example();
        sorted.precision = precision;
        wint2_expert_ffn_args padded = sorted;

        sorted.x = RESHAPED(x, 4, 64);
        sorted.cum_count = MOE_TENSOR(cum_count, 2);
        sorted.out = TENSOR(MOE_F32, 4, 64);
        assert_ok(ctx, wint2_expert_ffn(ctx, &sorted));
        assert_rows(sorted.out, VALUES(-15600, -15600, -7792, 0));

        padded.x = RESHAPED(x, 2, 2, 64);
        padded.counts = MOE_TENSOR(counts, 2);
        padded.out = TENSOR(MOE_F32, 2, 2, 64);
        assert_ok(ctx, wint2_expert_ffn(ctx, &padded));
        assert_rows(padded.out, VALUES(-15600, -15600, -7792, 0));
    }
}

enum {
    E = 4,
    H = 256,
    I = 128
};

static double dot(const float *weights, const double *inputs, int64_t k) {
    double sum = 0;
    for (int64_t i = 0; i < k; i++)
        sum += weights[i] * inputs[i];
    return sum;
}

/* Matmul, SwiGLU and matmul on dequantized weights, which also judges the reference. */
static void by_the_formula(const float *gate_up, const float *down, moe_tensor x, moe_tensor out) {
    double inputs[H], hidden[I];
    for (int64_t h = 0; h < H; h++)
        inputs[h] = get(&x, h);
    for (int64_t i = 0; i < I; i++) {
        double gate = dot(gate_up + i * H, inputs, H), up = dot(gate_up + (I + i) * H, inputs, H);
        hidden[i] = gate / (1 + exp(-gate)) * up;
    }
    for (int64_t h = 0; h < H; h++)
        set(&out, h, dot(down + h * I, hidden, I));
}

static void wint2_equals_dequantize_and_matmul(void) {
    const int32_t cum_counts[][E] = {{4, 10, 12, 16}, {1, 6, 9, 16}, {4, 4, 6, 10}, {8, 8, 8, 16}};
    moe_expert_bank bank = random_bank(kind_of(MOE_FORMAT_WINT2), E, H, I);
    moe_tensor gate_up = dequantized(bank.gate_up, E, 2 * (int64_t)I, H);
    moe_tensor down = dequantized(bank.down, E, H, I);
    for (int i = 0; i < MOE_COUNT_OF(cum_counts); i++) {
        moe_dtype dtype = i % 2 ? MOE_F16 : MOE_BF16;
        int64_t rows = cum_counts[i][E - 1];
        moe_tensor x = gaussian(TENSOR(dtype, rows, H), 1), wanted = TENSOR(MOE_F32, rows, H);
        for (int64_t r = 0, e = 0; r < rows; r++) {
            while (r >= cum_counts[i][e])
                e++;
            by_the_formula(slice(gate_up, e, 1).data, slice(down, e, 1).data, slice(x, r, 1),
                           slice(wanted, r, 1));
        }
        FOR_EACH_BACKEND(ctx) {
            FOR_EACH_PRECISION(precision) {
                describe_case("rows %d, precision %d", i, precision);
                wint2_expert_ffn_args a = {bank.gate_up,
                                           bank.down,
                                           x,
                                           MOE_TENSOR(cum_counts[i], E),
                                           ABSENT,
                                           precision,
                                           TENSOR(dtype, rows, H)};
                assert_ok(ctx, wint2_expert_ffn(ctx, &a));
                assert_true(close_to(a.out, wanted, error_bound(precision)));
            }
        }
    }
}

static void takes_an_empty_batch(moe_context *ctx) {
    const int32_t zeros[] = {0, 0};
    for (int64_t rows = 0; rows <= 1; rows++) {
        wint2_expert_ffn_args a = worked_example();
        a.x = TENSOR(MOE_F32, rows, 64);
        a.cum_count = MOE_TENSOR(zeros, 2);
        a.out = TENSOR(MOE_F32, rows, 64);
        assert_ok(ctx, wint2_expert_ffn(ctx, &a));
        assert_true(rows == 0 || holds(a.out, VALUES(0)));
    }
}

/* Either form. Rows of no expert stay NaN. */
static moe_expert_ffn_args random_rows(int64_t experts, int64_t hidden, bool large) {
    moe_expert_ffn_args a = {.precision = (moe_precision)one_in(2)};
    moe_tensor counts = integers(STRIDED(random_index_dtype(), experts), 0, 3);
    int64_t busiest = large ? 20 : random_int(3, 12), rows = 0;
    set(&counts, random_int(0, experts - 1), (double)busiest);
    if (one_in(2)) {
        a.counts = counts;
        a.x = STRIDED(random_float_dtype(), experts, busiest + random_int(0, 1), hidden);
        for (int64_t e = 0; e < experts; e++) {
            moe_tensor owned = slice(a.x, e, 1);
            owned.shape[1] = (int64_t)get(&counts, e);
            gaussian(owned, 1);
        }
    } else {
        for (int64_t e = 0; e < experts; e++) {
            rows += (int64_t)get(&counts, e);
            set(&counts, e, (double)rows);
        }
        a.cum_count = counts;
        a.x = STRIDED(random_float_dtype(), rows + random_int(0, 3), hidden);
        gaussian(slice(a.x, 0, rows), 1);
    }
    a.out = new_strided_tensor(random_float_dtype(), a.x.ndim, a.x.shape);
    return a;
}

static test_call random_ffn(bool large) {
    const moe_experts *experts = random_experts();
    moe_expert_ffn_args args = random_rows(experts->count, experts->hidden, large);
    args.experts = experts;
    return (test_call){
        test_copy(&args, sizeof args), {args.out}, small_sample_bound(args.precision)};
}

static test_call random_wint2_ffn(bool large) {
    const weight_kind *kind = kind_of(MOE_FORMAT_WINT2);
    int64_t experts = random_int(1, 4), hidden = 64 * random_int(1, 3),
            width = 64 * random_int(1, 2);
    moe_expert_ffn_args a = random_rows(experts, hidden, large);
    wint2_expert_ffn_args args = {.x = a.x, a.cum_count, a.counts, a.precision, a.out};
    args.gate_up = random_weight(kind, VARIED, experts, 2 * width, hidden);
    args.down = random_weight(kind, VARIED, experts, hidden, width);
    if (one_in(4)) {
        args.down.super_scale = ABSENT;
        args.out = new_strided_tensor(MOE_F32, a.x.ndim, a.x.shape);
    }
    return (test_call){
        test_copy(&args, sizeof args), {args.out}, small_sample_bound(args.precision)};
}

static void rejects_bad_sorted_rows(void) {
    int32_t cum_count[] = {1, 1, 3};
    moe_expert_ffn_args a = {.experts = squaring_experts(),
                             .x = gaussian(TENSOR(MOE_F32, 4, 2), 1),
                             .cum_count = MOE_TENSOR(cum_count, 3),
                             .out = TENSOR(MOE_F32, 4, 2)};
    const field fields[] = {
        {&a.x, "x", FLOATS, INPUT},
        {&a.cum_count, "cum_count", INDICES, INPUT | OPTIONAL},
        {&a.out, "out", FLOATS, OUTPUT},
    };
    const rejection rows[] = {
        {{SET(a.experts, NULL)}, MOE_ERR_ARGUMENT, "experts is required"},
        {{SET(a.cum_count, ABSENT)}, MOE_ERR_ARGUMENT, "cum_count or counts is required"},
        {{SET(a.counts, a.cum_count)},
         MOE_ERR_ARGUMENT,
         "cum_count and counts are both set, but only one may be"},
        {{SET(cum_count[0], -1)}, MOE_ERR_INDEX, "cum_count[0] is -1, but the least allowed is 0"},
        {{SET(cum_count[1], 0)},
         MOE_ERR_INDEX,
         "cum_count[1] is 0, but must be at least the 1 before it"},
        {{SET(cum_count[2], 5)}, MOE_ERR_INDEX, "cum_count[2] is 5, but x has 4 rows"},
        {{SET(a.cum_count.shape[0], 2)}, MOE_ERR_SHAPE, "cum_count has shape [2], but must be [3]"},
        {{SET(a.x, RESHAPED(a.x, 2, 2, 2))},
         MOE_ERR_SHAPE,
         "x has shape [2, 2, 2], but must be [R, H] with cum_count"},
        {{SET(a.out, a.x)}, MOE_ERR_ALIAS, "out overlaps x"},
        {{SET(a.x.shape[0], 1LL << 31), SET(a.out.shape[0], 1LL << 31)},
         MOE_ERR_SHAPE,
         "x has 2147483648 rows, but the limit is 2147483647"},
    };
    assert_fields_checked(expert_ffn, &a, fields);
    assert_rejections(expert_ffn, &a, rows);
}

static void wint2_rejects_bad_weights_and_padded_rows(void) {
    int64_t counts[] = {2, 1};
    wint2_expert_ffn_args a = worked_example();
    a.x = gaussian(TENSOR(MOE_F16, 2, 3, 64), 1);
    a.counts = MOE_TENSOR(counts, 2);
    a.out = TENSOR(MOE_F16, 2, 3, 64);
    const field fields[] = {
        {&a.gate_up.code_zp, "gate_up.code_zp", "F32", INPUT},
        {&a.down.data, "down.data", "U8", INPUT},
        {&a.counts, "counts", INDICES, INPUT | OPTIONAL},
    };
    const rejection rows[] = {
        {{SET(a.gate_up, (moe_weight){0})}, MOE_ERR_ARGUMENT, "gate_up is required"},
        {{SET(a.down, (moe_weight){0})}, MOE_ERR_ARGUMENT, "down is required"},
        {{SET(a.down.format, MOE_FORMAT_DENSE)},
         MOE_ERR_ARGUMENT,
         "down.format is DENSE, but must be WINT2; moe_expert_ffn takes the others"},
        {{SET(a.gate_up.format, (moe_format)99)},
         MOE_ERR_ARGUMENT,
         "gate_up.format is 99, but a moe_format is from 0 to *"},
        {{SET(a.down, a.gate_up)},
         MOE_ERR_SHAPE,
         "down.data holds [E, N, K] = [2, 128, 64], but gate_up.data calls for [2, 64, 64]"},
        {{SET(counts[1], 4)}, MOE_ERR_INDEX, "counts[1] is 4, but x has 3 rows an expert"},
        {{SET(counts[1], -1)}, MOE_ERR_INDEX, "counts[1] is -1, but the least allowed is 0"},
        {{SET(a.counts.shape[0], 1)}, MOE_ERR_SHAPE, "counts has shape [1], but must be [2]"},
        {{SET(a.x, RESHAPED(a.x, 6, 64))},
         MOE_ERR_SHAPE,
         "x has shape [6, 64], but must be [E, capacity, H] with counts"},
        {{SET(a.x.shape[0], 1), SET(a.out.shape[0], 1)},
         MOE_ERR_SHAPE,
         "x has shape [1, 3, 64], but must be [2, 3, 64]"},
        {{SET(a.out.data, a.down.data.data)}, MOE_ERR_ALIAS, "out overlaps down.data"},
    };
    assert_fields_checked(wint2_ffn, &a, fields);
    assert_rejections(wint2_ffn, &a, rows);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(runs_each_row_through_its_expert),
        TEST_BACKENDS(wint2_gives_the_worked_example),
        TEST(wint2_equals_dequantize_and_matmul),
        TEST_BACKENDS(takes_an_empty_batch),
        TEST_PROMISES(expert_ffn, random_ffn, 30),
        TEST_PROMISES(wint2_ffn, random_wint2_ffn, 20),
        TEST(rejects_bad_sorted_rows),
        TEST(wint2_rejects_bad_weights_and_padded_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
