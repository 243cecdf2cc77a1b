/* The rows of one piece of a batch, listed expert by expert, and how a stage over them is cut into
 * tasks. Tasks are ranges of columns, so one token or one busy expert still fills every thread. */
#ifndef MOE_OPS_MATMUL_SCHEDULE_H
#define MOE_OPS_MATMUL_SCHEDULE_H

#include "formats/projection.h"
#include "runtime/context.h"

/* Consecutive rows of one expert, at most MOE_MATMUL_MAX_ROWS. */
typedef struct moe_segment {
    const moe_projection *projections; /* the expert's; a stage names one by its index */
    int32_t expert;                    /* within those */
    int32_t first_row, rows;
    int64_t first_task;        /* of the stage that is running */
    int64_t cut, stripes;      /* and how that cuts its columns */
    _Atomic int64_t activated; /* of the columns of gate and up */
    bool cleared;              /* Its rows for the next stage are known to have no outlier. */
} moe_segment;

typedef struct moe_schedule {
    const moe_context *ctx;
    /* Columns are cut at multiples of this: whole strips for the kernels, and whole groups and
     * blocks for whatever rotates and encodes the results. */
    int64_t cut;
    moe_segment *segments;
    int64_t segment_count, row_count;
} moe_schedule;

#define MOE_MOST_PIECE_TOKENS 4096

/* Into pieces of how many tokens to cut a batch, if each takes so much memory. */
int64_t moe_piece_tokens(const moe_context *ctx, int64_t tokens, int64_t token_bytes);

/* The room that `segments` needs. */
static inline int64_t moe_most_segments(int64_t rows, int64_t experts) {
    return moe_min(rows, experts) + rows / MOE_MATMUL_MAX_ROWS + 1;
}

static inline void moe_schedule_clear(moe_schedule *schedule) {
    schedule->segment_count = schedule->row_count = 0;
}

/* Gives the next rows to an expert. Within a piece, each expert comes once. */
void moe_schedule_add(moe_schedule *schedule, const moe_projection *projections, int64_t expert,
                      int64_t rows);

/* Whether work on so many weights is to be shared out. */
static inline bool moe_is_worth_threads(const moe_context *ctx, int64_t rows, int64_t n,
                                        int64_t k) {
    return moe_saturating_mul(rows, n * k) > ctx->grain / 4;
}

/* If the process is paging, asks for the weights of those projections of every segment, and puts
 * the segments that can start at once first. */
void moe_fetch_weights(moe_schedule *schedule, moe_paging *paging, int first, int last);

/* Puts them in the order of their rows again. */
void moe_restore_order(moe_schedule *schedule);

typedef struct moe_stage {
    int projection; /* whose outputs are the columns */
    int passes;     /* how many projections of that size a task runs */
    void (*run)(const void *job, const moe_segment *segment, moe_range columns, int32_t worker);
    const void *job;
    int64_t fine_cut; /* what `run` allows, for when a few rows would give too few tasks */
} moe_stage;

void moe_schedule_run(moe_schedule *schedule, moe_stage stage);

#endif
