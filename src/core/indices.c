#include "core/indices.h"

#include <stdatomic.h>

#include "core/check.h"
#include "core/contiguous.h"
#include "runtime/parallel.h"

#define CHUNK 512

typedef struct read_job {
    moe_tensor source;
    int64_t count, tasks, least, most;
    moe_dtype copy_dtype;
    void *copy;
    atomic_bool faulty;
} read_job;

/* Returns whether every value is allowed. No early exit, so that the loop is vectorized. */
static bool copy_32_to_32(const read_job *job, int32_t *to, const int32_t *from, int64_t n) {
    int32_t least = (int32_t)job->least, most = (int32_t)moe_min(job->most, INT32_MAX);
    int32_t faults = 0;
    for (int64_t i = 0; i < n; i++) {
        faults |= (from[i] < least) | (from[i] > most);
        to[i] = from[i];
    }
    return faults == 0;
}

MOE_INLINE bool copy_any(const read_job *job, moe_dtype to_dtype, void *to, moe_dtype from_dtype,
                         const void *from, int64_t n) {
    int64_t least = job->least, most = job->most;
    bool faulty = false;
    for (int64_t i = 0; i < n; i++) {
        int64_t value = moe_load_index(from_dtype, from, i);
        faulty |= (value < least) | (value > most);
        moe_store_index(to_dtype, to, i, to_dtype == MOE_I32 ? moe_min(value, INT32_MAX) : value);
    }
    return !faulty;
}

static bool copy_chunk(const read_job *job, int64_t first, const void *from, int64_t n) {
    if (job->copy_dtype == MOE_I64)
        return copy_any(job, MOE_I64, (int64_t *)job->copy + first, job->source.dtype, from, n);
    int32_t *to = (int32_t *)job->copy + first;
    if (job->source.dtype == MOE_I16)
        return copy_any(job, MOE_I32, to, MOE_I16, from, n);
    return job->source.dtype == MOE_I32 ? copy_32_to_32(job, to, from, n)
                                        : copy_any(job, MOE_I32, to, MOE_I64, from, n);
}

static void read_task(void *data, int64_t task, int32_t worker) {
    (void)worker;
    read_job *job = data;
    moe_range range = moe_split(job->count, job->tasks, task);
    for (int64_t first = range.begin; first < range.end; first += CHUNK) {
        union {
            int16_t shortest[CHUNK];
            int32_t narrow[CHUNK];
            int64_t wide[CHUNK];
        } buffer;
        int64_t n = moe_min(CHUNK, range.end - first);
        if (!copy_chunk(job, first, moe_read_contiguous(&job->source, first, n, &buffer), n)) {
            job->faulty = true;
            return;
        }
    }
}

static void report_first_fault(moe_call *call, const char *name, const moe_tensor *t,
                               moe_index_rule rule) {
    int64_t count = moe_element_count(t), position = -1, value;
    do
        value = moe_load_index(t->dtype, t->data, moe_offset(t, ++position));
    while (value >= rule.least && value <= rule.most && position + 1 < count);
    moe_text where = moe_position_text(t, position);
    if (value < rule.least)
        moe_record(call, MOE_ERR_INDEX, "%s%s is %" PRId64 ", but the least allowed is %" PRId64,
                   name, where.chars, value, rule.least);
    else
        moe_record(call, MOE_ERR_INDEX, "%s%s is %" PRId64 ", but %s has %" PRId64 " %s", name,
                   where.chars, value, rule.owner, rule.count, rule.unit);
}

static void *read_indices(moe_call *call, const char *name, const moe_tensor *t,
                          moe_index_rule rule, moe_dtype copy_dtype) {
    int64_t count = moe_element_count(t);
    read_job job = {
        .source = moe_merge_axes(t),
        .count = count,
        .tasks = moe_task_count(call->ctx, count, 8),
        .least = rule.least,
        .most = rule.most,
        .copy_dtype = copy_dtype,
        .copy = moe_scratch(call, count, moe_element_size(copy_dtype)),
    };
    if (!job.copy)
        return NULL;
    moe_parallel_for(call->ctx, job.tasks, read_task, &job);
    if (!job.faulty)
        return job.copy;
    report_first_fault(call, name, t, rule);
    return NULL;
}

int32_t *moe_read_indices32(moe_call *call, const char *name, const moe_tensor *t,
                            moe_index_rule rule) {
    return read_indices(call, name, t, rule, MOE_I32);
}

int64_t *moe_read_indices64(moe_call *call, const char *name, const moe_tensor *t,
                            moe_index_rule rule) {
    return read_indices(call, name, t, rule, MOE_I64);
}

typedef struct write_job {
    moe_tensor target;
    const int32_t *values;
    int64_t count, length, tasks;
} write_job;

static void write_task(void *data, int64_t task, int32_t worker) {
    (void)worker;
    const write_job *job = data;
    const moe_tensor *target = &job->target;
    moe_range range = moe_split(job->length, job->tasks, task);
    int64_t filled = moe_clamp(job->count, range.begin, range.end);
    if (target->dtype == MOE_I64) {
        for (int64_t first = range.begin; first < filled; first += CHUNK) {
            int64_t wide[CHUNK], n = moe_min(CHUNK, filled - first);
            for (int64_t i = 0; i < n; i++)
                wide[i] = job->values[first + i];
            moe_scatter(target, first, n, wide);
        }
    } else if (target->dtype == MOE_I16) {
        for (int64_t i = range.begin; i < filled; i++)
            moe_store_index(MOE_I16, target->data, moe_offset(target, i), job->values[i]);
    } else if (filled > range.begin) {
        moe_scatter(target, range.begin, filled - range.begin, job->values + range.begin);
    }
    for (int64_t i = filled; i < range.end; i++)
        moe_store_index(target->dtype, target->data, moe_offset(target, i), -1);
}

void moe_write_indices(const moe_context *ctx, const moe_tensor *t, const int32_t *values,
                       int64_t count) {
    write_job job = {moe_merge_axes(t), values, count, moe_element_count(t), 0};
    job.tasks = moe_task_count(ctx, job.length, 8);
    moe_parallel_for(ctx, job.tasks, write_task, &job);
}
