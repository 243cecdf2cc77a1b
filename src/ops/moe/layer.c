/* The fused layer. A combine task owns some columns of some tokens, and adds the rows to them in
 * sorted order, so a token's sum runs by ascending expert whatever else is in the batch.
 *
 * With many rows, that task also runs the down projection of its columns, and the results never
 * leave the cache. With few rows, or too few columns for the threads, down is a stage of its own,
 * whose results are staged, a wave of experts at a time. The bits are the same, and either way a
 * piece reads each weight once. */
#include "ops/dispatch/sort.h"
#include "ops/matmul/homes.h"
#include "ops/moe/ffn.h"
#include "ops/ops.h"
#include "ops/tensor/floats.h"
#include "runtime/parallel.h"

/* The sums that a task aims to hold, which should fit in its L2 cache. */
#define SUM_FLOATS ((int64_t)64 << 10)

/* Results are staged if they take less than this share of a piece's memory. */
#define STAGED_SHARE 32

/* And a wave takes up to this share. */
#define WAVE_SHARE 8

#define TASKS_PER_THREAD 4
#define FLOATS_PER_LINE (MOE_CACHE_LINE / (int64_t)sizeof(float))

typedef struct layer_memory {
    int64_t piece_tokens, sum_columns;
    int64_t wave_rows;                                     /* 0 unless results are staged */
    int64_t sums, results, weights, row_weights, token_of; /* offsets in the FFN's extra part */
    moe_ffn_memory ffn;
} layer_memory;

typedef struct layer {
    moe_ffn ffn;
    const moe_layer_args *args;
    const moe_slots *slots;
    moe_paging *paging;
    moe_sorter sorter;
    layer_memory sizes;

    float *sums;    /* [piece_tokens][sum_columns]: for all if staged, or else for each worker */
    float *staged;  /* [wave_rows][H] */
    float *weights; /* of the piece's slots */
    float *row_weights; /* the same, for each sorted row */
    int32_t *token_of;  /* each sorted row's token within the piece */

    moe_range tokens; /* of the piece */
    moe_range wave;   /* of its rows */
    int64_t token_parts, column_parts;
} layer;

static layer_memory lay_out(const moe_ffn *ffn, int64_t tokens, int64_t top_k) {
    const moe_context *ctx = ffn->projector.schedule.ctx;
    const int64_t hidden = ffn->experts->hidden, result_bytes = hidden * (int64_t)sizeof(float);
    const int64_t cut = ffn->projector.schedule.cut, cuts = moe_ceil_div(hidden, cut);
    const int64_t least_tasks = ctx->threads > 1 ? (int64_t)ctx->threads * TASKS_PER_THREAD : 1;
    const bool staged =
        2 * cuts < least_tasks ||
        moe_saturating_mul(tokens * top_k, result_bytes) <= ctx->piece_bytes / STAGED_SHARE;
    layer_memory m = {.sum_columns = hidden};
    m.piece_tokens = moe_piece_tokens(
        ctx, tokens,
        moe_saturating_add(ffn->inputs.stride, moe_saturating_mul(top_k, ffn->hidden.stride)));
    int64_t rows = m.piece_tokens * top_k, total = 0;
    if (staged)
        m.wave_rows = moe_clamp(
            moe_max(ctx->piece_bytes / WAVE_SHARE / moe_max(result_bytes, 1), MOE_MATMUL_MAX_ROWS),
            1, moe_max(rows, 1));
    else
        m.sum_columns =
            moe_max(moe_min(SUM_FLOATS / m.piece_tokens / cut, cuts / least_tasks), 1) * cut;

    m.sums = moe_reserve(&total, (staged ? 1 : ctx->threads) * m.piece_tokens * m.sum_columns,
                         sizeof(float));
    m.results = moe_reserve(&total, m.wave_rows, result_bytes);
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
    job->sizes = m;
    job->sums = (float *)(memory + m.sums);
    job->staged = (float *)(memory + m.results);
    job->weights = (float *)(memory + m.weights);
    job->row_weights = (float *)(memory + m.row_weights);
    job->token_of = (int32_t *)(memory + m.token_of);
    return true;
}

static void add_row(const layer *job, float *sum, const float *values, int64_t row, int64_t n) {
    job->ffn.projector.schedule.ctx->kernels->add[MOE_F32](
        sum, values, job->args->weigh_inputs ? 1 : job->row_weights[row], n);
}

static void store_sum(const layer *job, int64_t token, moe_range columns, float *sum) {
    const moe_kernels *kernels = job->ffn.projector.schedule.ctx->kernels;
    const moe_tensor *out = &job->args->out;
    const int64_t position = (job->tokens.begin + token) * out->shape[1] + columns.begin;
    if (job->args->accumulate)
        moe_add_floats(kernels, out, position, columns.end - columns.begin, 1, sum);
    moe_store_floats(kernels, out, position, columns.end - columns.begin, sum);
}

static void project_and_combine(const layer *job, moe_range columns, int32_t worker) {
    const moe_schedule *schedule = &job->ffn.projector.schedule;
    const int64_t width = columns.end - columns.begin, tokens = job->tokens.end - job->tokens.begin;
    float *sums = job->sums + worker * job->sizes.piece_tokens * job->sizes.sum_columns;
    memset(sums, 0, (size_t)(tokens * width) * sizeof *sums);
    for (int64_t s = 0; s < schedule->segment_count; s++) {
        const moe_segment *segment = &schedule->segments[s];
        for (moe_range left = columns; left.begin < left.end;) {
            const moe_slab slab = moe_project_slab(&job->ffn.projector, moe_ffn_down(&job->ffn),
                                                   segment, left, worker);
            for (int64_t r = 0, row = segment->first_row; r < segment->rows; r++, row++)
                add_row(job, sums + job->token_of[row] * width + (left.begin - columns.begin),
                        slab.values + r * slab.stride, row, slab.columns.end - left.begin);
            left.begin = slab.columns.end;
        }
    }
    for (int64_t token = 0; token < tokens; token++)
        store_sum(job, token, columns, sums + token * width);
}

static int64_t stripes_of_down(const layer *job) {
    return moe_stripe_count(job->ffn.projector.schedule.ctx,
                            &job->ffn.experts->banks->projections[MOE_DOWN]);
}

static void fused_task(void *data, int64_t task, int32_t worker) {
    const layer *job = data;
    const int64_t cut = job->ffn.projector.schedule.cut, most = job->sizes.sum_columns;
    const moe_range columns = moe_striped_columns(job->args->x.shape[1], cut, cut,
                                                  stripes_of_down(job), job->column_parts, task);
    for (int64_t first = columns.begin; first < columns.end; first += most)
        project_and_combine(job, moe_first_of(first, most, columns.end), worker);
}

/* The first wave clears the sums, and the last stores them. */
static void staged_task(void *data, int64_t task, int32_t worker) {
    (void)worker;
    const layer *job = data;
    const int64_t hidden = job->args->x.shape[1];
    const moe_range tokens =
        moe_split(job->tokens.end - job->tokens.begin, job->token_parts, task / job->column_parts);
    const moe_range columns =
        moe_split_units(hidden, FLOATS_PER_LINE, job->column_parts, task % job->column_parts);
    const int64_t width = columns.end - columns.begin;
    float *sums = job->sums + columns.begin;
    for (int64_t token = tokens.begin; job->wave.begin == 0 && token < tokens.end; token++)
        memset(sums + token * hidden, 0, (size_t)width * sizeof *sums);
    for (int64_t row = job->wave.begin; row < job->wave.end; row++)
        if (job->token_of[row] >= tokens.begin && job->token_of[row] < tokens.end)
            add_row(job, sums + job->token_of[row] * hidden,
                    job->staged + (row - job->wave.begin) * hidden + columns.begin, row, width);
    const bool last = job->wave.end == job->ffn.projector.schedule.row_count;
    for (int64_t token = tokens.begin; last && token < tokens.end; token++)
        store_sum(job, token, columns, sums + token * hidden);
}

static void combine_in_waves(layer *job) {
    const moe_schedule *all = &job->ffn.projector.schedule;
    const int64_t hidden = job->args->x.shape[1], tokens = job->tokens.end - job->tokens.begin;
    const int64_t lines = moe_ceil_div(hidden, FLOATS_PER_LINE), most = job->sizes.wave_rows;
    const moe_tensor staged = MOE_TENSOR(job->staged, most, hidden);
    moe_projector projector = job->ffn.projector;
    moe_schedule *wave = &projector.schedule;
    job->wave.end = 0;
    do {
        job->wave.begin = job->wave.end;
        for (wave->segment_count = 0; job->wave.end < all->row_count; wave->segment_count++) {
            const int64_t end = job->wave.end + wave->segments[wave->segment_count].rows;
            if (end - job->wave.begin > most)
                break;
            job->wave.end = end;
        }
        moe_project_rows(&projector, moe_ffn_down(&job->ffn),
                         (moe_row_list){&staged, -job->wave.begin, NULL});
        wave->segments += wave->segment_count;
        /* Most of these lines are in other cores' caches, and cost several times their bytes. */
        const int64_t rows_a_token = moe_ceil_div(job->wave.end - job->wave.begin, tokens) + 1;
        const int64_t tasks =
            moe_task_count(all->ctx, tokens * lines, rows_a_token * 16 * MOE_CACHE_LINE);
        job->token_parts = moe_min(tokens, tasks);
        job->column_parts = tasks / job->token_parts;
        moe_parallel_for(all->ctx, job->token_parts * job->column_parts, staged_task, job);
    } while (job->wave.end < all->row_count);
}

static void combine(layer *job) {
    if (job->sizes.wave_rows > 0) {
        combine_in_waves(job);
        return;
    }
    job->column_parts = moe_round_up(moe_ceil_div(job->args->x.shape[1], job->sizes.sum_columns),
                                     stripes_of_down(job));
    moe_parallel_by_home(job->ffn.projector.schedule.ctx, job->column_parts, fused_task, job);
}

/* Sorts the piece's slots into the schedule's rows. */
static void dispatch(layer *job) {
    const moe_slots *slots = job->slots;
    moe_schedule *schedule = &job->ffn.projector.schedule;
    int64_t first = job->tokens.begin * slots->top_k;
    int64_t count = job->tokens.end * slots->top_k - first;
    const int32_t *ids = slots->ids + first;
    const moe_order order = moe_sort_slots(&job->sorter, ids, count, job->ffn.experts->count - 1);
    moe_schedule_clear(schedule);
    for (int64_t row = 0; row < order.count; row = schedule->row_count)
        moe_ffn_add(&job->ffn, ids[order.slots[row]], moe_count_alike(order, ids, row));
    for (int64_t row = 0; row < order.count; row++)
        job->token_of[row] = order.slots[row] / (int32_t)slots->top_k;
    if (moe_present(&job->args->weights)) {
        moe_tensor weights = moe_merge_axes(&job->args->weights);
        moe_load_floats(schedule->ctx->kernels, &weights, first, count, job->weights);
    } else {
        for (int64_t slot = 0; slot < count; slot++)
            job->weights[slot] = 1;
    }
    for (int64_t row = 0; row < order.count; row++)
        job->row_weights[row] = job->weights[order.slots[row]];
}

static void run_pieces(void *data) {
    layer *job = data;
    const moe_layer_args *args = job->args;
    moe_schedule *schedule = &job->ffn.projector.schedule;
    for (int64_t first = 0; first < args->x.shape[0]; first += job->sizes.piece_tokens) {
        job->tokens = moe_first_of(first, job->sizes.piece_tokens, args->x.shape[0]);
        dispatch(job);
        moe_fetch_weights(schedule, job->paging, moe_is_gated(args->experts) ? MOE_GATE : MOE_UP,
                          MOE_DOWN);
        moe_encode_rows(schedule->ctx, &job->ffn.inputs, (moe_row_list){&args->x, first, NULL},
                        job->tokens.end - first);
        moe_ffn_activate(&job->ffn, job->token_of, args->weigh_inputs ? job->row_weights : NULL);
        moe_restore_order(schedule);
        combine(job);
    }
}

bool moe_run_layer(moe_call *call, const moe_layer_args *args, const moe_slots *slots) {
    layer job = {.args = args, .slots = slots, .paging = &call->ctx->paging};
    moe_ffn_plan(&job.ffn, call->ctx, args->experts, args->precision);
    if (!allocate(&job, call, slots->top_k))
        return false;
    const int64_t rows = job.sizes.piece_tokens * slots->top_k;
    if (!moe_sorter_init(&job.sorter, call, rows))
        return false;
    moe_run_stages(
        call->ctx,
        moe_is_worth_threads(call->ctx, rows, args->experts->max_width, args->experts->hidden),
        run_pieces, &job);
    return true;
}
