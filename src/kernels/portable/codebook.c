/* The search of the WINT2 quantizer. */
#include "kernels/portable/portable.h"

/* Independent minima, so that a compiler can keep them in vectors. */
#define CHAINS 16

/* *rise is what each further step adds to the score. */
MOE_INLINE float score_of(const moe_codebook *book, int p, const moe_target *target, float step,
                          float *rise) {
    float norm = 0, cross = 0;
    for (int d = 0; d < 4; d++) {
        norm += target->weights[d] * book->squares[d][p];
        cross += target->linear[d] * book->points[d][p];
    }
    *rise = norm;
    return norm * step + cross;
}

MOE_INLINE float least_of(float *scores, int n) {
    for (int p = CHAINS; p < n; p++)
        scores[p] = scores[p - CHAINS] < scores[p] ? scores[p - CHAINS] : scores[p];
    float least = INFINITY;
    for (int p = n - CHAINS; p < n; p++)
        least = least < scores[p] ? least : scores[p];
    return least;
}

/* The running minima that least_of leaves first reach the least where the scores did. */
MOE_INLINE int first_least(float *scores, int n) {
    float least = least_of(scores, n);
    int best = 0;
    while (best < n - 1 && scores[best] > least)
        best++;
    return best;
}

static void score_steps(const moe_codebook *book, const moe_target targets[MOE_TARGETS],
                        const int32_t starts[MOE_TARGETS], float step,
                        float sums[MOE_STEPS_TRIED]) {
    memset(sums, 0, MOE_STEPS_TRIED * sizeof *sums);
    for (int i = 0; i < MOE_TARGETS; i++) {
        float scores[MOE_STEPS_TRIED][MOE_POINTS_TRIED];
        for (int p = 0; p < MOE_POINTS_TRIED; p++) {
            float rise;
            scores[0][p] = score_of(book, starts[i] + p, &targets[i], step, &rise);
            for (int s = 1; s < MOE_STEPS_TRIED; s++)
                scores[s][p] = scores[s - 1][p] + rise;
        }
        for (int s = 0; s < MOE_STEPS_TRIED; s++)
            sums[s] += least_of(scores[s], MOE_POINTS_TRIED);
    }
}

static void nearest(const moe_codebook *book, const moe_target targets[MOE_TARGETS], float step,
                    uint8_t chosen[MOE_TARGETS]) {
    for (int i = 0; i < MOE_TARGETS; i++) {
        float scores[MOE_POINTS], rise;
        for (int p = 0; p < MOE_POINTS; p++)
            scores[p] = score_of(book, p, &targets[i], step, &rise);
        chosen[i] = (uint8_t)first_least(scores, MOE_POINTS);
    }
}

static int nearest_under(const moe_codebook *book, const float norms[MOE_POINTS],
                         const float linear[4], int32_t start) {
    float scores[MOE_POINTS_TRIED];
    for (int p = 0; p < MOE_POINTS_TRIED; p++) {
        scores[p] = norms[start + p];
        for (int d = 0; d < 4; d++)
            scores[p] += linear[d] * book->points[d][start + p];
    }
    return start + first_least(scores, MOE_POINTS_TRIED);
}

void moe_portable_install_codebook(moe_kernels *kernels) {
    kernels->codebook = (moe_codebook_kernels){score_steps, nearest, nearest_under};
}
