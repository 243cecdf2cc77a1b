/* One projection over rows that are grouped by expert, for every format. The FFN, moe_layer and
 * moe_project are all made of this. */
#ifndef MOE_OPS_MATMUL_PROJECTOR_H
#define MOE_OPS_MATMUL_PROJECTOR_H

#include "ops/matmul/encode.h"
#include "ops/matmul/schedule.h"

typedef struct moe_projector {
    moe_schedule schedule;
    moe_precision precision;
    char *workers; /* each: slabs of results, and the kernels' scratch */
    int64_t worker_stride;
} moe_projector;

void moe_projector_init(moe_projector *projector, const moe_context *ctx, moe_precision precision);

/* Makes ready for weights of those layouts with up to k inputs. Returns the encodings that they
 * read, not yet laid out. `outlier_limit` is for rows that may be rounded to int8. */
moe_encoded moe_projector_admit(moe_projector *projector, const moe_layout_set *layouts, int64_t k,
                                float outlier_limit);

moe_encoding moe_encoding_for(const moe_kernels *kernels, moe_precision precision,
                              moe_layout layout);

/* The memory for pieces of so many rows, and the call that hands it over. */
int64_t moe_projector_bytes(const moe_projector *projector, int64_t rows, int64_t experts);
void moe_projector_place(moe_projector *projector, char *memory);

/* Which of a segment's projections to apply, and to what. */
typedef struct moe_product {
    int projection;
    const moe_encoded *inputs;
    const int32_t *input_of;  /* row r reads input input_of[r]; NULL: input r */
    int slab;                 /* 0 or 1: a worker can hold two results at once */
    const float *row_weights; /* optional: what each row's input is multiplied by */
} moe_product;

/* Some outputs of a segment's rows. Each row has room to be padded to a whole unit. */
typedef struct moe_slab {
    float *values;
    int64_t stride;
    moe_range columns;
} moe_slab;

/* Computes the first of `columns` that fit in the worker's slab, scales and bias included. How many
 * that is depends on the columns and the segment alone. */
moe_slab moe_project_slab(const moe_projector *projector, moe_product product,
                          const moe_segment *segment, moe_range columns, int32_t worker);

/* The stage that stores every row's outputs. */
void moe_project_rows(moe_projector *projector, moe_product product, moe_row_list out);

/* The same, where the segments of projections[i] go to outs[i]. */
void moe_project_rows_apart(moe_projector *projector, moe_product product,
                            const moe_projection *projections, const moe_row_list *outs);

#endif
