/* The steps of moe_attention. Keys come a tile at a time, and each query keeps a running softmax.
 *
 * A row is one head of one token. The rows that read one head of the cache are multiplied together:
 * a few with the channels in the lanes, and many with the rows in the lanes. */
#ifndef MOE_KERNELS_ATTENTION_H
#define MOE_KERNELS_ATTENTION_H

#include <float.h>
#include <moeops/attention.h>

#include "core/dtype.h"

#define MOE_KEY_TILE 64

/* Rows of f32 are padded with zeros to a multiple of this, which is also ggml's block. */
#define MOE_HEAD_UNIT 32

#define MOE_MOST_BLOCK_ROWS 64

/* Between the queries of a few rows. A constant saves a register for each, and this one spreads
 * them over the cache. */
#define MOE_QUERY_STRIDE (MOE_MAX_HEAD_SIZE + 144)

/* A bit for each key of a tile. */
typedef uint64_t moe_key_set;

static inline moe_key_set moe_first_keys(int64_t count) {
    return count <= 0 ? 0 : count < MOE_KEY_TILE ? ((moe_key_set)1 << count) - 1 : UINT64_MAX;
}

typedef enum moe_cache_type {
    MOE_CACHE_F32,
    MOE_CACHE_F16,
    MOE_CACHE_BF16,
    MOE_CACHE_Q8_0,
    MOE_CACHE_Q4_0,
    /* These have a scale and an offset for each channel, and only `widen` reads them. */
    MOE_CACHE_I8,
    MOE_CACHE_E4M3,
    MOE_CACHE_E5M2,
} moe_cache_type;

/* Contiguous rows of `length` channels, each `offset` bytes past its entry in `starts`. */
typedef struct moe_cache_rows {
    moe_cache_type type;
    const char *const *starts;
    int64_t count, offset, length;
} moe_cache_rows;

/* Rows of so many bytes, for a kernel to prefetch as it works. */
typedef struct moe_rows_ahead {
    const char *const *starts;
    int64_t count, offset, bytes;
} moe_rows_ahead;

/* What a row has gathered. A key's weight is e^(score - top), and `total` is the sum of those.
 * While that is 0, the rest means nothing. */
typedef struct moe_running_sum {
    float top;
    double total;
    _Alignas(MOE_CACHE_LINE) float values[]; /* weighted: moe_sum_length of them */
} moe_running_sum;

typedef struct moe_row_sums {
    char *first;
    int64_t stride;
} moe_row_sums;

static inline moe_running_sum *moe_sum_of(moe_row_sums sums, int64_t row) {
    return (moe_running_sum *)(sums.first + row * sums.stride);
}

typedef struct moe_head_shape {
    int64_t key_size, value_size; /* padded */
    float scale, softcap;
    bool exact;
} moe_head_shape;

/* Once a sum holds a heavy key, rounding would drop each later tile. So exact sums are compensated:
 * after the values comes what each has lost so far. */
static inline int64_t moe_sum_length(const moe_head_shape *shape) {
    return shape->value_size * (shape->exact ? 2 : 1);
}

/* Rows of one token, and from 1 to MOE_KEY_TILE keys that it sees. */
typedef struct moe_few_job {
    const moe_head_shape *shape;
    const float *queries; /* [rows + 1][MOE_QUERY_STRIDE]; the last may hold anything */
    int64_t rows;
    moe_row_sums sums;
    moe_cache_rows keys, values; /* whose lengths are the shape's */
    const float *bias;           /* optional: [MOE_KEY_TILE], added to the scores */
    moe_rows_ahead keys_ahead, values_ahead;
} moe_few_job;

/* A tile in f32, with zeros for the keys that no row sees. Rows lie moe_tile_stride apart. */
typedef struct moe_key_tile {
    float *keys, *values;
    /* Set by encode_tile, for int16: half as many words as those, and what one step stands for. */
    int32_t *key_pairs, *value_pairs;
    float key_norms[MOE_KEY_TILE], value_peaks[MOE_KEY_TILE];
} moe_key_tile;

/* An odd number of cache lines, which spreads a column over the cache. */
static inline int64_t moe_tile_stride(int64_t words) {
    return words | MOE_CACHE_LINE / 4;
}

/* Up to block_rows rows. Each array has a word for each of block_rows, along its last axis. */
typedef struct moe_query_block {
    int64_t rows;
    bool started;    /* It has seen a key. */
    float *queries;  /* [key_size][] */
    int32_t *pairs;  /* [key_size / 2][], in int16 */
    float *values;   /* [moe_sum_length][] */
    float most_norm; /* of the queries */
    _Alignas(MOE_CACHE_LINE) float norms[MOE_MOST_BLOCK_ROWS];
    float tops[MOE_MOST_BLOCK_ROWS], totals[MOE_MOST_BLOCK_ROWS], lost[MOE_MOST_BLOCK_ROWS];
} moe_query_block;

typedef struct moe_many_job {
    const moe_head_shape *shape;
    moe_key_tile *tile;
    moe_query_block *block;
    moe_key_set seen; /* by any of the block's rows; not empty */
    /* Unless all see the whole tile: [2][block_rows], the low and the high half of each row's set.
     */
    const uint32_t *row_sets;
    const float *bias; /* optional: [MOE_KEY_TILE][block_rows] */
    moe_rows_ahead keys_ahead, values_ahead;
} moe_many_job;

typedef struct moe_attention_kernels {
    /* Row i goes to to + i * stride, and is zeros if its start is NULL. The 8-bit types give
     * (stored - offsets) * factors. */
    void (*widen)(float *to, int64_t stride, const moe_cache_rows *rows, const float *offsets,
                  const float *factors);

    /* The keys of a tile whose mask is not -inf. Sets *adds if one of those is not 0. */
    moe_key_set (*find_seen)(const float *mask, bool *adds);

    void (*attend_few)(const moe_few_job *job);

    /* Optional, all together. Blocks are aligned to a cache line. */
    struct moe_block_kernels {
        int64_t block_rows;
        /* Takes [block_rows][key_size], with zeros past the block's rows. */
        void (*begin)(const moe_many_job *job, const float *queries);
        /* Once for each tile. A value that is not finite would spoil the rows that do not see it,
         * so it becomes zeros, and its key NaN. */
        void (*encode_tile)(const moe_many_job *job);
        void (*attend)(const moe_many_job *job);
        /* Leaves the block as it was after `begin`. */
        void (*end)(const moe_many_job *job, moe_row_sums sums);
    } many;
} moe_attention_kernels;

#endif
