/* The kernels of packed WINT2, with a decoder for each kind of codes. */
#include "kernels/simd/packed/fused.h"

#define KIND(codes) ((packed_kind){MOE_PACKING(WINT2), codes})

static void multiply(const moe_matmul_job *job, band_set *bands) {
    if (bands->codes == CODES_IN_INTEGERS)
        multiply_rows(KIND(CODES_IN_INTEGERS), job, bands);
    else if (bands->codes == CODES_ON_LINES)
        multiply_rows(KIND(CODES_ON_LINES), job, bands);
    else
        multiply_rows(KIND(CODES_ANY), job, bands);
}

static void decode(const uint8_t *chunk, int64_t inputs, const band_state *state, code_kind codes,
                   panel_unit *restrict units, int64_t vector) {
    if (codes == CODES_IN_INTEGERS)
        decode_band(KIND(CODES_IN_INTEGERS), chunk, inputs, state, units, vector);
    else if (codes == CODES_ON_LINES)
        decode_band(KIND(CODES_ON_LINES), chunk, inputs, state, units, vector);
    else
        decode_band(KIND(CODES_ANY), chunk, inputs, state, units, vector);
}

static void run_fast(const moe_matmul_job *job) {
    BASE_ISA_NAME(run_packed)((packed_kernels){multiply, decode}, MOE_PRECISION_FAST, job);
}

static void run_exact(const moe_matmul_job *job) {
    BASE_ISA_NAME(run_packed)((packed_kernels){multiply, decode}, MOE_PRECISION_EXACT, job);
}

static void encode_floats(void *to, const float *from, int64_t n) {
    const uint8_t *order = INPUT_ORDER;
    for (int64_t first = 0; first < n; first += 16) {
        UNROLL
        for (int i = 0; i < 16; i++)
            ((float *)to)[first + i] = from[first + (order ? order[i] : i)];
    }
}

void INSTALL(moe_kernels *kernels) {
    const moe_layout layout = MOE_PACKED_LAYOUT(MOE_PACKING_WINT2);
    kernels->encoders[MOE_ENCODING_F32_FOR_WINT2] =
        (moe_encoder){encode_floats, MOE_UNIT * sizeof(float)};
    kernels->matmul[MOE_PRECISION_FAST][layout] =
        (moe_matmul){MOE_ENCODING_INT8_FOR_WINT2, run_fast};
    kernels->matmul[MOE_PRECISION_EXACT][layout] =
        (moe_matmul){MOE_ENCODING_F32_FOR_WINT2, run_exact};
}
