/* moe_project: sorts each piece's slots by expert, and projects them into their places. */
#include "ops/dispatch/sort.h"
#include "ops/matmul/projector.h"
#include "ops/ops.h"
#include "runtime/parallel.h"

typedef struct project_job {
    const moe_project_args *args;
    const moe_projection *weight;
    const moe_slots *slots;
    bool input_by_slot; /* x is [T, k, K] */
    moe_projector projector;
    moe_encoded inputs;
    moe_sorter sorter;
    moe_paging *paging;
    int64_t piece_tokens;
    int32_t *token_of; /* each sorted row's token within the piece */
} project_job;

/* Lists the rows, and zeroes the slots that have none. Returns each row's slot within the piece. */
static const int32_t *dispatch(project_job *job, int64_t first, int64_t count) {
    moe_schedule *schedule = &job->projector.schedule;
    const int32_t *ids = job->slots->ids + first;
    moe_order order = moe_sort_slots(&job->sorter, ids, count, job->weight->experts - 1);
    for (int64_t row = 0; row < order.count; row = schedule->row_count)
        moe_schedule_add(schedule, job->weight, ids[order.slots[row]],
                         moe_count_alike(order, ids, row));
    for (int64_t row = 0; row < order.count; row++)
        job->token_of[row] = order.slots[row] / (int32_t)job->slots->top_k;
    for (int64_t slot = 0, n = job->weight->first.n; order.count < count && slot < count; slot++)
        if (ids[slot] < 0)
            moe_zero(&job->args->out, (first + slot) * n, n);
    return order.slots;
}

static void run_piece(project_job *job, moe_range tokens) {
    moe_schedule *schedule = &job->projector.schedule;
    int64_t count = tokens.end - tokens.begin, top_k = job->slots->top_k;
    moe_row_list x = {&job->args->x, tokens.begin, NULL};
    moe_row_list out = {&job->args->out, tokens.begin * top_k, NULL};
    moe_product product = {.inputs = &job->inputs};
    moe_schedule_clear(schedule);
    if (job->slots->ids) {
        out.index = dispatch(job, out.first, count * top_k);
        moe_fetch_weights(schedule, job->paging, 0, 0);
    } else {
        moe_schedule_add(schedule, job->weight, 0, count);
    }

    if (job->input_by_slot) {
        x = (moe_row_list){x.tensor, out.first, out.index};
        count = schedule->row_count;
    } else if (job->slots->ids) {
        product.input_of = job->token_of;
    }
    moe_encode_rows(schedule->ctx, &job->inputs, x, count);
    moe_project_rows(&job->projector, product, out);
}

static void run_pieces(void *data) {
    project_job *job = data;
    for (int64_t first = 0, tokens = job->args->x.shape[0]; first < tokens;
         first += job->piece_tokens)
        run_piece(job, moe_first_of(first, job->piece_tokens, tokens));
}

bool moe_run_project(moe_call *call, const moe_project_args *args, const moe_projection *weight,
                     const moe_slots *slots) {
    project_job job = {args, weight, slots, .input_by_slot = args->x.ndim == 3};
    moe_layout_set layouts = {0};
    layouts.has[moe_row_layout(weight)] = true;
    moe_projector_init(&job.projector, call->ctx, args->precision);
    job.inputs = moe_projector_admit(&job.projector, &layouts, weight->first.k,
                                     MOE_OUTLIER_LIMIT_PROJECTION);
    job.inputs.rotation = moe_rotation_ahead(weight);
    moe_encoded_lay_out(&job.inputs, weight->first.k, true);

    int64_t tokens = args->x.shape[0];
    int64_t token_bytes =
        moe_saturating_mul(job.input_by_slot ? slots->top_k : 1, job.inputs.stride);
    int64_t piece = moe_piece_tokens(call->ctx, tokens, token_bytes), rows = piece * slots->top_k;
    int64_t total = moe_projector_bytes(&job.projector, rows, weight->experts);
    int64_t encoded = moe_reserve(&total, piece, token_bytes);
    int64_t token_of = moe_reserve(&total, rows, sizeof(int32_t));
    char *memory = moe_workspace(call, total, 1);
    if (!memory || (slots->ids && !moe_sorter_init(&job.sorter, call, rows)))
        return false;
    moe_projector_place(&job.projector, memory);
    job.inputs.rows = memory + encoded;
    job.token_of = (int32_t *)(memory + token_of);
    job.paging = &call->ctx->paging;
    job.piece_tokens = piece;
    moe_run_stages(call->ctx,
                   moe_is_worth_threads(call->ctx, rows, weight->first.n, weight->first.k),
                   run_pieces, &job);
    return true;
}
