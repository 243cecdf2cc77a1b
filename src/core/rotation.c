#include "core/rotation.h"

#include <math.h>

#include "core/float4.h"

bool moe_same_rotation(const moe_rotation *a, const moe_rotation *b, int64_t k) {
    bool same = a->block == b->block;
    for (int64_t i = 0; same && a->signs != b->signs && i < k; i++)
        same = moe_sign_at(a, i) == moe_sign_at(b, i);
    return same && (a->signs != b->signs || !a->signs || a->stride == b->stride);
}

MOE_INLINE moe_float4 within_four(moe_float4 v) {
    v = v * (moe_float4){1, -1, 1, -1} + (moe_float4){v[1], v[0], v[3], v[2]};
    return v * (moe_float4){1, 1, -1, -1} + (moe_float4){v[2], v[3], v[0], v[1]};
}

/* The matrix of +1 and -1, by sums and differences of values ever further apart. */
static void transform(float *values, int64_t n, int64_t block) {
    int64_t apart = 1;
    for (int64_t i = 0; block >= 16 && i < n; i += 16) {
        moe_float4 v[4];
        UNROLL
        for (int64_t j = 0; j < 4; j++)
            v[j] = within_four(moe_load_float4(values + i + 4 * j));
        const moe_float4 sums[] = {v[0] + v[1], v[0] - v[1], v[2] + v[3], v[2] - v[3]};
        UNROLL
        for (int64_t j = 0; j < 4; j++)
            moe_store_float4(values + i + 4 * j,
                             j < 2 ? sums[j] + sums[j + 2] : sums[j - 2] - sums[j]);
        apart = 16;
    }
    for (; apart < block; apart *= 2)
        for (float *low = values, *end = values + n; low < end; low += 2 * apart) {
            float *high = low + apart;
            for (int64_t i = 0; apart < 16 && i < apart; i++) {
                const float a = low[i], b = high[i];
                low[i] = a + b;
                high[i] = a - b;
            }
            for (int64_t i = 0; apart >= 16 && i < apart; i += 16) {
                UNROLL
                for (int64_t j = 0; j < 16; j += 4) {
                    const moe_float4 a = moe_load_float4(low + i + j),
                                     b = moe_load_float4(high + i + j);
                    moe_store_float4(low + i + j, a + b);
                    moe_store_float4(high + i + j, a - b);
                }
            }
        }
}

/* It takes the sums' growth away, and may apply the signs too. */
static void scale(const moe_rotation *rotation, bool with_signs, int64_t first,
                  float *restrict values, int64_t n) {
    const float factor = 1 / sqrtf((float)rotation->block);
    const int64_t stride = rotation->stride;
    const int8_t *signs = with_signs && rotation->signs ? rotation->signs + first * stride : NULL;
    for (int64_t i = 0; !signs && i < n; i++)
        values[i] *= factor;
    for (int64_t i = 0; signs && stride == 1 && i < n; i++)
        values[i] *= factor * (float)signs[i];
    for (int64_t i = 0; signs && stride != 1 && i < n; i++)
        values[i] *= factor * (float)signs[i * stride];
}

void moe_rotate(const moe_rotation *rotation, int64_t first, float *values, int64_t n) {
    if (rotation->block == 0)
        return;
    scale(rotation, true, first, values, n);
    transform(values, n, rotation->block);
}

void moe_rotate_back(const moe_rotation *rotation, int64_t first, float *values, int64_t n) {
    if (rotation->block == 0)
        return;
    scale(rotation, false, first, values, n);
    transform(values, n, rotation->block);
    for (int64_t i = 0; i < n; i++)
        values[i] *= (float)moe_sign_at(rotation, first + i);
}
