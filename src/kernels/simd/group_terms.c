#include "kernels/simd/group_terms.h"

/* One group's elements of `count` columns, side by side. */
MOE_INLINE const void *side_by_side(int64_t size, moe_plane plane, int64_t group, int64_t count,
                                    vi *copy) {
    const char *first = (const char *)plane.data + group * plane.stride * size;
    if (plane.row_stride == 1 && count == LANES) {
        moe_prefetch(first, MOE_CHUNK / MOE_UNIT * plane.stride * size);
        return first;
    }
    UNROLL
    for (int64_t c = 0; c < LANES; c++)
        memcpy((char *)copy + c * size, first + moe_min(c, count - 1) * plane.row_stride * size,
               (size_t)size);
    return copy;
}

MOE_INLINE vf load_zeros(const moe_matrix *matrix, moe_plane zeros, int64_t column, int64_t group,
                         int64_t count) {
    vi copy;
    if (matrix->groups.banded)
        return vf_from_int(vi_load_u8(side_by_side(1, zeros, group, count, &copy)));
    return vf_from_int(
        (vi)nibbles_across(matrix->groups.nibbles, column, moe_zero_word(matrix, &zeros, 0, group),
                           moe_zero_word(matrix, &zeros, count > MOE_WORD_NIBBLES, group)));
}

MOE_INLINE void put_vector(moe_dtype dtype, const moe_matrix *matrix, int64_t column,
                           moe_range inputs, int64_t group, panel_unit *restrict unit, int64_t v) {
    const bool has_zeros = matrix->parts[MOE_PART_ZEROS].dtype != MOE_NONE;
    const int64_t count = moe_min(LANES, matrix->n - column), length = matrix->groups.inputs;
    const moe_plane scales = moe_scales_from(matrix, column);
    const moe_plane zeros = has_zeros ? moe_zeros_from(matrix, column) : (moe_plane){0};
    for (int64_t input = inputs.begin; input < inputs.end; group++) {
        vi copy;
        const void *stored = side_by_side(moe_element_size(dtype), scales, group, count, &copy);
        const vf scale = dtype == MOE_U8 ? vf_power_of_two((vu)vi_load_u8(stored))
                                         : vf_load_as(dtype, stored, 0);
        const vf offset =
            has_zeros ? -scale * load_zeros(matrix, zeros, column, group, count) : (vf){0};
        for (const int64_t end = moe_min((group + 1) * length, inputs.end); input < end;
             input += MOE_UNIT, unit++) {
            unit->scales[0][v] = scale;
            unit->offsets[0][v] = offset;
        }
    }
}

void ISA_NAME(put_group_terms)(const moe_matrix *matrix, int64_t column, moe_range inputs,
                               int8_panel *panel) {
    static const moe_dtype dtypes[] = {MOE_F32, MOE_F16, MOE_BF16, MOE_U8};
    const int64_t group = (uint32_t)inputs.begin / (uint32_t)matrix->groups.inputs;
    UNROLL
    for (int i = 0; i < MOE_COUNT_OF(dtypes); i++)
        for (int64_t v = 0; dtypes[i] == matrix->parts[MOE_PART_SCALES].dtype && v < PANEL_VECTORS;
             v++)
            put_vector(dtypes[i], matrix, column_within(matrix, column + v * LANES), inputs, group,
                       panel->units, v);
}
