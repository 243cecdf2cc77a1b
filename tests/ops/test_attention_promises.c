/* moe_attention on random calls, and on bad ones. */
#include "support/support.h"

DEFINE_OP(attention, moe_attention);

typedef struct side {
    moe_tensor *cache, *scale, *offset;
    moe_format *format;
} side;

static void draw_blocks(side s, int ndim, int64_t *shape) {
    *s.format = one_in(2) ? MOE_FORMAT_Q8_0 : MOE_FORMAT_Q4_0;
    const int64_t bytes = *s.format == MOE_FORMAT_Q8_0 ? 34 : 18;
    shape[ndim - 1] = shape[ndim - 1] / 32 * bytes;
    *s.cache = random_bytes(new_tensor(MOE_U8, ndim, shape));
    /* Scales of about 1/100, or of 1/5. */
    for (int64_t i = 1; i < moe_element_count(s.cache); i += bytes)
        set(s.cache, i, bytes == 34 ? 0x21 : 0x32);
}

static void draw_side(side s, bool tiled, int64_t heads, int ndim, const int64_t *outer,
                      int64_t length) {
    static const moe_dtype dtypes[] = {MOE_F32, MOE_F16,     MOE_F16,    MOE_BF16,
                                       MOE_I8,  MOE_F8_E4M3, MOE_F8_E5M2};
    int64_t shape[4] = {outer[0], outer[1], outer[2]};
    shape[ndim - 1] = length;
    if (length % 32 == 0 && !tiled && one_in(3)) {
        draw_blocks(s, ndim, shape);
        return;
    }
    const moe_dtype dtype = dtypes[random_int(0, MOE_COUNT_OF(dtypes) - 1)];
    *s.cache = (tiled ? new_tensor : new_strided_tensor)(dtype, ndim, shape);
    if (moe_element_size(dtype) > 1) {
        gaussian(*s.cache, 1);
        return;
    }
    if (dtype == MOE_I8)
        random_bytes(*s.cache);
    else
        gaussian(*s.cache, 60);
    *s.scale = uniform(one_in(2) ? STRIDED(MOE_F32, heads, length) : TENSOR(MOE_F32, 1), 50, 90);
    if (one_in(2))
        *s.offset = gaussian(STRIDED(MOE_F32, length), 10);
}

static int64_t draw_size(bool tiled) {
    return tiled || one_in(2) ? 32 * random_int(1, 3) : random_int(1, 70);
}

/* Returns the keys that a sequence has room for. */
static int64_t draw_caches(moe_attention_args *a, int64_t sequences, int64_t heads, int64_t keys) {
    a->cache_mode = one_in(2) ? MOE_CACHE_CONTIGUOUS : (moe_cache_mode)random_int(1, 4);
    const bool paged = a->cache_mode != MOE_CACHE_CONTIGUOUS;
    const bool tiled = a->cache_mode >= MOE_CACHE_PAGED_NZ;
    const int ndim = !paged && sequences == 1 && one_in(2) ? 3 : 4;
    const int64_t rows = one_in(4) ? 1 : random_int(2, 70), pages = moe_ceil_div(keys, rows);
    const int64_t *outer = paged       ? (const int64_t[]){pages + 1, rows, heads}
                           : ndim == 4 ? (const int64_t[]){sequences, heads, keys}
                                       : (const int64_t[]){keys, heads, 0};
    const int64_t key_size = draw_size(tiled), value_size = draw_size(tiled);
    draw_side((side){&a->k, &a->k_scale, &a->k_offset, &a->k_format}, tiled, heads, ndim, outer,
              key_size);
    draw_side((side){&a->v, &a->v_scale, &a->v_offset, &a->v_format}, tiled, heads, ndim, outer,
              value_size);
    a->latent = one_in(4);
    a->q.shape[2] = key_size + (a->latent ? value_size : 0);
    a->out.shape[2] = value_size;
    if (paged)
        a->page_table =
            integers(STRIDED(random_index_dtype(), sequences, pages), -one_in(2), pages);
    return paged ? pages * rows : keys;
}

/* Runs of keys that are seen, hidden, or given a bias. */
static moe_tensor draw_mask(int64_t tokens, int64_t keys) {
    moe_tensor mask = STRIDED(random_float_dtype(), tokens, keys);
    const int64_t kinds = random_int(2, 3), run = one_in(2) ? 3 : 150;
    for (int64_t i = 0, kind = 0; i < tokens * keys; i++) {
        kind = one_in(run) ? random_int(0, kinds - 1) : kind;
        set(&mask, i, kind == 0 ? 0 : kind == 1 ? -INFINITY : random_gaussian());
    }
    return mask;
}

static test_call draw(bool large) {
    moe_attention_args *a = test_memory(sizeof *a);
    const int64_t sequences = large ? 2 : random_int(1, 3), heads = large ? 1 : random_int(1, 3);
    const int64_t group = one_in(4) ? random_int(7, 13) : random_int(1, 4);
    const int64_t room =
        draw_caches(a, sequences, heads, large ? 530 : random_int(1, one_in(4) ? 300 : 90));
    int64_t tokens = sequences * random_int(1, 3);
    if (large || one_in(2)) {
        a->token_counts = integers(STRIDED(random_index_dtype(), sequences), 0, 1 + 40 / group);
        set(&a->token_counts, 0, (double)(large ? 70 / group : random_int(1, 2)));
        tokens = 0;
        for (int64_t b = 0; b < sequences; b++)
            tokens += (int64_t)get(&a->token_counts, b);
    }
    if (one_in(2))
        a->key_counts = integers(STRIDED(random_index_dtype(), sequences), large ? 300 : 0, room);
    a->q = gaussian(STRIDED(random_float_dtype(), tokens, heads * group, a->q.shape[2]), 2);
    a->out =
        STRIDED(one_in(3) ? random_float_dtype() : MOE_F32, tokens, heads * group, a->out.shape[2]);
    a->mask = one_in(2) ? draw_mask(tokens, room) : ABSENT;
    a->causal = one_in(2);
    a->window = a->causal && one_in(2) ? random_int(1, room) : 0;
    a->scale = one_in(2) ? 0 : (float)random_real(-0.2, 0.2);
    a->softcap = one_in(4) ? (float)random_real(0.5, 50) : 0;
    a->sinks = one_in(3) ? gaussian(STRIDED(MOE_F32, heads * group), 2) : ABSENT;
    a->precision = one_in(2) ? MOE_PRECISION_FAST : MOE_PRECISION_EXACT;
    return (test_call){a, {a->out}, a->precision == MOE_PRECISION_EXACT ? 1e-5 : 5e-3};
}

/* More rows than one task takes, in heads that are cheap to check. */
static test_call draw_prompt(bool large) {
    const int64_t tokens = random_int(large ? 200 : 100, 250);
    const moe_attention_args a = {gaussian(TENSOR(MOE_F32, tokens, 6, 2), 2),
                                  gaussian(TENSOR(MOE_F16, 270, 2, 2), 1),
                                  gaussian(TENSOR(MOE_F16, 270, 2, 1), 1),
                                  .causal = true,
                                  .window = 70,
                                  .out = TENSOR(MOE_F32, tokens, 6, 1)};
    return (test_call){test_copy(&a, sizeof a), {a.out}, 5e-3};
}

static moe_attention_args valid_call(void) {
    return (moe_attention_args){.q = gaussian(TENSOR(MOE_F32, 3, 4, 32), 1),
                                .k = random_bytes(TENSOR(MOE_I8, 5, 4, 2, 32)),
                                .v = gaussian(TENSOR(MOE_F16, 5, 4, 2, 16), 1),
                                .mask = gaussian(TENSOR(MOE_F16, 3, 7), 1),
                                .sinks = gaussian(TENSOR(MOE_F32, 4), 1),
                                .out = TENSOR(MOE_F32, 3, 4, 16),
                                .token_counts = filled(TENSOR(MOE_I32, 2), VALUES(1, 2)),
                                .key_counts = filled(TENSOR(MOE_I32, 2), VALUES(7, 3)),
                                .page_table = filled(TENSOR(MOE_I32, 2, 2), VALUES(4, 0, 1, -1)),
                                .cache_mode = MOE_CACHE_PAGED,
                                .k_scale = uniform(TENSOR(MOE_F32, 32), 50, 90),
                                .k_offset = gaussian(TENSOR(MOE_F32, 2, 32), 1)};
}

#define CACHES "F32, F16, BF16, F8_E4M3, F8_E5M2, I8 or U8"

static void checks_each_field(void) {
    moe_attention_args a = valid_call();
    const field fields[] = {
        {&a.q, "q", FLOATS, INPUT},
        {&a.k, "k", CACHES, INPUT},
        {&a.v, "v", CACHES, INPUT},
        {&a.mask, "mask", FLOATS, INPUT | OPTIONAL},
        {&a.sinks, "sinks", "F32", INPUT | OPTIONAL},
        {&a.out, "out", FLOATS, OUTPUT},
        {&a.token_counts, "token_counts", INDICES, INPUT | OPTIONAL},
        {&a.key_counts, "key_counts", INDICES, INPUT | OPTIONAL},
        {&a.page_table, "page_table", INDICES, INPUT},
        {&a.k_offset, "k_offset", "F32", INPUT | OPTIONAL},
    };
    assert_fields_checked(attention, &a, fields);
}

static void rejects_bad_calls(void) {
    moe_attention_args a = valid_call();
    int32_t *tokens = a.token_counts.data, *keys = a.key_counts.data, *pages = a.page_table.data;
    const moe_tensor blocks = TENSOR(MOE_U8, 5, 4, 2, 34);
    const rejection rows[] = {
        {{SET(pages[1], 5)}, MOE_ERR_INDEX, "page_table[0, 1] is 5, but k has 5 pages"},
        {{SET(pages[2], -2)}, MOE_ERR_INDEX, "page_table[1, 0] is -2, but the least allowed is -1"},
        {{SET(keys[1], 9)}, MOE_ERR_INDEX, "key_counts[1] is 9, but a sequence has 8 slots"},
        {{SET(keys[0], -1)}, MOE_ERR_INDEX, "key_counts[0] is -1, but the least allowed is 0"},
        {{SET(tokens[0], 2)}, MOE_ERR_INDEX, "token_counts has a sum of 4, but q has 3 tokens"},
        {{SET(tokens[1], 1)}, MOE_ERR_INDEX, "token_counts has a sum of 2, but q has 3 tokens"},
        {{SET(keys[0], 8)}, MOE_ERR_SHAPE, "mask has shape [3, 7], but must be [3, 8]"},
        {{SET(a.token_counts, ABSENT)},
         MOE_ERR_ARGUMENT,
         "token_counts is required, since 2 sequences cannot share 3 tokens equally"},
        {{SET(a.key_counts.shape[0], 1)},
         MOE_ERR_SHAPE,
         "key_counts has shape [1], but must be [2]"},
        {{SET(a.page_table.shape[0], 1)},
         MOE_ERR_SHAPE,
         "page_table has shape [1, 2], but must be [2, 2]"},
        {{SET(a.cache_mode, MOE_CACHE_CONTIGUOUS)},
         MOE_ERR_ARGUMENT,
         "page_table is set, but cache_mode is not paged"},
        {{SET(a.cache_mode, (moe_cache_mode)5)},
         MOE_ERR_ARGUMENT,
         "cache_mode is 5, but a moe_cache_mode is from 0 to 4"},
        {{SET(a.precision, (moe_precision)2)}, MOE_ERR_ARGUMENT, "precision is 2, but *"},
        {{SET(a.scale, INFINITY)}, MOE_ERR_ARGUMENT, "scale is inf, but must be finite"},
        {{SET(a.softcap, -1)},
         MOE_ERR_ARGUMENT,
         "softcap is -1, but must be finite and not negative"},
        {{SET(a.window, 4)}, MOE_ERR_ARGUMENT, "window is 4, but causal is not set"},
        {{SET(a.window, -1)}, MOE_ERR_ARGUMENT, "window is -1, but must not be negative"},
        {{SET(a.q.shape[1], 3), SET(a.sinks, ABSENT)},
         MOE_ERR_SHAPE,
         "q has 3 heads, but k has 2, which must divide that"},
        {{SET(a.q.shape[2], 31)}, MOE_ERR_SHAPE, "q has heads of 31, but k has 32"},
        {{SET(a.latent, true)}, MOE_ERR_SHAPE, "q has heads of 32, but v and k together have 48"},
        {{SET(a.sinks.shape[0], 2)}, MOE_ERR_SHAPE, "sinks has shape [2], but must be [4]"},
        {{SET(a.v.shape[1], 3)},
         MOE_ERR_SHAPE,
         "v has shape [5, 3, 2, 16], but must be [5, 4, 2, 16]"},
        {{SET(a.v.shape[3], 0)}, MOE_ERR_SHAPE, "v has heads of 0, but they are from 1 to 1024"},
        {{SET(a.v.shape[3], 1025)},
         MOE_ERR_SHAPE,
         "v has heads of 1025, but they are from 1 to 1024"},
        {{SET(a.out.shape[2], 15)},
         MOE_ERR_SHAPE,
         "out has shape [3, 4, 15], but must be [3, 4, 16]"},
        {{SET(a.out.data, a.q.data)}, MOE_ERR_ALIAS, "out overlaps q"},
        {{SET(a.k_scale, ABSENT)}, MOE_ERR_ARGUMENT, "k_scale is required, because k is I8"},
        {{SET(a.v_scale, a.k_scale)},
         MOE_ERR_ARGUMENT,
         "v_scale is set, but its cache is not 8-bit"},
        {{SET(a.v, blocks)}, MOE_ERR_ARGUMENT, "v_format is required, because v is U8"},
        {{SET(a.v_format, MOE_FORMAT_Q8_0)}, MOE_ERR_DTYPE, "v is F16, but must be U8 for Q8_0"},
        {{SET(a.v_format, MOE_FORMAT_Q4_K)},
         MOE_ERR_UNSUPPORTED,
         "v_format is Q4_K, but must be DENSE, Q8_0 or Q4_0"},
        {{SET(a.v, blocks), SET(a.v_format, MOE_FORMAT_Q4_0)},
         MOE_ERR_SHAPE,
         "v has rows of 34 bytes at stride 1, but those of Q4_0 are contiguous blocks of 18"},
        {{SET(a.v, blocks), SET(a.v_format, MOE_FORMAT_Q8_0),
          SET(a.cache_mode, MOE_CACHE_PAGED_NZ)},
         MOE_ERR_UNSUPPORTED,
         "v is Q8_0, but an NZ cache has no blocks"},
        {{SET(a.v, RESHAPED(a.v, 5, 4, 2, 8)), SET(a.cache_mode, MOE_CACHE_PAGED_NZ)},
         MOE_ERR_SHAPE,
         "v has rows of 8, but an NZ cache of F16 needs a multiple of 16"},
    };
    assert_rejections(attention, &a, rows);

    a.cache_mode = MOE_CACHE_CONTIGUOUS;
    a.page_table = a.k_offset = a.mask = ABSENT;
    a.k = RESHAPED(a.k, 2, 2, 10, 32);
    a.v = RESHAPED(a.v, 2, 2, 10, 16);
    const rejection contiguous[] = {
        {{SET(a.k.shape[0], 1), SET(a.v.shape[0], 1)},
         MOE_ERR_SHAPE,
         "k has shape [1, 2, 10, 32], but there are 2 sequences"},
        {{SET(keys[0], 11)}, MOE_ERR_INDEX, "key_counts[0] is 11, but a sequence has 10 slots"},
    };
    assert_rejections(attention, &a, contiguous);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_PROMISES(attention, draw, 100),
        TEST_PROMISES(attention, draw_prompt, 2),
        TEST(checks_each_field),
        TEST(rejects_bad_calls),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
