#include "core/indices.h"
#include "ops/dispatch/sort.h"
#include "ops/ops.h"
#include "runtime/parallel.h"

#define KEY_BITS 31

/* Sorts by id. The checked ids stop at INT32_MAX, so if that appears, the ids are read again from
 * the tensor, 31 bits at a time, into `keys`. */
static moe_order sort_by_id(const moe_sorter *sorter, const moe_tensor *ids, const moe_slots *slots,
                            int32_t *keys) {
    int32_t largest = 0;
    for (int64_t slot = 0; slot < slots->count; slot++)
        largest = slots->ids[slot] > largest ? slots->ids[slot] : largest;
    if (largest < INT32_MAX || ids->dtype == MOE_I32)
        return moe_sort_slots(sorter, slots->ids, slots->count, largest);

    moe_order order = {NULL, slots->count};
    for (int shift = 0; shift < 64; shift += KEY_BITS) {
        for (int64_t slot = 0; slot < slots->count; slot++) {
            uint64_t id = (uint64_t)moe_load_index(MOE_I64, ids->data, moe_offset(ids, slot));
            keys[slot] = slots->ids[slot] < 0 ? -1 : (int32_t)(id >> shift & INT32_MAX);
        }
        order = moe_sort_again(sorter, keys, order, INT32_MAX);
    }
    return order;
}

static void write_cum_count(const moe_tensor *cum_count, const moe_slots *slots, moe_order order) {
    int64_t rank = 0;
    for (int64_t expert = 0; expert < cum_count->shape[0]; expert++) {
        while (rank < order.count && slots->ids[order.slots[rank]] <= expert)
            rank++;
        moe_store_index(cum_count->dtype, cum_count->data, expert * cum_count->strides[0], rank);
    }
}

/* The shortest row that is worth writing past the cache, and how many go in one call. */
#define STREAMED_ROW_BYTES 512
#define STREAMED_ROWS 16

typedef struct copy_job {
    const moe_kernels *kernels;
    moe_tensor tokens, permuted;
    const int32_t *row_map;
    int64_t top_k, row_length, row_bytes;
    int64_t slot_count, filled_rows, rows, tasks;
    bool streamed;
} copy_job;

static bool has_contiguous_rows(const moe_tensor *t) {
    moe_tensor row = *t;
    row.shape[0] = 1;
    return moe_is_row_major(&row);
}

/* Copies a token to the rows of some of its slots. */
static void copy_token(const copy_job *job, int64_t token, moe_range slots) {
    int64_t length = job->row_length, count = 0;
    void *rows[STREAMED_ROWS];
    for (int64_t slot = slots.begin; slot < slots.end; slot++) {
        int64_t row = job->row_map[slot];
        if (row < 0 || row >= job->rows)
            continue;
        if (job->streamed)
            rows[count++] = moe_stretch_at(&job->permuted, row * length).data;
        else
            moe_copy(&job->permuted, row * length, &job->tokens, token * length, length);
    }
    if (count > 0)
        job->kernels->stream(rows, count, moe_stretch_at(&job->tokens, token * length).data,
                             job->row_bytes);
}

/* Goes through the slots in their own order, so that a token is read from memory once. */
static void copy_task(void *data, int64_t task, int32_t worker) {
    (void)worker;
    const copy_job *job = data;
    int64_t length = job->row_length;
    moe_range slots = moe_split(job->slot_count, job->tasks, task);
    for (int64_t first = slots.begin; first < slots.end;) {
        int64_t token = first / job->top_k;
        int64_t end = moe_min(moe_min((token + 1) * job->top_k, first + STREAMED_ROWS), slots.end);
        copy_token(job, token, (moe_range){first, end});
        first = end;
    }
    moe_range spare = moe_split(job->rows - job->filled_rows, job->tasks, task);
    moe_zero(&job->permuted, (job->filled_rows + spare.begin) * length,
             (spare.end - spare.begin) * length);
}

bool moe_run_permute(moe_call *call, const moe_token_permute_args *args, const moe_slots *slots) {
    moe_sorter sorter;
    int32_t *row_map = moe_scratch(call, slots->count, sizeof *row_map);
    if (!row_map || !moe_sorter_init(&sorter, call, slots->count))
        return false;

    int64_t rows = args->permuted.shape[0];
    moe_order order = sort_by_id(&sorter, &args->expert_ids, slots, row_map);
    int64_t mapped = args->full_row_map ? order.count : moe_min(order.count, rows);
    order.count = moe_min(order.count, rows);
    memset(row_map, -1, (size_t)slots->count * sizeof *row_map);
    for (int64_t rank = 0; rank < mapped; rank++)
        row_map[order.slots[rank]] = (int32_t)rank;
    moe_write_indices(call->ctx, &args->row_map, row_map, slots->count);
    if (moe_present(&args->cum_count))
        write_cum_count(&args->cum_count, slots, order);
    if (rows == 0)
        return true;

    copy_job job = {
        .kernels = call->ctx->kernels,
        .tokens = moe_merge_axes(&args->tokens),
        .permuted = moe_merge_axes(&args->permuted),
        .row_map = row_map,
        .top_k = slots->top_k,
        .row_length = moe_element_count(&args->permuted) / rows,
        .slot_count = slots->count,
        .filled_rows = order.count,
        .rows = rows,
    };
    job.row_bytes = job.row_length * moe_element_size(args->tokens.dtype);
    job.streamed = job.row_bytes >= STREAMED_ROW_BYTES &&
                   moe_floods_cache(call->ctx, rows * job.row_bytes) &&
                   has_contiguous_rows(&args->tokens) && has_contiguous_rows(&args->permuted);
    job.tasks =
        slots->count == slots->top_k ? 1 : moe_task_count(call->ctx, rows, job.row_bytes + 32);
    moe_parallel_for(call->ctx, job.tasks, copy_task, &job);
    return true;
}
