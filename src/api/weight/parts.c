#include "api/weight/parts.h"

#define MAX_LENGTH INT32_MAX

static const struct {
    const char *name;
    size_t offset;
} fields[MOE_PART_COUNT] = {
    {"data", offsetof(moe_weight, data)},
    {"local_scale", offsetof(moe_weight, local_scale)},
    {"super_scale", offsetof(moe_weight, super_scale)},
    {"code_scale", offsetof(moe_weight, code_scale)},
    {"code_zp", offsetof(moe_weight, code_zp)},
    {"scales", offsetof(moe_weight, scales)},
    {"zeros", offsetof(moe_weight, zeros)},
    {"input_groups", offsetof(moe_weight, input_groups)},
    {"input_signs", offsetof(moe_weight, input_signs)},
    {"bias", offsetof(moe_weight, bias)},
};

const char *moe_part_name(int part) {
    return fields[part].name;
}

moe_tensor *moe_part_of(const moe_weight *weight, int part) {
    return (moe_tensor *)((const char *)weight + fields[part].offset);
}

bool moe_weight_present(const moe_weight *weight) {
    for (int part = 0; part < MOE_PART_COUNT; part++)
        if (moe_present(moe_part_of(weight, part)))
            return true;
    return false;
}

moe_part_spec moe_spec_of(const moe_format_info *format, int part, const moe_projection *sizes) {
    const int64_t e = sizes->experts, n = sizes->first.n, k = sizes->first.k;
    const moe_groups *groups = &sizes->first.groups;
    if (part == MOE_PART_INPUT_SIGNS)
        return (moe_part_spec){1, {k}};
    if (moe_is_by_column(format, part) || part == MOE_PART_INPUT_GROUPS)
        return (moe_part_spec){2, {e, part == MOE_PART_INPUT_GROUPS ? k : n}};
    int64_t width = n, length = groups->count;
    if (part == MOE_PART_DATA) {
        width = n / moe_columns_per_element(format);
        length = moe_length_of(format, k);
    } else if (part == MOE_PART_SCALES) {
        width = moe_ceil_div(n, groups->outputs);
    } else if (part == MOE_PART_ZEROS) {
        width = moe_ceil_div(n, MOE_WORD_NIBBLES);
    } else {
        length = moe_ceil_div(k, format->scales[part].inputs_per_row);
    }
    return format->k_major ? (moe_part_spec){3, {e, length, width}}
                           : (moe_part_spec){3, {e, width, length}};
}

bool moe_check_format(moe_call *call, moe_format format) {
    return moe_check_enum(call, "format", (int)format, moe_format_count(), "moe_format");
}

bool moe_check_sizes(moe_call *call, const char *name, const moe_format_info *format, int64_t e,
                     int64_t n, int64_t k) {
    if (!moe_check_limit(call, name, e, MOE_MAX_EXPERTS, "experts") ||
        !moe_check_limit(call, name, n, MAX_LENGTH, "outputs") ||
        !moe_check_limit(call, name, k, MAX_LENGTH, "inputs"))
        return false;
    const int64_t multiple = moe_max(format->interleaved_columns, moe_columns_per_element(format));
    return n % multiple == 0 ||
           MOE_FAIL(call, MOE_ERR_SHAPE,
                    "%s%s has %" PRId64 " outputs, but %s needs a multiple of %" PRId64,
                    call->scope, name, n, format->name, multiple);
}

moe_weight moe_blank_weight(const moe_projection *projection) {
    moe_weight weight = {.format = projection->plain_format,
                         .group_inputs = (int32_t)projection->first.groups.inputs,
                         .group_outputs = (int32_t)projection->first.groups.outputs,
                         .rotation = (int32_t)projection->first.rotation};
    for (int part = 0; part < MOE_PART_BIAS; part++) {
        const moe_dtype dtype = projection->plain_dtypes[part];
        if (dtype == MOE_NONE)
            continue;
        moe_part_spec spec = moe_spec_of(moe_format_at(weight.format), part, projection);
        *moe_part_of(&weight, part) = moe_tensor_view(NULL, dtype, spec.ndim, spec.shape, NULL);
    }
    return weight;
}
