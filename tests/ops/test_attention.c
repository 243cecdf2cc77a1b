/* moe_attention's values. test_attention_promises.c has its random calls and its rejections. */
#include "support/support.h"

#define LN2 0.6931471805599453
#define LN3 1.0986122886681098

static double bound_of(moe_precision precision) {
    return precision == MOE_PRECISION_EXACT ? 1e-5 : 5e-3;
}

/* The same first axis, with each head `times` over. */
static moe_tensor repeat_heads(moe_tensor t, int64_t times) {
    const int64_t size = t.shape[2];
    moe_tensor more = TENSOR(MOE_F32, t.shape[0], t.shape[1] * times, size);
    for (int64_t i = 0; i < moe_element_count(&more); i++)
        set(&more, i, get(&t, i / size / times * size + i % size));
    return more;
}

/* Checks the call as it is, and with enough heads for the kernel of many rows. */
static void assert_gives(moe_context *ctx, moe_attention_args given, int count,
                         const double *values) {
    const int64_t *q = given.q.shape;
    const moe_tensor wanted =
        filled(TENSOR(MOE_F32, q[0], q[1], count / q[0] / q[1]), count, values);
    for (int64_t times = 1; times <= 40; times += 39)
        FOR_EACH_PRECISION(precision) {
            describe_case("%" PRId64 " times the heads, precision %d", times, precision);
            moe_attention_args a = given;
            a.precision = precision;
            a.q = repeat_heads(given.q, times);
            a.out = TENSOR(MOE_F32, q[0], q[1] * times, wanted.shape[2]);
            if (moe_present(&a.sinks)) {
                a.sinks = repeat_heads(RESHAPED(a.sinks, 1, q[1], 1), times);
                a.sinks = RESHAPED(a.sinks, q[1] * times);
            }
            assert_ok(ctx, moe_attention(ctx, &a));
            assert_true(close_to(a.out, repeat_heads(wanted, times), bound_of(precision) / 10));
        }
}

/* The query (ln 2, ln 3) gives these keys the scores 0, ln 2 and ln 3, so their weights are as
 * 1 : 2 : 3. */
static moe_attention_args three_keys(int64_t tokens) {
    return (moe_attention_args){.q = filled(TENSOR(MOE_F32, tokens, 1, 2), VALUES(LN2, LN3)),
                                .k = filled(TENSOR(MOE_F16, 3, 1, 2), VALUES(0, 0, 1, 0, 0, 1)),
                                .v = filled(TENSOR(MOE_BF16, 3, 1, 2), VALUES(6, 0, 0, 3, 2, -4)),
                                .scale = 1};
}

/* (1 (6, 0) + 2 (0, 3) + 3 (2, -4)) / 6 = (2, -1). */
static void weighs_the_values_by_a_softmax(moe_context *ctx) {
    moe_attention_args a = three_keys(1);
    assert_gives(ctx, a, VALUES(2, -1));
    a.scale = 0; /* 1 / sqrt(2) */
    filled(a.q, VALUES(LN2 * M_SQRT2, LN3 * M_SQRT2));
    assert_gives(ctx, a, VALUES(2, -1));
}

/* Of four tokens, the first sees nothing, and the second (6, 0). The third has
 * (1 (6, 0) + 2 (0, 3)) / 3 = (2, 2). In a window of 2 the last has (2 (0, 3) + 3 (2, -4)) / 5. */
static void causal_tokens_end_at_the_last_key(moe_context *ctx) {
    moe_attention_args a = three_keys(4);
    a.causal = true;
    assert_gives(ctx, a, VALUES(0, 0, 6, 0, 2, 2, 2, -1));
    a.window = 2;
    assert_gives(ctx, a, VALUES(0, 0, 6, 0, 2, 2, 1.2, -1.2));
}

/* The first token's weights become 3 : 0 : 3, which gives (4, -2). The second sees nothing. To the
 * third, whose mask is huge but finite, all the keys are alike: (8, -1) / 3. */
static void the_mask_is_added(moe_context *ctx) {
    moe_attention_args a = three_keys(3);
    a.mask = filled(TENSOR(MOE_F32, 3, 3), VALUES(LN3, -INFINITY, 0, -INFINITY, -INFINITY,
                                                  -INFINITY, -FLT_MAX, -FLT_MAX, -FLT_MAX));
    assert_gives(ctx, a, VALUES(4, -2, 0, 0, 8.0 / 3, -1.0 / 3));
}

/* A sink of ln 6 doubles the total, and one of -inf adds nothing. */
static void a_sink_takes_its_share(moe_context *ctx) {
    moe_attention_args a = three_keys(1);
    a.q = repeat_heads(a.q, 2);
    a.sinks = filled(TENSOR(MOE_F32, 2), VALUES(LN2 + LN3, -INFINITY));
    assert_gives(ctx, a, VALUES(1, -0.5, 2, -1));
}

/* tanh(ln 2) = 3/5 and tanh(-ln 3) = -4/5. With a cap of 5 ln 2 the scores are 0, 3 ln 2 and
 * -4 ln 2, and the weights 16 : 128 : 1. So the result is (96 + 2, 384 - 4) / 145. The mask comes
 * after the cap: 16 : 16 : 1 gives (98, 44) / 33. */
static void scores_are_capped_before_the_mask(moe_context *ctx) {
    moe_attention_args a = three_keys(1);
    a.softcap = (float)(5 * LN2);
    filled(a.q, VALUES(5 * LN2 * LN2, -5 * LN2 * LN3));
    assert_gives(ctx, a, VALUES(98.0 / 145, 380.0 / 145));
    a.mask = filled(TENSOR(MOE_F32, 1, 3), VALUES(0, -3 * LN2, 0));
    assert_gives(ctx, a, VALUES(98.0 / 33, 44.0 / 33));
}

/* With one key, each head gets the value of its group. */
static void heads_are_grouped_in_order(moe_context *ctx) {
    assert_gives(ctx,
                 (moe_attention_args){.q = gaussian(TENSOR(MOE_F32, 1, 4, 3), 1),
                                      .k = gaussian(TENSOR(MOE_F32, 1, 2, 3), 1),
                                      .v = filled(TENSOR(MOE_F32, 1, 2, 1), VALUES(5, 7))},
                 VALUES(5, 5, 7, 7));
}

/* The keys of three_keys, in two tensors. Their first channels, 0, 1 and 0, are the values: 2/6. */
static void a_latent_key_is_its_value_and_then_k(moe_context *ctx) {
    moe_attention_args a = three_keys(1);
    a.v = filled(TENSOR(MOE_F32, 3, 1, 1), VALUES(0, 1, 0));
    a.k = filled(TENSOR(MOE_F16, 3, 1, 1), VALUES(0, 0, 1));
    a.latent = true;
    assert_gives(ctx, a, VALUES(1.0 / 3));
}

/* Those of three_keys, stored as 4 k + 1 and as v times (1/2, 2). */
static void eight_bits_are_scaled_back(moe_context *ctx) {
    moe_attention_args a = three_keys(1);
    a.k = RESHAPED(signs_of(VALUES(1, 1, 5, 1, 1, 5)), 3, 1, 2);
    a.k_scale = filled(TENSOR(MOE_F32, 1), VALUES(4));
    a.k_offset = filled(TENSOR(MOE_F32, 1), VALUES(1));
    a.v = filled(TENSOR(MOE_F8_E4M3, 3, 1, 2), VALUES(3, 0, 0, 6, 1, -8));
    a.v_scale = filled(TENSOR(MOE_F32, 2), VALUES(0.5, 2));
    assert_gives(ctx, a, VALUES(2, -1));
}

/* Channel 17 of the second key is 2 x 1/2, so the weights are 1 : 3. The first value is 2 (9 - 8)
 * in its first half and 2 (4 - 8) in its second; the other is -(8 - 8) and -(12 - 8). */
static void reads_ggmls_blocks(moe_context *ctx) {
    uint8_t *k = test_memory(2 * (size_t)34), *v = test_memory(2 * (size_t)18);
    k[34 + 1] = 0x38;
    k[34 + 2 + 17] = 2;
    v[1] = 0x40;
    memset(v + 2, 0x49, 16);
    v[18 + 1] = 0xbc;
    memset(v + 18 + 2, 0xc8, 16);
    moe_attention_args a = {.q = filled(TENSOR(MOE_F32, 1, 1, 32), VALUES(0)),
                            .k = MOE_TENSOR(k, 2, 1, 34),
                            .v = MOE_TENSOR(v, 2, 1, 18),
                            .scale = 1,
                            .k_format = MOE_FORMAT_Q8_0,
                            .v_format = MOE_FORMAT_Q4_0};
    set(&a.q, 17, LN3);
    double wanted[32];
    for (int i = 0; i < 32; i++)
        wanted[i] = i < 16 ? 2.0 / 4 : (-8.0 - 3 * 4) / 4;
    assert_gives(ctx, a, 32, wanted);
}

/* All scores are 0, so a token gets the mean of what it sees. The first sequence has 5, 6 and 1,
 * and brings the last two. The second brings no token. The third has a hole, and then 3 and 4. */
static void sequences_have_their_own_pages(moe_context *ctx) {
    assert_gives(
        ctx,
        (moe_attention_args){.q = filled(TENSOR(MOE_F32, 3, 1, 1), VALUES(0)),
                             .k = filled(TENSOR(MOE_F32, 3, 2, 1, 1), VALUES(1)),
                             .v = filled(TENSOR(MOE_F32, 3, 2, 1, 1), VALUES(1, NAN, 3, 4, 5, 6)),
                             .causal = true,
                             .token_counts = filled(TENSOR(MOE_I32, 3), VALUES(2, 0, 1)),
                             .key_counts = filled(TENSOR(MOE_I64, 3), VALUES(3, 2, 4)),
                             .page_table = filled(TENSOR(MOE_I32, 3, 2), VALUES(2, 0, 0, 0, -1, 1)),
                             .cache_mode = MOE_CACHE_PAGED},
        VALUES(5.5, 4, 3.5));
}

static moe_attention_args gaussian_call(int64_t tokens, int64_t heads, int64_t keys, int64_t size) {
    return (moe_attention_args){.q = gaussian(TENSOR(MOE_F32, tokens, heads, size), 2),
                                .k = gaussian(TENSOR(MOE_F16, keys, 1, size), 1),
                                .v = gaussian(TENSOR(MOE_F16, keys, 1, size), 1),
                                .out = TENSOR(MOE_F32, tokens, heads, size)};
}

static moe_tensor result_of(moe_context *ctx, moe_attention_args a) {
    a.out = new_tensor(MOE_F32, 3, a.out.shape);
    assert_ok(ctx, moe_attention(ctx, &a));
    return a.out;
}

static void assert_within_bounds(moe_attention_args a, bool exactly_too) {
    const moe_tensor wanted = result_of(reference_backend(), a);
    FOR_EACH_TUNED_BACKEND(ctx) {
        FOR_EACH_PRECISION(precision) {
            a.precision = precision;
            assert_true(close_to(result_of(ctx, a), wanted,
                                 bound_of(exactly_too ? precision : MOE_PRECISION_FAST)));
        }
    }
}

static void scale_channels(moe_tensor t, double factor) {
    for (int64_t i = 0; i < moe_element_count(&t); i++)
        if (i % t.shape[2] % 37 == 5)
            set(&t, i, get(&t, i) * factor);
}

/* The queries may make up for them, or not. */
static void huge_key_channels_cost_no_precision(void) {
    static const double queries[] = {0.01, 0.05, 0.3, 1};
    for (int i = 0; i < MOE_COUNT_OF(queries); i++)
        for (int64_t tokens = 1; tokens <= 4; tokens += 3) {
            describe_case("%" PRId64 " tokens, queries times %g", tokens, queries[i]);
            moe_attention_args a = gaussian_call(tokens, 8, 300, 128);
            scale_channels(a.k, 100);
            scale_channels(a.q, queries[i]);
            assert_within_bounds(a, i == 0);
        }
}

/* The first key takes all but about a millionth of the weight, and its value is smaller still. */
static void a_sink_token_costs_no_precision(void) {
    for (int64_t tokens = 1; tokens <= 4; tokens += 3) {
        moe_attention_args a = gaussian_call(tokens, 8, 200, 64);
        for (int64_t j = 0; j < 200; j++)
            set(&a.k, j * 64, j == 0 ? 16 : 0);
        for (int64_t row = 0; row < tokens * 8; row++)
            set(&a.q, row * 64, 10);
        gaussian(slice(a.v, 0, 1), 1e-7);
        assert_within_bounds(a, true);
    }
}

/* A tile weighs 64 e^-21 = 5e-8 of the first key, which is too little for f32 to add to it. Only
 * every 64th page is there, so all go to one part. Their weight is `rest`, and their value -1. */
static void light_keys_count_after_a_heavy_one(void) {
    const int64_t pages = 100, rows = 256;
    const double rest = (double)(pages * rows - 1) * exp(-21), wanted = (1.5 - rest) / (1 + rest);
    moe_attention_args a = {.k = filled(TENSOR(MOE_F32, 2, rows, 1, 1), VALUES(0)),
                            .v = filled(TENSOR(MOE_F32, 2, rows, 1, 1), VALUES(-1)),
                            .precision = MOE_PRECISION_EXACT,
                            .key_counts = filled(TENSOR(MOE_I32, 1), VALUES(100 * 64 * 256)),
                            .page_table = TENSOR(MOE_I32, 1, pages * 64),
                            .cache_mode = MOE_CACHE_PAGED};
    set(&a.k, 0, 21);
    set(&a.v, 0, 1.5);
    for (int64_t i = 0; i < pages * 64; i++)
        set(&a.page_table, i, i % 64 ? -1 : i > 0);
    FOR_EACH_TUNED_BACKEND(ctx) {
        for (int64_t heads = 1; heads <= 28; heads += 27) {
            a.q = filled(TENSOR(MOE_F32, 1, heads, 1), VALUES(1));
            a.out = filled(TENSOR(MOE_F32, 1, heads, 1), 1, &wanted);
            assert_true(close_to(result_of(ctx, a), a.out, 2e-6));
        }
    }
}

/* Beside four huge channels, the rest of a key are all alike, and would all round the same way. */
static void like_channels_do_not_err_alike(void) {
    moe_attention_args a = gaussian_call(4, 8, 200, 128);
    const moe_tensor levels = uniform(TENSOR(MOE_F32, 200), 0.9, 1.1);
    for (int64_t i = 0; i < moe_element_count(&a.k); i++)
        set(&a.k, i, i % 128 < 4 ? 100 : get(&levels, i / 128));
    for (int64_t i = 0; i < moe_element_count(&a.q); i++)
        set(&a.q, i, i % 128 < 4 ? 0 : 0.95);
    assert_within_bounds(a, false);
}

/* More than 64 chunks, so that the parts get a second turn; and the largest heads in use. */
static void long_and_wide_caches_keep_the_bounds(void) {
    assert_within_bounds(gaussian_call(1, 2, 17000, 4), true);
    moe_attention_args a = gaussian_call(2, 20, 70, 576);
    a.v = a.k;
    a.v.shape[2] = 512;
    a.out = TENSOR(MOE_F32, 2, 20, 512);
    assert_within_bounds(a, true);
}

/* The last token sees the spoilt keys, and the others lie beside it in every tile. */
static void a_hidden_key_may_hold_anything(void) {
    static const double rubbish[] = {NAN, INFINITY, -60000};
    for (int i = 0; i < 4 * MOE_COUNT_OF(rubbish); i++) {
        describe_case("case %d", i);
        moe_attention_args a = gaussian_call(5, i % 2 ? 8 : 2, 70, 32);
        a.causal = true;
        a.mask = filled(TENSOR(MOE_F16, 5, 70), VALUES(0));
        for (int64_t t = 0; t < 4; t++)
            set(&a.mask, t * 70 + 3, -INFINITY);
        const moe_tensor wanted = slice(result_of(reference_backend(), a), 0, 4);
        const moe_tensor spoilt = i / 2 % 2 ? a.k : a.v;
        filled(slice(spoilt, 3, 1), 1, &rubbish[i / 4]);
        filled(slice(spoilt, 69, 1), 1, &rubbish[i / 4]);
        FOR_EACH_BACKEND(ctx) {
            FOR_EACH_PRECISION(precision) {
                a.precision = precision;
                const moe_tensor got = result_of(ctx, a);
                assert_true(close_to(slice(got, 0, 4), wanted, bound_of(precision)));
                assert_true(i >= 4 || isnan(get(&got, moe_element_count(&wanted))));
            }
        }
    }
}

static void a_sequence_has_the_same_bits_alone(moe_context *ctx) {
    static const double tokens[] = {1, 30, 2}, keys[] = {600, 290, 70};
    const moe_attention_args all = {.q = gaussian(TENSOR(MOE_F32, 33, 4, 8), 2),
                                    .k = gaussian(TENSOR(MOE_F16, 3, 2, 600, 8), 1),
                                    .v = gaussian(TENSOR(MOE_F16, 3, 2, 600, 8), 1),
                                    .causal = true,
                                    .out = TENSOR(MOE_F32, 33, 4, 8),
                                    .token_counts = filled(TENSOR(MOE_I32, 3), 3, tokens),
                                    .key_counts = filled(TENSOR(MOE_I32, 3), 3, keys)};
    const moe_tensor together = result_of(ctx, all);
    for (int64_t b = 0, first = 0; b < 3; first += (int64_t)tokens[b++]) {
        moe_attention_args a = all;
        a.q = slice(all.q, first, (int64_t)tokens[b]);
        a.out = slice(together, first, (int64_t)tokens[b]);
        a.k = slice(all.k, b, 1);
        a.v = slice(all.v, b, 1);
        a.token_counts = ABSENT;
        a.key_counts = slice(all.key_counts, b, 1);
        assert_true(same_bits(result_of(ctx, a), a.out));
    }
}

/* As in llama.cpp's unified cache: four sequences whose keys take turns. */
static void tokens_that_share_no_key_have_the_same_bits_alone(moe_context *ctx) {
    moe_attention_args a = gaussian_call(4, 8, 600, 32);
    a.mask = TENSOR(MOE_F16, 4, 600);
    for (int64_t i = 0; i < 2400; i++)
        set(&a.mask, i, i % 4 == i / 600 ? 0 : -INFINITY);
    const moe_tensor together = result_of(ctx, a);
    a.q = slice(a.q, 2, 1);
    a.mask = slice(a.mask, 2, 1);
    a.out = slice(together, 2, 1);
    assert_true(same_bits(result_of(ctx, a), a.out));
}

/* Hosts pad a cache with hidden keys, as far as its longest sequence. */
static void hidden_keys_at_the_end_change_no_bit(moe_context *ctx) {
    for (int64_t tokens = 1; tokens <= 7; tokens += 6) {
        moe_attention_args a = gaussian_call(tokens, 4, 900, 8);
        a.mask = filled(TENSOR(MOE_F16, tokens, 900), VALUES(0));
        for (int64_t i = 0; i < tokens * 900; i++)
            set(&a.mask, i, i % 900 < 200 ? 0 : -INFINITY);
        const moe_tensor padded = result_of(ctx, a);
        a.k.shape[0] = a.v.shape[0] = a.mask.shape[1] = 200;
        assert_true(same_bits(result_of(ctx, a), padded));
    }
}

/* Each page is seen by half the tokens, but the mask hides nothing of the missing pages. */
static void missing_pages_at_the_end_change_no_bit(moe_context *ctx) {
    moe_attention_args a = gaussian_call(8, 4, 128, 32);
    a.k = RESHAPED(a.k, 2, 64, 1, 32);
    a.v = RESHAPED(a.v, 2, 64, 1, 32);
    a.cache_mode = MOE_CACHE_PAGED;
    a.page_table = TENSOR(MOE_I32, 1, 40);
    a.mask = TENSOR(MOE_F16, 8, 2560);
    for (int64_t i = 0; i < 40; i++)
        set(&a.page_table, i, i < 2 ? (double)i : -1);
    for (int64_t i = 0; i < moe_element_count(&a.mask); i++)
        set(&a.mask, i, i % 2560 / 64 == i / 2560 % 2 ? -INFINITY : 0);
    a.key_counts = filled(TENSOR(MOE_I32, 1), VALUES(2560));
    const moe_tensor padded = result_of(ctx, a);
    set(&a.key_counts, 0, 128);
    assert_true(same_bits(result_of(ctx, a), padded));
}

static moe_tensor cache_for(moe_cache_mode mode, moe_dtype dtype, int64_t length) {
    return mode == MOE_CACHE_CONTIGUOUS ? TENSOR(dtype, 1, 2, 12, length)
                                        : TENSOR(dtype, 3, 4, 2, length);
}

/* Ten tokens go to pages 2, 0 and 1. What the writer also returns unrounded is the judge. */
static void try_written_cache(moe_context *ctx, moe_cache_mode mode, moe_dtype dtype, bool latent) {
    const bool by_block = mode == MOE_CACHE_PAGED_BLOCK || mode == MOE_CACHE_PAGED_BLOCK_NZ;
    const int64_t key = latent ? 32 : 96;
    kv_rmsnorm_rope_cache_args w = {
        .kv = gaussian(TENSOR(MOE_F32, 1, 2, 10, 96), 1),
        .cos = uniform(TENSOR(MOE_F32, 10, 16), -1, 1),
        .sin = uniform(TENSOR(MOE_F32, 10, 16), -1, 1),
        .positions = integers(TENSOR(MOE_I32, 1, 10), 0, 9),
        .index = mode == MOE_CACHE_CONTIGUOUS
                     ? filled(TENSOR(MOE_I32, 1, 10), VALUES(0, 1, 2, 3, 4, 5, 6, 7, 8, 9))
                 : by_block ? filled(TENSOR(MOE_I32, 3), VALUES(8, 0, 4))
                            : filled(TENSOR(MOE_I32, 10), VALUES(8, 9, 10, 11, 0, 1, 2, 3, 4, 5)),
        .v = latent ? ABSENT : gaussian(TENSOR(MOE_F32, 1, 2, 10, 64), 1),
        .cache_mode = mode,
        .k_cache = cache_for(mode, dtype, key),
        .v_cache = cache_for(mode, dtype, 64),
        .k_out = TENSOR(MOE_F32, 1, 2, 10, key),
        .v_out = TENSOR(MOE_F32, 1, 2, 10, 64)};
    if (dtype == MOE_I8) {
        w.k_scale = uniform(TENSOR(MOE_F32, 2, key), 15, 20);
        w.v_scale = uniform(TENSOR(MOE_F32, 64), 15, 20);
        w.v_offset = filled(TENSOR(MOE_F32, 1), VALUES(9));
    }
    assert_ok(ctx, kv_rmsnorm_rope_cache(ctx, &w));
    moe_attention_args a = {
        gaussian(TENSOR(MOE_F32, 2, 2, 96), 1), w.k_out,         w.v_out, .causal = true,
        .out = TENSOR(MOE_F32, 2, 2, 64),       .latent = latent};
    const moe_tensor wanted = result_of(reference_backend(), a);
    a.k = w.k_cache;
    a.v = w.v_cache;
    a.k_scale = w.k_scale;
    a.v_scale = w.v_scale;
    a.v_offset = w.v_offset;
    a.cache_mode = mode;
    a.key_counts = filled(TENSOR(MOE_I32, 1), VALUES(10));
    if (mode != MOE_CACHE_CONTIGUOUS)
        a.page_table = filled(TENSOR(MOE_I32, 1, 3), VALUES(2, 0, 1));
    assert_true(close_to(result_of(ctx, a), wanted, dtype == MOE_I8 ? 5e-2 : 3e-3));
}

static void reads_every_cache_that_is_written(moe_context *ctx) {
    for (moe_cache_mode mode = MOE_CACHE_CONTIGUOUS; mode <= MOE_CACHE_PAGED_BLOCK_NZ; mode++)
        for (int i = 0; i < 4; i++) {
            describe_case("mode %d, case %d", mode, i);
            try_written_cache(ctx, mode, i % 2 ? MOE_I8 : MOE_F16, i / 2);
        }
}

static size_t scratch_for(moe_context *ctx, int64_t tokens, int64_t keys) {
    moe_attention_args a = gaussian_call(tokens, 8, keys, 1);
    a.causal = true;
    a.window = 8;
    moe_context_trim(ctx);
    result_of(ctx, a);
    return moe_context_scratch_bytes(ctx);
}

static void scratch_grows_with_neither_tokens_nor_keys(void) {
    FOR_EACH_TUNED_BACKEND(ctx) {
        assert_int_equal(scratch_for(ctx, 4096, 20000), scratch_for(ctx, 1024, 1024));
        assert_int_equal(scratch_for(ctx, 1, 60000), scratch_for(ctx, 1, 20000));
    }
}

static void takes_empty_axes(moe_context *ctx) {
    assert_true(holds(result_of(ctx, gaussian_call(30, 2, 0, 3)), VALUES(0)));
    result_of(ctx, gaussian_call(0, 2, 5, 3));
    result_of(ctx, gaussian_call(2, 0, 5, 3));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(weighs_the_values_by_a_softmax),
        TEST_BACKENDS(causal_tokens_end_at_the_last_key),
        TEST_BACKENDS(the_mask_is_added),
        TEST_BACKENDS(a_sink_takes_its_share),
        TEST_BACKENDS(scores_are_capped_before_the_mask),
        TEST_BACKENDS(heads_are_grouped_in_order),
        TEST_BACKENDS(a_latent_key_is_its_value_and_then_k),
        TEST_BACKENDS(eight_bits_are_scaled_back),
        TEST_BACKENDS(reads_ggmls_blocks),
        TEST_BACKENDS(sequences_have_their_own_pages),
        TEST(huge_key_channels_cost_no_precision),
        TEST(a_sink_token_costs_no_precision),
        TEST(light_keys_count_after_a_heavy_one),
        TEST(like_channels_do_not_err_alike),
        TEST(long_and_wide_caches_keep_the_bounds),
        TEST(a_hidden_key_may_hold_anything),
        TEST_BACKENDS(a_sequence_has_the_same_bits_alone),
        TEST_BACKENDS(tokens_that_share_no_key_have_the_same_bits_alone),
        TEST_BACKENDS(hidden_keys_at_the_end_change_no_bit),
        TEST_BACKENDS(missing_pages_at_the_end_change_no_bit),
        TEST_BACKENDS(reads_every_cache_that_is_written),
        TEST(scratch_grows_with_neither_tokens_nor_keys),
        TEST_BACKENDS(takes_empty_axes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
