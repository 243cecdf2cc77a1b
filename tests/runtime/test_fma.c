/* The fused multiply-add that stands in for MinGW's. */
#include "core/fma.h"
#include "support/support.h"

/* (1 + 2^-15) (1 - 2^-15) 2^-24 is 2^-24 - 2^-54. Added to 1 + 2^-23, it falls just short of the
 * tie with 1 + 2^-22, and taken from it, just short of the tie with 1. A double would hold the ties
 * themselves, which go to those even neighbours. */
static void rounds_once(void) {
    const float a = 1 + 0x1p-15F, b = (1 - 0x1p-15F) * 0x1p-24F, c = 1 + 0x1p-23F;
    for (int signs = 0; signs < 4; signs++) {
        const float first = signs % 2 ? -a : a, addend = signs / 2 ? -c : c;
        assert_true(moe_fma_in_doubles(first, b, addend) == addend);
        assert_true(moe_fma(first, b, addend) == addend);
    }
}

static void keeps_what_is_not_finite(void) {
    assert_true(moe_fma_in_doubles(2, INFINITY, 1) == INFINITY);
    assert_true(moe_fma_in_doubles(0x1p100F, -0x1p100F, 1) == -INFINITY);
    assert_true(isnan(moe_fma_in_doubles(0, INFINITY, 1)));
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST(rounds_once), TEST(keeps_what_is_not_finite)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
