/* Checks a moe_weight, and turns it into a moe_projection. */
#include "api/weight/weight.h"

#include "api/weight/groups.h"
#include "api/weight/rotation.h"
#include "formats/packed_weight.h"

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
        moe_saturating_mul(full.shape[format->k_major ? 2 : 1], moe_columns_per_element(format));
    projection->first.k = moe_saturating_mul(length / format->block_length, format->block_inputs);
    return moe_check_sizes(call, "data", format, projection->experts, projection->first.n,
                           projection->first.k) &&
           check_contiguous(call, format, data);
}

/* A single expert may leave out the first axis. */
static bool check_stacked_shape(moe_call *call, const char *name, const moe_tensor *t, int ndim,
                                const int64_t *shape) {
    int skipped = ndim > 1 && shape[0] == 1 && t->ndim == ndim - 1;
    return moe_check_shape(call, name, t, ndim - skipped, shape + skipped);
}

bool moe_check_matrices(moe_call *call, const char *name, const moe_tensor *t,
                        const moe_projection *projection) {
    return check_stacked_shape(
        call, name, t, MOE_SHAPE(projection->experts, projection->first.n, projection->first.k));
}

bool moe_check_fit(moe_call *call, const char *name, const moe_projection *projection,
                   const int64_t wanted[3], const char *source) {
    const int64_t found[3] = {projection->experts, projection->first.n, projection->first.k};
    return memcmp(found, wanted, sizeof found) == 0 ||
           MOE_FAIL(call, MOE_ERR_SHAPE, "%sdata holds [E, N, K] = %s, but %sdata calls for %s",
                    name, moe_list_text(3, found).chars, source, moe_list_text(3, wanted).chars);
}

/* Strides that are never stepped along are made harmless, and an empty tensor gets an address. */
static void set_part(moe_projection *projection, int part, const moe_tensor *t, int ndim) {
    static int64_t nothing;
    moe_tensor full = moe_expand_dims(t, ndim);
    bool empty = moe_element_count(t) == 0;
    for (int axis = 0; axis < ndim; axis++)
        if (empty || full.shape[axis] == 1)
            full.strides[axis] = axis == ndim - 1;
    moe_plane *plane = &projection->first.parts[part];
    *plane = (moe_plane){empty ? &nothing : t->data, t->dtype, ndim == 3 ? full.strides[1] : 0,
                         full.strides[ndim - 1]};
    projection->expert_bytes[part] = ndim > 1 ? full.strides[0] * moe_element_size(t->dtype) : 0;
    int64_t span = 1;
    for (int axis = ndim > 1; axis < ndim; axis++)
        span += (full.shape[axis] - 1) * full.strides[axis];
    projection->expert_span[part] = empty ? 0 : span * moe_element_size(t->dtype);
    const bool by_group = part == MOE_PART_SCALES || part == MOE_PART_ZEROS;
    if (by_group && projection->first.format->k_major)
        *plane = (moe_plane){plane->data, plane->dtype, plane->stride, plane->row_stride};
    if (!by_group && ndim == 3 && full.strides[2] != 1)
        projection->layout = full.strides[1] == 1 || full.strides[1] == 2
                                 ? projection->first.format->transposed_layout
                                 : MOE_LAYOUT_OTHER;
}

static bool check_part(moe_call *call, const moe_weight *weight, int part, moe_weight_use use,
                       moe_projection *projection) {
    const moe_format_info *format = moe_format_at(weight->format);
    const moe_tensor *t = moe_part_of(weight, part);
    const char *name = moe_part_name(part);
    moe_dtypes dtypes = moe_dtypes_of(format, part);
    if (!dtypes && moe_present(t))
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "%s%s is set, but %s has none", call->scope, name,
                        format->name);
    const bool quantized = use == MOE_WEIGHT_QUANTIZED && part != MOE_PART_INPUT_SIGNS;
    const bool written = use == MOE_WEIGHT_UNPACKED || quantized;
    if (quantized)
        dtypes &= ~MOE_OPTIONAL;
    if (dtypes && !(written ? moe_check_output : moe_check_input)(call, name, t, dtypes))
        return false;
    if (part == MOE_PART_SCALES && !moe_check_groups(call, weight, &projection->first))
        return false;
    if (!moe_present(t))
        return true;
    moe_part_spec spec = moe_spec_of(format, part, projection);
    if (part == MOE_PART_DATA)
        projection->layout = format->layouts[t->dtype];
    if (!(part == MOE_PART_DATA ? measure(call, t, projection)
                                : check_stacked_shape(call, name, t, spec.ndim, spec.shape)))
        return false;
    set_part(projection, part, t, spec.ndim);
    return part != MOE_PART_INPUT_GROUPS || written || use == MOE_WEIGHT_MEASURED ||
           moe_check_input_groups(call, t, projection);
}

static int64_t rotation_in(const moe_packed_header *header) {
    return header->rotation > 31 ? -1 : ((int64_t)1 << header->rotation) / 2;
}

/* A header that has the right checksum may still be made up. */
static bool is_possible(const moe_packed_header *header) {
    if (header->format >= moe_format_count() || header->format == MOE_FORMAT_PACKED ||
        header->experts < 0 || header->n < 0 || header->k < 0)
        return false;
    const moe_format_info *format = moe_format_at((moe_format)header->format);
    bool possible =
        header->k % format->block_inputs == 0 &&
        moe_rotation_is_possible(rotation_in(header), header->k) &&
        moe_groups_are_possible(format, header->group_inputs, header->group_outputs) &&
        header->reordered <= (header->dtypes[MOE_PART_INPUT_GROUPS] != MOE_NONE && header->k > 0);
    for (int part = 0; possible && part < MOE_PART_BIAS; part++) {
        moe_dtypes dtypes = moe_dtypes_of(format, part);
        possible = header->dtypes[part] < MOE_DTYPE_COUNT &&
                   ((dtypes ? dtypes : MOE_OPTIONAL) & MOE_ONLY(header->dtypes[part]));
    }
    return possible;
}

bool moe_check_packed_bytes(moe_call *call, const char *name, const moe_tensor *t, int64_t needed) {
    if (!moe_check_ndim(call, name, t, 1, 1, "[bytes]"))
        return false;
    if (t->shape[0] < needed)
        return MOE_FAIL(call, MOE_ERR_SHAPE,
                        "%s%s has %" PRId64 " bytes, but the packed weight takes %" PRId64,
                        call->scope, name, t->shape[0], needed);
    if (t->strides[0] != 1)
        return MOE_FAIL(call, MOE_ERR_SHAPE,
                        "%s%s has stride %" PRId64 ", but a packed weight must be contiguous",
                        call->scope, name, t->strides[0]);
    return (uintptr_t)t->data % MOE_PACKED_ALIGNMENT == 0 ||
           MOE_FAIL(call, MOE_ERR_ARGUMENT,
                    "%s%s.data is 0x%" PRIxPTR ", but a packed weight must be aligned to %d bytes",
                    call->scope, name, (uintptr_t)t->data, MOE_PACKED_ALIGNMENT);
}

/* The header is copied, so that no later write can change what has been checked. */
static bool check_packed(moe_call *call, const moe_tensor *data, moe_projection *projection) {
    moe_packed_header header;
    if (!moe_check_input(call, "data", data, MOE_ONLY(MOE_U8)) ||
        !moe_check_ndim(call, "data", data, 1, 1, "[bytes]"))
        return false;
    if (data->shape[0] < (int64_t)sizeof header)
        return MOE_FAIL(call, MOE_ERR_SHAPE,
                        "%sdata has %" PRId64 " bytes, too few for a packed weight", call->scope,
                        data->shape[0]);
    if (!moe_check_packed_bytes(call, "data", data, sizeof header))
        return false;
    memcpy(&header, data->data, sizeof header);
    const char *fault = moe_packed_header_fault(&header);
    if (fault || !is_possible(&header))
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "%sdata %s", call->scope,
                        fault ? fault : "has a damaged header");

    const moe_format_info *format = moe_format_at((moe_format)header.format);
    moe_projection plain = {.first = {.n = header.n, .k = header.k},
                            .experts = header.experts,
                            .plain_format = (moe_format)header.format};
    for (int part = 0; part < MOE_PART_BIAS; part++)
        plain.plain_dtypes[part] = (moe_dtype)header.dtypes[part];
    plain.first.packing = moe_packing_of(&plain);
    plain.first.rotation = rotation_in(&header);
    plain.first.groups = moe_groups_of(format, header.k, header.group_inputs, header.group_outputs);
    plain.first.groups.reordered = header.reordered;
    if (!moe_check_sizes(call, "data", format, header.experts, header.n, header.k) ||
        !moe_check_packed_bytes(call, "data", data, moe_place_packed(&plain, NULL, NULL)))
        return false;
    moe_place_packed(&plain, data->data, projection);
    return true;
}

static bool check_parts(moe_call *call, const moe_weight *weight, moe_weight_use use,
                        moe_projection *projection) {
    const moe_format_info *format = moe_format_at(weight->format);
    *projection = (moe_projection){.first = {.format = format}, .plain_format = weight->format};
    bool packed = weight->format == MOE_FORMAT_PACKED;
    bool has_bias = use == MOE_WEIGHT_APPLIED || use == MOE_WEIGHT_MEASURED;
    for (int part = 0; part < (has_bias ? MOE_PART_COUNT : MOE_PART_BIAS); part++)
        if (packed && part == MOE_PART_DATA ? !check_packed(call, &weight->data, projection)
                                            : !check_part(call, weight, part, use, projection))
            return false;
    projection->outputs = (moe_range){0, projection->first.n};
    if (packed && weight->rotation != 0)
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "%srotation is set, but PACKED has its own",
                        call->scope);
    const bool reads = use != MOE_WEIGHT_MEASURED && use != MOE_WEIGHT_UNPACKED;
    if (!packed && !moe_check_rotation(call, weight, reads, &projection->first))
        return false;
    projection->rotated_ahead = projection->first.rotation <= MOE_MOST_ROTATED_AHEAD;
    if (packed)
        return true;
    for (int part = 0; part < MOE_PART_BIAS; part++)
        projection->plain_dtypes[part] = moe_part_of(weight, part)->dtype;
    projection->first.packing = moe_packing_of(projection);
    projection->layout = moe_layout_with_groups(&projection->first, projection->layout);
    return true;
}

bool moe_check_weight(moe_call *call, const char *scope, const moe_weight *weight,
                      moe_weight_use use, moe_projection *projection) {
    call->scope = scope;
    bool valid =
        moe_check_format(call, weight->format) && check_parts(call, weight, use, projection);
    call->scope = "";
    return valid;
}

moe_status moe_weight_shape(moe_context *ctx, const moe_weight *weight, int64_t shape[3]) {
    moe_call call;
    moe_projection checked;
    moe_call_open(&call, ctx, __func__);
    if (!weight || !shape)
        moe_record(&call, MOE_ERR_ARGUMENT, "%s is NULL", weight ? "shape" : "weight");
    else if (moe_check_weight(&call, "weight.", weight, MOE_WEIGHT_APPLIED, &checked))
        memcpy(shape, (int64_t[]){checked.experts, checked.first.n, checked.first.k},
               sizeof(int64_t[3]));
    return moe_call_end(&call);
}
