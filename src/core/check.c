#include "core/check.h"

#include <stdio.h>

moe_text moe_list_text(int count, const int64_t *values) {
    moe_text text = {"["};
    size_t used = 1;
    for (int i = 0; i < count; i++)
        used += (size_t)snprintf(text.chars + used, sizeof text.chars - used, "%s%" PRId64,
                                 i ? ", " : "", values[i]);
    text.chars[used] = ']';
    return text;
}

moe_text moe_shape_text(const moe_tensor *t) {
    return moe_list_text(t->ndim, t->shape);
}

moe_text moe_position_text(const moe_tensor *t, int64_t position) {
    int64_t coordinates[MOE_MAX_DIMS];
    for (int axis = t->ndim - 1; axis >= 0; axis--) {
        coordinates[axis] = position % t->shape[axis];
        position /= t->shape[axis];
    }
    return moe_list_text(t->ndim, coordinates);
}

/* "F32, F16 or BF16" */
static moe_text dtypes_text(moe_dtypes dtypes) {
    moe_text text = {""};
    size_t used = 0;
    for (moe_dtypes left = dtypes & MOE_ANY_DTYPE; left; left &= left - 1) {
        const char *joint = left & (left - 1) ? ", " : " or ";
        used += (size_t)snprintf(text.chars + used, sizeof text.chars - used, "%s%s",
                                 used ? joint : "", moe_dtype_name((moe_dtype)__builtin_ctz(left)));
    }
    return text;
}

static bool check_dtype(moe_call *call, const char *name, const moe_tensor *t, moe_dtypes dtypes) {
    if ((unsigned)t->dtype >= MOE_DTYPE_COUNT)
        return MOE_FAIL(call, MOE_ERR_DTYPE, "%s%s has the unknown dtype %d, but must be %s",
                        call->scope, name, (int)t->dtype, dtypes_text(dtypes).chars);
    return (dtypes & MOE_ONLY(t->dtype)) ||
           MOE_FAIL(call, MOE_ERR_DTYPE, "%s%s is %s, but must be %s", call->scope, name,
                    moe_dtype_name(t->dtype), dtypes_text(dtypes).chars);
}

static bool check_axes(moe_call *call, const char *name, const moe_tensor *t) {
    if (t->ndim < 0 || t->ndim > MOE_MAX_DIMS)
        return MOE_FAIL(call, MOE_ERR_SHAPE, "%s%s.ndim is %d, but must be from 0 to %d",
                        call->scope, name, t->ndim, MOE_MAX_DIMS);
    for (int axis = 0; axis < t->ndim; axis++) {
        bool bad_shape = t->shape[axis] < 0;
        if (bad_shape || t->strides[axis] < 0)
            return MOE_FAIL(call, MOE_ERR_SHAPE,
                            "%s%s.%s[%d] is %" PRId64 ", but must not be negative", call->scope,
                            name, bad_shape ? "shape" : "strides", axis,
                            bad_shape ? t->shape[axis] : t->strides[axis]);
    }
    return true;
}

/* The checks of a tensor that has elements, which lie within `extent` elements of the first. */
static bool check_elements(moe_call *call, moe_operand *operand, moe_dtypes dtypes, int64_t count,
                           int64_t extent) {
    const moe_tensor *t = operand->tensor;
    const char *name = operand->name;
    int64_t size = moe_element_size(t->dtype);
    uintptr_t begin = (uintptr_t)t->data;
    if (!t->data)
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "%s%s.data is NULL, but its shape is %s",
                        call->scope, name, moe_shape_text(t).chars);
    if (begin & (uintptr_t)(size - 1))
        return MOE_FAIL(call, MOE_ERR_ARGUMENT,
                        "%s%s.data is 0x%" PRIxPTR ", but %s must be aligned to %d bytes",
                        call->scope, name, (uintptr_t)t->data, moe_dtype_name(t->dtype), (int)size);
    if (count > 1 && extent == 1 && !(dtypes & MOE_MAY_BROADCAST)) {
        bool filled_in = false;
        for (int axis = 0; axis < t->ndim; axis++)
            filled_in |= t->strides[axis] != 0;
        if (!filled_in)
            return MOE_FAIL(call, MOE_ERR_SHAPE,
                            "%s%s has shape %s, but all its strides are zero; moe_tensor_view "
                            "fills them in",
                            call->scope, name, moe_shape_text(t).chars);
    }
    moe_describe_span(t, &operand->span);
    if (operand->written && (count > extent || moe_span_repeats(&operand->span)))
        return MOE_FAIL(call, MOE_ERR_ALIAS, "%s%s overlaps itself: shape %s with strides %s",
                        call->scope, name, moe_shape_text(t).chars,
                        moe_list_text(t->ndim, t->strides).chars);
    return true;
}

static bool check_tensor(moe_call *call, const char *name, const moe_tensor *t, moe_dtypes dtypes,
                         bool written) {
    if (!moe_present(t))
        return (dtypes & MOE_OPTIONAL) ||
               MOE_FAIL(call, MOE_ERR_ARGUMENT, "%s%s is required", call->scope, name);
    if (!check_dtype(call, name, t, dtypes) || !check_axes(call, name, t))
        return false;

    /* Empty axes count as 1, so that no product of an accepted tensor's lengths overflows. */
    int64_t count = 1, extent = 1;
    bool empty = false;
    for (int axis = 0; axis < t->ndim; axis++) {
        int64_t length = moe_max(t->shape[axis], 1);
        empty |= t->shape[axis] == 0;
        count = moe_saturating_mul(count, length);
        extent = moe_saturating_add(extent, moe_saturating_mul(length - 1, t->strides[axis]));
    }
    /* Half the range leaves room to round sizes up. */
    if (moe_saturating_mul(moe_max(count, extent), moe_element_size(t->dtype)) > PTRDIFF_MAX / 2)
        return MOE_FAIL(
            call, MOE_ERR_SHAPE, "%s%s has shape %s and strides %s, whose size in bytes overflows",
            call->scope, name, moe_shape_text(t).chars, moe_list_text(t->ndim, t->strides).chars);
    if (empty)
        return true;
    moe_operand *operand = &call->operands[call->operand_count++];
    operand->scope = call->scope;
    operand->name = name;
    operand->tensor = t;
    operand->written = written;
    return check_elements(call, operand, dtypes, count, extent);
}

bool moe_check_input(moe_call *call, const char *name, const moe_tensor *t, moe_dtypes dtypes) {
    return check_tensor(call, name, t, dtypes, false);
}

bool moe_check_output(moe_call *call, const char *name, const moe_tensor *t, moe_dtypes dtypes) {
    return check_tensor(call, name, t, dtypes, true);
}

bool moe_check_absent(moe_call *call, const char *name, const moe_tensor *t, const char *reason) {
    return !moe_present(t) ||
           MOE_FAIL(call, MOE_ERR_ARGUMENT, "%s%s is set, but %s", call->scope, name, reason);
}

static bool fail_shape(moe_call *call, const char *name, const moe_tensor *t, const char *wanted) {
    return MOE_FAIL(call, MOE_ERR_SHAPE, "%s%s has shape %s, but must be %s", call->scope, name,
                    moe_shape_text(t).chars, wanted);
}

bool moe_check_ndim(moe_call *call, const char *name, const moe_tensor *t, int least, int most,
                    const char *axes) {
    return !moe_present(t) || (t->ndim >= least && t->ndim <= most) ||
           fail_shape(call, name, t, axes);
}

bool moe_check_shape(moe_call *call, const char *name, const moe_tensor *t, int ndim,
                     const int64_t *shape) {
    bool equal = t->ndim == ndim;
    for (int axis = 0; equal && axis < ndim; axis++)
        equal = t->shape[axis] == shape[axis];
    return equal || !moe_present(t) || fail_shape(call, name, t, moe_list_text(ndim, shape).chars);
}

bool moe_check_vector(moe_call *call, const char *name, const moe_tensor *t, int64_t length) {
    return (moe_is_vector(t) && moe_element_count(t) == length) ||
           moe_check_shape(call, name, t, 1, &length);
}

bool moe_check_same_dtype(moe_call *call, const char *name, const moe_tensor *t,
                          const char *other_name, const moe_tensor *other) {
    return t->dtype == other->dtype ||
           MOE_FAIL(call, MOE_ERR_DTYPE, "%s is %s, but must be %s like %s", name,
                    moe_dtype_name(t->dtype), moe_dtype_name(other->dtype), other_name);
}

bool moe_check_limit(moe_call *call, const char *name, int64_t count, int64_t limit,
                     const char *unit) {
    return count <= limit ||
           MOE_FAIL(call, MOE_ERR_SHAPE, "%s%s has %" PRId64 " %s, but the limit is %" PRId64,
                    call->scope, name, count, unit, limit);
}

bool moe_check_range(moe_call *call, const char *name, int32_t value, int64_t least, int64_t most) {
    return (value >= least && value <= most) ||
           MOE_FAIL(call, MOE_ERR_ARGUMENT, "%s is %d, but must be from %" PRId64 " to %" PRId64,
                    name, value, least, most);
}

bool moe_check_enum(moe_call *call, const char *name, int value, int count, const char *type) {
    return (value >= 0 && value < count) ||
           MOE_FAIL(call, MOE_ERR_ARGUMENT, "%s%s is %d, but a %s is from 0 to %d", call->scope,
                    name, value, type, count - 1);
}

bool moe_check_overlap(moe_call *call, const moe_tensor *in, const moe_tensor *out) {
    for (int i = 0; i < call->operand_count; i++) {
        const moe_operand *output = &call->operands[i];
        for (int j = 0; output->written && j < call->operand_count; j++) {
            const moe_operand *other = &call->operands[j];
            if (i == j || !moe_spans_collide(&output->span, &other->span))
                continue;
            bool pair = output->tensor == out && other->tensor == in;
            if (!pair || !moe_same_view(in, out))
                return MOE_FAIL(call, MOE_ERR_ALIAS, "%s%s overlaps %s%s%s", output->scope,
                                output->name, other->scope, other->name,
                                pair ? " without being the same view" : "");
        }
    }
    return true;
}
