/* kv_rmsnorm_rope_cache on random calls, and on calls that must fail. */
#include "support/support.h"

DEFINE_OP(kv_cache, kv_rmsnorm_rope_cache);

#define CACHES "F32, F16, BF16, F8_E4M3, F8_E5M2 or I8"

typedef struct sizes {
    int64_t batch, heads, steps, norm, rope, pages, page_rows;
    moe_cache_mode mode;
    bool tiled, has_v;
    moe_dtype dtype; /* of all floats, as in a model; MOE_NONE: each has its own */
} sizes;

static moe_dtype float_dtype(const sizes *z) {
    return z->dtype ? z->dtype : random_float_dtype();
}

/* Now and then, long enough to be cut into pieces. */
static int64_t random_length(const sizes *z, int64_t least, int64_t unit) {
    bool long_row = z->batch * z->heads * z->steps <= 4 && one_in(3);
    return moe_round_up(random_int(least, 70) + (long_row ? random_int(440, 1100) : 0),
                        z->tiled ? 32 : unit);
}

static sizes random_sizes(bool large) {
    if (large)
        return (sizes){.batch = 3,
                       .heads = 1,
                       .steps = 900,
                       .norm = 2,
                       .rope = 2,
                       .pages = 300,
                       .page_rows = 7,
                       .mode = one_in(2) ? MOE_CACHE_PAGED : MOE_CACHE_PAGED_BLOCK};
    sizes z = {.batch = random_int(1, 2),
               .heads = random_int(1, 2),
               .steps = random_int(1, 5),
               .page_rows = random_int(1, 3),
               .mode = (moe_cache_mode)random_int(0, MOE_CACHE_PAGED_BLOCK_NZ),
               .has_v = one_in(2)};
    z.dtype = one_in(2) ? random_float_dtype() : MOE_NONE;
    z.pages = z.batch + random_int(0, 1);
    z.tiled = z.mode >= MOE_CACHE_PAGED_NZ;
    z.norm = random_length(&z, 1, 1);
    z.rope = z.has_v ? 2 * random_int(0, z.norm / 2) : random_length(&z, 0, 2);
    return z;
}

/* Multiples of 1/4, whose products and sums are exact. */
static moe_tensor quarters(moe_tensor t) {
    for (int64_t i = 0, n = moe_element_count(&t); i < n; i++)
        set(&t, i, (double)random_int(-12, 12) / 4);
    return t;
}

static moe_tensor random_angles(const sizes *z) {
    int64_t shape[] = {one_in(2) ? z->batch : 1, one_in(2) ? z->heads : 1, one_in(4) ? 1 : z->steps,
                       z->rope};
    int ndim = (int)random_int(1, 4);
    ndim += ndim == 3 && z->batch == z->heads; /* which could mean either */
    return new_strided_tensor(float_dtype(z), ndim, shape + 4 - ndim);
}

static moe_tensor random_index(const sizes *z) {
    moe_dtype dtype = random_index_dtype();
    if (z->mode == MOE_CACHE_CONTIGUOUS)
        return random_ids(STRIDED(dtype, z->batch, z->steps), z->page_rows);
    bool by_block = z->mode == MOE_CACHE_PAGED_BLOCK || z->mode == MOE_CACHE_PAGED_BLOCK_NZ;
    return random_ids(
        STRIDED(dtype, z->batch * moe_ceil_div(z->steps, by_block ? z->page_rows : 1)),
        z->pages * z->page_rows);
}

static moe_tensor random_cache(const sizes *z, moe_dtype dtype, int64_t d) {
    if (z->tiled)
        return TENSOR(dtype, z->pages, z->page_rows, z->heads, d);
    return z->mode == MOE_CACHE_CONTIGUOUS ? STRIDED(dtype, z->pages, z->heads, z->page_rows, d)
                                           : STRIDED(dtype, z->pages, z->page_rows, z->heads, d);
}

static moe_tensor random_rows(const sizes *z, int64_t d) {
    return STRIDED(float_dtype(z), z->batch, z->heads, z->steps, d);
}

/* With float caches, and no values yet. */
static kv_rmsnorm_rope_cache_args random_args(const sizes *z) {
    int64_t k = z->has_v ? z->norm : z->rope, v = z->has_v ? random_length(z, 0, 1) : z->norm;
    kv_rmsnorm_rope_cache_args a = {.cache_mode = z->mode};
    a.rope_style = (moe_rope_style)random_int(0, MOE_ROPE_PAIRS);
    a.kv = random_rows(z, z->has_v ? k : k + v);
    a.gamma = STRIDED(float_dtype(z), z->norm);
    a.cos = random_angles(z);
    a.sin = random_angles(z);
    if (one_in(3) || (z->has_v && z->rope < z->norm)) {
        a.positions = integers(STRIDED(random_index_dtype(), z->batch, z->steps), 0, 2);
        a.cos = STRIDED(float_dtype(z), 3, z->rope / 2);
        a.sin = STRIDED(float_dtype(z), 3, z->rope / 2);
    }
    a.index = random_index(z);
    a.v = z->has_v ? gaussian(random_rows(z, v), 1) : ABSENT;
    a.k_cache = random_cache(z, float_dtype(z), k);
    a.v_cache = random_cache(z, float_dtype(z), v);
    a.k_out = one_in(2) ? random_rows(z, k) : ABSENT;
    a.v_out = one_in(2) ? random_rows(z, v) : ABSENT;
    return a;
}

static test_call call_of(const kv_rmsnorm_rope_cache_args *a, double bound) {
    return (test_call){
        test_copy(a, sizeof *a), {a->k_cache, a->v_cache, a->k_out, a->v_out}, bound};
}

static test_call random_floats(bool large) {
    sizes z = random_sizes(large);
    kv_rmsnorm_rope_cache_args a = random_args(&z);
    a.epsilon = (float)random_real(1e-6, 0.5);
    gaussian(a.kv, 2);
    gaussian(a.gamma, 1);
    a.gamma = one_in(4) ? ABSENT : a.gamma;
    uniform(a.cos, -1, 1);
    uniform(a.sin, -1, 1);
    filled(a.k_cache, VALUES(0.5));
    filled(a.v_cache, VALUES(0.5));
    return call_of(&a, 2e-6);
}

static moe_tensor random_factors(const sizes *z, int64_t d) {
    if (one_in(3))
        return quarters(TENSOR(MOE_F32, 1));
    return quarters(one_in(2) ? STRIDED(MOE_F32, d) : STRIDED(MOE_F32, z->heads, d));
}

static void maybe_quantize(const sizes *z, moe_tensor *cache, moe_tensor *scale,
                           moe_tensor *offset) {
    if (one_in(4))
        return;
    int64_t d = cache->shape[3];
    *cache = random_cache(z, (moe_dtype)random_int(MOE_F8_E4M3, MOE_I8), d);
    *scale = random_factors(z, d);
    *offset = one_in(2) ? random_factors(z, d) : ABSENT;
}

/* A near-tie may differ by one step in an 8-bit cache, so here nothing is rounded before the store:
 * the root mean square is exactly 4. Every backend must then give the same bits, real ties too. */
static test_call random_quantized(bool large) {
    sizes z = random_sizes(large);
    kv_rmsnorm_rope_cache_args a = random_args(&z);
    a.epsilon = 7;
    quarters(a.kv);
    for (int64_t i = 0, n = moe_element_count(&a.kv); i < n; i++)
        if (i % a.kv.shape[3] < z.norm)
            set(&a.kv, i, one_in(2) ? 3 : -3);
    integers(a.gamma, -40, 40);
    quarters(a.cos);
    quarters(a.sin);
    if (z.has_v)
        quarters(a.v);
    maybe_quantize(&z, &a.k_cache, &a.k_scale, &a.k_offset);
    maybe_quantize(&z, &a.v_cache, &a.v_scale, &a.v_offset);
    return call_of(&a, 0);
}

/* B = 2, N = 2, S = 3, G = 32 and Dr = 32, into 4 pages of 2 rows. */
static kv_rmsnorm_rope_cache_args valid_args(void) {
    return (kv_rmsnorm_rope_cache_args){
        .kv = gaussian(TENSOR(MOE_F32, 2, 2, 3, 64), 1),
        .gamma = gaussian(TENSOR(MOE_F32, 32), 1),
        .cos = gaussian(TENSOR(MOE_F32, 3, 32), 1),
        .sin = gaussian(TENSOR(MOE_F32, 3, 32), 1),
        .index = integers(TENSOR(MOE_I64, 6), 0, 7),
        .epsilon = 1e-5F,
        .cache_mode = MOE_CACHE_PAGED,
        .k_scale = gaussian(TENSOR(MOE_F32, 32), 1),
        .k_offset = gaussian(TENSOR(MOE_F32, 32), 1),
        .v_scale = gaussian(TENSOR(MOE_F32, 2, 32), 1),
        .v_offset = gaussian(TENSOR(MOE_F32, 2, 32), 1),
        .k_cache = TENSOR(MOE_I8, 4, 2, 2, 32),
        .v_cache = TENSOR(MOE_F8_E4M3, 4, 2, 2, 32),
        .k_out = TENSOR(MOE_F32, 2, 2, 3, 32),
        .v_out = TENSOR(MOE_F32, 2, 2, 3, 32),
    };
}

static void rejects_bad_inputs(void) {
    kv_rmsnorm_rope_cache_args a = valid_args();
    const rejection rows[] = {
        {{SET(a.epsilon, 0)}, MOE_ERR_ARGUMENT, "epsilon is 0, but must be finite and above 0"},
        {{SET(a.epsilon, -1)}, MOE_ERR_ARGUMENT, "epsilon is -1, but *"},
        {{SET(a.epsilon, NAN)}, MOE_ERR_ARGUMENT, "epsilon is nan, but *"},
        {{SET(a.epsilon, INFINITY)}, MOE_ERR_ARGUMENT, "epsilon is inf, but *"},
        {{SET(a.cache_mode, (moe_cache_mode)5)},
         MOE_ERR_ARGUMENT,
         "cache_mode is 5, but a moe_cache_mode is from 0 to 4"},
        {{SET(a.rope_style, (moe_rope_style)3)},
         MOE_ERR_ARGUMENT,
         "rope_style is 3, but a moe_rope_style is from 0 to 2"},
        {{SET(a.kv.ndim, 3)}, MOE_ERR_SHAPE, "kv has shape [2, 2, 3], but must be [B, N, S, D]"},
        {{SET(a.kv.shape[2], 1LL << 30)},
         MOE_ERR_SHAPE,
         "kv has 2147483648 tokens, but the limit is 2147483647"},
        {{SET(a.gamma, RESHAPED(a.gamma, 2, 2))},
         MOE_ERR_SHAPE,
         "gamma has shape [2, 2], but must be [G]"},
        {{SET(a.gamma, ABSENT), SET(a.kv.shape[3], 32)},
         MOE_ERR_SHAPE,
         "kv has D = 32 and cos Dr = 32, but without v, D > Dr must hold"},
        {{SET(a.gamma.shape[0], 0)},
         MOE_ERR_SHAPE,
         "gamma has shape [0], but G must be at least 1"},
        {{SET(a.gamma.shape[0], 30)},
         MOE_ERR_SHAPE,
         "kv has D = 64, gamma G = 30 and cos Dr = 32, but without v, D = G + Dr must hold"},
        {{SET(a.cos.ndim, 0)},
         MOE_ERR_SHAPE,
         "cos has shape [], but must be [B, N, S, Dr], or broadcast to it"},
        {{SET(a.cos.shape[1], 31)}, MOE_ERR_SHAPE, "cos has shape [3, 31], but Dr must be even"},
        {{SET(a.cos.shape[0], 2)},
         MOE_ERR_SHAPE,
         "cos has shape [2, 32], but must broadcast to [2, 2, 3, 32] and keep the last axis"},
        {{SET(a.sin.shape[1], 1)}, MOE_ERR_SHAPE, "sin has shape [3, 1], but must broadcast to *"},
        {{SET(a.index.shape[0], 5)}, MOE_ERR_SHAPE, "index has shape [5], but must be [6]"},
        {{SET(a.cache_mode, MOE_CACHE_PAGED_BLOCK)},
         MOE_ERR_SHAPE,
         "index has shape [6], but must be [4]"},
        {{SET(a.cache_mode, MOE_CACHE_CONTIGUOUS)},
         MOE_ERR_SHAPE,
         "index has shape [6], but must be [2, 3]"},
    };
    assert_rejections(kv_cache, &a, rows);
}

static void rejects_bad_caches_and_outputs(void) {
    kv_rmsnorm_rope_cache_args a = valid_args();
    moe_tensor floats = TENSOR(MOE_F16, 4, 2, 2, 32);
    const rejection rows[] = {
        {{SET(a.k_cache.ndim, 3)},
         MOE_ERR_SHAPE,
         "k_cache has shape [4, 2, 2], but must be [pages, P, N, d]"},
        {{SET(a.k_cache.shape[3], 16)},
         MOE_ERR_SHAPE,
         "k_cache has shape [4, 2, 2, 16], but must be [4, 2, 2, 32]"},
        {{SET(a.v_cache.shape[0], 3)},
         MOE_ERR_SHAPE,
         "v_cache has shape [3, 2, 2, 32], but must be [4, 2, 2, 32]"},
        {{SET(a.cache_mode, MOE_CACHE_CONTIGUOUS), SET(a.v_cache.shape[0], 1)},
         MOE_ERR_SHAPE,
         "v_cache has shape [1, 2, 2, 32], but must be [2, 2, 2, 32]"},
        {{SET(a.cache_mode, MOE_CACHE_CONTIGUOUS), SET(a.v_cache.shape[2], 1)},
         MOE_ERR_SHAPE,
         "v_cache has shape [4, 2, 1, 32], but must be [4, 2, 2, 32]"},
        {{SET(a.cache_mode, MOE_CACHE_PAGED_BLOCK), SET(a.k_cache.shape[1], 0)},
         MOE_ERR_SHAPE,
         "k_cache has shape [4, 0, 2, 32], but P must be at least 1"},
        {{SET(a.cache_mode, MOE_CACHE_PAGED_NZ), SET(a.k_cache.shape[1], 1)},
         MOE_ERR_SHAPE,
         "k_cache has shape [4, 1, 2, 32] and strides [128, 64, 32, 1], but an NZ cache must be "
         "contiguous"},
        {{SET(a.v_scale, ABSENT)},
         MOE_ERR_ARGUMENT,
         "v_scale is required, because v_cache is F8_E4M3"},
        {{SET(a.k_cache, floats)}, MOE_ERR_ARGUMENT, "k_scale is set, but its cache is not 8-bit"},
        {{SET(a.v_cache, floats), SET(a.v_scale, ABSENT)},
         MOE_ERR_ARGUMENT,
         "v_offset is set, but its cache is not 8-bit"},
        {{SET(a.k_scale.shape[0], 2)},
         MOE_ERR_SHAPE,
         "k_scale has shape [2], but must be [1], [32] or [2, 32]"},
        {{SET(a.v_offset.shape[1], 1)}, MOE_ERR_SHAPE, "v_offset has shape [2, 1], but must be *"},
        {{SET(a.k_out.shape[2], 2)},
         MOE_ERR_SHAPE,
         "k_out has shape [2, 2, 2, 32], but must be [2, 2, 3, 32]"},
        {{SET(a.v_cache, a.k_cache)}, MOE_ERR_ALIAS, "k_cache overlaps v_cache"},
        {{SET(a.v_out.data, a.kv.data)}, MOE_ERR_ALIAS, "v_out overlaps kv"},
    };
    assert_rejections(kv_cache, &a, rows);
}

static void rejects_bad_fields_of_the_form_with_v(void) {
    kv_rmsnorm_rope_cache_args a = valid_args();
    a.kv.shape[3] = 32;
    a.v = gaussian(TENSOR(MOE_F32, 2, 2, 3, 32), 1);
    const field fields[] = {
        {&a.kv, "kv", FLOATS, INPUT},
        {&a.gamma, "gamma", FLOATS, INPUT | OPTIONAL},
        {&a.cos, "cos", FLOATS, INPUT},
        {&a.sin, "sin", FLOATS, INPUT},
        {&a.index, "index", INDICES, INPUT},
        {&a.v, "v", FLOATS, INPUT | OPTIONAL},
        {&a.k_scale, "k_scale", "F32", INPUT | OPTIONAL},
        {&a.k_offset, "k_offset", "F32", INPUT | OPTIONAL},
        {&a.v_scale, "v_scale", "F32", INPUT | OPTIONAL},
        {&a.v_offset, "v_offset", "F32", INPUT | OPTIONAL},
        {&a.k_cache, "k_cache", CACHES, OUTPUT},
        {&a.v_cache, "v_cache", CACHES, OUTPUT},
        {&a.k_out, "k_out", FLOATS, OUTPUT | OPTIONAL},
        {&a.v_out, "v_out", FLOATS, OUTPUT | OPTIONAL},
    };
    const rejection rows[] = {
        {{SET(a.kv.shape[3], 64)},
         MOE_ERR_SHAPE,
         "kv has D = 64, gamma G = 32 and cos Dr = 32, but with v, D = G >= Dr must hold"},
        {{SET(a.kv.shape[3], 16), SET(a.gamma.shape[0], 16)},
         MOE_ERR_SHAPE,
         "kv has D = 16, gamma G = 16 and cos Dr = 32, but *"},
        {{SET(a.v.shape[1], 1)},
         MOE_ERR_SHAPE,
         "v has shape [2, 1, 3, 32], but must be [2, 2, 3, 32]"},
        {{SET(a.cache_mode, MOE_CACHE_PAGED_NZ), SET(a.v.shape[3], 16),
          SET(a.v_cache, RESHAPED(a.v_cache, 4, 2, 2, 16))},
         MOE_ERR_SHAPE,
         "v_cache has rows of 16, but an NZ cache of F8_E4M3 needs a multiple of 32"},
    };
    assert_fields_checked(kv_cache, &a, fields);
    assert_rejections(kv_cache, &a, rows);
}

/* The first 90 tokens are in order, and must not be written either. */
static void rejects_a_stray_index(void) {
    int64_t index[181] = {0};
    kv_rmsnorm_rope_cache_args a = {.kv = gaussian(TENSOR(MOE_F32, 181, 1, 1, 3), 1),
                                    .gamma = gaussian(TENSOR(MOE_F32, 1), 1),
                                    .cos = gaussian(TENSOR(MOE_F32, 2), 1),
                                    .sin = gaussian(TENSOR(MOE_F32, 2), 1),
                                    .index = MOE_TENSOR(index, 181, 1),
                                    .epsilon = 1e-5F,
                                    .k_cache = TENSOR(MOE_F32, 181, 1, 1, 2),
                                    .v_cache = TENSOR(MOE_F32, 181, 1, 1, 1),
                                    .v_out = TENSOR(MOE_F32, 181, 1, 1, 1)};
    const rejection contiguous[] = {
        {{SET(index[90], 1), SET(index[180], -77)},
         MOE_ERR_INDEX,
         "index[90, 0] is 1, but the cache has 1 slots"},
    };
    assert_rejections(kv_cache, &a, contiguous);

    a.index = MOE_TENSOR(index, 181);
    a.k_cache = TENSOR(MOE_F32, 64, 64, 1, 2);
    a.v_cache = TENSOR(MOE_F32, 64, 64, 1, 1);
    const rejection paged[] = {
        {{SET(index[90], 7340)}, MOE_ERR_INDEX, "index[90] is 7340, but the cache has 4096 slots"},
        {{SET(index[180], 4096)}, MOE_ERR_INDEX, "index[180] is 4096, but *"},
        {{SET(index[90], 1LL << 32)}, MOE_ERR_INDEX, "index[90] is 4294967296, but *"},
        {{SET(index[90], -2)}, MOE_ERR_INDEX, "index[90] is -2, but the least allowed is -1"},
    };
    for (a.cache_mode = MOE_CACHE_PAGED; a.cache_mode <= MOE_CACHE_PAGED_BLOCK; a.cache_mode++)
        assert_rejections(kv_cache, &a, paged);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_PROMISES(kv_cache, random_floats, 100),
        TEST_PROMISES(kv_cache, random_quantized, 150),
        TEST(rejects_bad_inputs),
        TEST(rejects_bad_caches_and_outputs),
        TEST(rejects_bad_fields_of_the_form_with_v),
        TEST(rejects_a_stray_index),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
