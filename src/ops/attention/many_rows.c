/* A task of many rows has one head. It widens each tile once, and runs its blocks of rows over it.
 * Blocks begin at fixed rows of the sequence, so what each decides is the same in any task. */
#include "ops/attention/task.h"

typedef struct layout {
    int64_t keys, values, key_pairs, value_pairs;
    int64_t rows; /* a block's queries on their way in, its bias, or its sums on their way out */
    int64_t blocks, queries, pairs, sums, bytes;
} layout;

static layout lay_out(const moe_cache *cache, int64_t rows) {
    const int64_t keys = cache->shape.key_size, values = cache->shape.value_size;
    const int64_t block_rows = cache->kernels->attention.many.block_rows;
    const int64_t tile = MOE_KEY_TILE * sizeof(float), blocks = moe_ceil_div(rows, block_rows);
    const int64_t channel_size = blocks * block_rows * (int64_t)sizeof(float);
    layout l = {0};
    l.keys = moe_reserve(&l.bytes, moe_tile_stride(keys), tile);
    l.values = moe_reserve(&l.bytes, moe_tile_stride(values), tile);
    l.key_pairs = moe_reserve(&l.bytes, moe_tile_stride(keys / 2), tile);
    l.value_pairs = moe_reserve(&l.bytes, moe_tile_stride(values), tile / 2);
    l.rows = moe_reserve(&l.bytes, block_rows,
                         moe_max(moe_max(keys, MOE_KEY_TILE) * 4, moe_sum_bytes(cache)));
    l.blocks = moe_reserve(&l.bytes, blocks, sizeof(moe_query_block));
    l.queries = moe_reserve(&l.bytes, keys, channel_size);
    l.pairs = moe_reserve(&l.bytes, keys / 2, channel_size);
    l.sums = moe_reserve(&l.bytes, moe_sum_length(&cache->shape), channel_size);
    return l;
}

int64_t moe_many_rows_bytes(const moe_cache *cache, int64_t rows) {
    return lay_out(cache, rows).bytes;
}

typedef struct worker {
    const moe_attention_task *task;
    const struct moe_block_kernels *kernels;
    moe_many_job job;
    moe_query_block *blocks;
    int64_t block_count;
    float *rows;
    moe_tile_walk walk;
} worker;

static moe_range rows_of(const worker *w, int64_t block) {
    const int64_t each = w->kernels->block_rows;
    return moe_first_of(w->task->rows.begin + block * each, each, w->task->rows.end);
}

static void begin_blocks(worker *w, const layout *l) {
    const moe_head_shape *shape = w->job.shape;
    const int64_t each = w->kernels->block_rows;
    char *scratch = w->task->scratch;
    for (int64_t b = 0; b < w->block_count; b++) {
        const moe_range rows = rows_of(w, b);
        moe_query_block *block = w->job.block = &w->blocks[b];
        block->rows = rows.end - rows.begin;
        block->queries = (float *)(scratch + l->queries) + b * each * shape->key_size;
        block->pairs = (int32_t *)(scratch + l->pairs) + b * each * shape->key_size / 2;
        block->values = (float *)(scratch + l->sums) + b * each * moe_sum_length(shape);
        moe_load_queries(w->task, w->task->heads.begin, rows, w->rows, shape->key_size);
        memset(w->rows + block->rows * shape->key_size, 0,
               (size_t)((each - block->rows) * shape->key_size) * sizeof(float));
        w->kernels->begin(&w->job, w->rows);
    }
}

/* Spreads what each token sees over its rows. `bias` is NULL if no mask adds anything. */
static void spread_tokens(const worker *w, moe_range rows, uint32_t *sets, float *bias) {
    const int64_t each = w->kernels->block_rows, group = w->task->cache->plan->group;
    memset(sets, 0, 2 * (size_t)each * sizeof *sets);
    if (bias)
        memset(bias, 0, (size_t)each * MOE_KEY_TILE * sizeof *bias);
    for (int64_t token = rows.begin / group, r = 0; token * group < rows.end; token++) {
        const moe_key_set seen = w->walk.seen[token - w->walk.tokens.begin];
        float mask[MOE_KEY_TILE];
        if (bias)
            moe_load_mask(&w->walk, token, mask);
        for (; rows.begin + r < moe_min((token + 1) * group, rows.end); r++) {
            sets[r] = (uint32_t)seen;
            sets[each + r] = (uint32_t)(seen >> 32);
            for (int64_t j = 0; bias && j < MOE_KEY_TILE; j++)
                bias[j * each + r] = mask[j];
        }
    }
}

static void attend_block(worker *w, int64_t b) {
    const moe_range rows = rows_of(w, b);
    const int64_t group = w->task->cache->plan->group, first = w->walk.tokens.begin;
    moe_many_job *job = &w->job;
    moe_key_set any = 0, all = UINT64_MAX;
    bool adds = false;
    for (int64_t token = rows.begin / group; token * group < rows.end; token++) {
        any |= w->walk.seen[token - first];
        all &= w->walk.seen[token - first];
        adds |= w->walk.adds[token - first];
    }
    if (!any)
        return;
    uint32_t sets[2 * MOE_MOST_BLOCK_ROWS];
    const bool plain = all == UINT64_MAX && !adds;
    if (!plain)
        spread_tokens(w, rows, sets, adds ? w->rows : NULL);
    job->block = &w->blocks[b];
    job->seen = any;
    job->row_sets = plain ? NULL : sets;
    job->bias = adds ? w->rows : NULL;
    w->kernels->attend(job);
    job->row_sets = NULL;
    job->keys_ahead.count = job->values_ahead.count = 0;
}

static void end_blocks(worker *w, int64_t part) {
    const moe_attention_task *task = w->task;
    const int64_t head = task->heads.begin;
    for (int64_t b = 0; b < w->block_count; b++) {
        const moe_range rows = rows_of(w, b);
        moe_row_sums sums = task->part_count > 1
                                ? moe_shared_sums(task, part, head, rows.begin)
                                : (moe_row_sums){(char *)w->rows, moe_sum_bytes(task->cache)};
        w->job.block = &w->blocks[b];
        w->kernels->end(&w->job, sums);
        for (int64_t row = rows.begin; task->part_count == 1 && row < rows.end; row++) {
            moe_finish_row(task, head, row, sums);
            sums.first += sums.stride;
        }
    }
}

void moe_attend_many_rows(const moe_attention_task *task) {
    const moe_cache *cache = task->cache;
    const int64_t rows = task->rows.end - task->rows.begin, head = task->heads.begin;
    const layout l = lay_out(cache, rows);
    moe_key_tile tile = {(float *)(task->scratch + l.keys), (float *)(task->scratch + l.values),
                         (int32_t *)(task->scratch + l.key_pairs),
                         .value_pairs = (int32_t *)(task->scratch + l.value_pairs)};
    worker w;
    w.task = task;
    w.kernels = &cache->kernels->attention.many;
    w.job = (moe_many_job){&cache->shape, .tile = &tile};
    w.blocks = (moe_query_block *)(task->scratch + l.blocks);
    w.block_count = moe_ceil_div(rows, w.kernels->block_rows);
    w.rows = (float *)(task->scratch + l.rows);
    begin_blocks(&w, &l);
    for (int64_t part = task->parts.begin; part < task->parts.end; part++) {
        for (moe_begin_walk(&w.walk, task, (moe_range){part, part + 1}); moe_next_tile(&w.walk);) {
            moe_widen_keys(cache, w.walk.tile, head, tile.keys);
            moe_widen_values(cache, w.walk.tile, head, tile.values);
            w.kernels->encode_tile(&w.job);
            moe_rows_to_prefetch(cache, w.walk.ahead, task->heads, head, &w.job.keys_ahead,
                                 &w.job.values_ahead);
            for (int64_t b = 0; b < w.block_count; b++)
                attend_block(&w, b);
        }
        end_blocks(&w, part);
    }
}
