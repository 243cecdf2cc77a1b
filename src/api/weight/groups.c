#include "api/weight/groups.h"

#include "kernels/groups.h"

typedef struct grouped_axis {
    const char *field, *unit;
    int64_t only; /* the size that the format demands, if any */
} grouped_axis;

static grouped_axis input_axis(const moe_format_info *format) {
    return (grouped_axis){"group_inputs", "inputs", format->scales[MOE_PART_SCALES].inputs_per_row};
}

static grouped_axis output_axis(const moe_format_info *format) {
    return (grouped_axis){"group_outputs", "outputs", format->groups.outputs == 1};
}

static bool fits(grouped_axis axis, int64_t size) {
    return axis.only ? size == axis.only : size > 0;
}

bool moe_groups_are_possible(const moe_format_info *format, int64_t inputs, int64_t outputs) {
    return moe_has_groups(format)
               ? fits(input_axis(format), inputs) && fits(output_axis(format), outputs)
               : inputs == 0 && outputs == 0;
}

/* `count` scales cover `length` inputs or outputs. Sets *size if it is 0. */
static bool check_size(moe_call *call, const moe_format_info *format, grouped_axis axis,
                       int64_t length, int64_t count, int64_t *size) {
    if (*size < 0)
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "%s%s is %" PRId64 ", but must not be negative",
                        call->scope, axis.field, *size);
    if (*size > 0)
        return fits(axis, *size) ||
               MOE_FAIL(call, MOE_ERR_ARGUMENT, "%s%s is %" PRId64 ", but in %s it is %" PRId64,
                        call->scope, axis.field, *size, format->name, axis.only);
    if (!axis.only && length > 0 && (count == 0 || length % count != 0))
        return MOE_FAIL(call, MOE_ERR_SHAPE,
                        "%sscales has %" PRId64 " groups for %" PRId64
                        " %s, which do not divide evenly: set %s",
                        call->scope, count, length, axis.unit, axis.field);
    *size = axis.only ? axis.only : length > 0 ? length / count : 1;
    /* Any other size more likely stands for a larger one, whose last group is short. */
    return count <= 1 || (*size & (*size - 1)) == 0 ||
           MOE_FAIL(call, MOE_ERR_SHAPE,
                    "%sscales has %" PRId64 " groups for %" PRId64 " %s, which may be of %" PRId64
                    " or end in a short one: set %s",
                    call->scope, count, length, axis.unit, *size, axis.field);
}

bool moe_check_groups(moe_call *call, const moe_weight *weight, moe_matrix *matrix) {
    const moe_format_info *format = moe_format_at(weight->format);
    int64_t inputs = weight->group_inputs, outputs = weight->group_outputs;
    if (!moe_has_groups(format))
        return (inputs == 0 && outputs == 0) ||
               MOE_FAIL(call, MOE_ERR_ARGUMENT, "%s%s is set, but %s has none", call->scope,
                        inputs ? "group_inputs" : "group_outputs", format->name);
    if (!moe_check_ndim(call, "scales", &weight->scales, 2, 3,
                        "a matrix for each expert, [E, rows, columns]"))
        return false;
    const moe_tensor scales = moe_expand_dims(&weight->scales, 3);
    if (!check_size(call, format, input_axis(format), matrix->k,
                    scales.shape[format->k_major ? 1 : 2], &inputs) ||
        !check_size(call, format, output_axis(format), matrix->n,
                    scales.shape[format->k_major ? 2 : 1], &outputs))
        return false;
    matrix->groups = moe_groups_of(format, matrix->k, inputs, outputs);
    return true;
}

static bool refuse_entry(moe_call *call, const moe_tensor *t, int64_t position, int64_t entry,
                         int64_t count) {
    return MOE_FAIL(call, MOE_ERR_INDEX,
                    "%sinput_groups%s is %" PRId64 ", but must be from 0 to %" PRId64
                    ", since scales has %" PRId64 " groups",
                    call->scope, moe_position_text(t, position).chars, entry, count - 1, count);
}

bool moe_check_input_groups(moe_call *call, const moe_tensor *t, moe_projection *projection) {
    const moe_groups groups = projection->first.groups;
    const int64_t k = projection->first.k;
    const bool shared = projection->expert_bytes[MOE_PART_INPUT_GROUPS] == 0;
    bool reordered = false;
    for (int64_t e = 0; e < (shared ? moe_min(projection->experts, 1) : projection->experts); e++) {
        const moe_matrix matrix = moe_expert_matrix(projection, e);
        for (int64_t group = 0, i = 0; i < k; group++)
            for (const int64_t end = moe_min(i + groups.inputs, k); i < end; i++) {
                const int64_t entry = moe_input_entry(&matrix, i);
                if (entry < 0 || entry >= groups.count)
                    return refuse_entry(call, t, e * k + i, entry, groups.count);
                reordered |= entry != group;
            }
    }
    projection->first.groups.reordered = reordered;
    return true;
}
