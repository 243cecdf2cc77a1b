/* The kernels of attention and of the delta net. Those that keep a state between calls are checked
 * through their op, on a context that has these kernels. */
#include "checks.h"

static void check_widen(const moe_kernels *kernels, unsigned variant) {
    (void)variant;
    static const moe_dtype dtypes[] = {
        [MOE_CACHE_F32] = MOE_F32, [MOE_CACHE_F16] = MOE_F16,      [MOE_CACHE_BF16] = MOE_BF16,
        [MOE_CACHE_I8] = MOE_I8,   [MOE_CACHE_E4M3] = MOE_F8_E4M3, [MOE_CACHE_E5M2] = MOE_F8_E5M2};
    for (moe_cache_type type = MOE_CACHE_F32; type <= MOE_CACHE_E5M2; type++) {
        if (dtypes[type] == MOE_NONE) /* Blocks have golden values in test_attention.c. */
            continue;
        FOR_EACH_LENGTH(n) {
            const moe_tensor row = random_bytes(TENSOR(dtypes[type], n)),
                             out = TENSOR(MOE_F32, 2, n);
            const float *offsets = integers(TENSOR(MOE_F32, n), -1, 1).data;
            const float *factors = integers(TENSOR(MOE_F32, n), 1, 3).data;
            const moe_cache_rows rows = {type, (const char *[]){row.data, NULL}, 2, 0, n};
            kernels->attention.widen(out.data, n, &rows, offsets, factors);
            for (int64_t i = 0; i < n; i++) {
                double x = type == MOE_CACHE_I8 ? ((const int8_t *)row.data)[i] : get(&row, i);
                x = type < MOE_CACHE_I8 ? x : (x - offsets[i]) * factors[i];
                if (isfinite(x))
                    assert_near(out, i, x, 0);
                else
                    assert_true(!isfinite(get(&out, i)));
            }
            assert_true(holds(slice(out, 1, 1), VALUES(0)));
            TIMED(moe_dtype_name(row.dtype), n)
            kernels->attention.widen(out.data, n, &rows, offsets, factors);
        }
    }
}

static void check_find_seen(const moe_kernels *kernels, unsigned variant) {
    (void)variant;
    static const float others[] = {-0.0F, 1e-40F, -FLT_MAX, INFINITY, NAN};
    for (int round = 0; round < 200; round++) {
        const int odd = round % MOE_KEY_TILE, kind = round % MOE_COUNT_OF(others);
        const moe_key_set seen = random_bits() | (moe_key_set)1 << odd;
        float mask[MOE_KEY_TILE];
        for (int j = 0; j < MOE_KEY_TILE; j++)
            mask[j] = j == odd ? others[kind] : seen >> j & 1 ? 0 : -INFINITY;
        bool adds = false;
        assert_true(kernels->attention.find_seen(mask, &adds) == seen);
        assert_int_equal(adds, kind > 0);
    }
}

/* Runs the op on the reference, and then with these kernels. */
static void compare_op(const moe_kernels *kernels, const test_op *op, const void *args,
                       moe_tensor out, double bound, int64_t products) {
    moe_context *ctx = NULL;
    assert_ok(NULL, moe_context_create(&(moe_context_options){1, .backend = "portable"}, &ctx));
    const moe_kernels *own = ctx->kernels;
    assert_ok(reference_backend(), op->call(reference_backend(), args));
    const moe_tensor wanted = copy_of(out);
    filled(out, VALUES(NAN));
    ctx->kernels = kernels;
    const moe_status status = op->call(ctx, args);
    TIMED("", products) op->call(ctx, args);
    ctx->kernels = own;
    moe_context_destroy(ctx);
    assert_true(status == MOE_OK && close_to(out, wanted, bound));
}

DEFINE_OP(attention, moe_attention);
DEFINE_OP(conv, moe_causal_conv);
DEFINE_OP(rule, moe_delta_rule);

/* Each number of rows reaches another register tile. */
static void check_attend(const moe_kernels *kernels, unsigned many) {
    const int64_t most = many ? (is_timing() ? 512 : 90) : (is_timing() ? 8 : 27);
    const int64_t keys = is_timing() ? 2048 : 75, size = is_timing() ? 128 : 64;
    for (int64_t rows = is_timing() ? most : many ? 28 : 1; rows <= most; rows += many ? 11 : 1)
        FOR_EACH_PRECISION(precision) {
            const moe_attention_args a = {gaussian(TENSOR(MOE_F32, 1, rows, size), 2),
                                          gaussian(TENSOR(MOE_F16, keys, 1, size), 1),
                                          gaussian(TENSOR(MOE_F16, keys, 1, size), 1),
                                          .precision = precision,
                                          .out = TENSOR(MOE_F32, 1, rows, size)};
            compare_op(kernels, &attention, &a, a.out,
                       many && precision == MOE_PRECISION_FAST ? 1e-3 : 2e-6,
                       2 * rows * keys * size);
        }
}

static void check_convolve(const moe_kernels *kernels, unsigned variant) {
    (void)variant;
    FOR_EACH_LENGTH(n) {
        const moe_causal_conv_args a = {gaussian(TENSOR(MOE_F32, 1, 6, n), 3),
                                        gaussian(TENSOR(MOE_F32, n, 4), 1), .silu = n % 3 > 0,
                                        .out = TENSOR(MOE_F32, 1, 6, n)};
        compare_op(kernels, &conv, &a, a.out, 2e-6, 24 * n);
    }
}

static void check_step(const moe_kernels *kernels, unsigned variant) {
    (void)variant;
    for (int64_t size = is_timing() ? 128 : 2; size <= 128; size += 9) {
        const moe_delta_rule_args a = {gaussian(TENSOR(MOE_F32, 1, 16, 1, size), 1),
                                       gaussian(TENSOR(MOE_F32, 1, 16, 1, size), 0.08),
                                       gaussian(TENSOR(MOE_F32, 1, 16, 1, size), 1),
                                       uniform(TENSOR(MOE_F32, 1, 16, 1), -1, 0),
                                       uniform(TENSOR(MOE_F32, 1, 16, 1), 0, 1),
                                       .out = TENSOR(MOE_F32, 1, 16, 1, size)};
        compare_op(kernels, &rule, &a, a.out, 2e-6, 64 * size * size);
    }
}

const kernel attention_kernels[] = {
    {ENTRY(attention.widen), PORTABLE | FLOAT, check_widen, 0},
    {ENTRY(attention.find_seen), PORTABLE | FLOAT, check_find_seen, 0},
    {ENTRY(attention.attend_few), PORTABLE | FLOAT, check_attend, false},
    {ENTRY(attention.many), DOT | FLOAT, check_attend, true},
    {ENTRY(delta_net.convolve), PORTABLE | FLOAT, check_convolve, 0},
    {ENTRY(delta_net.step), PORTABLE | FLOAT, check_step, 0},
    {0},
};
