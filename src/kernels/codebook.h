/* The search of the WINT2 quantizer.
 *
 * Against a target x with weights w, the point p at step s errs by the sum of w (x - s p)^2. That
 * is the sum of w x^2, which no choice changes, plus s times the point's score:
 * s * sum(w p^2) + sum(-2 w x p). */
#ifndef MOE_KERNELS_CODEBOOK_H
#define MOE_KERNELS_CODEBOOK_H

#include "runtime/util.h"

#define MOE_POINTS 256
#define MOE_POINTS_TRIED 128
#define MOE_TARGETS 16
#define MOE_STEPS_TRIED 4

/* Points in four dimensions, and their coordinates' squares; indexed [dimension][point]. */
typedef struct moe_codebook {
    _Alignas(MOE_CACHE_LINE) float points[4][MOE_POINTS];
    float squares[4][MOE_POINTS];
} moe_codebook;

typedef struct moe_target {
    float weights[4], linear[4]; /* w and -2 w x: the factors of p^2 and of p */
} moe_target;

typedef struct moe_codebook_kernels {
    /* For the steps `step`, `step` + 1, ...: the sum of the targets' least scores. Target t tries
     * only the MOE_POINTS_TRIED points from starts[t] on, which is a multiple of 8. */
    void (*score_steps)(const moe_codebook *book, const moe_target targets[MOE_TARGETS],
                        const int32_t starts[MOE_TARGETS], float step, float sums[MOE_STEPS_TRIED]);

    /* For each target, the first of all the points with the least score. */
    void (*nearest)(const moe_codebook *book, const moe_target targets[MOE_TARGETS], float step,
                    uint8_t chosen[MOE_TARGETS]);

    /* Under any metric: of the MOE_POINTS_TRIED points from `start` on, the first whose norm plus
     * its product with `linear` is least. */
    int (*nearest_under)(const moe_codebook *book, const float norms[MOE_POINTS],
                         const float linear[4], int32_t start);
} moe_codebook_kernels;

#endif
