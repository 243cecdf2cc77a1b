/* The `scales`, `zeros` and `input_groups` of a matrix, whose groups may have any size.
 *
 * As the caller has them, a row of `scales` belongs to some columns and a row of `zeros` to eight,
 * and both run along the groups. Beside bands, each band has a line of scales for every group, and
 * a line of zeros with a byte for each column. */
#ifndef MOE_KERNELS_GROUPS_H
#define MOE_KERNELS_GROUPS_H

#include "kernels/matmul.h"

#define MOE_WORD_NIBBLES 8

/* Where in a word each of its eight columns has its nibble, for two words. */
static const int32_t moe_nibble_shifts[][2 * MOE_WORD_NIBBLES] = {
    [MOE_NIBBLES_IN_ORDER] = {0, 4, 8, 12, 16, 20, 24, 28, 0, 4, 8, 12, 16, 20, 24, 28},
    [MOE_NIBBLES_EVENS_FIRST] = {0, 16, 4, 20, 8, 24, 12, 28, 0, 16, 4, 20, 8, 24, 12, 28},
};

/* Whether every unit of the activations lies within one group, as the kernels need. */
static inline bool moe_groups_are_units(const moe_matrix *matrix) {
    return matrix->groups.count <= 1 || matrix->groups.inputs % MOE_UNIT == 0;
}

/* Row 0 of the result is that column. Its other rows are good as far as the band goes. */
static inline moe_plane moe_banded_from(const moe_matrix *matrix, moe_part part, int64_t columns,
                                        int64_t column) {
    moe_plane plane = matrix->parts[part];
    const int64_t first = column - column % MOE_BAND;
    plane.data = (char *)plane.data +
                 (first * matrix->groups.count + column - first) * moe_element_size(plane.dtype);
    plane.row_stride = 1;
    plane.stride = moe_min(MOE_BAND, columns - first);
    return plane;
}

static inline moe_plane moe_rows_from(const moe_matrix *matrix, moe_part part, int64_t row) {
    moe_plane plane = matrix->parts[part];
    plane.data = (char *)plane.data + row * plane.row_stride * moe_element_size(plane.dtype);
    return plane;
}

static inline moe_plane moe_scales_from(const moe_matrix *matrix, int64_t column) {
    const int64_t outputs = matrix->groups.outputs;
    return matrix->groups.banded
               ? moe_banded_from(matrix, MOE_PART_SCALES, matrix->n, column)
               : moe_rows_from(matrix, MOE_PART_SCALES,
                               outputs > 1 ? (uint32_t)column / (uint32_t)outputs : column);
}

/* Bytes from that column on, or words from the one that holds it. */
static inline moe_plane moe_zeros_from(const moe_matrix *matrix, int64_t column) {
    return matrix->groups.banded
               ? moe_banded_from(matrix, MOE_PART_ZEROS, moe_round_up(matrix->n, MOE_WORD_NIBBLES),
                                 column)
               : moe_rows_from(matrix, MOE_PART_ZEROS, column / MOE_WORD_NIBBLES);
}

/* Element i of an array of scales. */
MOE_INLINE float moe_load_scale(moe_dtype dtype, const void *scales, int64_t i) {
    if (dtype != MOE_U8)
        return moe_load_float(dtype, scales, i);
    const uint32_t exponent = ((const uint8_t *)scales)[i];
    return exponent ? moe_bits_float(exponent << 23) : 0x1p-127F;
}

static inline uint32_t moe_zero_word(const moe_matrix *matrix, const moe_plane *zeros, int64_t row,
                                     int64_t group) {
    return ((const uint32_t *)zeros->data)[row * zeros->row_stride + group * zeros->stride] +
           matrix->groups.zero_bias;
}

/* Beside bands, `input_groups` holds the place of each input among the codes, which are sorted by
 * group. An expert whose groups are uneven cannot be sorted, and has each group's complement.
 *
 * The values were checked, but their memory is the caller's, so these keep them in range. */
static inline int64_t moe_input_entry(const moe_matrix *matrix, int64_t input) {
    const moe_plane *plane = &matrix->parts[MOE_PART_INPUT_GROUPS];
    return moe_load_index(plane->dtype, plane->data, input * plane->stride);
}

static inline int64_t moe_group_of_input(const moe_matrix *matrix, int64_t input) {
    const moe_groups *groups = &matrix->groups;
    if (!groups->reordered)
        return input / groups->inputs;
    int64_t entry = moe_input_entry(matrix, input);
    if (groups->banded)
        entry = entry < 0 ? ~entry : entry / groups->inputs;
    return moe_clamp(entry, 0, groups->count - 1);
}

static inline int64_t moe_place_of_input(const moe_matrix *matrix, int64_t input) {
    const int64_t entry = moe_input_entry(matrix, input);
    return entry < 0 ? input : moe_min(entry, matrix->k - 1);
}

#endif
