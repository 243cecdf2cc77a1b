#include "api/weight_parts.h"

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

moe_part_spec moe_spec_of(const moe_format_info *format, int part, int64_t e, int64_t n,
                          int64_t k) {
    if (part == MOE_PART_DATA) {
        int64_t length = moe_length_of(format, k);
        int64_t width = n / moe_columns_per_element(format);
        return format->k_major ? (moe_part_spec){format->data_dtypes, 3, {e, length, width}}
                               : (moe_part_spec){format->data_dtypes, 3, {e, width, length}};
    }
    if (part == MOE_PART_BIAS)
        return (moe_part_spec){MOE_FLOATS | MOE_OPTIONAL, 2, {e, n}};
    const moe_scale_spec *scale = &format->scales[part];
    if (scale->inputs_per_row)
        return (moe_part_spec){scale->dtypes, 3, {e, moe_ceil_div(k, scale->inputs_per_row), n}};
    return (moe_part_spec){scale->dtypes, 2, {e, n}};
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
    return format->interleaved_columns == 0 || n % format->interleaved_columns == 0 ||
           MOE_FAIL(call, MOE_ERR_SHAPE,
                    "%s%s has %" PRId64 " outputs, but %s needs a multiple of %" PRId64,
                    call->scope, name, n, format->name, format->interleaved_columns);
}

moe_weight moe_blank_weight(moe_format format, const moe_dtype *dtypes, int64_t e, int64_t n,
                            int64_t k) {
    moe_weight weight = {.format = format};
    for (int part = 0; part < MOE_PART_BIAS; part++) {
        moe_part_spec spec = moe_spec_of(moe_format_at(format), part, e, n, k);
        if (!spec.dtypes || (dtypes && dtypes[part] == MOE_NONE))
            continue;
        moe_dtype dtype =
            dtypes ? dtypes[part] : (moe_dtype)__builtin_ctz(spec.dtypes & ~MOE_OPTIONAL);
        *moe_part_of(&weight, part) = moe_tensor_view(NULL, dtype, spec.ndim, spec.shape, NULL);
    }
    return weight;
}
