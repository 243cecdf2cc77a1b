#include "ops/outliers.h"

#include <float.h>

#include "core/dtype.h"

/* A unit with several outliers has some among its others. So it does not count if they have more
 * than so many times the geometric mean of all the units' power. */
#define MOST_POWER 3

/* A rotation spreads an outlier over its block, which divides its harm by up to the root of a unit.
 * But the even values that result get coarser steps on AVX2. */
#define MOST_RELIEF 3.5F

/* A unit with no others holds nothing but its largest value. */
static float power_of(moe_unit_level unit) {
    return unit.others > 0 ? unit.others : fminf(unit.largest * unit.largest / MOE_UNIT, FLT_MAX);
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
        logarithms += moe_float_bits(power_of(unit));
        live += unit.largest != 0;
    }
    const double cap =
        live ? MOST_POWER * (double)moe_bits_float((uint32_t)(logarithms / live)) : 0;
    uint64_t counted = 0;
    for (int64_t u = 0; u < count; u++) {
        const double own = power_of(levels->units[u]);
        power += own <= cap ? own : 0;
        counted += own <= cap && levels->units[u].largest != 0;
    }
    if (rotation > 0)
        most *= fmaxf(1, MOST_RELIEF * sqrtf((float)moe_min(rotation, MOE_UNIT) / MOE_UNIT));
    const double limit = counted ? most * most * power * (double)live / (double)counted : 0;
    levels->has_outlier[0] = singles > limit;
    levels->has_outlier[1] = pairs > limit;
}
