#include "ops/matmul/schedule.h"

#include "ops/matmul/homes.h"
#include "runtime/parallel.h"

/* Reading and decoding an expert's weights costs about as much as multiplying this many rows. */
#define DECODE_ROWS 3

#define FEW_ROWS 4

int64_t moe_piece_tokens(const moe_context *ctx, int64_t tokens, int64_t token_bytes) {
    int64_t most = moe_clamp(ctx->piece_bytes / token_bytes, 1, MOE_MOST_PIECE_TOKENS);
    return moe_ceil_div(tokens, moe_ceil_div(tokens, most));
}

void moe_schedule_add(moe_schedule *schedule, const moe_projection *projections, int64_t expert,
                      int64_t rows) {
    int64_t parts = moe_ceil_div(rows, MOE_MATMUL_MAX_ROWS);
    for (int64_t part = 0; part < parts; part++) {
        moe_range range = moe_split(rows, parts, part);
        schedule->segments[schedule->segment_count++] = (moe_segment){
            .projections = projections,
            .expert = (int32_t)expert,
            .first_row = (int32_t)(schedule->row_count + range.begin),
            .rows = (int32_t)(range.end - range.begin),
        };
    }
    schedule->row_count += rows;
}

typedef struct running_stage {
    const moe_schedule *schedule;
    moe_stage stage;
} running_stage;

static int64_t columns_of(const moe_stage *stage, const moe_segment *segment) {
    moe_range outputs = segment->projections[stage->projection].outputs;
    return outputs.end - outputs.begin;
}

/* In the units of the context's grain: a row against 16 weights takes about as long as a byte. */
static double cost_of(const moe_stage *stage, const moe_segment *segment) {
    double weights = (double)columns_of(stage, segment) *
                     (double)segment->projections[stage->projection].first.k;
    return weights * stage->passes * (DECODE_ROWS + segment->rows) / 16;
}

/* Other kernels take whole strips, however few columns they are given. */
static bool takes_bands(const moe_stage *stage, const moe_segment *segment) {
    const moe_layout layout = segment->projections[stage->projection].layout;
    return segment->rows <= FEW_ROWS &&
           (layout >= MOE_LAYOUT_Q8_0 || (layout >= MOE_LAYOUT_F32 && layout <= MOE_LAYOUT_FP8));
}

/* A task is a share of what is left, so the first are wide, which streams weights best, and the
 * last are narrow, so that the threads finish together. Returns the number of tasks. */
static int64_t cut_stage(moe_schedule *schedule, const moe_stage *stage) {
    const moe_context *ctx = schedule->ctx;
    double left = 0;
    for (int64_t s = 0; s < schedule->segment_count; s++)
        left += cost_of(stage, &schedule->segments[s]);
    const bool small = 16 * left < (double)ctx->grain;
    int64_t tasks = 0;
    for (int64_t s = 0; s < schedule->segment_count; s++) {
        moe_segment *segment = &schedule->segments[s];
        double cost = cost_of(stage, segment);
        double share = fmax(left / (2 * ctx->threads), (double)ctx->grain / 16);
        int64_t wanted = ctx->threads > 1 ? moe_max((int64_t)ceil(cost / share), 1) : 1;
        const int64_t columns = columns_of(stage, segment);
        const bool scarce = wanted > columns / schedule->cut && takes_bands(stage, segment);
        segment->cut = scarce ? stage->fine_cut : schedule->cut;
        segment->stripes =
            small ? 1 : moe_stripe_count(ctx, &segment->projections[stage->projection]);
        segment->first_task = tasks;
        const int64_t cuts = moe_ceil_div(columns, segment->cut);
        if (cuts > 0) /* equal parts, or as near as the cuts allow */
            tasks += moe_round_up(moe_ceil_div(cuts, moe_max(cuts / wanted, 1)), segment->stripes);
        left -= cost;
    }
    schedule->segments[schedule->segment_count].first_task = tasks;
    return tasks;
}

static void stage_task(void *data, int64_t task, int32_t worker) {
    const running_stage *running = data;
    const moe_schedule *schedule = running->schedule;
    int64_t low = 0, high = schedule->segment_count - 1;
    while (low < high) {
        int64_t middle = (low + high + 1) / 2;
        if (schedule->segments[middle].first_task <= task)
            low = middle;
        else
            high = middle - 1;
    }
    const moe_segment *segment = &schedule->segments[low];
    const moe_range columns = moe_striped_columns(
        columns_of(&running->stage, segment), schedule->cut, segment->cut, segment->stripes,
        segment[1].first_task - segment->first_task, task - segment->first_task);
    running->stage.run(running->stage.job, segment, columns, worker);
}

void moe_schedule_run(moe_schedule *schedule, moe_stage stage) {
    running_stage running = {schedule, stage};
    moe_parallel_by_home(schedule->ctx, cut_stage(schedule, &stage), stage_task, &running);
}
