#include "ops/matmul/outliers.h"

#include "core/dtype.h"

/* In a unit that is crowded with outliers, some pass for ordinary. So it does not count if its
 * level is over so many times the geometric mean of all the units' levels. */
#define MOST_LEVEL 1.7

/* A rotation spreads an outlier over its block, which divides its harm by up to the root of a unit.
 * But the even values that result get coarser steps on AVX2. */
#define MOST_RELIEF 3.5F

/* A unit with no others holds nothing but its largest value. */
static float level_of(moe_unit_level unit) {
    return unit.ordinary > 0 ? unit.ordinary : unit.largest / 3;
}

void moe_judge_row(moe_row_levels *levels, int64_t length, float most, int64_t rotation) {
    const int64_t count = moe_ceil_div(length, MOE_UNIT);
    double singles = 0, pairs = 0, previous = 0, power = 0;
    uint64_t logarithms = 0, live = 0; /* A float's bits are near enough to its logarithm. */
    for (int64_t u = 0; u < count; u++) {
        const moe_unit_level unit = levels->units[u];
        const double square = (double)unit.largest * unit.largest;
        singles += square;
        if (u % 2 == 1)
            pairs += 2 * (square > previous ? square : previous);
        previous = square;
        logarithms += moe_float_bits(level_of(unit));
        live += unit.largest != 0;
    }
    const double cap =
        live ? MOST_LEVEL * (double)moe_bits_float((uint32_t)(logarithms / live)) : 0;
    uint64_t counted = 0;
    for (int64_t u = 0; u < count; u++) {
        const double own = level_of(levels->units[u]);
        power += own <= cap ? own * own : 0;
        counted += own <= cap && levels->units[u].largest != 0;
    }
    if (rotation > 0)
        most *= fmaxf(1, MOST_RELIEF * sqrtf((float)moe_min(rotation, MOE_UNIT) / MOE_UNIT));
    const double limit = counted ? most * most * power * (double)live / (double)counted : 0;
    levels->has_outlier[0] = singles > limit;
    levels->has_outlier[1] = pairs > limit;
}
