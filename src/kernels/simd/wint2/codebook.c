/* The search of the WINT2 quantizer, with a point in each lane. */
#include "kernels/simd/vector/vector.h"

typedef struct spread_target {
    vf weights[4], linear[4];
} spread_target;

MOE_INLINE spread_target spread(const moe_target *target) {
    spread_target t;
    UNROLL
    for (int d = 0; d < 4; d++) {
        t.weights[d] = vf_set(target->weights[d]);
        t.linear[d] = vf_set(target->linear[d]);
    }
    return t;
}

/* *rise is what each further step adds to the scores. */
MOE_INLINE vf scores_from(const moe_codebook *book, int64_t p, const spread_target *t, float step,
                          vf *rise) {
    vf norm = t->weights[0] * vf_load(&book->squares[0][p]);
    vf cross = t->linear[0] * vf_load(&book->points[0][p]);
    UNROLL
    for (int d = 1; d < 4; d++) {
        norm = vf_fma(t->weights[d], vf_load(&book->squares[d][p]), norm);
        cross = vf_fma(t->linear[d], vf_load(&book->points[d][p]), cross);
    }
    *rise = norm;
    return vf_fma(norm, vf_set(step), cross);
}

/* The least lane. Negative floats order backwards as integers, and flipping them is reversible. */
MOE_INLINE float least_lane(vf v) {
    vi bits = (vi)v;
    int32_t least = ~vi_largest(~(bits ^ (vi)((vu)(bits >> 31) >> 1)));
    return moe_bits_float((uint32_t)(least < 0 ? least ^ INT32_MAX : least));
}

static void score_steps(const moe_codebook *book, const moe_target targets[MOE_TARGETS],
                        const int32_t starts[MOE_TARGETS], float step,
                        float sums[MOE_STEPS_TRIED]) {
    memset(sums, 0, MOE_STEPS_TRIED * sizeof *sums);
    for (int i = 0; i < MOE_TARGETS; i++) {
        spread_target t = spread(&targets[i]);
        vf least[MOE_STEPS_TRIED];
        UNROLL
        for (int s = 0; s < MOE_STEPS_TRIED; s++)
            least[s] = vf_set(INFINITY);
        for (int64_t p = 0; p < MOE_POINTS_TRIED; p += LANES) {
            vf rise, scores = scores_from(book, starts[i] + p, &t, step, &rise);
            UNROLL
            for (int s = 0; s < MOE_STEPS_TRIED; s++) {
                least[s] = vf_min(least[s], scores);
                scores += rise;
            }
        }
        UNROLL
        for (int s = 0; s < MOE_STEPS_TRIED; s++)
            sums[s] += least_lane(least[s]);
    }
}

static void nearest(const moe_codebook *book, const moe_target targets[MOE_TARGETS], float step,
                    uint8_t chosen[MOE_TARGETS]) {
    for (int i = 0; i < MOE_TARGETS; i++) {
        spread_target t = spread(&targets[i]);
        vf least = vf_set(INFINITY);
        vi best = {0}, numbers = vi_lane_numbers();
        for (int64_t p = 0; p < MOE_POINTS; p += LANES) {
            vf rise, scores = scores_from(book, p, &t, step, &rise);
            best = vi_max(best, (scores < least) & numbers);
            least = vf_min(least, scores);
            numbers += (int32_t)LANES;
        }
        chosen[i] = (uint8_t)~vi_largest((least == least_lane(least)) & ~best & 255);
    }
}

static int nearest_under(const moe_codebook *book, const float norms[MOE_POINTS],
                         const float linear[4], int32_t start) {
    vf least = vf_set(INFINITY);
    vi best = {0}, numbers = vi_lane_numbers() + start;
    UNROLL
    for (int64_t p = 0; p < MOE_POINTS_TRIED; p += LANES) {
        vf scores = vf_load(norms + start + p);
        UNROLL
        for (int d = 0; d < 4; d++)
            scores = vf_fma(vf_set(linear[d]), vf_load(&book->points[d][start + p]), scores);
        best = vi_max(best, (scores < least) & numbers);
        least = vf_min(least, scores);
        numbers += (int32_t)LANES;
    }
    return (uint8_t)~vi_largest((least == least_lane(least)) & ~best & 255);
}

void INSTALL(moe_kernels *kernels) {
    kernels->codebook = (moe_codebook_kernels){score_steps, nearest, nearest_under};
}
