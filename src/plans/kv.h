/* A checked call of kv_rmsnorm_rope_cache. */
#ifndef MOE_PLANS_KV_H
#define MOE_PLANS_KV_H

#include <moeops/kv_cache.h>

#include "core/tensor.h"

/* The NZ modes cut a row into tiles of this size. */
#define MOE_KV_TILE_BYTES 32

/* Where the K rows go, or the V rows. */
typedef struct moe_kv_side {
    int64_t length;
    const moe_tensor *cache, *out;
    moe_tensor scale, offset; /* absent, or broadcast to [B, N, S, length] */
} moe_kv_side;

typedef struct moe_kv_plan {
    const kv_rmsnorm_rope_cache_args *args;
    int64_t batch, heads, steps;      /* B, N, S */
    int64_t norm_length, rope_length; /* G, Dr */
    bool latent;                      /* the first form, in which kv holds V too */
    bool paged, by_block, tiled;      /* what the cache mode means */
    int64_t page_rows;                /* P; or L, as a sequence's part of a cache is its page */
    const int64_t *index;             /* flat and checked; NULL without caches */
    const int64_t *positions;         /* the same, or NULL */
    moe_tensor cos, sin; /* broadcast to [B, N, S, Dr]; with positions, [1, 1, rows, Dr/2] */
    moe_tensor gamma;    /* absent, or [G] */
    moe_kv_side k, v;
} moe_kv_plan;

#endif
