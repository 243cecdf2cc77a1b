/* A validated weight, in the form that the drivers and the reference read. */
#ifndef MOE_FORMATS_PROJECTION_H
#define MOE_FORMATS_PROJECTION_H

#include "core/tensor.h"
#include "formats/format.h"

/* A moe_weight: the matrix of expert 0, and how far each part moves from one expert to the next. */
typedef struct moe_projection {
    moe_matrix first;
    int64_t expert_bytes[MOE_PART_COUNT];
    int64_t experts;
    moe_layout layout;
    moe_range outputs; /* the columns that it stands for: all, or a half of gate_up */
    moe_plane scales;  /* optional: one for each expert */
    /* As the caller had it before any packing. */
    moe_format plain_format;
    moe_dtype plain_dtypes[MOE_PART_BIAS];
} moe_projection;

static inline moe_matrix moe_expert_matrix(const moe_projection *projection, int64_t expert) {
    moe_matrix matrix = projection->first;
    for (int part = 0; part < MOE_PART_COUNT; part++)
        if (projection->expert_bytes[part] != 0)
            matrix.parts[part].data =
                (char *)matrix.parts[part].data + expert * projection->expert_bytes[part];
    return matrix;
}

#endif
