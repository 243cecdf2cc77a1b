/* Valid calls of kv_rmsnorm_rope_cache. */
#include "fuzz/trial.h"

DEFINE_OP(kv_op, kv_rmsnorm_rope_cache);

typedef struct sizes {
    int64_t batch, heads, tokens, pages, page;
    moe_cache_mode mode;
} sizes;

static moe_tensor angles(sizes s, int64_t length) {
    int64_t shape[] = {s.batch, s.heads, s.tokens, length};
    for (int axis = 0; axis < 3; axis++)
        shape[axis] = one_in(2) ? 1 : shape[axis];
    int skipped = pick(0, 3);
    skipped -= skipped == 1 && s.batch == s.heads; /* which could mean either */
    return uniform(new_strided_tensor(random_float_dtype(), 4 - skipped, shape + skipped), -1, 1);
}

static moe_tensor factors(sizes s, int64_t d) {
    int form = pick(0, 2);
    return uniform(form == 2 ? STRIDED(MOE_F32, s.heads, d) : STRIDED(MOE_F32, form ? d : 1), 0.5,
                   100);
}

static void put_cache(trial *t, sizes s, int64_t d, moe_tensor *cache, moe_tensor *scale,
                      moe_tensor *offset, moe_tensor *out) {
    static const moe_dtype dtypes[] = {MOE_F32, MOE_F16,     MOE_BF16,
                                       MOE_I8,  MOE_F8_E4M3, MOE_F8_E5M2};
    moe_dtype dtype = PICK_FROM(dtypes);
    bool narrow = moe_dtype_size(dtype) == 1;
    if (s.mode == MOE_CACHE_CONTIGUOUS)
        *cache = STRIDED(dtype, s.batch + s.pages - 1, s.heads, s.page, d);
    else if (s.mode < MOE_CACHE_PAGED_NZ)
        *cache = STRIDED(dtype, s.pages, s.page, s.heads, d);
    else
        *cache = TENSOR(dtype, s.pages, s.page, s.heads, d);
    add_operand(t, cache, narrow ? ROUNDED : COMPUTED);
    put(t, scale, READ, narrow ? factors(s, d) : ABSENT);
    put(t, offset, READ, narrow ? PERHAPS(factors(s, d)) : ABSENT);
    put(t, out, COMPUTED, PERHAPS(FLOAT_TENSOR(s.batch, s.heads, s.tokens, d)));
}

static moe_tensor places(sizes s) {
    if (s.mode == MOE_CACHE_CONTIGUOUS)
        return random_ids(INDEX_TENSOR(s.batch, s.tokens), s.page);
    bool blocks = s.mode == MOE_CACHE_PAGED_BLOCK || s.mode == MOE_CACHE_PAGED_BLOCK_NZ;
    int64_t count = s.batch * moe_ceil_div(s.tokens, blocks ? s.page : 1);
    return random_ids(INDEX_TENSOR(count), s.pages * s.page);
}

void draw_kv(trial *t) {
    kv_rmsnorm_rope_cache_args *a = begin_trial(t, &kv_op, sizeof *a);
    a->cache_mode = (moe_cache_mode)pick(0, MOE_CACHE_PAGED_BLOCK_NZ);
    a->rope_style = (moe_rope_style)pick(0, MOE_ROPE_PAIRS);
    a->epsilon = 1e-5F;
    sizes s = {pick_length(3), pick_length(3), pick_length(7),
               pick(1, 3),     pick(1, 5),     a->cache_mode};
    int64_t unit = s.mode >= MOE_CACHE_PAGED_NZ ? 32 : 1;
    int64_t normed = moe_round_up(pick(1, 100), unit);
    int64_t rotated = moe_round_up(2 * pick_length(40), unit);
    int64_t dk = rotated, dv = normed, length = normed + rotated;
    bool with_v = pick_flag();
    if (with_v) {
        normed = dk = length;
        dv = moe_round_up(pick_length(70), unit);
    }
    put(t, &a->kv, READ, GAUSSIAN_TENSOR(s.batch, s.heads, s.tokens, length));
    put(t, &a->v, READ, with_v ? GAUSSIAN_TENSOR(s.batch, s.heads, s.tokens, dv) : ABSENT);
    put(t, &a->gamma, READ, PERHAPS(GAUSSIAN_TENSOR(normed)));
    bool by_position = pick_flag() || with_v; /* whose other tables hold each angle twice */
    put(t, &a->positions, READ,
        by_position ? integers(INDEX_TENSOR(s.batch, s.tokens), 0, 2) : ABSENT);
    put(t, &a->cos, READ, by_position ? GAUSSIAN_TENSOR(3, rotated / 2) : angles(s, rotated));
    put(t, &a->sin, READ, by_position ? GAUSSIAN_TENSOR(3, rotated / 2) : angles(s, rotated));
    put(t, &a->index, READ, places(s));
    put_cache(t, s, dk, &a->k_cache, &a->k_scale, &a->k_offset, &a->k_out);
    put_cache(t, s, dv, &a->v_cache, &a->v_scale, &a->v_offset, &a->v_out);
    add_integer(t, &a->cache_mode);
    add_integer(t, &a->rope_style);
    add_float(t, &a->epsilon);
    t->bound = 1e-5;
}
