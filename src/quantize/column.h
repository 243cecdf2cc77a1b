/* What quantizing with and without feedback share. */
#ifndef MOE_QUANTIZE_COLUMN_H
#define MOE_QUANTIZE_COLUMN_H

#include "core/call.h"
#include "formats/projection.h"
#include "ops/tensor/floats.h"
#include "quantize/quantizer.h"
#include "runtime/parallel.h"

/* Reads the job's column from `source` into its values, rotated, and clears its chunks. */
static inline void moe_load_column(const moe_quantize_column *job, const moe_tensor *source,
                                   int64_t expert, float *values) {
    const moe_matrix *matrix = job->matrix;
    const moe_rotation rotation = moe_rotation_of(matrix);
    moe_load_floats(job->kernels, source, (expert * matrix->n + job->column) * matrix->k, matrix->k,
                    values);
    for (int64_t i = 0; rotation.block > 0 && i < matrix->k; i++) /* so that sums stay finite */
        values[i] = moe_within(values[i], MOE_LARGEST_TARGET);
    moe_rotate(&rotation, 0, values, matrix->k);
    memset(job->chunks, 0, (size_t)moe_ceil_div(matrix->k, MOE_CHUNK) * sizeof *job->chunks);
}

static inline void moe_write_column(const moe_quantize_column *job) {
    const moe_matrix *matrix = job->matrix;
    if (moe_quantizer_of(matrix->format)->finish)
        moe_quantizer_of(matrix->format)->finish(job);
    for (int64_t first = 0; first < matrix->k; first += MOE_CHUNK)
        matrix->format->map(MOE_WRITE, matrix, (moe_range){job->column, job->column + 1},
                            moe_first_of(first, MOE_CHUNK, matrix->k),
                            &job->chunks[first / MOE_CHUNK]);
}

/* A thread takes about a tenth of a second for so many weights. */
#define MOE_WEIGHTS_PER_TURN ((int64_t)1 << 20)

/* Runs the tasks in turns, between which the caller may interrupt. A task's number is *first plus
 * the one that it is given. */
static inline bool moe_run_in_turns(moe_call *call, int64_t tasks, int64_t task_weights,
                                    moe_task_fn run, void *job, int64_t *first) {
    const int64_t each = moe_ceil_div(MOE_WEIGHTS_PER_TURN, moe_max(task_weights, 1));
    const int64_t turn = call->interrupt ? each * call->ctx->threads : tasks;
    for (*first = 0; *first < tasks && moe_goes_on(call); *first += turn)
        moe_parallel_for(call->ctx, moe_min(turn, tasks - *first), run, job);
    return call->status == MOE_OK;
}

#endif
