/* moe_project_each: every weight gets segments of the same rows. */
#include "ops/matmul/projector.h"
#include "ops/ops.h"
#include "runtime/parallel.h"

typedef struct each_job {
    const moe_project_each_args *args;
    const moe_projection *weights;
    moe_projector *projector;
    const moe_encoded *inputs;
    int64_t piece_tokens;
} each_job;

static void run_pieces(void *data) {
    const each_job *job = data;
    const moe_project_each_args *args = job->args;
    moe_schedule *schedule = &job->projector->schedule;
    const int64_t tokens = args->x.shape[0], piece = job->piece_tokens;
    for (int64_t first = 0; first < tokens; first += piece) {
        const int64_t count = moe_min(piece, tokens - first);
        moe_row_list outs[MOE_MAX_PROJECTIONS];
        moe_schedule_clear(schedule);
        for (int32_t i = 0; i < args->count; i++) {
            schedule->row_count = 0;
            moe_schedule_add(schedule, &job->weights[i], 0, count);
            outs[i] = (moe_row_list){&args->outs[i], first, NULL};
        }
        moe_encode_rows(schedule->ctx, job->inputs, (moe_row_list){&args->x, first, NULL}, count);
        moe_project_rows_apart(job->projector, (moe_product){.inputs = job->inputs}, job->weights,
                               outs);
    }
}

bool moe_run_project_each(moe_call *call, const moe_project_each_args *args,
                          const moe_projection *weights) {
    const int64_t tokens = args->x.shape[0], k = args->x.shape[1];
    moe_layout_set layouts = {0};
    for (int32_t i = 0; i < args->count; i++)
        layouts.has[moe_row_layout(&weights[i])] = true;
    moe_projector projector;
    moe_projector_init(&projector, call->ctx, args->precision);
    moe_encoded inputs = moe_projector_admit(&projector, &layouts, k, MOE_OUTLIER_LIMIT_PROJECTION);
    inputs.rotation = moe_rotation_ahead(weights);
    moe_encoded_lay_out(&inputs, k, true);

    const int64_t piece = moe_piece_tokens(call->ctx, tokens, inputs.stride);
    int64_t total = moe_projector_bytes(&projector, piece * args->count, args->count);
    const int64_t encoded = moe_reserve(&total, piece, inputs.stride);
    char *memory = moe_workspace(call, total, 1);
    if (!memory)
        return false;
    moe_projector_place(&projector, memory);
    inputs.rows = memory + encoded;
    each_job job = {args, weights, &projector, &inputs, piece};
    moe_run_stages(call->ctx,
                   moe_is_worth_threads(call->ctx, piece * args->count, weights->first.n, k),
                   run_pieces, &job);
    return true;
}
