/* Walking validated tensors. A position counts elements in logical row-major order. */
#ifndef MOE_CORE_TENSOR_H
#define MOE_CORE_TENSOR_H

#include "core/dtype.h"

static inline bool moe_present(const moe_tensor *t) {
    return t->dtype != MOE_NONE;
}

static inline int64_t moe_element_count(const moe_tensor *t) {
    int64_t count = 1;
    for (int axis = 0; axis < t->ndim; axis++)
        count *= t->shape[axis];
    return count;
}

/* Whether at most one axis has a length other than 1. moe_merge_axes then gives that axis. */
static inline bool moe_is_vector(const moe_tensor *t) {
    if (!moe_present(t)) /* and then nothing has checked its ndim */
        return false;
    int long_axes = 0;
    for (int axis = 0; axis < t->ndim; axis++)
        long_axes += t->shape[axis] != 1;
    return long_axes <= 1;
}

/* The address `offset` elements past the first. */
static inline void *moe_address(const moe_tensor *t, int64_t offset) {
    return (char *)t->data + offset * moe_element_size(t->dtype);
}

/* The offset, in elements, of a position. */
int64_t moe_offset(const moe_tensor *t, int64_t position);

/* The evenly spaced elements from a position to the end of the last axis. */
typedef struct moe_stretch {
    void *data;
    int64_t stride, length;
} moe_stretch;

moe_stretch moe_stretch_at(const moe_tensor *t, int64_t position);

/* Whether positions are offsets. */
bool moe_is_row_major(const moe_tensor *t);

/* Whether both name the same element, of the same dtype, at every position of one shape. */
bool moe_same_view(const moe_tensor *a, const moe_tensor *b);

/* The same elements in the same order, on the fewest axes (at least one). */
moe_tensor moe_merge_axes(const moe_tensor *t);

/* The tensor with axes of length 1 put in front, up to ndim. */
moe_tensor moe_expand_dims(const moe_tensor *t, int ndim);

/* Copies `count` elements of `size` bytes; the strides are in elements. */
void moe_copy_strided(void *to, int64_t to_stride, const void *from, int64_t from_stride,
                      int64_t count, int64_t size);

/* Copies positions [first, first + count) to or from a contiguous array of the same dtype. */
void moe_gather(const moe_tensor *t, int64_t first, int64_t count, void *contiguous);
void moe_scatter(const moe_tensor *t, int64_t first, int64_t count, const void *contiguous);

void moe_zero(const moe_tensor *t, int64_t first, int64_t count);

/* Copies `count` positions between two tensors of one dtype. */
void moe_copy(const moe_tensor *to, int64_t to_first, const moe_tensor *from, int64_t from_first,
              int64_t count);

#endif
