/* Other views of a tensor's memory. An absent tensor stays absent. */
#ifndef EXAMPLES_VIEWS_H
#define EXAMPLES_VIEWS_H

#include <moeops/tensor.h>

/* t[first : first + count * step : step] */
static inline moe_tensor view_rows(moe_tensor t, int64_t first, int64_t count, int64_t step) {
    if (t.dtype == MOE_NONE)
        return t;
    t.data = (char *)t.data + (size_t)(first * t.strides[0]) * moe_dtype_size(t.dtype);
    t.shape[0] = count;
    t.strides[0] *= step;
    return t;
}

/* t[index] */
static inline moe_tensor view_at(moe_tensor t, int64_t index) {
    if (t.dtype == MOE_NONE)
        return t;
    return moe_tensor_view(view_rows(t, index, 1, 1).data, t.dtype, t.ndim - 1, t.shape + 1,
                           t.strides + 1);
}

/* A matrix of the same row-major elements. */
static inline moe_tensor view_matrix(moe_tensor t, int64_t rows, int64_t columns) {
    return moe_tensor_view(t.data, t.dtype, 2, (int64_t[]){rows, columns}, NULL);
}

/* Anything but a matrix is left for the library to refuse. */
static inline moe_tensor view_transposed(moe_tensor t) {
    if (t.ndim != 2)
        return t;
    return moe_tensor_view(t.data, t.dtype, 2, (int64_t[]){t.shape[1], t.shape[0]},
                           (int64_t[]){t.strides[1], t.strides[0]});
}

static inline int64_t element_count(const moe_tensor *t) {
    int64_t count = t->dtype != MOE_NONE;
    for (int axis = 0; axis < t->ndim; axis++)
        count *= t->shape[axis];
    return count;
}

#endif
