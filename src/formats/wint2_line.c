/* The search for a column's moe_code_line. */
#include "formats/wint2.h"

enum {
    BYTES = 256,
    ONE = 1 << 16,
    SLOPES_TRIED = 13
};

/* Then a byte times one of them, plus another, is exact in a double. */
static bool is_tame(float value, float limit) {
    return fabsf(value) < limit && (fabsf(value) >= 0x1p-9F || value == 0);
}

/* The first c for which c * slope is from `low` to `high`, modulo ONE; or -1. */
static int32_t find_skipped(uint32_t slope, uint32_t low, uint32_t high) {
    const int zeros = __builtin_ctz(slope | ONE);
    const uint32_t step = 1U << zeros, odd = slope >> zeros | 1;
    uint32_t inverse = odd; /* Newton's steps take it from 3 good bits to 24. */
    for (int i = 0; i < 3; i++)
        inverse *= 2 - odd * inverse;
    for (uint32_t skipped = -low % step; skipped <= high - low; skipped += step) {
        const uint32_t c = ((low + skipped) >> zeros) * inverse % (ONE / step);
        if (c <= ONE - BYTES)
            return (int32_t)c;
    }
    return -1;
}

moe_code_line moe_wint2_line(float code_scale, float code_zp) {
    const float bias = code_zp + 0.5F;
    if (!is_tame(code_scale, 0x1p10F) || !is_tame(bias, 0x1p18F))
        return (moe_code_line){0, MOE_NO_LINE};
    const uint32_t nearest = (uint32_t)lrintf(code_scale * (float)ONE);
    const uint32_t first = (uint32_t)(int32_t)floorf(bias) * ONE;
    /* How far each code lies above the line of that slope through the first. */
    int32_t above[BYTES];
    for (int32_t b = 0; b < BYTES; b++) {
        const float value = (float)(b * (double)code_scale + bias);
        const int32_t code = (int32_t)value - (value < (float)(int32_t)value);
        above[b] = (int32_t)((uint32_t)code * ONE - first - (uint32_t)b * nearest);
    }
    for (int32_t i = 0; i < SLOPES_TRIED; i++) {
        const int32_t tilt = i % 2 ? (i + 1) / 2 : -i / 2;
        int32_t least = 0, most = 0;
        for (int32_t b = 0; b < BYTES; b++) {
            const int32_t height = above[b] - b * tilt;
            least = height < least ? height : least;
            most = height > most ? height : most;
        }
        const uint32_t slope = nearest + (uint32_t)tilt, low = first + (uint32_t)most;
        const int32_t c =
            most - least < ONE ? find_skipped(slope, low, first + (uint32_t)least + ONE - 1) : -1;
        if (c >= 0) {
            const uint32_t z = (low - (uint32_t)c * slope + ONE - 1) / ONE;
            return (moe_code_line){slope, z * ONE + (uint32_t)c};
        }
    }
    return (moe_code_line){0, MOE_NO_LINE};
}
