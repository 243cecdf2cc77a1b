/* One task of moe_attention: some rows of a sequence, against some of its keys.
 *
 * A sequence with few rows has too few for many threads, so its keys are dealt out to parts, a
 * chunk to each in turn. Each part has sums of its own, which are joined in order. The number of
 * parts follows the rows alone, so that no other work, and no hidden key at the end, changes a bit.
 */
#ifndef MOE_OPS_ATTENTION_TASK_H
#define MOE_OPS_ATTENTION_TASK_H

#include "ops/attention/cache.h"
#include "runtime/scratch.h"

#define MOE_CHUNK_KEYS ((int64_t)4 * MOE_KEY_TILE)

/* In all of a task's heads together. */
#define MOE_MOST_TASK_ROWS 512

typedef struct moe_attention_task {
    const moe_cache *cache;
    int64_t sequence;
    moe_range heads; /* of the cache */
    moe_range rows;  /* of each: row r is token r / group, and head r % group of the group */
    moe_range parts;
    int64_t part_count;
    /* With several parts: all the sequence's sums, by part, head and row. With one, the task writes
     * `out` itself. */
    char *sums;
    char *scratch;
} moe_attention_task;

static inline int64_t moe_sum_bytes(const moe_cache *cache) {
    return (int64_t)sizeof(moe_running_sum) +
           moe_sum_length(&cache->shape) * (int64_t)sizeof(float);
}

static inline int64_t moe_rows_per_head(const moe_cache *cache, int64_t sequence) {
    return cache->plan->sequences[sequence].tokens * cache->plan->group;
}

/* The shared sums, from that row on. */
moe_row_sums moe_shared_sums(const moe_attention_task *task, int64_t part, int64_t head,
                             int64_t row);

/* Padded, for `rows` of one head. */
void moe_load_queries(const moe_attention_task *task, int64_t head, moe_range rows, float *to,
                      int64_t stride);

/* Joins the parts of a row, which lie `parts.stride` apart, and writes its result. */
void moe_finish_row(const moe_attention_task *task, int64_t head, int64_t row, moe_row_sums parts);

/* Goes through the tiles of some parts that any of a task's tokens sees. */
typedef struct moe_tile_walk {
    const moe_attention_task *task;
    moe_range parts, tokens, keys;
    moe_tile_rows *tile, *ahead; /* `ahead` is NULL at the last */
    moe_tile_rows both[2];
    /* By token, from the task's first: what it sees, and whether its mask adds to a score. */
    moe_key_set seen[MOE_MOST_TASK_ROWS];
    bool adds[MOE_MOST_TASK_ROWS];
} moe_tile_walk;

void moe_begin_walk(moe_tile_walk *walk, const moe_attention_task *task, moe_range parts);

/* False after the last. The tile's rows are NULL for the keys that no token sees. */
bool moe_next_tile(moe_tile_walk *walk);

static inline int64_t moe_part_at(const moe_attention_task *task, int64_t key) {
    return key / MOE_CHUNK_KEYS % task->part_count;
}

/* A token's mask for the present tile. */
void moe_load_mask(const moe_tile_walk *walk, int64_t token, float mask[MOE_KEY_TILE]);

/* The two kinds of task, and the scratch that each takes for so many rows in all. */
int64_t moe_few_rows_bytes(const moe_cache *cache, int64_t rows);
void moe_attend_few_rows(const moe_attention_task *task);
int64_t moe_many_rows_bytes(const moe_cache *cache, int64_t rows);
void moe_attend_many_rows(const moe_attention_task *task);

#endif
