/* A validated weight, in the form that the drivers and the reference read. */
#ifndef MOE_FORMATS_PROJECTION_H
#define MOE_FORMATS_PROJECTION_H

#include "core/rotation.h"
#include "core/tensor.h"
#include "formats/groups.h"

/* A moe_weight: the matrix of expert 0, and how far each part moves from one expert to the next. */
typedef struct moe_projection {
    moe_matrix first;
    int64_t expert_bytes[MOE_PART_COUNT];
    int64_t expert_span[MOE_PART_COUNT]; /* from an expert's first byte to its last; 0 if packed */
    int64_t experts;
    moe_layout layout;
    bool rotated_ahead; /* any rotation is applied to its rows before they are encoded */
    moe_range outputs;  /* the columns that it stands for: all, or a half of gate_up */
    moe_plane scales;   /* optional: one for each expert */
    /* As the caller had it before any packing. */
    moe_format plain_format;
    moe_dtype plain_dtypes[MOE_PART_BIAS];
} moe_projection;

/* Its packing, which its plain format and dtypes decide. */
static inline moe_packing_id moe_packing_of(const moe_projection *projection) {
    return projection->plain_dtypes[MOE_PART_ZEROS] != MOE_NONE
               ? MOE_PACKING_GROUPED4_ZEROS
               : moe_format_at(projection->plain_format)->packing;
}

/* The layout that a matrix has, if its `data` alone would have that one. */
static inline moe_layout moe_layout_with_groups(const moe_matrix *matrix, moe_layout layout) {
    if (!moe_groups_are_units(matrix) || (matrix->format->map && matrix->k % MOE_UNIT != 0))
        return MOE_LAYOUT_OTHER;
    return matrix->groups.reordered && !matrix->groups.banded ? MOE_LAYOUT_OTHER : layout;
}

/* Whether its kernel wants the inputs in the order of their groups. */
static inline bool moe_is_sorted(const moe_projection *projection) {
    return projection->first.groups.reordered && projection->layout != MOE_LAYOUT_OTHER;
}

static inline moe_rotation moe_rotation_of(const moe_matrix *matrix) {
    const moe_plane *signs = &matrix->parts[MOE_PART_INPUT_SIGNS];
    if (signs->dtype == MOE_NONE)
        return (moe_rotation){.block = matrix->rotation};
    return (moe_rotation){moe_max(matrix->rotation, 1), signs->data, signs->stride};
}

/* Rows are encoded in parts, which need not hold a wider block. */
#define MOE_MOST_ROTATED_AHEAD 256

static inline moe_rotation moe_rotation_ahead(const moe_projection *projection) {
    return projection->rotated_ahead ? moe_rotation_of(&projection->first) : (moe_rotation){0};
}

/* The layout that decides how its rows are encoded. */
static inline moe_layout moe_row_layout(const moe_projection *projection) {
    const bool unrotated = !projection->rotated_ahead && moe_rotation_of(&projection->first).block;
    return unrotated || moe_is_sorted(projection) ? MOE_LAYOUT_ADAPTED : projection->layout;
}

static inline moe_matrix moe_expert_matrix(const moe_projection *projection, int64_t expert) {
    moe_matrix matrix = projection->first;
    for (int part = 0; part < MOE_PART_COUNT; part++)
        if (projection->expert_bytes[part] != 0)
            matrix.parts[part].data =
                (char *)matrix.parts[part].data + expert * projection->expert_bytes[part];
    return matrix;
}

#endif
