#include "formats/groups.h"

#include "core/tensor.h"

/* How many groups are counted in one pass over the inputs. */
#define COUNTED_GROUPS 1024

static uint8_t zero_at(const moe_matrix *matrix, const moe_plane *zeros, int64_t column,
                       int64_t group) {
    if (matrix->groups.banded)
        return *moe_plane_byte(zeros, 0, group);
    return moe_zero_word(matrix, zeros, 0, group) >>
               moe_nibble_shifts[matrix->groups.nibbles][column % MOE_WORD_NIBBLES] &
           15;
}

void moe_apply_groups(const moe_matrix *matrix, int64_t column, moe_range inputs, float *values) {
    const bool has_zeros = matrix->parts[MOE_PART_ZEROS].dtype != MOE_NONE;
    const moe_plane scales = moe_scales_from(matrix, column);
    const moe_plane zeros = has_zeros ? moe_zeros_from(matrix, column) : (moe_plane){0};
    for (int64_t i = inputs.begin; i < inputs.end;) {
        const int64_t group = moe_group_of_input(matrix, i);
        const float scale = moe_load_scale(scales.dtype, scales.data, group * scales.stride);
        const float zero = has_zeros ? (float)zero_at(matrix, &zeros, column, group) : 0;
        const int64_t end = matrix->groups.reordered
                                ? i + 1
                                : moe_min((group + 1) * matrix->groups.inputs, inputs.end);
        for (; i < end; i++)
            values[i - inputs.begin] = (values[i - inputs.begin] - zero) * scale;
    }
}

/* Of the eight columns from that one on. */
static void copy_zeros(const moe_matrix *from, const moe_matrix *to, int64_t column) {
    const moe_plane source = moe_zeros_from(from, column), target = moe_zeros_from(to, column);
    for (int64_t group = 0; group < from->groups.count; group++) {
        uint8_t zeros[MOE_WORD_NIBBLES];
        uint32_t word = from->groups.banded ? 0 : moe_zero_word(from, &source, 0, group);
        UNROLL
        for (int c = 0; c < MOE_WORD_NIBBLES; c++)
            zeros[c] = from->groups.banded
                           ? *moe_plane_byte(&source, c, group)
                           : word >> moe_nibble_shifts[from->groups.nibbles][c] & 15;
        if (to->groups.banded) {
            memcpy(moe_plane_byte(&target, 0, group), zeros, sizeof zeros);
            continue;
        }
        word = 0;
        for (int c = 0; c < MOE_WORD_NIBBLES; c++)
            word |= (uint32_t)zeros[c] << moe_nibble_shifts[to->groups.nibbles][c];
        ((uint32_t *)target.data)[group * target.stride] = word - to->groups.zero_bias;
    }
}

void moe_copy_groups(const moe_matrix *from, const moe_matrix *to, moe_range columns) {
    const int64_t outputs = from->groups.outputs;
    for (int64_t n = moe_round_up(columns.begin, outputs); n < columns.end; n += outputs) {
        const moe_plane source = moe_scales_from(from, n), target = moe_scales_from(to, n);
        moe_copy_strided(target.data, target.stride, source.data, source.stride, from->groups.count,
                         moe_element_size(target.dtype));
    }
    for (int64_t n = columns.begin; to->parts[MOE_PART_ZEROS].dtype != MOE_NONE && n < columns.end;
         n += MOE_WORD_NIBBLES)
        copy_zeros(from, to, n);
}

/* Returns false if a group has more than its share of the inputs. */
static bool sort_inputs(const moe_matrix *from, int32_t *places) {
    const moe_groups *groups = &from->groups;
    for (int64_t first = 0; first < groups->count; first += COUNTED_GROUPS) {
        int32_t taken[COUNTED_GROUPS] = {0};
        for (int64_t i = 0; i < from->k; i++) {
            const int64_t group = moe_group_of_input(from, i);
            if (group < first || group >= first + COUNTED_GROUPS)
                continue;
            const int64_t place = group * groups->inputs + taken[group - first]++;
            if (place >= moe_min((group + 1) * groups->inputs, from->k))
                return false;
            places[i] = (int32_t)place;
        }
    }
    return true;
}

void moe_copy_input_groups(const moe_matrix *from, const moe_matrix *to) {
    const moe_plane *target = &to->parts[MOE_PART_INPUT_GROUPS];
    if (to->groups.banded && sort_inputs(from, target->data))
        return;
    for (int64_t i = 0; i < from->k; i++) {
        const int64_t group = moe_group_of_input(from, i);
        moe_store_index(target->dtype, target->data, i * target->stride,
                        to->groups.banded ? ~group : group);
    }
}
