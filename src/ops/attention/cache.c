#include "ops/attention/cache.h"

#include "core/call.h"
#include "ops/tensor/floats.h"
#include "plans/kv.h"

static moe_cache_type type_of(const moe_cache_side *side) {
    static const moe_cache_type types[MOE_DTYPE_COUNT] = {
        [MOE_F32] = MOE_CACHE_F32, [MOE_F16] = MOE_CACHE_F16,      [MOE_BF16] = MOE_CACHE_BF16,
        [MOE_I8] = MOE_CACHE_I8,   [MOE_F8_E4M3] = MOE_CACHE_E4M3, [MOE_F8_E5M2] = MOE_CACHE_E5M2};
    if (side->format == MOE_FORMAT_DENSE)
        return types[side->rows.dtype];
    return side->format == MOE_FORMAT_Q8_0 ? MOE_CACHE_Q8_0 : MOE_CACHE_Q4_0;
}

static bool read_factors(moe_call *call, const moe_cache_side *side, moe_cache_reader *r) {
    const int64_t count = moe_element_count(&side->scale);
    float *factors = moe_scratch(call, count, 2 * sizeof(float));
    if (!factors)
        return false;
    r->factors = factors;
    r->offsets = memset(factors + count, 0, (size_t)count * sizeof(float));
    moe_load_floats(call->ctx->kernels, &side->scale, 0, count, factors);
    for (int64_t i = 0; i < count; i++)
        factors[i] = 1 / factors[i];
    if (moe_present(&side->offset))
        moe_load_floats(call->ctx->kernels, &side->offset, 0, count, factors + count);
    return true;
}

static bool init_reader(moe_call *call, const moe_attention_plan *plan, const moe_cache_side *side,
                        moe_cache_reader *r) {
    const int64_t size = moe_element_size(side->rows.dtype), *shape = side->rows.shape;
    const int64_t bytes = shape[3] * size;
    int64_t strides[4]; /* An axis that is never stepped along may have any. */
    for (int axis = 0; axis < 4; axis++)
        strides[axis] = shape[axis] > 1 ? side->rows.strides[axis] * size : size;
    *r = (moe_cache_reader){side->rows.data,
                            type_of(side),
                            side->length,
                            bytes,
                            strides[0],
                            strides[1],
                            strides[2],
                            .run_bytes = strides[3] == size ? bytes : size,
                            .run_stride = strides[3]};
    if (plan->tiled) {
        r->row_stride = r->run_bytes = MOE_KV_TILE_BYTES;
        r->run_stride = shape[1] * MOE_KV_TILE_BYTES;
        r->head_stride = shape[1] * bytes;
    }
    r->in_place = r->run_bytes == bytes && r->type < MOE_CACHE_I8 && r->length % MOE_HEAD_UNIT == 0;
    return !moe_present(&side->scale) || read_factors(call, side, r);
}

bool moe_cache_init(moe_cache *cache, moe_call *call, const moe_attention_plan *plan) {
    const moe_attention_args *args = plan->args;
    cache->kernels = call->ctx->kernels;
    cache->plan = plan;
    cache->shape = (moe_head_shape){moe_round_up(args->q.shape[2], MOE_HEAD_UNIT),
                                    moe_round_up(plan->v.length, MOE_HEAD_UNIT), (float)plan->scale,
                                    args->softcap, args->precision == MOE_PRECISION_EXACT};
    if (!init_reader(call, plan, &plan->k, &cache->k) ||
        !init_reader(call, plan, &plan->v, &cache->v))
        return false;
    cache->k.in_place &= !args->latent;
    return true;
}

void moe_locate_tile(const moe_cache *cache, int64_t sequence, int64_t first, moe_tile_rows *tile) {
    const moe_sequence *s = &cache->plan->sequences[sequence];
    const moe_cache_reader k = cache->k, v = cache->v;
    const int64_t page_rows = cache->plan->k.rows.shape[1];
    const int64_t count = moe_min(MOE_KEY_TILE, s->keys - first);
    moe_key_set present = 0;
    for (int64_t j = 0, entry = first / page_rows, row = first % page_rows; j < count; entry++) {
        const int64_t page = s->pages ? s->pages[entry] : sequence;
        for (; row < page_rows && j < count; row++, j++) {
            if (page < 0)
                continue;
            tile->keys[j] = k.data + page * k.page_stride + row * k.row_stride;
            tile->values[j] = v.data + page * v.page_stride + row * v.row_stride;
            present |= (moe_key_set)1 << j;
        }
        row = 0;
    }
    tile->first = first;
    moe_keep_rows(tile, present);
}

void moe_keep_rows(moe_tile_rows *tile, moe_key_set kept) {
    tile->present = kept;
    for (moe_key_set others = ~kept; others; others &= others - 1)
        tile->keys[__builtin_ctzll(others)] = tile->values[__builtin_ctzll(others)] = NULL;
}

static moe_rows_ahead rows_ahead(const moe_cache_reader *r, const char *const *starts,
                                 int64_t count, moe_range heads, int64_t head) {
    if (r->run_bytes != r->row_bytes)
        return (moe_rows_ahead){0};
    moe_rows_ahead ahead = {starts, count, head * r->head_stride, r->row_bytes};
    /* Memory is fastest in order. So if the heads lie side by side, each takes some whole keys. */
    if (r->head_stride == r->row_bytes) {
        const moe_range keys = moe_split(count, heads.end - heads.begin, head - heads.begin);
        ahead =
            (moe_rows_ahead){starts + keys.begin, keys.end - keys.begin, heads.begin * r->row_bytes,
                             (heads.end - heads.begin) * r->row_bytes};
    }
    return ahead;
}

void moe_rows_to_prefetch(const moe_cache *cache, const moe_tile_rows *tile, moe_range heads,
                          int64_t head, moe_rows_ahead *keys, moe_rows_ahead *values) {
    *keys = *values = (moe_rows_ahead){0};
    if (!tile || !tile->present)
        return;
    const int64_t count = MOE_KEY_TILE - __builtin_clzll(tile->present);
    *keys = rows_ahead(&cache->k, tile->keys, count, heads, head);
    if (cache->v.data != cache->k.data)
        *values = rows_ahead(&cache->v, tile->values, count, heads, head);
}

static void gather_row(const moe_cache_reader *r, const char *row, char *to) {
    if (r->run_bytes != MOE_KV_TILE_BYTES) {
        moe_copy_strided(to, 1, row, r->run_stride / r->run_bytes, r->row_bytes / r->run_bytes,
                         r->run_bytes);
        return;
    }
    for (int64_t run = 0; run < r->row_bytes / MOE_KV_TILE_BYTES; run++)
        memcpy(to + run * MOE_KV_TILE_BYTES, row + run * r->run_stride, MOE_KV_TILE_BYTES);
}

static void widen(const moe_cache *cache, const moe_cache_reader *r, const char *const *starts,
                  int64_t head, float *to, int64_t stride) {
    const float *offsets = r->factors ? r->offsets + head * r->length : NULL;
    const float *factors = r->factors ? r->factors + head * r->length : NULL;
    const moe_cache_rows rows = moe_head_rows(r, starts, MOE_KEY_TILE, head);
    if (r->run_bytes == r->row_bytes) {
        cache->kernels->attention.widen(to, stride, &rows, offsets, factors);
        return;
    }
    for (int64_t j = 0; j < MOE_KEY_TILE; j++) {
        union {
            float wide[MOE_MAX_HEAD_SIZE];
            uint16_t narrow[MOE_MAX_HEAD_SIZE];
        } gathered;
        const char *start = starts[j] ? (const char *)&gathered : NULL;
        if (start)
            gather_row(r, starts[j] + rows.offset, (char *)&gathered);
        const moe_cache_rows one = moe_head_rows(r, &start, 1, 0);
        cache->kernels->attention.widen(to + j * stride, stride, &one, offsets, factors);
    }
}

static void pad(float *rows, int64_t length, int64_t size) {
    for (int64_t j = 0; length < size && j < MOE_KEY_TILE; j++)
        memset(rows + j * moe_tile_stride(size) + length, 0,
               (size_t)(size - length) * sizeof *rows);
}

void moe_widen_keys(const moe_cache *cache, const moe_tile_rows *tile, int64_t head, float *to) {
    const int64_t size = cache->shape.key_size;
    const int64_t latent = cache->plan->args->latent ? cache->v.length : 0;
    if (latent > 0)
        widen(cache, &cache->v, tile->values, head, to, moe_tile_stride(size));
    widen(cache, &cache->k, tile->keys, head, to + latent, moe_tile_stride(size));
    pad(to, latent + cache->k.length, size);
}

void moe_widen_values(const moe_cache *cache, const moe_tile_rows *tile, int64_t head, float *to) {
    widen(cache, &cache->v, tile->values, head, to, moe_tile_stride(cache->shape.value_size));
    pad(to, cache->v.length, cache->shape.value_size);
}
