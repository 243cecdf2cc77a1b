/* Taking the largest keys, one by one. Past FAN keys, a level above holds the largest of each FAN,
 * so that each one taken costs the logarithm of their number. */
#ifndef MOE_OPS_DISPATCH_RANKING_H
#define MOE_OPS_DISPATCH_RANKING_H

#include <moeops/dispatch.h>

#include "kernels/route.h"

#define FAN 256
#define MOST_LEVELS 3

_Static_assert((int64_t)FAN *FAN *FAN >= MOE_MAX_EXPERTS, "too few levels for the most experts");

typedef struct ranking {
    const moe_route_kernels *kernels;
    int32_t *keys[MOST_LEVELS];
    int64_t lengths[MOST_LEVELS];
    int top;
} ranking;

static inline int64_t padded(int64_t n) {
    return moe_round_up(n, MOE_ROUTE_PADDING);
}

/* The keys that a ranking of n needs room for. */
static inline int64_t ranking_size(int64_t n) {
    int64_t size = padded(n);
    for (; n > FAN; size += padded(n))
        n = moe_ceil_div(n, FAN);
    return size;
}

static inline int64_t largest_in(const ranking *r, int level, int64_t branch, int32_t *taken) {
    int64_t first = branch * FAN;
    return first + r->kernels->first_largest(r->keys[level] + first,
                                             moe_min(FAN, r->lengths[level] - first), taken);
}

static inline ranking start_ranking(const moe_route_kernels *kernels, int32_t *keys, int64_t n) {
    ranking r;
    r.kernels = kernels;
    for (r.top = 0;; r.top++) {
        r.keys[r.top] = keys;
        r.lengths[r.top] = padded(n);
        for (int64_t i = n; i < padded(n); i++)
            keys[i] = MOE_KEY_ABSENT;
        if (n <= FAN)
            return r;
        keys += padded(n);
        n = moe_ceil_div(n, FAN);
        for (int64_t branch = 0; branch < n; branch++)
            keys[branch] = r.keys[r.top][largest_in(&r, r.top, branch, NULL)];
    }
}

/* Returns the position of the largest key left, and that key in *key. */
static inline int64_t take_largest(const ranking *r, int32_t *key) {
    int64_t position = 0;
    for (int level = r->top; level >= 0; level--)
        position = largest_in(r, level, position, level == 0 ? key : NULL);
    int64_t branch = position;
    for (int level = 0; level < r->top; level++) {
        branch /= FAN;
        r->keys[level + 1][branch] = r->keys[level][largest_in(r, level, branch, NULL)];
    }
    return position;
}

#endif
