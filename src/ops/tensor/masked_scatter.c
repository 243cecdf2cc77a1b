/* The mask is counted first, which tells each task where in `values` to start. Another thread
 * may change the mask after that, so a task checks what it is about to take
 * against the end of `values`, and stops there. */
#include "core/contiguous.h"
#include "kernels/kernels.h"
#include "ops/ops.h"
#include "ops/tensor/mask.h"
#include "plans/scatter.h"
#include "runtime/parallel.h"

/* The shortest run that is worth writing past the cache. */
#define STREAMED_RUN_BYTES 2048

typedef struct scatter_job {
    const moe_kernels *kernels;
    moe_tensor x, values, out; /* each on its fewest axes */
    moe_mask mask;
    int64_t count, available; /* the elements of out and of values */
    int64_t size, tasks;
    bool in_place, streamed;
} scatter_job;

static void copy_from(const scatter_job *job, const moe_tensor *source, int64_t source_first,
                      int64_t first, int64_t n) {
    bool streamed = job->streamed && n * job->size >= STREAMED_RUN_BYTES;
    void *to = streamed ? moe_contiguous_at(&job->out, first, n) : NULL;
    const void *from = to ? moe_contiguous_at(source, source_first, n) : NULL;
    if (from)
        job->kernels->stream(&to, 1, from, n * job->size);
    else
        moe_copy(&job->out, first, source, source_first, n);
}

/* For positions that are all true, or all false. `next` is the first value not yet taken. */
static void copy_run(const scatter_job *job, bool selected, int64_t first, int64_t n,
                     int64_t next) {
    if (selected)
        copy_from(job, &job->values, next, first, n);
    else if (!job->in_place)
        copy_from(job, &job->x, first, first, n);
}

/* For a chunk of which `taken` positions, but not all, are true. */
static void expand_chunk(const scatter_job *job, const uint64_t *bits, int64_t first, int64_t n,
                         int64_t next, int64_t taken) {
    _Alignas(MOE_CACHE_LINE) uint64_t staged[MOE_MASK_CHUNK], staged_values[MOE_MASK_CHUNK];
    const void *values = moe_contiguous_at(&job->values, next, n);
    if (!values) {
        moe_gather(&job->values, next, taken, staged_values);
        values = staged_values;
    }
    void *out = moe_contiguous_at(&job->out, first, n);
    moe_expand_fn expand = job->kernels->scatter.expand[job->size];
    expand(out ? out : staged, moe_read_contiguous(&job->x, first, n, staged), values, bits, n);
    if (!out)
        moe_scatter(&job->out, first, n, staged);
}

static void scatter_elements(const scatter_job *job, moe_range range, int64_t next) {
    uint64_t bits[MOE_MASK_CHUNK / MOE_MASK_WORD];
    for (int64_t first = range.begin; first < range.end; first += MOE_MASK_CHUNK) {
        int64_t n = moe_min(MOE_MASK_CHUNK, range.end - first);
        int64_t taken = moe_mask_bits(&job->mask, first, n, bits);
        if (next + taken > job->available)
            return;
        if (taken == 0 || taken == n)
            copy_run(job, taken > 0, first, n, next);
        else
            expand_chunk(job, bits, first, n, next, taken);
        next += taken;
    }
}

/* Neighbouring rows with the same flag are one copy. The range may start and end within a row. */
static void scatter_rows(const scatter_job *job, moe_range range, int64_t next) {
    int64_t row = job->mask.row;
    for (int64_t first = range.begin, flag = first / row; first < range.end;) {
        moe_stretch stretch = moe_stretch_at(&job->mask.flags, flag);
        const uint8_t *flags = stretch.data;
        bool selected = flags[0] != 0;
        int64_t rows = 1;
        while (rows < stretch.length && (flag + rows) * row < range.end &&
               (flags[rows * stretch.stride] != 0) == selected)
            rows++;
        flag += rows;
        int64_t n = moe_min(flag * row, range.end) - first, taken = selected ? n : 0;
        if (next + taken > job->available)
            return;
        copy_run(job, selected, first, n, next);
        first += n;
        next += taken;
    }
}

static void scatter_task(void *data, int64_t task, int32_t worker) {
    (void)worker;
    const scatter_job *job = data;
    moe_range range = moe_mask_part(job->count, job->tasks, task);
    int64_t next = moe_mask_rank(&job->mask, range.begin);
    (job->mask.row >= MOE_MASK_LONG_ROW ? scatter_rows : scatter_elements)(job, range, next);
}

bool moe_run_masked_scatter(moe_call *call, const moe_scatter_plan *plan) {
    scatter_job job = {.kernels = call->ctx->kernels,
                       .x = moe_merge_axes(&plan->x),
                       .values = moe_merge_axes(&plan->values),
                       .out = moe_merge_axes(&plan->out),
                       .count = moe_element_count(&plan->out),
                       .available = moe_element_count(&plan->values),
                       .size = moe_element_size(plan->out.dtype),
                       .in_place = moe_same_view(&plan->x, &plan->out)};
    job.tasks = moe_task_count(call->ctx, moe_ceil_div(job.count, MOE_MASK_WORD),
                               job.size * 2 * MOE_MASK_WORD);
    if (!moe_mask_open(call, &job.mask, &plan->mask, job.tasks))
        return false;
    int64_t selected = moe_mask_rank(&job.mask, job.count);
    if (!moe_check_enough_values(call, plan, selected))
        return false;
    int64_t written = (job.in_place ? selected : job.count) * job.size;
    job.streamed = moe_floods_cache(call->ctx, written);
    moe_parallel_for(call->ctx, job.tasks, scatter_task, &job);
    return true;
}
