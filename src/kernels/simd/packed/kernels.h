/* The kernels of a list of packings. Its file defines PACKINGS, a list from packing.h, includes
 * this, and calls install_packings. */
#ifndef MOE_KERNELS_SIMD_PACKED_KERNELS_H
#define MOE_KERNELS_SIMD_PACKED_KERNELS_H

#include "kernels/simd/packed/fused.h"

/* Each packing gets its own instance of the two inline kernels. */
#define INSTANCES(name, ...)                                                                       \
    static void multiply_##name(const moe_matmul_job *job, band_set *bands) {                      \
        multiply_rows((packed_kind){.p = MOE_PACKING(name)}, job, bands);                          \
    }                                                                                              \
    static void decode_##name(const uint8_t *chunk, int64_t inputs, const band_state *state,       \
                              code_kind codes, panel_unit *restrict units, int64_t vector) {       \
        decode_band((packed_kind){MOE_PACKING(name), codes}, chunk, inputs, state, units, vector); \
    }
PACKINGS(INSTANCES)

#define TABLE_ROW(name, ...) [MOE_PACKING_##name] = {multiply_##name, decode_##name},
static const packed_kernels instances[MOE_PACKING_COUNT] = {PACKINGS(TABLE_ROW)};

static void run_fast(const moe_matmul_job *job) {
    BASE_ISA_NAME(run_packed)(instances[job->matrix->packing], MOE_PRECISION_FAST, job);
}

static void run_exact(const moe_matmul_job *job) {
    BASE_ISA_NAME(run_packed)(instances[job->matrix->packing], MOE_PRECISION_EXACT, job);
}

static void install_packings(moe_kernels *kernels) {
    for (moe_packing_id id = 0; id < MOE_PACKING_COUNT; id++) {
        if (!instances[id].multiply)
            continue;
        const moe_layout layout = MOE_PACKED_LAYOUT(id);
        kernels->matmul[MOE_PRECISION_FAST][layout] =
            (moe_matmul){moe_packings[id].encoding, run_fast};
        kernels->matmul[MOE_PRECISION_EXACT][layout] = (moe_matmul){MOE_ENCODING_F32, run_exact};
    }
}

#endif
