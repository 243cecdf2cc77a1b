/* A packing's kernels from its row. Each needs functions of its own, which are no more than calls
 * with constants. */
#ifndef MOE_KERNELS_SIMD_PACKED_KERNELS_H
#define MOE_KERNELS_SIMD_PACKED_KERNELS_H

#include "kernels/simd/packed_fused.h"

#define DEFINE_KERNELS(name, ...)                                                                  \
    static void multiply_##name(const moe_matmul_job *job, band_set *bands) {                      \
        multiply_rows((packed_kind){.p = MOE_PACKING(name)}, job, bands);                          \
    }                                                                                              \
    static void decode_##name(const uint8_t *chunk, int64_t inputs, const band_state *state,       \
                              code_kind codes, panel_unit *restrict units, int64_t vector) {       \
        decode_band((packed_kind){MOE_PACKING(name), codes}, chunk, inputs, state, units, vector); \
    }                                                                                              \
    static void run_fast_##name(const moe_matmul_job *job) {                                       \
        ISA_NAME(run_packed)                                                                       \
        ((packed_kernels){multiply_##name, decode_##name}, MOE_PRECISION_FAST, job);               \
    }                                                                                              \
    static void run_exact_##name(const moe_matmul_job *job) {                                      \
        ISA_NAME(run_packed)                                                                       \
        ((packed_kernels){multiply_##name, decode_##name}, MOE_PRECISION_EXACT, job);              \
    }

#define INSTALL_KERNELS(name, ...)                                                                 \
    kernels->matmul[MOE_PRECISION_FAST][MOE_PACKED_LAYOUT(MOE_PACKING_##name)] =                   \
        (moe_matmul){MOE_PACKING(name)->encoding, run_fast_##name};                                \
    kernels->matmul[MOE_PRECISION_EXACT][MOE_PACKED_LAYOUT(MOE_PACKING_##name)] =                  \
        (moe_matmul){MOE_ENCODING_F32, run_exact_##name};

#endif
