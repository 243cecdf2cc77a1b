/* Rows of activations as the kernels read them. */
#ifndef MOE_OPS_MATMUL_ENCODE_H
#define MOE_OPS_MATMUL_ENCODE_H

#include "core/rotation.h"
#include "core/tensor.h"
#include "kernels/kernels.h"
#include "ops/matmul/outliers.h"
#include "runtime/context.h"

/* Rows of a float tensor, along its last axis: row i is row first + (index ? index[i] : i). */
typedef struct moe_row_list {
    const moe_tensor *tensor;
    int64_t first;
    const int32_t *index;
} moe_row_list;

static inline int64_t moe_position_of(const moe_row_list *list, int64_t row) {
    return (list->first + (list->index ? list->index[row] : row)) *
           list->tensor->shape[list->tensor->ndim - 1];
}

typedef struct moe_encoded {
    const moe_kernels *kernels;
    bool has[MOE_ENCODING_COUNT];
    int64_t offsets[MOE_ENCODING_COUNT]; /* within a row */
    int64_t stride;
    char *rows;
    moe_rotation rotation; /* which moe_encode_rows applies first */
    /* If rows may be rounded to int8, the `most` of moe_judge_row; else 0. A row then has its
     * levels too, and the encodings that MOE_PRECISION_EXACT reads. */
    float outlier_limit;
} moe_encoded;

/* Sets the offsets and the stride, for rows of that length. A row holds each of the encodings, or
 * only the one that its expert reads, unless it has levels. */
void moe_encoded_lay_out(moe_encoded *encoded, int64_t length, bool holds_each);

static inline char *moe_encoded_row(const moe_encoded *encoded, moe_encoding encoding,
                                    int64_t row) {
    return encoded->rows + row * encoded->stride + encoded->offsets[encoding];
}

static inline moe_row_levels *moe_levels_of(const moe_encoded *encoded, int64_t row) {
    return (moe_row_levels *)(encoded->rows + row * encoded->stride);
}

/* If the rows have levels, measures a part that is not yet rotated. There must be room to pad it.
 * Once a row is whole, it must be judged. */
void moe_measure_part(const moe_encoded *encoded, int64_t row, int64_t first, float *values,
                      int64_t n);

/* Encodes the n values that start at `first` in their row. There must be room to pad them. */
void moe_encode_part(const moe_encoded *encoded, moe_encoding encoding, int64_t row, int64_t first,
                     float *values, int64_t n);

/* The stage that encodes the first `count` rows of x, in each encoding. */
void moe_encode_rows(const moe_context *ctx, const moe_encoded *encoded, moe_row_list x,
                     int64_t count);

#endif
