/* Four floats, for the plain C that a compiler would not vectorise well by itself. Any 64-bit CPU
 * has such vectors. */
#ifndef MOE_CORE_FOUR_H
#define MOE_CORE_FOUR_H

#include <string.h>

#include "core/util.h"

typedef float moe_four __attribute__((vector_size(16)));

MOE_INLINE moe_four moe_load_four(const float *from) {
    moe_four v;
    memcpy(&v, from, sizeof v);
    return v;
}

MOE_INLINE void moe_store_four(float *to, moe_four v) {
    memcpy(to, &v, sizeof v);
}

/* NaN gives `least`. */
MOE_INLINE moe_four moe_clamp_four(moe_four v, float least, float most) {
    typedef int32_t mask __attribute__((vector_size(16)));
    const mask above = v > least, beyond = v > most;
    const moe_four zeros = {0};
    return (moe_four)(((mask)v & above & ~beyond) | ((mask)(zeros + least) & ~above) |
                      ((mask)(zeros + most) & beyond));
}

#endif
