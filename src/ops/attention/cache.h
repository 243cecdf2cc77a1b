/* Where a tile's keys lie, and their rows as the kernels read them. */
#ifndef MOE_OPS_ATTENTION_CACHE_H
#define MOE_OPS_ATTENTION_CACHE_H

#include "kernels/kernels.h"
#include "plans/attention.h"

/* k or v. Strides are in bytes. */
typedef struct moe_cache_reader {
    const char *data;
    moe_cache_type type;
    int64_t length, row_bytes;
    int64_t page_stride, row_stride, head_stride;
    int64_t run_bytes, run_stride;  /* a row is made of contiguous runs */
    const float *offsets, *factors; /* [Hkv][length], for I8 and fp8 */
    bool in_place;                  /* attend_few can read it as it lies */
} moe_cache_reader;

typedef struct moe_cache {
    const moe_kernels *kernels;
    const moe_attention_plan *plan;
    moe_head_shape shape;
    moe_cache_reader k, v;
} moe_cache;

/* False if it cannot get its scratch. */
struct moe_call;
bool moe_cache_init(moe_cache *cache, struct moe_call *call, const moe_attention_plan *plan);

/* The rows of the first head. They are NULL for a key that has no page, or is past the end. */
typedef struct moe_tile_rows {
    int64_t first;
    moe_key_set present;
    const char *keys[MOE_KEY_TILE], *values[MOE_KEY_TILE];
} moe_tile_rows;

void moe_locate_tile(const moe_cache *cache, int64_t sequence, int64_t first, moe_tile_rows *tile);

/* Makes the rows NULL that are not in the set. */
void moe_keep_rows(moe_tile_rows *tile, moe_key_set kept);

static inline moe_cache_rows moe_head_rows(const moe_cache_reader *r, const char *const *starts,
                                           int64_t count, int64_t head) {
    return (moe_cache_rows){r->type, starts, count, head * r->head_stride, r->length};
}

/* One head's share of what those heads read. `tile` may be NULL. Rows that are not contiguous are
 * left to the hardware. */
void moe_rows_to_prefetch(const moe_cache *cache, const moe_tile_rows *tile, moe_range heads,
                          int64_t head, moe_rows_ahead *keys, moe_rows_ahead *values);

/* To padded rows of f32, which lie moe_tile_stride apart. */
void moe_widen_keys(const moe_cache *cache, const moe_tile_rows *tile, int64_t head, float *to);
void moe_widen_values(const moe_cache *cache, const moe_tile_rows *tile, int64_t head, float *to);

#endif
