/* Four floats, for the plain C that a compiler would not vectorise well by itself. Any 64-bit CPU
 * has such vectors. */
#ifndef MOE_CORE_FLOAT4_H
#define MOE_CORE_FLOAT4_H

#include <string.h>

#include "runtime/util.h"

typedef float moe_float4 __attribute__((vector_size(16)));

MOE_INLINE moe_float4 moe_load_float4(const float *from) {
    moe_float4 v;
    memcpy(&v, from, sizeof v);
    return v;
}

MOE_INLINE void moe_store_float4(float *to, moe_float4 v) {
    memcpy(to, &v, sizeof v);
}

/* NaN gives `least`. */
MOE_INLINE moe_float4 moe_clamp_float4(moe_float4 v, float least, float most) {
    typedef int32_t mask __attribute__((vector_size(16)));
    const mask above = v > least, beyond = v > most;
    const moe_float4 zeros = {0};
    return (moe_float4)(((mask)v & above & ~beyond) | ((mask)(zeros + least) & ~above) |
                        ((mask)(zeros + most) & beyond));
}

#endif
