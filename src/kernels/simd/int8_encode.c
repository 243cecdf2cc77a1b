/* The int8 encodings that keep their inputs in order. WINT2's is in wint2.c. */
#include "kernels/simd/int8_encode.h"

#define DEFINE_ENCODER(name, ...)                                                                  \
    static void encode_##name(void *to, const float *from, int64_t n) {                            \
        encode_int8(MOE_ENCODING_##name, NULL, to, from, n);                                       \
    }
MOE_INT8_ENCODINGS(DEFINE_ENCODER)

#define INSTALL_ENCODER(name, ...)                                                                 \
    kernels->encoders[MOE_ENCODING_##name] = (moe_encoder){encode_##name, sizeof(int8_unit)};

void ISA_NAME(install_int8_encode)(moe_kernels *kernels) {
    MOE_INT8_ENCODINGS(INSTALL_ENCODER)
}
