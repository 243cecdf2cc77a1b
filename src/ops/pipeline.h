/* The one FFN driver, for every format, under moe_layer and moe_expert_ffn.
 *
 * A long batch is worked through in pieces. For each, the caller lists the rows expert by expert,
 * and then runs the stages: encode the inputs; gate, up and activation into encoded hidden rows;
 * down. Tasks are ranges of columns, so one token or one busy expert still fills every thread. */
#ifndef MOE_OPS_PIPELINE_H
#define MOE_OPS_PIPELINE_H

#include "core/call.h"
#include "formats/projection.h"

/* Consecutive rows of one expert, at most MOE_MATMUL_MAX_ROWS. */
typedef struct moe_segment {
    const moe_bank *bank;
    int32_t expert; /* within the bank */
    int32_t first_row, rows;
    int64_t first_task; /* of the stage that is running */
} moe_segment;

typedef struct moe_pipeline {
    const moe_context *ctx;
    const moe_experts *experts;
    const moe_matmul *matmuls; /* by layout, at the call's precision */

    /* An input row holds each encoding that some gate or up projection reads. */
    int64_t input_offsets[MOE_LAYOUT_COUNT];
    uint32_t distinct_inputs; /* a bit for the first layout of each encoding */
    int64_t input_stride, hidden_stride, worker_stride;

    char *inputs, *hidden, *workers;
    moe_segment *segments;
    int64_t segment_count, row_count;
} moe_pipeline;

/* Works out the strides, from which the caller sizes its pieces. */
void moe_pipeline_plan(moe_pipeline *pipeline, const moe_context *ctx, const moe_experts *experts,
                       moe_precision precision);

/* Takes the workspace for pieces of so many inputs and rows. Returns `extra_bytes` of it for the
 * caller, or NULL. */
void *moe_pipeline_allocate(moe_pipeline *pipeline, moe_call *call, int64_t inputs, int64_t rows,
                            int64_t extra_bytes);

static inline void moe_pipeline_clear(moe_pipeline *pipeline) {
    pipeline->segment_count = pipeline->row_count = 0;
}

/* Gives the next rows to an expert. Within a piece, experts come in ascending order, once each. */
void moe_pipeline_add(moe_pipeline *pipeline, int64_t expert, int64_t rows);

/* Rows of a float tensor whose last axis is H: row i is row first + (index ? index[i] : i). */
typedef struct moe_row_list {
    const moe_tensor *tensor;
    int64_t first;
    const int32_t *index;
} moe_row_list;

void moe_pipeline_encode(const moe_pipeline *pipeline, moe_row_list x, int64_t inputs);

/* Row r reads input input_of[r]; NULL: input r. */
void moe_pipeline_activate(moe_pipeline *pipeline, const int32_t *input_of);

/* Stores each row's result. */
void moe_pipeline_down(moe_pipeline *pipeline, moe_row_list out);

/* Some columns of a segment's rows. */
typedef struct moe_block {
    float *values;
    int64_t stride;
    moe_range columns;
} moe_block;

/* For a caller that has its own down tasks: computes the first of `columns` that fit in the
 * worker's scratch. */
moe_block moe_pipeline_down_block(const moe_pipeline *pipeline, const moe_segment *segment,
                                  moe_range columns, int32_t worker);

#endif
