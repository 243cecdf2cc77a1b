/* kv_rmsnorm_rope_cache on inputs whose results can be worked out by hand. */
#include "support/support.h"

typedef kv_rmsnorm_rope_cache_args kv_args;

/* No rotation, and an epsilon too small to count. The caches are paged, with one slot. */
static kv_args one_token(moe_tensor kv, int64_t norm, int64_t rope) {
    return (kv_args){.kv = kv,
                     .gamma = filled(TENSOR(kv.dtype, norm), VALUES(1)),
                     .cos = filled(TENSOR(kv.dtype, rope), VALUES(1)),
                     .sin = filled(TENSOR(kv.dtype, rope), VALUES(0)),
                     .index = filled(TENSOR(MOE_I64, 1), VALUES(0)),
                     .epsilon = 1e-12F,
                     .cache_mode = MOE_CACHE_PAGED,
                     .k_cache = TENSOR(kv.dtype, 1, 1, 1, rope),
                     .v_cache = TENSOR(kv.dtype, 1, 1, 1, norm)};
}

static moe_tensor row(moe_dtype dtype, int count, const double *values) {
    return filled(TENSOR(dtype, 1, 1, 1, count), count, values);
}

/* The mean square of (3, 4) is 12.5, so V = (3 * 1, 4 * 2) / 3.5355339.
 * a = (1, 3, 2, 4) and b = (-2, -4, 1, 3), and K takes from b, a, b, a. */
static void normalizes_v_and_rotates_k(moe_context *ctx) {
    kv_args a = one_token(row(MOE_F32, VALUES(3, 4, 1, 2, 3, 4)), 2, 4);
    filled(a.gamma, VALUES(1, 2));
    filled(a.cos, VALUES(0, 1));
    filled(a.sin, VALUES(1, 0));
    assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
    assert_true(close_to(a.v_cache, row(MOE_F32, VALUES(0.84852814, 2.2627417)), 2e-7));
    assert_true(holds(a.k_cache, VALUES(-2, 3, 1, 4)));
}

/* x = (1, 2, 3, 4), cos = 10 and sin = 1, so K = 10 a + b. */
static void rotates_in_each_style(moe_context *ctx) {
    const double wanted[][4] = {
        [MOE_ROPE_DEINTERLEAVE] = {10 - 2, 30 - 4, 20 + 1, 40 + 3},
        [MOE_ROPE_HALF] = {10 - 3, 20 - 4, 30 + 1, 40 + 2},
        [MOE_ROPE_PAIRS] = {10 - 2, 20 + 1, 30 - 4, 40 + 3},
    };
    for (moe_dtype dtype = MOE_F32; dtype <= MOE_BF16; dtype++) {
        kv_args a = one_token(row(dtype, VALUES(9, 1, 2, 3, 4)), 1, 4);
        filled(a.cos, VALUES(10));
        filled(a.sin, VALUES(1));
        for (; a.rope_style <= MOE_ROPE_PAIRS; a.rope_style++) {
            assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
            assert_true(holds(a.k_cache, 4, wanted[a.rope_style]));
        }
    }
}

/* For Q: the mean square is 4, so y = (1, -2, 3, 4), whose first pair makes a quarter turn. With
 * v_out, and without a norm, the row is V and then the pair (2, 2). */
static void works_without_caches(moe_context *ctx) {
    kv_args a = one_token(row(MOE_F32, VALUES(2, -2, 2, 2)), 4, 2);
    filled(a.gamma, VALUES(1, 2, 3, 4));
    filled(a.cos, VALUES(0));
    filled(a.sin, VALUES(1));
    a.index = a.k_cache = a.v_cache = ABSENT;
    assert_int_equal(kv_rmsnorm_rope_cache(ctx, &(kv_args){a.kv, .cos = a.cos, .sin = a.sin}),
                     MOE_ERR_ARGUMENT);
    assert_true(says(ctx, "kv_rmsnorm_rope_cache", "k_cache and v_cache, or k_out, are required"));
    a.k_out = TENSOR(MOE_F32, 1, 1, 1, 4);
    assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
    assert_true(close_to(a.k_out, row(MOE_F32, VALUES(2, 1, 3, 4)), 2e-7));

    a.gamma = ABSENT;
    a.k_out = TENSOR(MOE_F32, 1, 1, 1, 2);
    a.v_out = TENSOR(MOE_F32, 1, 1, 1, 2);
    assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
    assert_true(holds(a.k_out, VALUES(-2, 2)) && holds(a.v_out, VALUES(2, -2)));

    a.index = filled(TENSOR(MOE_I64, 1), VALUES(0));
    assert_int_equal(kv_rmsnorm_rope_cache(ctx, &a), MOE_ERR_ARGUMENT);
    assert_true(says(ctx, "kv_rmsnorm_rope_cache", "index is set, but there are no caches"));
}

/* The mean square is 9, and epsilon makes it 16, so y = (3, -6, 9, -12) / 4. A quarter turn takes
 * its first pair, (0.75, -1.5), to (1.5, 0.75). */
static void with_v_rotates_the_start_of_the_normalized_row(moe_context *ctx) {
    kv_args a = one_token(row(MOE_F32, VALUES(3, -3, 3, -3)), 4, 2);
    a.epsilon = 7;
    filled(a.gamma, VALUES(1, 2, 3, 4));
    filled(a.cos, VALUES(0));
    filled(a.sin, VALUES(1));
    a.v = row(MOE_F16, VALUES(5, 6, 7));
    a.k_cache = TENSOR(MOE_F32, 1, 1, 1, 4);
    a.v_cache = TENSOR(MOE_BF16, 1, 1, 1, 3);
    assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
    assert_true(holds(a.k_cache, VALUES(1.5, 0.75, 2.25, -3)));
    assert_true(holds(a.v_cache, VALUES(5, 6, 7)));
}

/* A head of 8, whose two angles make a quarter turn and none. Twice each, they rotate its first
 * half: (1, 2, 3, 4) has a = (1, 3, 2, 4), and b = (-2, -4, 1, 3), or in pairs (-2, 1, -4, 3). */
static void a_narrow_table_must_hold_each_angle_twice(moe_context *ctx) {
    kv_args a = {row(MOE_F32, VALUES(1, 2, 3, 4, 5, 6, 7, 8)),
                 .cos = filled(TENSOR(MOE_F32, 4), VALUES(0, 1)),
                 .sin = filled(TENSOR(MOE_F32, 4), VALUES(1, 0)), .v = row(MOE_F32, VALUES(9)),
                 .k_out = TENSOR(MOE_F32, 1, 1, 1, 8)};
    assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
    assert_true(holds(a.k_out, VALUES(-2, 3, 1, 4, 5, 6, 7, 8)));
    a.rope_style = MOE_ROPE_PAIRS;
    assert_int_equal(kv_rmsnorm_rope_cache(ctx, &a), MOE_ERR_ARGUMENT);
    assert_true(says(ctx, "kv_rmsnorm_rope_cache", "cos[0] differs from cos[1], but each angle *"));
    filled(a.cos, VALUES(0, 0, 1, 1));
    a.v = ABSENT;
    assert_int_equal(kv_rmsnorm_rope_cache(ctx, &a), MOE_ERR_ARGUMENT);
    assert_true(says(ctx, "kv_rmsnorm_rope_cache", "sin[0] differs from sin[1], *"));
    a.kv.shape[3] = a.k_out.shape[3] = 6;
    assert_int_equal(kv_rmsnorm_rope_cache(ctx, &a), MOE_ERR_ARGUMENT);
    a.kv.shape[3] = a.k_out.shape[3] = 8;
    filled(a.sin, VALUES(1, 1, 0, 0));
    assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
    assert_true(holds(a.k_out, VALUES(-2, 1, 3, 4, 5, 6, 7, 8)));
}

/* Two sequences of two heads, all (1, 2). The second sequence makes a quarter turn. */
static void a_table_must_not_fit_both_sequences_and_heads(moe_context *ctx) {
    kv_args a = {filled(TENSOR(MOE_F32, 2, 2, 1, 2), VALUES(1, 2)),
                 .cos = filled(TENSOR(MOE_F32, 2, 1, 2), VALUES(1, 1, 0, 0)),
                 .sin = filled(TENSOR(MOE_F32, 2, 1, 1, 2), VALUES(0, 0, 1, 1)),
                 .k_out = TENSOR(MOE_F32, 2, 2, 1, 2)};
    assert_int_equal(kv_rmsnorm_rope_cache(ctx, &a), MOE_ERR_SHAPE);
    assert_true(says(ctx, "kv_rmsnorm_rope_cache", "cos has shape [2, 1, 2], but B = N, so *"));
    a.cos = RESHAPED(a.cos, 2, 1, 1, 2);
    assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
    assert_true(holds(a.k_out, VALUES(1, 2, 1, 2, -2, 1, -2, 1)));
    a.cos = RESHAPED(a.cos, 1, 1, 2);
    assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
}

/* 300^2 is beyond f16, 2^100 squared beyond f32, and 1.5 * 2^-74 squared is 4.5 of its least steps.
 * The last has 7/2 * 2^-148 added, for a root of 2^-74 * sqrt(2.25 + 3.5). */
static void keeps_squares_in_range(moe_context *ctx) {
    kv_args a = one_token(row(MOE_F16, VALUES(300, -300, 300, -300)), 4, 0);
    assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
    assert_true(holds(a.v_cache, VALUES(1, -1)));

    a = one_token(row(MOE_BF16, VALUES(0x1p100, -0x1p100)), 2, 0);
    assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
    assert_true(holds(a.v_cache, VALUES(1, -1)));

    a = one_token(row(MOE_F32, VALUES(0x1.8p-74)), 1, 0);
    a.epsilon = 0x7p-149F;
    assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
    assert_true(close_to(a.v_cache, row(MOE_F32, VALUES(1.5 / sqrt(5.75))), 2e-7));
}

/* Token 0 has a NaN with every bit set. Token 2 has an infinity, which divides the rest to zero. */
static void spreads_a_nan_over_its_own_row_alone(moe_context *ctx) {
    for (moe_dtype dtype = MOE_F32; dtype <= MOE_BF16; dtype++) {
        kv_args a = one_token(filled(TENSOR(dtype, 1, 1, 3, 37), VALUES(-1)), 37, 0);
        a.index = filled(TENSOR(MOE_I32, 3), VALUES(0, 1, 2));
        a.k_cache = TENSOR(dtype, 3, 1, 1, 0);
        a.v_cache = filled(TENSOR(dtype, 3, 1, 1, 37), VALUES(5));
        memset(a.kv.data, 0xff, moe_dtype_size(dtype));
        set(&a.kv, 2 * 37 + 1, INFINITY);
        assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
        assert_true(holds(slice(a.v_cache, 0, 1), VALUES(NAN)));
        assert_true(holds(slice(a.v_cache, 1, 1), VALUES(-1)));
        assert_true(get(&a.v_cache, 74) == 0 && isnan(get(&a.v_cache, 75)));
    }
}

/* Two tokens of G = 512 and Dr = 32768, against the formula. */
static void takes_a_long_rotation_beside_a_short_norm(void) {
    const int64_t norm = 512, rope = 32768, half = rope / 2;
    kv_args a = {.kv = gaussian(TENSOR(MOE_BF16, 1, 1, 2, norm + rope), 3),
                 .gamma = gaussian(TENSOR(MOE_BF16, norm), 1),
                 .cos = uniform(TENSOR(MOE_BF16, rope), -1, 1),
                 .sin = uniform(TENSOR(MOE_BF16, rope), -1, 1),
                 .index = filled(TENSOR(MOE_I64, 1, 2), VALUES(0, 1)),
                 .epsilon = 1e-5F};
    FOR_EACH_BACKEND(ctx) {
        a.k_cache = TENSOR(MOE_BF16, 1, 1, 2, rope);
        a.v_cache = TENSOR(MOE_BF16, 1, 1, 2, norm);
        assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
        for (int64_t s = 0; s < 2; s++) {
            const moe_bf16 *x = (moe_bf16 *)a.kv.data + s * (norm + rope);
            double sum = 0;
            for (int64_t i = 0; i < norm; i++)
                sum += pow(moe_load_float(MOE_BF16, x, i), 2);
            for (int64_t i = 0; i < norm; i++) {
                double v =
                    moe_load_float(MOE_BF16, x, i) / sqrt(sum / 512 + 1e-5) * get(&a.gamma, i);
                assert_true(fabs(get(&a.v_cache, s * norm + i) - v) <= 4e-3 + 4e-3 * fabs(v));
            }
            for (int64_t i = 0; i < rope; i += 31) {
                double even = moe_load_float(MOE_BF16, x + norm, i % half * 2);
                double odd = moe_load_float(MOE_BF16, x + norm, i % half * 2 + 1);
                double c = get(&a.cos, i), n = get(&a.sin, i);
                double k = i < half ? even * c - odd * n : odd * c + even * n;
                assert_true(fabs(get(&a.k_cache, s * rope + i) - k) <= 4e-3 + 4e-3 * fabs(k));
            }
        }
    }
}

static void refuse_tasks(void *pool, moe_task_fn run, void *job, int64_t tasks) {
    (void)pool, (void)run, (void)job;
    fail_msg("%" PRId64 " tasks went to the pool", tasks);
}

static void one_token_of_any_length_needs_no_memory_and_no_thread(moe_context *ctx) {
    kv_args a = one_token(filled(TENSOR(MOE_BF16, 1, 1, 1, 40000), VALUES(2)), 20000, 20000);
    set_schedule(ctx, (schedule){.threads = 4, .host_pool = true});
    ctx->parallel_for = refuse_tasks;
    heap = (test_heap){0};
    assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
    assert_int_equal(heap.requests, 0);
    assert_true(holds(a.k_cache, VALUES(2)));
    assert_true(holds(a.v_cache, VALUES(1)));
}

/* The V row of token t, head n is 10 (t + 1) + n throughout, and both caches start as zeros. */
static kv_args numbered(moe_cache_mode mode, int64_t batch, int64_t heads, int64_t steps,
                        moe_tensor index, moe_tensor cache) {
    int64_t d = cache.shape[3];
    kv_args a = one_token(filled(TENSOR(MOE_F32, batch, heads, steps, d), VALUES(1)), d, 0);
    a.v = TENSOR(MOE_F32, batch, heads, steps, d);
    for (int64_t i = 0; i < batch * heads * steps * d; i++) {
        int64_t s = i / d % steps, n = i / d / steps % heads, b = i / d / steps / heads;
        set(&a.v, i, (double)(10 * (b * steps + s + 1) + n));
    }
    a.cache_mode = mode;
    a.index = index;
    a.v_cache = filled(cache, VALUES(0));
    a.k_cache = copy_of(cache);
    return a;
}

static moe_tensor list(int count, const double *values) {
    return filled(TENSOR(MOE_I32, count), count, values);
}

/* Token 0 goes to [0, n, 2], token 1 to [0, n, 0], and token 3 to [1, n, 1]. */
static void fills_a_contiguous_cache(moe_context *ctx) {
    kv_args a =
        numbered(MOE_CACHE_CONTIGUOUS, 2, 2, 2, filled(TENSOR(MOE_I32, 2, 2), VALUES(2, 0, -1, 1)),
                 TENSOR(MOE_F32, 3, 2, 3, 1));
    assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
    assert_true(
        holds(a.v_cache, VALUES(20, 0, 10, 21, 0, 11, 0, 40, 0, 0, 41, 0, 0, 0, 0, 0, 0, 0)));
}

/* Each slot holds both heads. The last slot, where -1 would wrap to, keeps its zeros. */
static void fills_a_paged_cache_and_the_outputs(moe_context *ctx) {
    kv_args a =
        numbered(MOE_CACHE_PAGED, 1, 2, 3, list(VALUES(2, -1, 0)), TENSOR(MOE_F32, 2, 2, 2, 1));
    a.k_out = TENSOR(MOE_F16, 1, 2, 3, 1);
    a.v_out = TENSOR(MOE_BF16, 1, 2, 3, 1);
    assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
    assert_true(holds(a.k_cache, VALUES(1, 1, 0, 0, 1, 1, 0, 0)));
    assert_true(holds(a.v_cache, VALUES(30, 31, 0, 0, 10, 11, 0, 0)));
    assert_true(holds(a.k_out, VALUES(1)));
    assert_true(holds(a.v_out, VALUES(10, 20, 30, 11, 21, 31)));
}

/* With P = 2, the blocks are tokens (0, 1), (2), (3, 4) and (5). The first takes page 5 / 2 = 2,
 * and the second page 0. The third is skipped. The last takes page 2 again, but only its row 0. */
static void a_short_block_replaces_only_its_own_rows(moe_context *ctx) {
    for (int32_t threads = 1; threads <= 3; threads++) {
        kv_args a = numbered(MOE_CACHE_PAGED_BLOCK, 2, 1, 3, list(VALUES(5, 0, -1, 4)),
                             TENSOR(MOE_F32, 3, 2, 1, 1));
        set_schedule(ctx, (schedule){.threads = threads, .host_pool = true});
        assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
        assert_true(holds(a.v_cache, VALUES(30, 0, 0, 0, 60, 20)));
    }
}

/* f32 has d0 = 8, so page 1 is [N = 2, d/d0 = 2, P = 2, 8]. Slot 3 is its row 1, and a block starts
 * at row 0. Each tile is shown by its first element; the second tile of head 0 is marked 99. */
static void tiles_an_nz_cache(moe_context *ctx) {
    const double wanted[][8] = {{0, 10, 0, 99, 0, 11, 0, 11}, {10, 0, 99, 0, 11, 0, 11, 0}};
    for (int block = 0; block < 2; block++) {
        kv_args a = numbered(block ? MOE_CACHE_PAGED_BLOCK_NZ : MOE_CACHE_PAGED_NZ, 1, 2, 1,
                             list(VALUES(3)), TENSOR(MOE_F32, 2, 2, 2, 16));
        set(&a.v, 8, 99);
        assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
        moe_tensor tiles = {slice(a.v_cache, 1, 1).data, MOE_F32, 1, {8}, {8}};
        assert_true(holds(tiles, 8, wanted[block]));
        assert_true(holds(slice(a.v_cache, 0, 1), VALUES(0)));
    }
}

/* Token t names slot t % 3, so the last three win: 199, 200 and 201, counting from 1. */
static void the_later_token_wins_at_any_thread_count(moe_context *ctx) {
    kv_args a = numbered(MOE_CACHE_PAGED, 3, 1, 67, filled(TENSOR(MOE_I64, 201), VALUES(0, 1, 2)),
                         TENSOR(MOE_F32, 1, 3, 1, 1));
    for (int32_t threads = 1; threads <= 32; threads *= 2) {
        set_schedule(ctx, (schedule){.threads = threads, .host_pool = true});
        filled(a.v_cache, VALUES(0));
        assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
        assert_true(holds(a.v_cache, VALUES(1990, 2000, 2010)));
    }
}

/* Slots 2^32 + 1 and 1 are the same in 32 bits. Only the pages that are touched take memory. */
static void reaches_past_32_bits_with_scratch_for_the_tokens_alone(moe_context *ctx) {
    const int64_t far = (1LL << 32) + 1, index[] = {far, 1, far};
    kv_args a =
        numbered(MOE_CACHE_PAGED, 1, 1, 3, MOE_TENSOR(index, 3), TENSOR(MOE_F32, 1, 1, 1, 1));
    size_t mark = memory_mark();
    int8_t *k = test_memory((size_t)far + 1), *v = test_memory((size_t)far + 1);
    a.k_cache = MOE_TENSOR(k, (far + 1) / 2, 2, 1, 1);
    a.v_cache = MOE_TENSOR(v, (far + 1) / 2, 2, 1, 1);
    a.k_scale = a.v_scale = filled(TENSOR(MOE_F32, 1), VALUES(1));
    set_schedule(ctx, (schedule){.threads = 3});
    heap = (test_heap){0};
    assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
    assert_int_equal(heap.requests, 0);
    assert_int_equal(k[far], 1);
    assert_int_equal(v[far], 30);
    assert_int_equal(v[1], 20);
    memory_release(mark);
}

/* A row of K and a row of V side by side in each slot, as MLA's attention reads them. */
static void shares_one_buffer_between_the_caches(moe_context *ctx) {
    kv_args a = one_token(row(MOE_F32, VALUES(4, 5, 6)), 1, 2);
    moe_tensor both = filled(TENSOR(MOE_F32, 1, 2, 1, 3), VALUES(0));
    a.k_cache = a.v_cache = both;
    a.k_cache.data = (float *)both.data + 1;
    a.k_cache.shape[3] = 2;
    a.v_cache.shape[3] = 1;
    assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
    assert_true(holds(both, VALUES(1, 5, 6, 0, 0, 0)));
}

/* The values, five times over to fill vectors and a tail, must be stored as these bytes. */
static void assert_stored(moe_context *ctx, moe_dtype dtype, int count, const double *values,
                          const uint8_t *bytes) {
    int64_t d = 5LL * count;
    kv_args a = numbered(MOE_CACHE_PAGED, 1, 1, 1, list(VALUES(0)), TENSOR(MOE_F32, 1, 1, 1, d));
    filled(a.v, count, values);
    a.v_cache = TENSOR(dtype, 1, 1, 1, d);
    a.v_scale = filled(TENSOR(MOE_F32, 1), VALUES(1));
    assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
    for (int64_t i = 0; i < d; i += count)
        assert_memory_equal((uint8_t *)a.v_cache.data + i, bytes, (size_t)count);
}

/* E4M3: 256 = 2^(15 - 7) is 0.1111.000, and 288 the next code. 1.0625 lies halfway from 1 (0x38) to
 * 1.125, and 1.5 * 2^-9 halfway from the least code to the next. E5M2: 1.125 and 1.375 lie halfway
 * either side of 1.25 (0x3d), and 57344 (0x7b) is the largest. */
static void rounds_to_even_and_saturates(moe_context *ctx) {
    assert_stored(ctx, MOE_I8, VALUES(1.6, -1.6, 2.5, 300, -300, 3.5, NAN, INFINITY, -1e30),
                  (const uint8_t *)(int8_t[]){2, -2, 2, 127, -128, 4, 0, 127, -128});
    assert_stored(ctx, MOE_F8_E4M3, VALUES(256, 288, 1.0625, 1000, -INFINITY, NAN, 0x1.8p-9),
                  (uint8_t[]){0x78, 0x79, 0x38, 0x7e, 0xfe, 0x7f, 0x02});
    assert_stored(ctx, MOE_F8_E5M2, VALUES(1.125, 1.375, 1e6, -INFINITY, NAN, 0x1p-16, -0.0),
                  (uint8_t[]){0x3c, 0x3e, 0x7b, 0xfb, 0x7e, 0x01, 0x80});
}

/* Head 0 is (10, 10) * (1, 2) + (5, -5), and head 1 is (11, 11) * (3, 4) + (5, -5). */
static void scales_by_head_and_offsets_by_column(moe_context *ctx) {
    kv_args a = numbered(MOE_CACHE_PAGED, 1, 2, 1, list(VALUES(0)), TENSOR(MOE_F32, 1, 1, 2, 2));
    a.v_cache = TENSOR(MOE_I8, 1, 1, 2, 2);
    a.v_scale = filled(TENSOR(MOE_F32, 2, 2), VALUES(1, 2, 3, 4));
    a.v_offset = filled(TENSOR(MOE_F32, 2), VALUES(5, -5));
    a.v_out = TENSOR(MOE_F32, 1, 2, 1, 2);
    assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
    assert_memory_equal(a.v_cache.data, ((int8_t[]){15, 15, 38, 39}), 4);
    assert_true(holds(a.v_out, VALUES(10, 10, 11, 11)));
}

/* Every pair is (1, 2). cos varies with the token and sin with the head, so K is
 * (cos - 2 sin, 2 cos + sin) for cos = 10, 20 within sin = 1, 3. */
static void broadcasts_cos_and_sin_separately(moe_context *ctx) {
    kv_args a = one_token(filled(TENSOR(MOE_F32, 1, 2, 2, 3), VALUES(9, 1, 2)), 1, 2);
    a.cos = filled(TENSOR(MOE_F16, 2, 2), VALUES(10, 10, 20, 20));
    a.sin = filled(TENSOR(MOE_BF16, 2, 1, 2), VALUES(1, 1, 3, 3));
    a.index = list(VALUES(-1, -1));
    a.k_cache = TENSOR(MOE_F32, 0, 4, 2, 2);
    a.v_cache = TENSOR(MOE_F32, 0, 4, 2, 1);
    a.k_out = TENSOR(MOE_F32, 1, 2, 2, 2);
    assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
    assert_true(holds(a.k_out, VALUES(8, 21, 18, 41, 4, 23, 14, 43)));
}

static void takes_an_empty_batch(moe_context *ctx) {
    for (moe_cache_mode mode = MOE_CACHE_CONTIGUOUS; mode <= MOE_CACHE_PAGED_BLOCK_NZ; mode++)
        for (int64_t batch = 0; batch < 2; batch++) {
            moe_tensor index = mode ? TENSOR(MOE_I32, 0) : TENSOR(MOE_I32, batch, 1 - batch);
            kv_args a = numbered(mode, batch, 1, 1 - batch, index, TENSOR(MOE_F32, 1, 1, 1, 8));
            assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
            assert_true(holds(a.v_cache, VALUES(0)));
        }
}

/* Row 1 of the tables has cos = (10, 100) and sin = (1, 2), and x = (1, 2, 3, 4). The pairs are
 * (1, 2) and (3, 4), but in the half style (1, 3) and (2, 4). Row 0 does not turn. B = N = 2. */
static void takes_each_angle_once_from_a_table(moe_context *ctx) {
    const double turned[][4] = {
        [MOE_ROPE_DEINTERLEAVE] = {10 - 2, 300 - 8, 20 + 1, 400 + 6},
        [MOE_ROPE_HALF] = {10 - 3, 200 - 8, 30 + 1, 400 + 4},
        [MOE_ROPE_PAIRS] = {10 - 2, 20 + 1, 300 - 8, 400 + 6},
    };
    kv_args a = {.kv = filled(TENSOR(MOE_F32, 2, 2, 1, 5), VALUES(9, 1, 2, 3, 4)),
                 .cos = filled(TENSOR(MOE_F32, 2, 2), VALUES(1, 1, 10, 100)),
                 .sin = filled(TENSOR(MOE_BF16, 2, 2), VALUES(0, 0, 1, 2)),
                 .positions = filled(TENSOR(MOE_I32, 2, 1), VALUES(1, 0)),
                 .index = filled(TENSOR(MOE_I32, 2, 1), VALUES(0)),
                 .k_cache = TENSOR(MOE_F32, 2, 2, 1, 4),
                 .v_cache = TENSOR(MOE_F32, 2, 2, 1, 1)};
    for (; a.rope_style <= MOE_ROPE_PAIRS; a.rope_style++) {
        assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
        assert_true(holds(slice(a.k_cache, 0, 1), 4, turned[a.rope_style]));
        assert_true(holds(a.v_cache, VALUES(9))); /* There is no gamma. */
    }
    assert_true(holds(slice(a.k_cache, 1, 1), VALUES(1, 2, 3, 4)));
    a.rope_style = MOE_ROPE_HALF;
    set(&a.positions, 1, 2);
    assert_int_equal(kv_rmsnorm_rope_cache(ctx, &a), MOE_ERR_INDEX);
    assert_true(says(ctx, "kv_rmsnorm_rope_cache", "positions[1, 0] is 2, but cos has 2 rows"));
    set(&a.positions, 1, -1);
    assert_int_equal(kv_rmsnorm_rope_cache(ctx, &a), MOE_ERR_INDEX);
    a.sin = slice(a.sin, 0, 1);
    assert_int_equal(kv_rmsnorm_rope_cache(ctx, &a), MOE_ERR_SHAPE);
    assert_true(says(ctx, "kv_rmsnorm_rope_cache", "sin has shape [1, 2], but must be [2, 2]"));
}

/* (3, -3) has a root mean square of 3, so V is (1, -1) times gamma (1, 2), times a scale of 10. */
static void takes_a_gamma_and_a_scale_as_checkpoints_store_them(moe_context *ctx) {
    kv_args a = one_token(row(MOE_F32, VALUES(3, -3)), 2, 0);
    a.gamma = filled(TENSOR(MOE_F32, 1, 2, 1), VALUES(1, 2));
    a.v_scale = moe_tensor_view(&(float){10}, MOE_F32, 0, NULL, NULL);
    a.v_cache = TENSOR(MOE_F8_E4M3, 1, 1, 1, 2);
    assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &a));
    assert_true(holds(a.v_cache, VALUES(10, -20)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(normalizes_v_and_rotates_k),
        TEST_BACKENDS(rotates_in_each_style),
        TEST_BACKENDS(works_without_caches),
        TEST_BACKENDS(with_v_rotates_the_start_of_the_normalized_row),
        TEST_BACKENDS(a_narrow_table_must_hold_each_angle_twice),
        TEST_BACKENDS(a_table_must_not_fit_both_sequences_and_heads),
        TEST_BACKENDS(keeps_squares_in_range),
        TEST_BACKENDS(spreads_a_nan_over_its_own_row_alone),
        TEST(takes_a_long_rotation_beside_a_short_norm),
        TEST_BACKENDS(one_token_of_any_length_needs_no_memory_and_no_thread),
        TEST_BACKENDS(fills_a_contiguous_cache),
        TEST_BACKENDS(fills_a_paged_cache_and_the_outputs),
        TEST_BACKENDS(a_short_block_replaces_only_its_own_rows),
        TEST_BACKENDS(tiles_an_nz_cache),
        TEST_BACKENDS(the_later_token_wins_at_any_thread_count),
        TEST_BACKENDS(reaches_past_32_bits_with_scratch_for_the_tokens_alone),
        TEST_BACKENDS(shares_one_buffer_between_the_caches),
        TEST_BACKENDS(rounds_to_even_and_saturates),
        TEST_BACKENDS(scales_by_head_and_offsets_by_column),
        TEST_BACKENDS(broadcasts_cos_and_sin_separately),
        TEST_BACKENDS(takes_an_empty_batch),
        TEST_BACKENDS(takes_each_angle_once_from_a_table),
        TEST_BACKENDS(takes_a_gamma_and_a_scale_as_checkpoints_store_them),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
