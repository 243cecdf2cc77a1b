/* The fused layer. A combine task owns some columns of every token, and adds the rows to them in
 * sorted order, so a token's sum runs by ascending expert whatever else is in the batch.
 *
 * With many rows, that task also runs the down projection of its columns, and the results never
 * leave the cache. With few rows, or too few columns for the threads, down is a stage of its own,
 * and its results are staged. The bits are the same. */
#include "ops/dispatch/sort.h"
#include "ops/moe/ffn.h"
#include "ops/ops.h"
#include "ops/tensor/floats.h"
#include "runtime/parallel.h"

/* The sums that a task aims to hold, which should fit in its L2 cache. */
#define SUM_FLOATS ((int64_t)64 << 10)

/* Results are staged if they take less than this share of a piece's memory. */
#define STAGED_SHARE 32

#define TASKS_PER_THREAD 4
#define FLOATS_PER_LINE (MOE_CACHE_LINE / (int64_t)sizeof(float))

typedef struct layer {
    moe_ffn ffn;
    const moe_layer_args *args;
    int64_t piece_tokens; /* the most */
    int64_t sum_columns;

    float *sums;        /* per worker: [piece_tokens][sum_columns] */
    float *staged;      /* [rows][H], or NULL */
    float *weights;     /* of the piece's slots */
    float *row_weights; /* the same, for each sorted row */
    int32_t *token_of;  /* each sorted row's token within the piece */

    moe_range tokens; /* of the piece */
    moe_order order;
    int64_t tasks, task_unit;
} layer;

typedef struct layer_memory {
    int64_t piece_tokens, sum_columns;
    bool staged;
    int64_t sums, results, weights, row_weights, token_of; /* offsets in the FFN's extra part */
    moe_ffn_memory ffn;
} layer_memory;

static layer_memory lay_out(const moe_ffn *ffn, int64_t tokens, int64_t top_k) {
    const moe_context *ctx = ffn->projector.schedule.ctx;
    int64_t hidden = ffn->experts->hidden, result_bytes = hidden * (int64_t)sizeof(float);
    int64_t cut = ffn->projector.schedule.cut, cuts = moe_ceil_div(hidden, cut);
    int64_t least_tasks = ctx->threads > 1 ? (int64_t)ctx->threads * TASKS_PER_THREAD : 1;
    layer_memory m;
    m.staged = cuts < least_tasks ||
               moe_saturating_mul(tokens * top_k, result_bytes) <= ctx->piece_bytes / STAGED_SHARE;

    int64_t row_bytes = ffn->hidden.stride + (m.staged ? result_bytes : 0);
    int64_t token_bytes =
        moe_saturating_add(ffn->inputs.stride, moe_saturating_mul(top_k, row_bytes));
    m.piece_tokens = moe_piece_tokens(ctx, tokens, token_bytes);
    int64_t sum_cuts =
        moe_min(SUM_FLOATS / m.piece_tokens / cut, m.staged ? cuts : cuts / least_tasks);
    m.sum_columns = moe_max(sum_cuts, 1) * cut;

    int64_t rows = m.piece_tokens * top_k, total = 0;
    m.sums = moe_reserve(&total, ctx->threads * m.piece_tokens * m.sum_columns, sizeof(float));
    m.results = moe_reserve(&total, m.staged ? rows : 0, result_bytes);
    m.weights = moe_reserve(&total, rows, sizeof(float));
    m.row_weights = moe_reserve(&total, rows, sizeof(float));
    m.token_of = moe_reserve(&total, rows, sizeof(int32_t));
    m.ffn = moe_ffn_lay_out(ffn, m.piece_tokens, rows, total);
    return m;
}

/* A shorter batch can take more, if it is staged or its sums are wider. A longer one than a piece
 * can hold takes no more than some shorter one does. */
int64_t moe_layer_bytes(const moe_context *ctx, const moe_experts *experts, int64_t tokens,
                        int64_t top_k) {
    int64_t most = 0;
    for (int precision = 0; precision < MOE_PRECISION_COUNT; precision++) {
        moe_ffn ffn;
        moe_ffn_plan(&ffn, ctx, experts, (moe_precision)precision);
        for (int64_t t = 1; t <= moe_min(tokens, MOE_MOST_PIECE_TOKENS); t++) {
            const layer_memory m = lay_out(&ffn, t, top_k);
            int64_t total = m.ffn.total;
            moe_reserve(&total, moe_sorter_words(ctx, m.piece_tokens * top_k), sizeof(int32_t));
            most = moe_max(most, total);
        }
    }
    return most;
}

static bool allocate(layer *job, moe_call *call, int64_t top_k) {
    const layer_memory m = lay_out(&job->ffn, job->args->x.shape[0], top_k);
    char *memory = moe_ffn_allocate(&job->ffn, call, m.ffn);
    if (!memory)
        return false;
    job->piece_tokens = m.piece_tokens;
    job->sum_columns = m.sum_columns;
    job->sums = (float *)(memory + m.sums);
    job->staged = m.staged ? (float *)(memory + m.results) : NULL;
    job->weights = (float *)(memory + m.weights);
    job->row_weights = (float *)(memory + m.row_weights);
    job->token_of = (int32_t *)(memory + m.token_of);
    return true;
}

static moe_slab results_of(const layer *job, const moe_segment *segment, moe_range columns,
                           int32_t worker) {
    int64_t hidden = job->args->x.shape[1];
    if (job->staged)
        return (moe_slab){job->staged + segment->first_row * hidden + columns.begin, hidden,
                          columns};
    return moe_project_slab(&job->ffn.projector, moe_ffn_down(&job->ffn), segment, columns, worker);
}

static void combine_columns(const layer *job, moe_range columns, int32_t worker) {
    const moe_schedule *schedule = &job->ffn.projector.schedule;
    const moe_kernels *kernels = schedule->ctx->kernels;
    const moe_tensor *out = &job->args->out;
    int64_t width = columns.end - columns.begin, tokens = job->tokens.end - job->tokens.begin;
    float *sums = job->sums + worker * job->piece_tokens * job->sum_columns;
    memset(sums, 0, (size_t)(tokens * width) * sizeof *sums);

    for (int64_t s = 0; s < schedule->segment_count; s++) {
        const moe_segment *segment = &schedule->segments[s];
        for (moe_range left = columns; left.begin < left.end;) {
            moe_slab slab = results_of(job, segment, left, worker);
            for (int64_t r = 0; r < segment->rows; r++) {
                int64_t row = segment->first_row + r;
                kernels->add[MOE_F32](sums + job->token_of[row] * width +
                                          (left.begin - columns.begin),
                                      slab.values + r * slab.stride,
                                      job->args->weigh_inputs ? 1 : job->row_weights[row],
                                      slab.columns.end - left.begin);
            }
            left.begin = slab.columns.end;
        }
    }
    for (int64_t token = 0; token < tokens; token++) {
        int64_t position = (job->tokens.begin + token) * out->shape[1] + columns.begin;
        if (job->args->accumulate)
            moe_add_floats(kernels, out, position, width, 1, sums + token * width);
        moe_store_floats(kernels, out, position, width, sums + token * width);
    }
}

static void combine_task(void *data, int64_t task, int32_t worker) {
    const layer *job = data;
    moe_range columns = moe_split_units(job->args->x.shape[1], job->task_unit, job->tasks, task);
    for (int64_t first = columns.begin; first < columns.end; first += job->sum_columns)
        combine_columns(job, (moe_range){first, moe_min(first + job->sum_columns, columns.end)},
                        worker);
}

static void combine(layer *job) {
    moe_schedule *schedule = &job->ffn.projector.schedule;
    int64_t hidden = job->args->x.shape[1], rows = schedule->row_count;
    if (job->staged) {
        moe_tensor staged = MOE_TENSOR(job->staged, rows, hidden);
        moe_project_rows(&job->ffn.projector, moe_ffn_down(&job->ffn),
                         (moe_row_list){&staged, 0, NULL});
        job->task_unit = FLOATS_PER_LINE;
        job->tasks = moe_task_count(schedule->ctx, moe_ceil_div(hidden, FLOATS_PER_LINE),
                                    (rows + job->tokens.end - job->tokens.begin) * MOE_CACHE_LINE);
    } else {
        job->task_unit = schedule->cut;
        job->tasks = moe_ceil_div(hidden, job->sum_columns);
    }
    moe_parallel_for(schedule->ctx, job->tasks, combine_task, job);
}

/* Sorts the piece's slots into the schedule's rows. */
static void dispatch(layer *job, const moe_sorter *sorter, const moe_slots *slots) {
    moe_schedule *schedule = &job->ffn.projector.schedule;
    int64_t first = job->tokens.begin * slots->top_k;
    int64_t count = job->tokens.end * slots->top_k - first;
    const int32_t *ids = slots->ids + first;
    job->order = moe_sort_slots(sorter, ids, count, job->ffn.experts->count - 1);
    moe_schedule_clear(schedule);
    for (int64_t row = 0; row < job->order.count; row = schedule->row_count)
        moe_ffn_add(&job->ffn, ids[job->order.slots[row]], moe_count_alike(job->order, ids, row));
    for (int64_t row = 0; row < job->order.count; row++)
        job->token_of[row] = job->order.slots[row] / (int32_t)slots->top_k;
    if (moe_present(&job->args->weights)) {
        moe_tensor weights = moe_merge_axes(&job->args->weights);
        moe_load_floats(schedule->ctx->kernels, &weights, first, count, job->weights);
    } else {
        for (int64_t slot = 0; slot < count; slot++)
            job->weights[slot] = 1;
    }
    for (int64_t row = 0; row < job->order.count; row++)
        job->row_weights[row] = job->weights[job->order.slots[row]];
}

bool moe_run_layer(moe_call *call, const moe_layer_args *args, const moe_slots *slots) {
    layer job = {.args = args};
    moe_sorter sorter;
    moe_ffn_plan(&job.ffn, call->ctx, args->experts, args->precision);
    if (!allocate(&job, call, slots->top_k) ||
        !moe_sorter_init(&sorter, call, job.piece_tokens * slots->top_k))
        return false;
    for (int64_t first = 0; first < args->x.shape[0]; first += job.piece_tokens) {
        job.tokens = (moe_range){first, moe_min(first + job.piece_tokens, args->x.shape[0])};
        dispatch(&job, &sorter, slots);
        moe_encode_rows(call->ctx, &job.ffn.inputs, (moe_row_list){&args->x, first, NULL},
                        job.tokens.end - first);
        moe_ffn_activate(&job.ffn, job.token_of, args->weigh_inputs ? job.row_weights : NULL);
        combine(&job);
    }
    return true;
}
