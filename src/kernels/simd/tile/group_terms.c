#include "kernels/simd/tile/group_terms.h"

/* A vector of a panel's columns, at one group. */
typedef struct group_place {
    int64_t column, count, group;
    moe_plane scales, zeros;
} group_place;

/* Their elements side by side. They are `ready` if they lie so, and fill the vector. */
MOE_INLINE const void *side_by_side(bool ready, int64_t size, moe_plane plane, group_place at,
                                    vi *copy) {
    const char *first = (const char *)plane.data + at.group * plane.stride * size;
    if (ready) {
        moe_prefetch(first, MOE_CHUNK / MOE_UNIT * plane.stride * size);
        return first;
    }
    for (int64_t c = 0; c < at.count; c++)
        memcpy((char *)copy + c * size, first + c * plane.row_stride * size, (size_t)size);
    return copy;
}

MOE_INLINE vf load_zeros(bool ready, const moe_matrix *matrix, group_place at, vi *copy) {
    if (matrix->groups.banded)
        return vf_from_int(vi_load_u8(side_by_side(ready, 1, at.zeros, at, copy)));
    const uint32_t first = moe_zero_word(matrix, &at.zeros, 0, at.group);
    const uint32_t second = moe_zero_word(matrix, &at.zeros, at.count > MOE_WORD_NIBBLES, at.group);
    return vf_from_int((vi)nibbles_across(matrix->groups.nibbles, at.column, first, second));
}

MOE_INLINE void put_vector(moe_dtype dtype, bool ready, const moe_matrix *matrix, group_place at,
                           moe_range inputs, panel_unit *restrict unit, int64_t v) {
    const int64_t length = matrix->groups.inputs;
    const panel_unit *end = unit + (inputs.end - inputs.begin) / MOE_UNIT;
    vi copies[2] = {{0}};
    vf scale = {0}, offset = {0};
    for (int64_t left = 0, done = inputs.begin - at.group * length; unit < end; unit++) {
        if (left < MOE_UNIT) {
            const void *stored =
                side_by_side(ready, moe_element_size(dtype), at.scales, at, copies);
            scale = dtype == MOE_U8 ? vf_power_of_two((vu)vi_load_u8(stored))
                                    : vf_load_as(dtype, stored, 0);
            if (at.zeros.data)
                offset = -scale * load_zeros(ready, matrix, at, &copies[1]);
            left = length - done;
            done = 0;
            at.group++;
        }
        left -= MOE_UNIT;
        unit->scales[0][v] = scale;
        unit->offsets[0][v] = offset;
    }
}

MOE_INLINE void put_terms_as(moe_dtype dtype, const moe_matrix *matrix, int64_t column,
                             moe_range inputs, int8_panel *panel) {
    group_place at = {.group = (uint32_t)inputs.begin / (uint32_t)matrix->groups.inputs};
    for (int64_t v = 0; v < PANEL_VECTORS; v++) {
        at.column = column_within(matrix, column + v * LANES);
        at.count = moe_min(LANES, matrix->n - at.column);
        at.scales = moe_scales_from(matrix, at.column);
        if (matrix->parts[MOE_PART_ZEROS].dtype != MOE_NONE)
            at.zeros = moe_zeros_from(matrix, at.column);
        if (at.scales.row_stride == 1 && at.count == LANES)
            put_vector(dtype, true, matrix, at, inputs, panel->units, v);
        else
            put_vector(dtype, false, matrix, at, inputs, panel->units, v);
    }
}

void ISA_NAME(put_group_terms)(const moe_matrix *matrix, int64_t column, moe_range inputs,
                               int8_panel *panel) {
    const moe_dtype dtype = matrix->parts[MOE_PART_SCALES].dtype;
    if (dtype == MOE_BF16)
        put_terms_as(MOE_BF16, matrix, column, inputs, panel);
    else if (dtype == MOE_F16)
        put_terms_as(MOE_F16, matrix, column, inputs, panel);
    else if (dtype == MOE_F32)
        put_terms_as(MOE_F32, matrix, column, inputs, panel);
    else
        put_terms_as(MOE_U8, matrix, column, inputs, panel);
}
