/* The codebook search of the WINT2 quantizer. */
#include "kernels/portable/portable.h"

static float nearest(const moe_codebook *book, const moe_targets *targets, float step,
                     uint8_t chosen[16]) {
    float least[16], total = 0;
    int32_t best[16] = {0};
    for (int t = 0; t < 16; t++)
        least[t] = INFINITY;
    for (int32_t p = 0; p < 256; p++) {
        float errors[16] = {0};
        for (int d = 0; d < 4; d++)
            for (int t = 0; t < 16; t++) {
                float miss = targets->values[d][t] - step * book->points[p][d];
                errors[t] += targets->weights[d][t] * miss * miss;
            }
        for (int t = 0; t < 16; t++) {
            best[t] = errors[t] < least[t] ? p : best[t];
            least[t] = errors[t] < least[t] ? errors[t] : least[t];
        }
    }
    for (int t = 0; t < 16; t++) {
        chosen[t] = (uint8_t)best[t];
        total += least[t];
    }
    return total;
}

void moe_portable_install_nearest(moe_kernels *kernels) {
    kernels->nearest = nearest;
}
