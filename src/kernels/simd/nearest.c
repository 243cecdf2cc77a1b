/* The codebook search of the WINT2 quantizer, with a target in each lane. */
#include "kernels/simd/vector.h"

static float nearest(const moe_codebook *book, const moe_targets *targets, float step,
                     uint8_t chosen[16]) {
    float total = 0;
    for (int64_t t = 0; t < 16; t += LANES) {
        /* Errors are not negative, so their bits order as integers, and the last eight can give
         * way to the point's number. */
        vi least = vi_set(INT32_MAX);
        for (int32_t p = 0; p < 256; p++) {
            vf error = {0};
            UNROLL
            for (int d = 0; d < 4; d++) {
                vf miss = vf_fma(vf_set(book->points[p][d]), vf_set(-step),
                                 vf_load(&targets->values[d][t]));
                error = vf_fma(miss * miss, vf_load(&targets->weights[d][t]), error);
            }
            least = vi_min(least, ((vi)error & ~255) | p);
        }
        vi_store_u8(chosen + t, least & 255);
        total += vf_sum((vf)(least & ~255));
    }
    return total;
}

void ISA_NAME(install_nearest)(moe_kernels *kernels) {
    kernels->nearest = nearest;
}
