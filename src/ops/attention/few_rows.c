/* A task of few rows takes each tile for all its heads in turn, so the cache is read from front to
 * back. Each token gets a list of just the keys that it sees. */
#include "ops/attention/task.h"

typedef struct layout {
    int64_t queries, sums, keys, values, bytes;
} layout;

static layout lay_out(const moe_cache *cache, int64_t rows) {
    const moe_head_shape *shape = &cache->shape;
    const int64_t tile = MOE_KEY_TILE * sizeof(float);
    layout l = {0};
    l.queries = moe_reserve(&l.bytes, (rows + 1) * MOE_QUERY_STRIDE, sizeof(float));
    l.sums = moe_reserve(&l.bytes, rows, moe_sum_bytes(cache));
    l.keys = moe_reserve(&l.bytes, cache->k.in_place ? 0 : moe_tile_stride(shape->key_size), tile);
    l.values =
        moe_reserve(&l.bytes, cache->v.in_place ? 0 : moe_tile_stride(shape->value_size), tile);
    return l;
}

int64_t moe_few_rows_bytes(const moe_cache *cache, int64_t rows) {
    return lay_out(cache, rows).bytes;
}

typedef struct worker {
    const moe_attention_task *task;
    int64_t rows; /* of each head */
    layout layout;
    /* For a side that is not read in place: its rows of f32. */
    const char *wide_keys[MOE_KEY_TILE], *wide_values[MOE_KEY_TILE];
    moe_tile_walk walk;
} worker;

static float *floats_at(const worker *w, int64_t offset) {
    return (float *)(w->task->scratch + offset);
}

/* Its number among the task's rows. */
static int64_t index_of(const worker *w, int64_t head, int64_t row) {
    return (head - w->task->heads.begin) * w->rows + row - w->task->rows.begin;
}

static float *queries_of(const worker *w, int64_t head, int64_t row) {
    return floats_at(w, w->layout.queries) + index_of(w, head, row) * MOE_QUERY_STRIDE;
}

static moe_row_sums sums_of(const worker *w, int64_t part, int64_t head, int64_t row) {
    const int64_t bytes = moe_sum_bytes(w->task->cache);
    if (w->task->part_count > 1)
        return moe_shared_sums(w->task, part, head, row);
    return (moe_row_sums){w->task->scratch + w->layout.sums + index_of(w, head, row) * bytes,
                          bytes};
}

/* Leaves the job with only the keys that are seen, in the three lists. */
static void pick_keys(moe_few_job *job, moe_key_set seen, const char **keys, const char **values,
                      float *bias) {
    job->keys.count = job->values.count = MOE_KEY_TILE - __builtin_clzll(seen);
    if (seen == moe_first_keys(job->keys.count))
        return;
    int64_t count = 0;
    for (; seen; seen &= seen - 1, count++) {
        const int j = __builtin_ctzll(seen);
        keys[count] = job->keys.starts[j];
        values[count] = job->values.starts[j];
        if (job->bias)
            bias[count] = bias[j];
    }
    job->keys.starts = keys;
    job->values.starts = values;
    job->keys.count = job->values.count = count;
}

static void attend_head(const worker *w, int64_t head) {
    const moe_attention_task *task = w->task;
    const moe_cache *cache = task->cache;
    const moe_tile_walk *walk = &w->walk;
    const int64_t group = cache->plan->group, part = moe_part_at(task, walk->tile->first);
    moe_few_job all = {&cache->shape, .keys = moe_head_rows(&cache->k, walk->tile->keys, 0, head),
                       .values = moe_head_rows(&cache->v, walk->tile->values, 0, head)};
    if (!cache->k.in_place) {
        moe_widen_keys(cache, walk->tile, head, floats_at(w, w->layout.keys));
        all.keys = (moe_cache_rows){MOE_CACHE_F32, w->wide_keys, .length = cache->shape.key_size};
    }
    if (!cache->v.in_place) {
        moe_widen_values(cache, walk->tile, head, floats_at(w, w->layout.values));
        all.values =
            (moe_cache_rows){MOE_CACHE_F32, w->wide_values, .length = cache->shape.value_size};
    }
    moe_rows_to_prefetch(cache, walk->ahead, task->heads, head, &all.keys_ahead, &all.values_ahead);
    for (int64_t i = 0, token = walk->tokens.begin; token < walk->tokens.end; i++, token++) {
        if (!walk->seen[i])
            continue;
        const int64_t row = moe_max(token * group, task->rows.begin);
        const char *keys[MOE_KEY_TILE], *values[MOE_KEY_TILE];
        float bias[MOE_KEY_TILE];
        moe_few_job job = all;
        job.queries = queries_of(w, head, row);
        job.rows = moe_min((token + 1) * group, task->rows.end) - row;
        job.sums = sums_of(w, part, head, row);
        if (walk->adds[i]) {
            moe_load_mask(walk, token, bias);
            job.bias = bias;
        }
        pick_keys(&job, walk->seen[i], keys, values, bias);
        cache->kernels->attention.attend_few(&job);
        all.keys_ahead.count = all.values_ahead.count = 0;
    }
}

static void list_rows(const float *rows, int64_t size, const char **starts) {
    for (int64_t j = 0; j < MOE_KEY_TILE; j++)
        starts[j] = (const char *)(rows + j * moe_tile_stride(size));
}

void moe_attend_few_rows(const moe_attention_task *task) {
    const moe_cache *cache = task->cache;
    const moe_range heads = task->heads, rows = task->rows;
    worker w;
    w.task = task;
    w.rows = rows.end - rows.begin;
    w.layout = lay_out(cache, w.rows * (heads.end - heads.begin));
    if (!cache->k.in_place)
        list_rows(floats_at(&w, w.layout.keys), cache->shape.key_size, w.wide_keys);
    if (!cache->v.in_place)
        list_rows(floats_at(&w, w.layout.values), cache->shape.value_size, w.wide_values);
    for (int64_t head = heads.begin; head < heads.end; head++) {
        moe_load_queries(task, head, rows, queries_of(&w, head, rows.begin), MOE_QUERY_STRIDE);
        for (int64_t part = task->parts.begin; part < task->parts.end; part++)
            for (int64_t r = 0; r < w.rows; r++)
                moe_sum_of(sums_of(&w, part, head, rows.begin), r)->total = 0;
    }
    memset(queries_of(&w, heads.end, rows.begin), 0, (size_t)cache->shape.key_size * sizeof(float));
    for (moe_begin_walk(&w.walk, task, task->parts); moe_next_tile(&w.walk);)
        for (int64_t head = heads.begin; head < heads.end; head++)
            attend_head(&w, head);
    for (int64_t head = heads.begin; task->part_count == 1 && head < heads.end; head++)
        for (int64_t row = rows.begin; row < rows.end; row++)
            moe_finish_row(task, head, row, sums_of(&w, 0, head, row));
}
