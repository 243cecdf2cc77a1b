/* The tensors of a moe_weight: which a format needs, and whether they are right. */
#include "api/weight.h"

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

static moe_tensor *part_of(const moe_weight *weight, int part) {
    return (moe_tensor *)((const char *)weight + fields[part].offset);
}

bool moe_weight_present(const moe_weight *weight) {
    for (int part = 0; part < MOE_PART_COUNT; part++)
        if (moe_present(part_of(weight, part)))
            return true;
    return false;
}

typedef struct part_spec {
    moe_dtypes dtypes;
    int ndim;
    int64_t shape[3];
} part_spec;

static int64_t columns_per_element(const moe_format_info *format) {
    return format->paired_columns ? 2 : 1;
}

static part_spec spec_of(const moe_format_info *format, int part, int64_t e, int64_t n, int64_t k) {
    if (part == MOE_PART_DATA) {
        int64_t length = k / format->block_inputs * format->block_length;
        int64_t width = n / columns_per_element(format);
        return format->k_major ? (part_spec){format->data_dtypes, 3, {e, length, width}}
                               : (part_spec){format->data_dtypes, 3, {e, width, length}};
    }
    if (part == MOE_PART_BIAS)
        return (part_spec){MOE_FLOATS | MOE_OPTIONAL, 2, {e, n}};
    const moe_scale_spec *scale = &format->scales[part];
    if (scale->inputs_per_row)
        return (part_spec){scale->dtypes, 3, {e, moe_ceil_div(k, scale->inputs_per_row), n}};
    return (part_spec){scale->dtypes, 2, {e, n}};
}

static bool check_sizes(moe_call *call, const char *name, int64_t e, int64_t n, int64_t k) {
    return moe_check_limit(call, name, e, MOE_MAX_EXPERTS, "experts") &&
           moe_check_limit(call, name, n, MAX_LENGTH, "outputs") &&
           moe_check_limit(call, name, k, MAX_LENGTH, "inputs");
}

static bool check_columns(moe_call *call, const char *name, const moe_format_info *format,
                          int64_t n) {
    return format->interleaved_columns == 0 || n % format->interleaved_columns == 0 ||
           MOE_FAIL(call, MOE_ERR_SHAPE,
                    "%s%s has %" PRId64 " outputs, but %s needs a multiple of %" PRId64,
                    call->scope, name, n, format->name, format->interleaved_columns);
}

static bool check_contiguous(moe_call *call, const moe_format_info *format,
                             const moe_tensor *data) {
    moe_tensor expert = moe_expand_dims(data, 3);
    expert.shape[0] = 1;
    return format->interleaved_columns == 0 || moe_is_row_major(&expert) ||
           MOE_FAIL(call, MOE_ERR_SHAPE,
                    "%sdata has shape %s and strides %s, but %s needs each expert contiguous",
                    call->scope, moe_shape_text(data).chars,
                    moe_list_text(data->ndim, data->strides).chars, format->name);
}

/* Reads E, N and K off the shape of `data`. */
static bool measure(moe_call *call, const moe_tensor *data, moe_projection *projection) {
    const moe_format_info *format = projection->first.format;
    if (!moe_check_ndim(call, "data", data, 2, 3, "a matrix for each expert, [E, rows, columns]"))
        return false;
    moe_tensor full = moe_expand_dims(data, 3);
    int64_t length = full.shape[format->k_major ? 1 : 2];
    if (length % format->block_length != 0)
        return MOE_FAIL(call, MOE_ERR_SHAPE,
                        "%sdata has %" PRId64 " %s, but %s needs a multiple of %" PRId64
                        ", which holds %" PRId64 " inputs",
                        call->scope, length, format->k_major ? "rows" : "bytes a row", format->name,
                        format->block_length, format->block_inputs);
    projection->experts = full.shape[0];
    projection->first.n =
        moe_saturating_mul(full.shape[format->k_major ? 2 : 1], columns_per_element(format));
    projection->first.k = moe_saturating_mul(length / format->block_length, format->block_inputs);
    return check_sizes(call, "data", projection->experts, projection->first.n,
                       projection->first.k) &&
           check_columns(call, "data", format, projection->first.n) &&
           check_contiguous(call, format, data);
}

/* A single expert may leave out the first axis. */
static bool check_stacked_shape(moe_call *call, const char *name, const moe_tensor *t, int ndim,
                                const int64_t *shape) {
    int skipped = shape[0] == 1 && t->ndim == ndim - 1;
    return moe_check_shape(call, name, t, ndim - skipped, shape + skipped);
}

bool moe_check_matrices(moe_call *call, const char *name, const moe_tensor *t,
                        const moe_projection *projection) {
    return check_stacked_shape(
        call, name, t, MOE_SHAPE(projection->experts, projection->first.n, projection->first.k));
}

/* Strides that are never stepped along are made harmless, and an empty tensor gets an address. */
static void set_part(moe_projection *projection, int part, const moe_tensor *t, int ndim) {
    static int64_t nothing;
    moe_tensor full = moe_expand_dims(t, ndim);
    bool empty = moe_element_count(t) == 0;
    for (int axis = 0; axis < ndim; axis++)
        if (empty || full.shape[axis] == 1)
            full.strides[axis] = axis == ndim - 1;
    projection->first.parts[part] =
        (moe_plane){empty ? &nothing : t->data, t->dtype, ndim == 3 ? full.strides[1] : 0,
                    full.strides[ndim - 1]};
    projection->expert_bytes[part] = full.strides[0] * moe_element_size(t->dtype);
    if (ndim == 3 && full.strides[2] != 1)
        projection->layout = full.strides[1] == 1 || full.strides[1] == 2
                                 ? projection->first.format->transposed_layout
                                 : MOE_LAYOUT_OTHER;
}

static bool check_part(moe_call *call, const moe_weight *weight, int part, bool written,
                       moe_projection *projection) {
    const moe_format_info *format = projection->first.format;
    const moe_tensor *t = part_of(weight, part);
    const char *name = fields[part].name;
    part_spec spec =
        spec_of(format, part, projection->experts, projection->first.n, projection->first.k);
    if (!spec.dtypes)
        return !moe_present(t) || MOE_FAIL(call, MOE_ERR_ARGUMENT, "%s%s is set, but %s has none",
                                           call->scope, name, format->name);
    bool valid = written ? moe_check_output(call, name, t, spec.dtypes & ~MOE_OPTIONAL)
                         : moe_check_input(call, name, t, spec.dtypes);
    if (valid && part == MOE_PART_DATA) {
        if (!measure(call, t, projection))
            return false;
        projection->layout = format->layouts[t->dtype];
    } else if (!valid || !check_stacked_shape(call, name, t, spec.ndim, spec.shape)) {
        return false;
    }
    if (moe_present(t))
        set_part(projection, part, t, spec.ndim);
    return true;
}

static bool check_format(moe_call *call, moe_format format) {
    return moe_check_enum(call, "format", (int)format, moe_format_count(), "moe_format");
}

bool moe_check_weight(moe_call *call, const char *scope, const moe_weight *weight,
                      moe_weight_use use, moe_projection *projection) {
    call->scope = scope;
    bool valid = check_format(call, weight->format);
    if (valid)
        *projection = (moe_projection){.first.format = moe_format_at(weight->format)};
    int parts = use == MOE_WEIGHT_APPLIED ? MOE_PART_COUNT : MOE_PART_BIAS;
    for (int part = 0; valid && part < parts; part++)
        valid = check_part(call, weight, part, use == MOE_WEIGHT_WRITTEN, projection);
    call->scope = "";
    return valid;
}

static void describe(moe_call *call, moe_format id, int64_t e, int64_t n, int64_t k,
                     moe_weight *weight) {
    const moe_format_info *format = moe_format_at(id);
    if (e < 0 || n < 0 || k < 0) {
        moe_record(call, MOE_ERR_SHAPE, "(experts, n, k) is %s, but none may be negative",
                   moe_list_text(MOE_SHAPE(e, n, k)).chars);
    } else if (k % format->block_inputs != 0) {
        moe_record(call, MOE_ERR_SHAPE, "k is %" PRId64 ", but %s needs a multiple of %" PRId64, k,
                   format->name, format->block_inputs);
    } else if (moe_saturating_mul(moe_saturating_mul(e, n), k) > PTRDIFF_MAX / 16) {
        moe_record(call, MOE_ERR_SHAPE, "(experts, n, k) is %s, whose size in bytes overflows",
                   moe_list_text(MOE_SHAPE(e, n, k)).chars);
    } else if (check_sizes(call, "the weight", e, n, k) &&
               check_columns(call, "the weight", format, n)) {
        *weight = (moe_weight){.format = id};
        for (int part = 0; part < MOE_PART_BIAS; part++) {
            part_spec spec = spec_of(format, part, e, n, k);
            if (spec.dtypes)
                *part_of(weight, part) =
                    moe_tensor_view(NULL, (moe_dtype)__builtin_ctz(spec.dtypes & ~MOE_OPTIONAL),
                                    spec.ndim, spec.shape, NULL);
        }
    }
}

moe_status moe_weight_describe(moe_context *ctx, moe_format format, int64_t experts, int64_t n,
                               int64_t k, moe_weight *weight) {
    moe_call call;
    moe_call_open(&call, ctx, __func__);
    if (!weight)
        moe_record(&call, MOE_ERR_ARGUMENT, "weight is NULL");
    else if (check_format(&call, format))
        describe(&call, format, experts, n, k, weight);
    return moe_call_end(&call);
}

/* Returns the size of the block; with `memory`, also points the tensors into it. */
static int64_t lay_out(const moe_weight *weight, char *memory) {
    int64_t total = 0;
    for (int part = 0; weight && part < MOE_PART_COUNT; part++) {
        moe_tensor *t = part_of(weight, part);
        int64_t count = 1;
        for (int axis = 0; axis < t->ndim && axis < MOE_MAX_DIMS; axis++)
            count = moe_saturating_mul(count, moe_max(t->shape[axis], 0));
        int64_t offset = moe_reserve(&total, count, (int64_t)moe_dtype_size(t->dtype));
        if (memory && moe_present(t))
            t->data = memory + offset;
    }
    return total;
}

size_t moe_weight_bytes(const moe_weight *weight) {
    return (size_t)lay_out(weight, NULL);
}

void moe_weight_place(moe_weight *weight, void *memory) {
    lay_out(weight, memory);
}
