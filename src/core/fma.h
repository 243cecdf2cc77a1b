/* a * b + c with one rounding, as the vector kernels have it. MinGW's fmaf rounds several times. */
#ifndef MOE_CORE_FMA_H
#define MOE_CORE_FMA_H

#include <math.h>
#include <stdint.h>
#include <string.h>

/* The product is exact. An inexact sum is moved to its odd neighbour, which is never a float's tie,
 * so the second rounding goes the way that a single one would. */
static inline float moe_fma_in_doubles(float a, float b, float c) {
    const double product = (double)a * b;
    double sum = product + c;
    const double from_c = sum - product, lost = (product - (sum - from_c)) + (c - from_c);
    uint64_t bits;
    memcpy(&bits, &sum, sizeof bits);
    if (bits % 2 == 0 && (lost < 0 || lost > 0))
        bits = (lost > 0) == (sum > 0) ? bits + 1 : bits - 1;
    memcpy(&sum, &bits, sizeof sum);
    return (float)sum;
}

static inline float moe_fma(float a, float b, float c) {
#ifdef __MINGW32__
    return moe_fma_in_doubles(a, b, c);
#else
    return fmaf(a, b, c);
#endif
}

#endif
