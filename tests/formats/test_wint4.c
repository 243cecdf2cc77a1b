/* WINT4's layout and its rejections. The tests of each op cover it as they do every format. */
#include "support/support.h"

DEFINE_OP(dequantize, moe_dequantize);

enum {
    N = 8,
    K = 128
};

/* With K = 128, columns 0 to 3 take bytes 0 to 255: 32 bytes each for inputs 0 to 63, then 32 each
 * for inputs 64 to 127. Columns 4 to 7 take the next 256. Each 16 bytes are 32 inputs, of which
 * byte 2j has j and j + 8, and byte 2j + 1 has j + 16 and j + 24, low nibble first. The filler 0x88
 * is two zeros, and column n has the scale (n + 1) / 4.
 *
 *   byte                          value  column  inputs    nibbles - 8  weights
 *   0                             0x1f   0       0, 8      7, -7        1.75, -1.75
 *   1                             0x09   0       16, 24    1, -8        0.25, -2
 *   38  = 32 + 2 * 3              0xa5   1       3, 11     -3, 2        -1.5, 1
 *   85  = 64 + 16 + 2 * 2 + 1     0x4e   2       50, 58    6, -4        4.5, -3
 *   130 = 128 + 2 * 1             0xb2   0       65, 73    -6, 3        -1.5, 0.75
 *   256                           0x7c   4       0, 8      4, -1        5, -1.25
 *   511 = 384 + 96 + 16 + 14 + 1  0xd6   7       119, 127  -2, 5        -4, 10
 */
static void gives_the_worked_example(moe_context *ctx) {
    static const struct {
        int64_t place, value, column, input;
        double low, high;
    } bytes[] = {
        {0, 0x1f, 0, 0, 1.75, -1.75}, {1, 0x09, 0, 16, 0.25, -2},     {38, 0xa5, 1, 3, -1.5, 1},
        {85, 0x4e, 2, 50, 4.5, -3},   {130, 0xb2, 0, 65, -1.5, 0.75}, {256, 0x7c, 4, 0, 5, -1.25},
        {511, 0xd6, 7, 119, -4, 10},
    };
    moe_weight weight = {
        .format = MOE_FORMAT_WINT4,
        .data = filled(TENSOR(MOE_U8, N / 2, K), VALUES(0x88)),
        .super_scale = filled(TENSOR(MOE_BF16, N), VALUES(0.25, 0.5, 0.75, 1, 1.25, 1.5, 1.75, 2))};
    moe_tensor wanted = filled(TENSOR(MOE_F32, N, K), VALUES(0));
    for (int i = 0; i < MOE_COUNT_OF(bytes); i++) {
        set(&weight.data, bytes[i].place, (double)bytes[i].value);
        set(&wanted, bytes[i].column * K + bytes[i].input, bytes[i].low);
        set(&wanted, bytes[i].column * K + bytes[i].input + 8, bytes[i].high);
    }
    for (int is_signed = 0; is_signed <= 1; is_signed++) {
        weight.data.dtype = is_signed ? MOE_I8 : MOE_U8;
        moe_dequantize_args args = {weight, TENSOR(MOE_F32, N, K)};
        assert_ok(ctx, moe_dequantize(ctx, &args));
        assert_true(same_bits(args.out, wanted));
    }
}

static void is_described_in_paddles_shapes(void) {
    moe_weight w;
    assert_ok(NULL, moe_weight_describe(NULL, MOE_FORMAT_WINT4, 3, 12, 192, &w));
    assert_string_equal(moe_shape_text(&w.data).chars, "[3, 6, 192]");
    assert_string_equal(moe_shape_text(&w.super_scale).chars, "[3, 12]");
    assert_false(moe_present(&w.local_scale));
}

static void rejects_what_the_layout_cannot_hold(void) {
    moe_dequantize_args a = {random_weight(kind_of(MOE_FORMAT_WINT4), PLAIN, 2, N, K),
                             TENSOR(MOE_F32, 2, N, K)};
    moe_weight *w = &a.weight;
    const field fields[] = {
        {&w->data, "weight.data", "I8 or U8", INPUT},
        {&w->super_scale, "weight.super_scale", FLOATS, INPUT},
    };
    const rejection rows[] = {
        {{SET(w->data, RESHAPED(w->data, 2, 3, K))},
         MOE_ERR_SHAPE,
         "weight.data has 6 outputs, but WINT4 needs a multiple of 4"},
        {{SET(w->data, RESHAPED(w->data, 2, 4, 96))},
         MOE_ERR_SHAPE,
         "weight.data has 96 bytes a row, but WINT4 needs a multiple of 64, which holds 64 inputs"},
        {{SET(w->data.shape[1], 1 << 30)},
         MOE_ERR_SHAPE,
         "weight.data has 2147483648 outputs, but the limit is 2147483647"},
        {{SET(w->data.shape[2], 64)},
         MOE_ERR_SHAPE,
         "weight.data has shape [2, 4, 64] and strides [512, 128, 1], but WINT4 needs each expert "
         "contiguous"},
        {{SET(w->data.strides[1], 1), SET(w->data.strides[2], 4)},
         MOE_ERR_SHAPE,
         "weight.data has shape [2, 4, 128] and strides [512, 1, 4], but WINT4 needs each expert "
         "contiguous"},
        /* What Paddle returns with group_size = 64. */
        {{SET(w->super_scale, TENSOR(MOE_BF16, 2, K / 64, N))},
         MOE_ERR_SHAPE,
         "weight.super_scale has shape [2, 2, 8], but must be [2, 8]"},
        /* What it returns for weight_only_int8. */
        {{SET(w->data, TENSOR(MOE_I8, 2, N, K))},
         MOE_ERR_SHAPE,
         "weight.super_scale has shape [2, 8], but must be [2, 16]"},
        {{SET(w->local_scale, w->super_scale), SET(w->super_scale, ABSENT)},
         MOE_ERR_ARGUMENT,
         "weight.local_scale is set, but WINT4 has none"},
    };
    assert_fields_checked(dequantize, &a, fields);
    assert_rejections(dequantize, &a, rows);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(gives_the_worked_example),
        TEST(is_described_in_paddles_shapes),
        TEST(rejects_what_the_layout_cannot_hold),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
