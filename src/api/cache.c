#include "api/cache.h"

#include "plans/kv.h"

static bool broadcast(moe_call *call, const char *name, const moe_tensor *t, int64_t heads,
                      int64_t length, moe_tensor *view) {
    if (!moe_present(t))
        return true;
    if (!moe_check_input(call, name, t, MOE_ONLY(MOE_F32)))
        return false;
    bool single = moe_element_count(t) == 1;
    bool per_column = t->ndim > 0 && t->shape[t->ndim - 1] == length && moe_is_vector(t) &&
                      moe_element_count(t) == length;
    bool per_head = t->ndim == 2 && t->shape[0] == heads && t->shape[1] == length;
    if (!single && !per_column && !per_head)
        return MOE_FAIL(call, MOE_ERR_SHAPE,
                        "%s has shape %s, but must be [1], [%" PRId64 "] or [%" PRId64 ", %" PRId64
                        "]",
                        name, moe_shape_text(t).chars, length, heads, length);
    *view = (moe_tensor){t->data,
                         MOE_F32,
                         2,
                         {heads, length},
                         {per_head ? t->strides[0] : 0, single ? 0 : t->strides[t->ndim - 1]}};
    return true;
}

bool moe_check_cache_factors(moe_call *call, const moe_cache_fields *f, int64_t heads,
                             int64_t length, moe_tensor *scale, moe_tensor *offset) {
    const moe_dtype dtype = f->cache->dtype;
    *scale = *offset = (moe_tensor){0};
    if (dtype == MOE_U8 || moe_element_size(dtype) != 1) {
        const char *reason = dtype == MOE_NONE ? "its cache is absent"
                             : dtype == MOE_U8 ? "its cache is in blocks"
                                               : "its cache is not 8-bit";
        return moe_check_absent(call, f->scale_name, f->scale, reason) &&
               moe_check_absent(call, f->offset_name, f->offset, reason);
    }
    if (!moe_present(f->scale))
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "%s is required, because %s is %s", f->scale_name,
                        f->cache_name, moe_dtype_name(dtype));
    return broadcast(call, f->scale_name, f->scale, heads, length, scale) &&
           broadcast(call, f->offset_name, f->offset, heads, length, offset);
}

bool moe_check_cache_tiles(moe_call *call, const char *name, const moe_tensor *cache) {
    int64_t tile = MOE_KV_TILE_BYTES / moe_element_size(cache->dtype);
    if (!moe_is_row_major(cache))
        return MOE_FAIL(call, MOE_ERR_SHAPE,
                        "%s has shape %s and strides %s, but an NZ cache must be contiguous", name,
                        moe_shape_text(cache).chars, moe_list_text(4, cache->strides).chars);
    return cache->shape[3] % tile == 0 ||
           MOE_FAIL(call, MOE_ERR_SHAPE,
                    "%s has rows of %" PRId64
                    ", but an NZ cache of %s needs a multiple of %" PRId64,
                    name, cache->shape[3], moe_dtype_name(cache->dtype), tile);
}
