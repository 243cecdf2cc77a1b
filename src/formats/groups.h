/* What the formats with `scales` share. kernels/groups.h says where those lie. */
#ifndef MOE_FORMATS_GROUPS_H
#define MOE_FORMATS_GROUPS_H

#include "formats/format.h"
#include "kernels/groups.h"

/* Whether it has `scales` that are not among its pieces. */
static inline bool moe_scales_apart(const moe_matrix *matrix) {
    return matrix->groups.count > 0 &&
           (!matrix->format->map || moe_packings[matrix->packing].factor == MOE_FACTOR_TENSOR);
}

/* Takes the zeros from a column's values, which start at inputs.begin, and scales them. */
void moe_apply_groups(const moe_matrix *matrix, int64_t column, moe_range inputs, float *values);

/* These copy to or from a packed matrix. `columns` are whole bands, or end with the matrix. */
void moe_copy_groups(const moe_matrix *from, const moe_matrix *to, moe_range columns);
void moe_copy_input_groups(const moe_matrix *from, const moe_matrix *to);

#endif
