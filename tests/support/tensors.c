#include "reference/elements.h"
#include "support/support.h"

size_t span_bytes(moe_tensor t) {
    int64_t count = moe_element_count(&t);
    return count ? (size_t)(moe_offset(&t, count - 1) + 1) * moe_dtype_size(t.dtype) : 0;
}

static moe_tensor allocate(moe_tensor t) {
    size_t bytes = span_bytes(t);
    if (bytes > 0)
        t.data = memset(test_memory(bytes), is_real(t.dtype) ? 0xff : 0xa5, bytes);
    return t;
}

moe_tensor new_tensor(moe_dtype dtype, int ndim, const int64_t *shape) {
    return allocate(moe_tensor_view(NULL, dtype, ndim, shape, NULL));
}

moe_tensor new_strided_tensor(moe_dtype dtype, int ndim, const int64_t *shape) {
    if (one_in(2))
        return new_tensor(dtype, ndim, shape);
    bool shuffled = one_in(2);
    int order[MOE_MAX_DIMS] = {0};
    for (int i = 0; i < ndim; i++) {
        int place = shuffled ? (int)random_int(0, i) : i;
        order[i] = order[place];
        order[place] = i;
    }
    int64_t strides[MOE_MAX_DIMS] = {0}, stride = shuffled ? random_int(1, 2) : 1;
    for (int i = ndim - 1; i >= 0; i--) {
        strides[order[i]] = stride;
        stride = stride * moe_max(shape[order[i]], 1) + random_int(0, 3);
    }
    return allocate(moe_tensor_view(NULL, dtype, ndim, shape, strides));
}

moe_tensor copy_of(moe_tensor t) {
    if (t.data)
        t.data = test_copy(t.data, span_bytes(t));
    return t;
}

moe_tensor slice(moe_tensor t, int64_t first, int64_t count) {
    if (t.data)
        t.data = moe_address(&t, first * t.strides[0]);
    t.shape[0] = count;
    return t;
}

double get(const moe_tensor *t, int64_t position) {
    if (is_real(t->dtype))
        return moe_get_real(t, position);
    if (t->dtype == MOE_U8)
        return *(const uint8_t *)moe_element(t, position);
    return (double)moe_get_index(t, position);
}

void set(const moe_tensor *t, int64_t position, double value) {
    void *element = moe_element(t, position);
    if (t->dtype == MOE_F64)
        *(double *)element = value;
    else if (is_real(t->dtype))
        moe_store_float(t->dtype, element, 0, (float)value);
    else if (t->dtype == MOE_U8 || t->dtype == MOE_I8)
        *(uint8_t *)element = (uint8_t)(int64_t)value;
    else
        moe_store_index(t->dtype, element, 0, (int64_t)value);
}

moe_tensor filled(moe_tensor t, int count, const double *values) {
    assert_int_equal(moe_element_count(&t) % count, 0);
    for (int64_t i = 0, n = moe_element_count(&t); i < n; i++)
        set(&t, i, values[i % count]);
    return t;
}

moe_tensor gaussian(moe_tensor t, double deviation) {
    moe_tensor flat = moe_merge_axes(&t);
    for (int64_t i = 0, n = moe_element_count(&t); i < n; i++)
        set(&flat, i, deviation * random_gaussian());
    return t;
}

moe_tensor uniform(moe_tensor t, double least, double most) {
    for (int64_t i = 0, n = moe_element_count(&t); i < n; i++)
        set(&t, i, random_real(least, most));
    return t;
}

moe_tensor integers(moe_tensor t, int64_t least, int64_t most) {
    for (int64_t i = 0, n = moe_element_count(&t); i < n; i++)
        set(&t, i, (double)random_int(least, most));
    return t;
}

moe_tensor random_bytes(moe_tensor t) {
    for (size_t i = 0, n = span_bytes(t); i < n; i++)
        ((uint8_t *)t.data)[i] = (uint8_t)random_bits();
    return t;
}

moe_tensor signs_of(int count, const double *values) {
    moe_tensor t = TENSOR(MOE_I8, count);
    for (int i = 0; i < count; i++)
        ((int8_t *)t.data)[i] = (int8_t)values[i];
    return t;
}

moe_tensor random_signs(moe_tensor t) {
    for (int64_t i = 0; i < t.shape[0]; i++)
        ((int8_t *)t.data)[i * t.strides[0]] = one_in(2) ? 1 : -1;
    return t;
}

moe_tensor random_ids(moe_tensor t, int64_t experts) {
    int64_t favourite = one_in(3) ? random_int(0, experts - 1) : -1;
    bool drops = one_in(2);
    for (int64_t i = 0, n = moe_element_count(&t); i < n; i++) {
        int64_t id = favourite >= 0 && !one_in(8) ? favourite : random_int(0, experts - 1);
        set(&t, i, drops && one_in(5) ? -1 : (double)id);
    }
    return t;
}
