#include "ops/moe/ffn.h"
#include "ops/ops.h"
#include "runtime/parallel.h"

/* Rows come sorted by expert, so a longer piece would reuse no more weights; a short one keeps its
 * encoded rows in cache. */
#define ROWS_PER_THREAD 512

typedef struct zero_job {
    const moe_row_groups *groups;
    moe_tensor out;
    int64_t experts, hidden, tasks;
} zero_job;

static void zero_rows(const zero_job *job, moe_range rows) {
    moe_zero(&job->out, rows.begin * job->hidden, (rows.end - rows.begin) * job->hidden);
}

/* The rows of no expert: each expert's padding, or the tail after the last expert. */
static void zero_task(void *data, int64_t task, int32_t worker) {
    (void)worker;
    const zero_job *job = data;
    const moe_row_groups *groups = job->groups;
    if (groups->padded) {
        moe_range experts = moe_split(job->experts, job->tasks, task);
        for (int64_t e = experts.begin; e < experts.end; e++)
            zero_rows(job, (moe_range){moe_rows_of(groups, e).end, (e + 1) * groups->capacity});
    } else {
        int64_t used = job->experts ? groups->values[job->experts - 1] : 0;
        moe_range part = moe_split(groups->rows - used, job->tasks, task);
        zero_rows(job, (moe_range){used + part.begin, used + part.end});
    }
}

static void run_piece(moe_ffn *ffn, const moe_expert_ffn_args *args, const int32_t *rows) {
    moe_schedule *schedule = &ffn->projector.schedule;
    moe_encode_rows(schedule->ctx, &ffn->inputs, (moe_row_list){&args->x, 0, rows},
                    schedule->row_count);
    moe_ffn_activate(ffn, NULL, NULL);
    moe_project_rows(&ffn->projector, moe_ffn_down(ffn), (moe_row_list){&args->out, 0, rows});
    moe_schedule_clear(schedule);
}

bool moe_run_expert_ffn(moe_call *call, const moe_expert_ffn_args *args,
                        const moe_row_groups *groups) {
    const moe_context *ctx = call->ctx;
    const moe_experts *experts = args->experts;
    moe_ffn ffn;
    moe_ffn_plan(&ffn, ctx, experts, args->precision);
    const moe_schedule *schedule = &ffn.projector.schedule;
    int64_t piece = moe_min(ctx->piece_bytes / (ffn.inputs.stride + ffn.hidden.stride),
                            (int64_t)ctx->threads * ROWS_PER_THREAD);
    piece = moe_clamp(piece, 1, groups->rows);
    int32_t *rows = moe_ffn_allocate(
        &ffn, call, moe_ffn_lay_out(&ffn, piece, piece, piece * (int64_t)sizeof *rows));
    if (!rows)
        return false;

    int64_t unused = groups->rows;
    for (int64_t expert = 0; expert < experts->count; expert++) {
        moe_range left = moe_rows_of(groups, expert);
        unused -= left.end - left.begin;
        while (left.begin < left.end) {
            /* An expert is only cut in two if no piece can hold it. */
            int64_t count = moe_min(left.end - left.begin, piece);
            if (schedule->row_count + count > piece)
                run_piece(&ffn, args, rows);
            for (int64_t i = 0; i < count; i++)
                rows[schedule->row_count + i] = (int32_t)left.begin++;
            moe_ffn_add(&ffn, expert, count);
        }
    }
    run_piece(&ffn, args, rows);

    zero_job job = {groups, moe_merge_axes(&args->out), experts->count, experts->hidden,
                    moe_task_count(ctx, unused, experts->hidden * 4)};
    moe_parallel_for(ctx, job.tasks, zero_task, &job);
    return true;
}
