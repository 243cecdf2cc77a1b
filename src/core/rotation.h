/* The rotation of a weight's inputs: signs, and then an orthonormal Sylvester-Hadamard matrix for
 * each block. It is a small part of a layer's work, so one piece of plain C serves every backend.
 */
#ifndef MOE_CORE_ROTATION_H
#define MOE_CORE_ROTATION_H

#include "runtime/util.h"

typedef struct moe_rotation {
    int64_t block;       /* a power of two; 0: there is no rotation */
    const int8_t *signs; /* NULL: all +1 */
    int64_t stride;
} moe_rotation;

static inline int moe_sign_at(const moe_rotation *rotation, int64_t input) {
    return rotation->signs && rotation->signs[input * rotation->stride] < 0 ? -1 : 1;
}

bool moe_same_rotation(const moe_rotation *a, const moe_rotation *b, int64_t k);

/* `values` are whole blocks, and start at input `first`. */
void moe_rotate(const moe_rotation *rotation, int64_t first, float *values, int64_t n);
void moe_rotate_back(const moe_rotation *rotation, int64_t first, float *values, int64_t n);

#endif
