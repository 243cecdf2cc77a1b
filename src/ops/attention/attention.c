/* moe_attention: cuts each sequence into tasks (task.h), and then joins the parts of those that
 * have several. Sequences go in waves, which bound the memory for those parts. */
#include "ops/attention/task.h"
#include "ops/ops.h"
#include "runtime/parallel.h"

/* From so many rows for each head of the cache, it pays to put them in the lanes. */
#define MANY_ROWS 28

/* Fewer rows than this are not cut apart. */
#define FEWEST_ROWS 10

/* A sequence has as many parts as these allow. */
#define MOST_PARTS 64
#define MOST_SUMS 4096

/* How a sequence is worked through. */
typedef struct cut {
    bool many;
    int64_t part_count;
    int64_t head_groups, part_groups, row_groups, row_unit; /* their product is its tasks */
    int64_t sums;                                           /* an offset, within its wave */
    int64_t first_task, first_join;                         /* the same */
} cut;

typedef struct attention_job {
    const moe_context *ctx;
    moe_cache cache;
    cut *cuts;
    moe_range wave;
    int64_t join_tasks, joins; /* rows, of the sequences that have several parts */
    char *sums, *workers;
    int64_t worker_bytes;
} attention_job;

/* In the units of the context's grain. */
static int64_t cost_of(const moe_cache *cache, int64_t b) {
    const moe_attention_plan *plan = cache->plan;
    const moe_sequence *s = &plan->sequences[b];
    const int64_t keys = s->keys - moe_keys_in_reach(plan->args, s, 0).begin + MOE_KEY_TILE;
    const int64_t rows = plan->heads * (moe_rows_per_head(cache, b) + 16);
    return moe_saturating_mul(moe_saturating_mul(keys, rows),
                              (cache->shape.key_size + cache->shape.value_size) / 8);
}

/* A mask may keep several sequences apart in one cache. Then each key is seen by only a few of the
 * rows, as a sample of the keys shows. Prompts are not asked: blocks skip what they do not see. */
static bool has_many_rows(const moe_cache *cache, int64_t b) {
    enum {
        MOST_TOKENS = 64,
        KEYS_APART = 61
    };
    const moe_sequence *s = &cache->plan->sequences[b];
    const moe_tensor *mask = &cache->plan->args->mask;
    if (cache->kernels->attention.many.block_rows == 0 || moe_rows_per_head(cache, b) < MANY_ROWS)
        return false;
    if (!moe_present(mask) || s->tokens > MOST_TOKENS)
        return true;
    int64_t keys = 0, looks = 0;
    for (int64_t key = 0; key < s->keys; key += KEYS_APART) {
        if (s->pages && s->pages[key / cache->plan->k.rows.shape[1]] < 0)
            continue;
        const int64_t before = looks;
        for (int64_t t = s->first_token; t < s->first_token + s->tokens; t++)
            looks += moe_load_float(mask->dtype, mask->data,
                                    t * mask->strides[0] + key * mask->strides[1]) != -INFINITY;
        keys += looks > before;
    }
    return looks * cache->plan->group >= keys * MANY_ROWS;
}

static cut cut_sequence(const moe_cache *cache, int64_t b, int64_t wanted) {
    const int64_t block_rows = cache->kernels->attention.many.block_rows;
    const int64_t rows = moe_rows_per_head(cache, b), heads = cache->plan->heads;
    if (rows == 0)
        return (cut){0};
    cut c = {.many = has_many_rows(cache, b)};
    const int64_t chunks = moe_ceil_div(cache->plan->sequences[b].keys, MOE_CHUNK_KEYS);
    c.part_count = moe_clamp(moe_min(MOST_SUMS / (rows * heads), chunks), 1, MOST_PARTS);
    c.row_unit = c.many ? block_rows : 1;
    const int64_t least_groups = moe_ceil_div(rows, MOE_MOST_TASK_ROWS);
    const int64_t most_heads = c.many ? 1 : moe_max(MOE_MOST_TASK_ROWS / rows, 1);
    c.head_groups = moe_ceil_div(heads, most_heads);
    /* Parts are the cheapest cut. Each cut of the rows reads the cache once more. */
    c.part_groups = moe_min(moe_ceil_div(wanted, c.head_groups * least_groups), c.part_count);
    c.head_groups = moe_clamp(wanted / (c.part_groups * least_groups), c.head_groups, heads);
    c.row_groups = moe_clamp(wanted / (c.part_groups * c.head_groups), least_groups,
                             moe_ceil_div(rows, c.many ? block_rows : FEWEST_ROWS));
    return c;
}

static int64_t scratch_of(const moe_cache *cache, int64_t b, const cut *c) {
    const int64_t rows =
        moe_split_units(moe_rows_per_head(cache, b), c->row_unit, c->row_groups, 0).end;
    return c->many
               ? moe_many_rows_bytes(cache, rows)
               : moe_few_rows_bytes(cache, rows * moe_ceil_div(cache->plan->heads, c->head_groups));
}

/* The rows of all its heads, if it has parts to join. */
static int64_t joins_of(const attention_job *job, int64_t b) {
    return job->cuts[b].part_count > 1 ? job->cache.plan->heads * moe_rows_per_head(&job->cache, b)
                                       : 0;
}

/* Makes the sequences from `first` on the wave, and returns its tasks. */
static int64_t gather_wave(attention_job *job, int64_t first, int64_t *sum_bytes) {
    int64_t tasks = 0, b = first;
    *sum_bytes = job->joins = 0;
    for (; b < job->cache.plan->sequence_count &&
           (b == first || *sum_bytes < job->ctx->piece_bytes / 8);
         b++) {
        cut *c = &job->cuts[b];
        c->first_task = tasks;
        c->first_join = job->joins;
        c->sums =
            moe_reserve(sum_bytes, joins_of(job, b) * c->part_count, moe_sum_bytes(&job->cache));
        tasks += c->head_groups * c->part_groups * c->row_groups;
        job->joins += joins_of(job, b);
    }
    job->wave = (moe_range){first, b};
    return tasks;
}

/* The wave's sequence that has that task, or that join, with the fields that all its tasks share.
 */
static moe_attention_task find_sequence(const attention_job *job, bool join, int64_t number) {
    int64_t low = job->wave.begin, high = job->wave.end - 1;
    while (low < high) {
        const int64_t middle = (low + high + 1) / 2;
        if ((join ? job->cuts[middle].first_join : job->cuts[middle].first_task) <= number)
            low = middle;
        else
            high = middle - 1;
    }
    return (moe_attention_task){&job->cache, low, .part_count = job->cuts[low].part_count,
                                .sums = job->sums + job->cuts[low].sums};
}

/* The last rows see the most keys, so they go first. */
static void attend_task(void *data, int64_t number, int32_t worker) {
    const attention_job *job = data;
    moe_attention_task task = find_sequence(job, false, number);
    const cut *c = &job->cuts[task.sequence];
    number -= c->first_task;
    task.heads = moe_split(job->cache.plan->heads, c->head_groups, number % c->head_groups);
    number /= c->head_groups;
    task.parts = moe_split(c->part_count, c->part_groups, number % c->part_groups);
    task.rows = moe_split_units(moe_rows_per_head(&job->cache, task.sequence), c->row_unit,
                                c->row_groups, c->row_groups - 1 - number / c->part_groups);
    task.scratch = job->workers + worker * job->worker_bytes;
    (c->many ? moe_attend_many_rows : moe_attend_few_rows)(&task);
}

static void join_task(void *data, int64_t number, int32_t worker) {
    (void)worker;
    const attention_job *job = data;
    const moe_range joins = moe_split(job->joins, job->join_tasks, number);
    for (int64_t join = joins.begin; join < joins.end; join++) {
        const moe_attention_task task = find_sequence(job, true, join);
        const int64_t rows = moe_rows_per_head(&job->cache, task.sequence);
        const int64_t i = join - job->cuts[task.sequence].first_join;
        moe_row_sums parts = moe_shared_sums(&task, 0, i / rows, i % rows);
        parts.stride *= joins_of(job, task.sequence);
        moe_finish_row(&task, i / rows, i % rows, parts);
    }
}

/* Gives each sequence its share of the tasks, and sets worker_bytes. */
static void cut_sequences(attention_job *job) {
    const moe_cache *cache = &job->cache;
    int64_t total = 0;
    for (int64_t b = 0; b < cache->plan->sequence_count; b++)
        total = moe_saturating_add(total, cost_of(cache, b));
    const int64_t share = moe_ceil_div(total, moe_task_count(job->ctx, total, 1));
    for (int64_t b = 0; b < cache->plan->sequence_count; b++) {
        const cut *c = &job->cuts[b];
        job->cuts[b] = cut_sequence(cache, b, moe_ceil_div(cost_of(cache, b), share));
        if (c->row_groups > 0)
            job->worker_bytes = moe_max(job->worker_bytes, scratch_of(cache, b, c));
    }
}

bool moe_run_attention(moe_call *call, const moe_attention_plan *plan) {
    attention_job job = {call->ctx, .cuts = moe_scratch(call, plan->sequence_count, sizeof(cut))};
    if (!job.cuts || !moe_cache_init(&job.cache, call, plan))
        return false;
    cut_sequences(&job);
    int64_t bytes = 0, sum_bytes, most_tasks = 0;
    for (int64_t first = 0; first < plan->sequence_count; first = job.wave.end) {
        most_tasks = moe_max(most_tasks, gather_wave(&job, first, &sum_bytes));
        bytes = moe_max(bytes, sum_bytes);
    }
    const int64_t workers =
        moe_reserve(&bytes, moe_worker_count(job.ctx, most_tasks), job.worker_bytes);
    job.sums = moe_workspace(call, bytes, 1);
    if (!job.sums)
        return false;
    job.workers = job.sums + workers;
    for (int64_t first = 0; first < plan->sequence_count; first = job.wave.end) {
        moe_parallel_for(job.ctx, gather_wave(&job, first, &sum_bytes), attend_task, &job);
        if (job.joins == 0)
            continue;
        job.join_tasks = moe_task_count(job.ctx, job.joins, 2 * sum_bytes / job.joins);
        moe_parallel_for(job.ctx, job.join_tasks, join_task, &job);
    }
    return true;
}
