/* Single elements of a tensor, by logical position. */
#ifndef MOE_REFERENCE_ELEMENTS_H
#define MOE_REFERENCE_ELEMENTS_H

#include "core/tensor.h"

/* For F32, F16, BF16, F64 and fp8. Storing rounds once, to nearest even. */
double moe_decode_real(moe_dtype dtype, const void *element);
void moe_encode_real(moe_dtype dtype, void *element, double value);

static inline void *moe_element(const moe_tensor *t, int64_t position) {
    return moe_address(t, moe_offset(t, position));
}

static inline double moe_get_real(const moe_tensor *t, int64_t position) {
    return moe_decode_real(t->dtype, moe_element(t, position));
}

static inline void moe_set_real(const moe_tensor *t, int64_t position, double value) {
    moe_encode_real(t->dtype, moe_element(t, position), value);
}

static inline int64_t moe_get_index(const moe_tensor *t, int64_t position) {
    return moe_load_index(t->dtype, moe_element(t, position), 0);
}

static inline void moe_set_index(const moe_tensor *t, int64_t position, int64_t value) {
    moe_store_index(t->dtype, moe_element(t, position), 0, value);
}

#endif
