/* The int8 encodings that keep their inputs in order. WINT2's is in wint2.c. */
#include "kernels/simd/tile/int8_encode.h"

#define DEFINE_ENCODER(name, ...)                                                                  \
    static void encode_##name(void *to, const float *from, int64_t n) {                            \
        encode_int8(MOE_ENCODING_##name, NULL, to, from, n);                                       \
    }
MOE_INT8_ENCODINGS(DEFINE_ENCODER)

static void measure_units(moe_unit_level *to, const float *from, int64_t n) {
    for (int64_t u = 0; u < n / MOE_UNIT; u++) {
        vi magnitudes[UNIT_VECTORS], most = {0};
        UNROLL
        for (int64_t v = 0; v < UNIT_VECTORS; v++) {
            magnitudes[v] = vi_magnitude(vf_load(from + u * MOE_UNIT + v * LANES));
            most = vi_max(most, magnitudes[v]);
        }
        const int32_t largest = vi_largest(most);
        vf sum = {0};
        vi count = {0}, ordinary = {0};
        UNROLL
        for (int64_t v = 0; v < UNIT_VECTORS; v++) {
            magnitudes[v] &= magnitudes[v] < largest;
            sum += (vf)magnitudes[v];
            count -= magnitudes[v] > 0;
        }
        const float others = vf_sum(__builtin_convertvector(count, vf));
        const float limit = vf_sum(sum) / others * MOE_ORDINARY_MEANS; /* or NaN, for none */
        UNROLL
        for (int64_t v = 0; v < UNIT_VECTORS; v++)
            ordinary = vi_max(ordinary, magnitudes[v] & ((vf)magnitudes[v] <= limit));
        to[u] = (moe_unit_level){moe_bits_float((uint32_t)largest),
                                 moe_bits_float((uint32_t)vi_largest(ordinary))};
    }
}

#define INSTALL_ENCODER(name, ...)                                                                 \
    kernels->encoders[MOE_ENCODING_##name] = (moe_encoder){encode_##name, sizeof(int8_unit)};

void INSTALL(moe_kernels *kernels) {
    MOE_INT8_ENCODINGS(INSTALL_ENCODER)
    kernels->measure_units = measure_units;
}
