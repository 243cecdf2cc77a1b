#include "api/weight/weight.h"
#include "support/support.h"

static moe_projection projection_of(moe_context *ctx, const moe_weight *weight) {
    moe_call call;
    moe_projection projection;
    moe_call_open(&call, ctx, "multiply");
    moe_check_weight(&call, "", weight, MOE_WEIGHT_APPLIED, &projection);
    assert_ok(ctx, moe_call_end(&call));
    return projection;
}

static const void **encoded_rows(const moe_encoder *encoder, moe_tensor x) {
    int64_t count = x.shape[0], k = x.shape[1], padded = moe_round_up(k, MOE_UNIT);
    int64_t stride = moe_round_up(moe_encoded_bytes(encoder, k), MOE_CACHE_LINE);
    const void **rows = test_memory((size_t)count * sizeof *rows);
    float *values = test_memory((size_t)padded * sizeof *values);
    char *encoded = test_memory((size_t)(count * stride));
    for (int64_t r = 0; r < count; r++) {
        moe_gather(&x, r * k, k, values);
        encoder->encode(encoded + r * stride, values, padded);
        rows[r] = encoded + r * stride;
    }
    return rows;
}

moe_tensor multiply(moe_context *ctx, product p) {
    const moe_matmul *matmuls = ctx->kernels->matmul[p.precision];
    p.weight = p.pack ? packed(p.weight) : p.weight;
    moe_projection projection = projection_of(ctx, &p.weight);
    if (!matmuls[projection.layout].run) {
        moe_weight decoded = {.data = TENSOR(MOE_F32, projection.first.n, projection.first.k)};
        assert_ok(ctx, moe_dequantize(ctx, &(moe_dequantize_args){p.weight, decoded.data}));
        projection = projection_of(ctx, &decoded);
    }
    const moe_matmul *matmul = &matmuls[projection.layout];
    const void **rows = encoded_rows(&ctx->kernels->encoders[matmul->encoding], p.x);
    int64_t skipped = p.columns.begin % MOE_BAND, first = p.columns.begin - skipped;
    int64_t columns = (p.columns.end ? p.columns.end : projection.first.n) - first;
    int64_t step = p.rows_a_call ? p.rows_a_call : MOE_MATMUL_MAX_ROWS;
    moe_tensor out = TENSOR(MOE_F32, p.x.shape[0], moe_round_up(columns, MOE_STRIP));
    void *scratch = TENSOR(MOE_F32, MOE_MATMUL_SCRATCH_BYTES / sizeof(float)).data;
    for (int64_t r = 0; r < p.x.shape[0]; r += step)
        matmul->run(&(moe_matmul_job){.matrix = &projection.first,
                                      .first = first,
                                      .columns = columns,
                                      .rows = rows + r,
                                      .row_count = moe_min(step, p.x.shape[0] - r),
                                      .out = slice(out, r, 1).data,
                                      .out_stride = out.strides[0],
                                      .scratch = scratch,
                                      .multiply_panel = ctx->kernels->multiply_panel});
    out.data = (float *)out.data + skipped;
    out.shape[1] = columns - skipped;
    return out;
}
