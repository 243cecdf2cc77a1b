/* Valid calls of moe_attention, and of the delta net's ops. */
#include "fuzz/trial.h"

DEFINE_OP(attention_op, moe_attention);
DEFINE_OP(conv_op, moe_causal_conv);
DEFINE_OP(rule_op, moe_delta_rule);

/* The last axis of `shape` is the length of a row. */
static void put_cache(trial *t, bool tiled, const int64_t *shape, moe_tensor *cache,
                      moe_tensor *scale, moe_format *format) {
    const int kind = pick(0, shape[3] % 32 == 0 && !tiled ? 3 : 2);
    if (kind == 3) {
        *format = pick_flag() ? MOE_FORMAT_Q8_0 : MOE_FORMAT_Q4_0;
        const int64_t bytes = shape[3] / 32 * (*format == MOE_FORMAT_Q8_0 ? 34 : 18);
        /* No byte makes a large scale. */
        put(t, cache, READ, integers(TENSOR(MOE_U8, shape[0], shape[1], shape[2], bytes), 0, 0x28));
    } else {
        const moe_dtype dtype = kind == 2 ? MOE_F8_E4M3 : random_float_dtype();
        put(t, cache, READ,
            gaussian((tiled ? new_tensor : new_strided_tensor)(dtype, 4, shape), 1));
    }
    put(t, scale, READ, kind == 2 ? uniform(STRIDED(MOE_F32, shape[3]), 1, 2) : ABSENT);
    add_integer(t, format);
}

void draw_attention(trial *t) {
    moe_attention_args *a = begin_trial(t, &attention_op, sizeof *a);
    a->cache_mode = (moe_cache_mode)pick(0, MOE_CACHE_PAGED_NZ);
    const bool paged = a->cache_mode != MOE_CACHE_CONTIGUOUS;
    const bool tiled = a->cache_mode == MOE_CACHE_PAGED_NZ;
    const int64_t batch = pick(1, 2), heads = pick(1, 2), group = pick(1, 9),
                  steps = pick_length(4);
    const int64_t rows = pick_length(70), pages = paged ? pick_length(4) : 1, room = rows * pages;
    const int64_t key = tiled || pick_flag() ? 32 : pick(1, 9);
    const int64_t value = tiled || pick_flag() ? 32 : pick(1, 9);
    int64_t shape[] = {2, paged ? rows : heads, paged ? heads : rows, key};
    put_cache(t, tiled, shape, &a->k, &a->k_scale, &a->k_format);
    shape[3] = value;
    put_cache(t, tiled, shape, &a->v, &a->v_scale, &a->v_format);
    a->latent = pick_flag();
    a->causal = pick_flag();
    a->window = a->causal ? pick(0, 80) : 0;
    a->softcap = (float)pick(0, 2);
    a->precision = (moe_precision)pick(0, 1);
    const int64_t tokens = batch * steps;
    put(t, &a->q, READ, GAUSSIAN_TENSOR(tokens, heads * group, key + (a->latent ? value : 0)));
    put(t, &a->mask, READ, PERHAPS(GAUSSIAN_TENSOR(tokens, room)));
    put(t, &a->sinks, READ, PERHAPS(gaussian(STRIDED(MOE_F32, heads * group), 1)));
    put(t, &a->token_counts, READ, integers(INDEX_TENSOR(batch), steps, steps));
    put(t, &a->key_counts, READ, PERHAPS(integers(INDEX_TENSOR(batch), 0, room)));
    put(t, &a->page_table, READ, paged ? integers(INDEX_TENSOR(batch, pages), -1, 1) : ABSENT);
    put(t, &a->out, COMPUTED, FLOAT_TENSOR(tokens, heads * group, value));
    add_integer(t, &a->cache_mode);
    add_integer(t, &a->precision);
    add_integer(t, &a->window);
    add_float(t, &a->scale);
    add_float(t, &a->softcap);
    t->bound = a->precision == MOE_PRECISION_EXACT ? 1e-5 : 5e-3;
}

void draw_causal_conv(trial *t) {
    moe_causal_conv_args *a = begin_trial(t, &conv_op, sizeof *a);
    const int64_t batch = pick_length(2), steps = pick_length(6), channels = pick_length(40);
    const int64_t width = pick(1, MOE_MAX_CONV_WIDTH);
    a->silu = pick_flag();
    put(t, &a->x, READ, GAUSSIAN_TENSOR(batch, steps, channels));
    put(t, &a->weight, READ, GAUSSIAN_TENSOR(channels, width));
    put(t, &a->state, READ, PERHAPS(GAUSSIAN_TENSOR(batch, channels, width - 1)));
    put(t, &a->out, COMPUTED, FLOAT_TENSOR(batch, steps, channels));
    put(t, &a->state_out, COMPUTED, PERHAPS(FLOAT_TENSOR(batch, channels, width - 1)));
    t->bound = 1e-5;
}

void draw_delta_rule(trial *t) {
    moe_delta_rule_args *a = begin_trial(t, &rule_op, sizeof *a);
    const int64_t batch = pick_length(2), steps = pick_length(4), key_heads = pick(1, 2);
    const int64_t heads = key_heads * pick_length(2), columns = pick(1, 33), rows = pick_length(20);
    const int64_t gate[] = {batch, steps, heads, columns};
    a->tiled_heads = pick_flag();
    put(t, &a->q, READ, GAUSSIAN_TENSOR(batch, steps, key_heads, columns));
    put(t, &a->k, READ, gaussian(FLOAT_TENSOR(batch, steps, key_heads, columns), 0.2));
    put(t, &a->v, READ, GAUSSIAN_TENSOR(batch, steps, heads, rows));
    put(t, &a->gate, READ, uniform(new_strided_tensor(MOE_F32, pick(3, 4), gate), -1, 0));
    put(t, &a->beta, READ, uniform(FLOAT_TENSOR(batch, steps, heads), 0, 1));
    put(t, &a->state, READ, PERHAPS(gaussian(STRIDED(MOE_F32, batch, heads, rows, columns), 1)));
    put(t, &a->out, COMPUTED, FLOAT_TENSOR(batch, steps, heads, rows));
    put(t, &a->state_out, COMPUTED, PERHAPS(STRIDED(MOE_F32, batch, heads, rows, columns)));
    add_float(t, &a->scale);
    t->bound = 1e-5;
}
