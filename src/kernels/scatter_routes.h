/* For an ISA without an expand instruction: eight bits of a mask as a shuffle. */
#ifndef MOE_KERNELS_SCATTER_ROUTES_H
#define MOE_KERNELS_SCATTER_ROUTES_H

#include <stdint.h>

#define ONES UINT64_C(0x0101010101010101)

/* Byte i of SPREAD is bit i of m. Byte i of ROUTE counts the bits of m below i, which is the value
 * that lane i takes, and is negative where the lane keeps x. */
#define SPREAD(m) (((((m)*ONES & 0x8040201008040201U) + 0x7f * ONES) >> 7) & ONES)
#define ROUTE(m) (SPREAD(m) * (ONES << 8) | (SPREAD(m) ^ ONES) << 7)
#define ROUTES_4(m) ROUTE(m), ROUTE((m) + 1), ROUTE((m) + 2), ROUTE((m) + 3)
#define ROUTES_16(m) ROUTES_4(m), ROUTES_4((m) + 4), ROUTES_4((m) + 8), ROUTES_4((m) + 12)
#define ROUTES_64(m) ROUTES_16(m), ROUTES_16((m) + 16), ROUTES_16((m) + 32), ROUTES_16((m) + 48)

static const uint64_t routes[256] = {ROUTES_64(0), ROUTES_64(64), ROUTES_64(128), ROUTES_64(192)};

/* The route of lanes 8 to 15, which take their values after those of the first eight. */
static inline uint64_t upper_route(uint64_t bits) {
    return routes[bits >> 8] + (uint64_t)__builtin_popcountll(bits & 0xff) * ONES;
}

#endif
