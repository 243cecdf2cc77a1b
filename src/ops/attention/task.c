#include "ops/attention/task.h"

#include "ops/tensor/floats.h"

moe_row_sums moe_shared_sums(const moe_attention_task *task, int64_t part, int64_t head,
                             int64_t row) {
    const int64_t rows = moe_rows_per_head(task->cache, task->sequence);
    const int64_t bytes = moe_sum_bytes(task->cache), heads = task->cache->plan->heads;
    return (moe_row_sums){task->sums + ((part * heads + head) * rows + row) * bytes, bytes};
}

/* Its position on the axes [T, Hq]. */
static int64_t place_of(const moe_attention_task *task, int64_t head, int64_t row) {
    const moe_attention_plan *plan = task->cache->plan;
    const int64_t token = plan->sequences[task->sequence].first_token + row / plan->group;
    return (token * plan->heads + head) * plan->group + row % plan->group;
}

void moe_load_queries(const moe_attention_task *task, int64_t head, moe_range rows, float *to,
                      int64_t stride) {
    const moe_tensor *q = &task->cache->plan->args->q;
    const int64_t size = q->shape[2], padded = task->cache->shape.key_size;
    for (int64_t row = rows.begin; row < rows.end; row++, to += stride) {
        moe_load_floats(task->cache->kernels, q, place_of(task, head, row) * size, size, to);
        memset(to + size, 0, (size_t)(padded - size) * sizeof *to);
    }
}

static float weight_under(float top, float score) {
    return score == top ? 1 : expf(score - top);
}

void moe_finish_row(const moe_attention_task *task, int64_t head, int64_t row, moe_row_sums parts) {
    const moe_kernels *kernels = task->cache->kernels;
    const moe_attention_args *args = task->cache->plan->args;
    const int64_t place = place_of(task, head, row), size = args->out.shape[2];
    const float sink =
        moe_present(&args->sinks)
            ? ((const float *)args->sinks.data)[place % args->q.shape[1] * args->sinks.strides[0]]
            : -INFINITY;
    float top = sink;
    for (int64_t p = 0; p < task->part_count; p++)
        if (moe_sum_of(parts, p)->total != 0 && moe_sum_of(parts, p)->top > top)
            top = moe_sum_of(parts, p)->top;
    float total = sink == -INFINITY ? 0 : weight_under(top, sink);
    for (int64_t p = 0; p < task->part_count; p++) {
        moe_running_sum *part = moe_sum_of(parts, p);
        if (part->total != 0) /* From here on, its top is its weight. */
            total += (float)part->total * (part->top = weight_under(top, part->top));
    }
    _Alignas(MOE_CACHE_LINE) float result[MOE_MAX_HEAD_SIZE];
    memset(result, 0, (size_t)size * sizeof *result);
    for (int64_t p = 0; p < task->part_count; p++) {
        const moe_running_sum *part = moe_sum_of(parts, p);
        if (part->total != 0)
            kernels->add[MOE_F32](result, part->values, part->top / total, size);
    }
    moe_store_floats(kernels, &args->out, place * size, size, result);
}

/* Locates the walk's first tile from that key on. NULL if there is none. */
static moe_tile_rows *locate_from(moe_tile_walk *walk, int64_t key, moe_tile_rows *tile) {
    const moe_attention_task *task = walk->task;
    const int64_t part = moe_part_at(task, key);
    if (part < walk->parts.begin || part >= walk->parts.end) {
        const int64_t skipped = (walk->parts.begin - part + task->part_count) % task->part_count;
        key = (key / MOE_CHUNK_KEYS + skipped) * MOE_CHUNK_KEYS;
    }
    if (key >= walk->keys.end)
        return NULL;
    moe_locate_tile(task->cache, task->sequence, key, tile);
    return tile;
}

void moe_begin_walk(moe_tile_walk *walk, const moe_attention_task *task, moe_range parts) {
    const moe_attention_plan *plan = task->cache->plan;
    const moe_sequence *s = &plan->sequences[task->sequence];
    walk->task = task;
    walk->parts = parts;
    walk->tokens =
        (moe_range){task->rows.begin / plan->group, moe_ceil_div(task->rows.end, plan->group)};
    walk->keys = (moe_range){moe_keys_in_reach(plan->args, s, walk->tokens.begin).begin,
                             moe_keys_in_reach(plan->args, s, walk->tokens.end - 1).end};
    walk->ahead = locate_from(walk, walk->keys.begin / MOE_KEY_TILE * MOE_KEY_TILE, walk->both);
}

void moe_load_mask(const moe_tile_walk *walk, int64_t token, float mask[MOE_KEY_TILE]) {
    const moe_cache *cache = walk->task->cache;
    const moe_tensor *t = &cache->plan->args->mask;
    const moe_sequence *s = &cache->plan->sequences[walk->task->sequence];
    const int64_t row = s->first_token + token, first = walk->tile->first;
    const int64_t count = moe_min(MOE_KEY_TILE, s->keys - first);
    if (t->strides[1] == 1) {
        const void *values = moe_address(t, row * t->strides[0] + first);
        cache->kernels->load[t->dtype](mask, values, count);
        /* The tokens' rows are more streams than the hardware follows. */
        const int64_t bytes = MOE_KEY_TILE * moe_element_size(t->dtype);
        for (int64_t byte = bytes; byte < 2 * bytes; byte += MOE_CACHE_LINE)
            moe_prefetch(values, byte);
    } else {
        moe_load_floats(cache->kernels, t, row * t->shape[1] + first, count, mask);
    }
    for (int64_t j = count; j < MOE_KEY_TILE; j++)
        mask[j] = -INFINITY;
}

/* Returns the keys that any token sees. */
static moe_key_set look(moe_tile_walk *walk) {
    const moe_cache *cache = walk->task->cache;
    const moe_attention_args *args = cache->plan->args;
    const moe_sequence *s = &cache->plan->sequences[walk->task->sequence];
    const int64_t first = walk->tile->first;
    moe_key_set any = 0;
    for (int64_t i = 0, token = walk->tokens.begin; token < walk->tokens.end; i++, token++) {
        const moe_range reach = moe_keys_in_reach(args, s, token);
        moe_key_set seen = walk->tile->present & moe_first_keys(reach.end - first) &
                           ~moe_first_keys(reach.begin - first);
        walk->adds[i] = false;
        if (seen && moe_present(&args->mask)) {
            _Alignas(MOE_CACHE_LINE) float mask[MOE_KEY_TILE];
            moe_load_mask(walk, token, mask);
            seen &= cache->kernels->attention.find_seen(mask, &walk->adds[i]);
        }
        any |= walk->seen[i] = seen;
    }
    return any;
}

bool moe_next_tile(moe_tile_walk *walk) {
    while (walk->ahead) {
        walk->tile = walk->ahead;
        walk->ahead = locate_from(walk, walk->tile->first + MOE_KEY_TILE,
                                  &walk->both[walk->tile == walk->both]);
        const moe_key_set seen = look(walk);
        if (seen) {
            moe_keep_rows(walk->tile, seen);
            return true;
        }
    }
    return false;
}
