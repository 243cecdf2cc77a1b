/* The first and last steps of quantizing a column, with or without feedback. */
#ifndef MOE_OPS_QUANTIZE_COLUMN_H
#define MOE_OPS_QUANTIZE_COLUMN_H

#include "formats/projection.h"
#include "ops/floats.h"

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
    for (int64_t first = 0; first < matrix->k; first += MOE_CHUNK)
        matrix->format->map(MOE_WRITE, matrix, (moe_range){job->column, job->column + 1},
                            moe_first_of(first, MOE_CHUNK, matrix->k),
                            &job->chunks[first / MOE_CHUNK]);
}

#endif
