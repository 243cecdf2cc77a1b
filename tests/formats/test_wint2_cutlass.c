/* WINT2_CUTLASS: the order of its bytes, and its rejections. */
#include "support/support.h"

DEFINE_OP(dequantize, moe_dequantize);

/* With N = 16 and K = 128, columns 0 to 7 take bytes 0 to 255: 16 bytes each for inputs 0 to 63,
 * then 16 each for inputs 64 to 127. Columns 8 to 15 take the next 256. A byte is four inputs.
 *
 * The code is the byte times 128. The filler 0 gives -32 four times. 165 gives the code 101 001 010
 * 000 000, whose windows less 32 are 9, -22, -16 and -32. The nibbles are 1 for inputs 0 to 63, and
 * 2 for the rest.
 *
 *   byte                         column  first input
 *   1                            0       4
 *   16                           1       0
 *   163 = 128 + 2 * 16 + 3       2       64 + 12
 *   256                          8       0
 *   511 = 384 + 7 * 16 + 15      15      64 + 60
 */
static void gives_the_worked_example(moe_context *ctx) {
    static const struct {
        int64_t place, column, input;
    } bytes[] = {{1, 0, 4}, {16, 1, 0}, {163, 2, 76}, {256, 8, 0}, {511, 15, 124}};
    moe_dequantize_args args = {wint2_of_code(0, 1, 16, 128), TENSOR(MOE_F32, 16, 128)};
    args.weight.format = MOE_FORMAT_WINT2_CUTLASS;
    filled(args.weight.code_scale, VALUES(128));
    filled(args.weight.local_scale, VALUES(0x12));
    moe_tensor wanted = TENSOR(MOE_F32, 2048);
    for (int64_t i = 0; i < 2048; i++)
        set(&wanted, i, i % 128 < 64 ? -32 : -64);
    for (int i = 0; i < MOE_COUNT_OF(bytes); i++) {
        set(&args.weight.data, bytes[i].place, 165);
        moe_tensor four = slice(wanted, bytes[i].column * 128 + bytes[i].input, 4);
        if (bytes[i].input < 64)
            filled(four, VALUES(9, -22, -16, -32));
        else
            filled(four, VALUES(18, -44, -32, -64));
    }
    assert_ok(ctx, moe_dequantize(ctx, &args));
    assert_true(same_bits(args.out, RESHAPED(wanted, 16, 128)));
}

static moe_weight reordered(moe_weight plain) {
    moe_tensor from = moe_expand_dims(&plain.data, 3);
    int64_t rows = from.shape[1], columns = from.shape[2];
    moe_weight weight = plain;
    weight.format = MOE_FORMAT_WINT2_CUTLASS;
    weight.data = new_tensor(MOE_U8, plain.data.ndim, plain.data.shape);
    for (int64_t i = 0; i < moe_element_count(&from); i++) {
        int64_t expert = i / (rows * columns), r = i / columns % rows, n = i % columns;
        int64_t place = ((n / 8 * (rows / 16) + r / 16) * 8 + n % 8) * 16 + r % 16;
        set(&weight.data, expert * rows * columns + place, get(&from, i));
    }
    return weight;
}

static void decodes_as_plain_wint2_does(moe_context *ctx) {
    for (int round = 0; round < 20; round++) {
        int64_t experts = random_int(1, 3), n = 8 * random_int(1, 5), k = 64 * random_int(1, 9);
        describe_case("%d x %d x %d", (int)experts, (int)n, (int)k);
        moe_weight plain = random_weight(kind_of(MOE_FORMAT_WINT2), VARIED, experts, n, k);
        plain.rotation = 0; /* which the reference would undo in double */
        moe_dequantize_args args = {reordered(plain), TENSOR(MOE_F32, experts, n, k)};
        assert_ok(ctx, moe_dequantize(ctx, &args));
        assert_true(same_bits(args.out, dequantized(plain, experts, n, k)));
    }
}

static moe_tensor ffn_result(moe_context *ctx, wint2_expert_ffn_args args) {
    args.out = new_tensor(MOE_F32, 2, args.x.shape);
    assert_ok(ctx, wint2_expert_ffn(ctx, &args));
    return args.out;
}

/* Plain WINT2 has kernels of its own, so only the reference gives both the same bits. */
static void runs_as_plain_wint2_does(moe_context *ctx) {
    const int32_t cum_count[] = {1, 1, 24};
    moe_expert_bank bank = random_bank(kind_of(MOE_FORMAT_WINT2), 3, 192, 128);
    wint2_expert_ffn_args a = {.gate_up = bank.gate_up,
                               .down = bank.down,
                               .x = gaussian(TENSOR(MOE_F32, 24, 192), 1),
                               .cum_count = MOE_TENSOR(cum_count, 3)};
    moe_tensor wanted = ffn_result(reference_backend(), a);
    for (int both = 0; both <= 1; both++) {
        a.gate_up = reordered(bank.gate_up);
        a.down = both ? reordered(bank.down) : bank.down;
        FOR_EACH_PRECISION(precision) {
            describe_case("%s reordered, precision %d", both ? "both" : "gate_up", precision);
            a.precision = precision;
            moe_tensor got = ffn_result(ctx, a);
            assert_true(ctx == reference_backend() ? same_bits(got, wanted)
                                                   : close_to(got, wanted, error_bound(precision)));
        }
    }
}

static void rejects_what_the_layout_cannot_hold(void) {
    moe_dequantize_args a = {random_weight(kind_of(MOE_FORMAT_WINT2_CUTLASS), PLAIN, 2, 16, 64),
                             TENSOR(MOE_F32, 2, 16, 64)};
    moe_tensor *data = &a.weight.data;
    const rejection rows[] = {
        {{SET(*data, RESHAPED(*data, 2, 16, 12))},
         MOE_ERR_SHAPE,
         "weight.data has 12 outputs, but WINT2_CUTLASS needs a multiple of 8"},
        {{SET(data->shape[1], 8)},
         MOE_ERR_SHAPE,
         "weight.data has 8 rows, but WINT2_CUTLASS needs a multiple of 16, which holds 64 inputs"},
        {{SET(data->shape[2], 8)},
         MOE_ERR_SHAPE,
         "weight.data has shape [2, 16, 8] and strides [256, 16, 1], but WINT2_CUTLASS needs each "
         "expert contiguous"},
        {{SET(data->strides[1], 1), SET(data->strides[2], 16)},
         MOE_ERR_SHAPE,
         "weight.data has shape [2, 16, 16] and strides [256, 1, 16], but WINT2_CUTLASS needs each "
         "expert contiguous"},
    };
    assert_rejections(dequantize, &a, rows);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(gives_the_worked_example),
        TEST_BACKENDS(decodes_as_plain_wint2_does),
        TEST_BACKENDS(runs_as_plain_wint2_does),
        TEST(rejects_what_the_layout_cannot_hold),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
