#include "support/blocks.h"

/* A whole vector of columns and a tail, on any ISA. */
#define COLUMNS 17

static moe_weight of_blocks(moe_format format, const uint8_t *block, int64_t k) {
    moe_weight weight = blank_weight(kind_of(format), PLAIN, 1, COLUMNS, k);
    size_t length = (size_t)moe_format_at(format)->block_length;
    for (size_t at = 0; at < span_bytes(weight.data); at += length)
        memcpy((char *)weight.data.data + at, block, length);
    return weight;
}

/* In both precisions, with many rows and with few. `wanted` has one value for each row. */
static void assert_products(moe_context *ctx, product p, const double *wanted) {
    FOR_EACH_PRECISION(precision) {
        p.precision = precision;
        for (int way = 0; way < 6; way++) {
            p.rows_a_call = way % 3 ? way % 3 + 1 : 0;
            p.pack = way / 3;
            moe_tensor out = multiply(ctx, p);
            for (int64_t r = 0; r < out.shape[0]; r++)
                assert_true(holds(slice(out, r, 1), 1, &wanted[r]));
        }
    }
}

/* Row i of x is zero but for input i, so it picks out weight i. That input is 127 steps of 2^-7,
 * which int8 holds exactly. */
void assert_decodes_to(moe_context *ctx, moe_format format, const uint8_t *block,
                       const double *weights) {
    int64_t k = moe_format_at(format)->block_inputs;
    product p = {.weight = of_blocks(format, block, k)};
    moe_dequantize_args args = {p.weight, TENSOR(MOE_F32, COLUMNS, k)};
    assert_ok(ctx, moe_dequantize(ctx, &args));
    assert_true(holds(args.out, (int)k, weights));
    if (ctx == reference_backend())
        return;

    double wanted[MOE_CHUNK] = {0};
    p.x = MOE_TENSOR((float *)test_memory((size_t)(k * k) * sizeof(float)), k, k);
    for (int64_t i = 0; i < k; i++) {
        set(&p.x, i * k + i, 127.0 / 128);
        wanted[i] = weights[i] * 127 / 128;
    }
    assert_products(ctx, p, wanted);
}

/* An activation of 128 is 127 steps too, of a size that f32 must round. */
void assert_does_not_saturate(moe_context *ctx, moe_format format, const uint8_t *block,
                              double mean) {
    static const double activations[] = {127, -127, 128, -128};
    product p = {.weight = of_blocks(format, block, 256)};
    for (int i = 0; i < MOE_COUNT_OF(activations); i++) {
        p.x = filled(TENSOR(MOE_F32, 7, 256), 1, &activations[i]);
        moe_tensor sums = filled(TENSOR(MOE_F64, 7, COLUMNS), VALUES(256 * mean * activations[i]));
        FOR_EACH_PRECISION(precision) {
            p.precision = precision;
            for (int way = 0; way < 4; way++) {
                p.rows_a_call = way % 2;
                p.pack = way / 2;
                assert_true(close_to(multiply(ctx, p), sums, i < 2 ? 0 : 1e-6));
            }
        }
    }
}
