/* Each file of this folder adds its kernels to the table, under a name of its own for each ISA. */
#ifndef MOE_KERNELS_SIMD_INSTALL_H
#define MOE_KERNELS_SIMD_INSTALL_H

#include "kernels/kernels.h"

#define ISA_PASTE(isa, name) moe_##isa##_##name
#define ISA_EXPAND(isa, name) ISA_PASTE(isa, name)
#define ISA_NAME(name) ISA_EXPAND(MOE_ISA, name)

/* For a function that a layer takes from the ISA below it. */
#define BASE_ISA_NAME(name) ISA_EXPAND(MOE_BASE_ISA, name)

void ISA_NAME(install_rows)(moe_kernels *kernels);
void ISA_NAME(install_combine)(moe_kernels *kernels);
void ISA_NAME(install_codebook)(moe_kernels *kernels);
void ISA_NAME(install_route)(moe_kernels *kernels);
void ISA_NAME(install_kv)(moe_kernels *kernels);
void ISA_NAME(install_attention_read)(moe_kernels *kernels);
void ISA_NAME(install_attention_few)(moe_kernels *kernels);
void ISA_NAME(install_attention_many)(moe_kernels *kernels);
void ISA_NAME(install_delta_net)(moe_kernels *kernels);
void ISA_NAME(install_store8)(moe_kernels *kernels);
void ISA_NAME(install_dense)(moe_kernels *kernels);
void ISA_NAME(install_transposed)(moe_kernels *kernels);
void ISA_NAME(install_fp8)(moe_kernels *kernels);
void ISA_NAME(install_nibbles)(moe_kernels *kernels);
void ISA_NAME(install_wint2)(moe_kernels *kernels);
void ISA_NAME(install_wint2_exact)(moe_kernels *kernels);
void ISA_NAME(install_int8_encode)(moe_kernels *kernels);
void ISA_NAME(install_tile)(moe_kernels *kernels);
void ISA_NAME(install_packed)(moe_kernels *kernels);
void ISA_NAME(install_packed_grids)(moe_kernels *kernels);
void ISA_NAME(install_packed_wint2)(moe_kernels *kernels);

#define DECLARE_INSTALL(layout) void ISA_NAME(install_##layout)(moe_kernels * kernels);
#define CALL_INSTALL(layout) ISA_NAME(install_##layout)(kernels);
MOE_BLOCK_LAYOUTS(DECLARE_INSTALL)

/* This one has no shared form, and is in the ISA's own folder. */
void ISA_NAME(install_scatter)(moe_kernels *kernels);

/* Those that depend on the dot product. src/CMakeLists.txt lists their files. */
static inline void install_quantized_kernels(moe_kernels *kernels) {
    ISA_NAME(install_int8_encode)(kernels);
    ISA_NAME(install_tile)(kernels);
    ISA_NAME(install_nibbles)(kernels);
    ISA_NAME(install_wint2)(kernels);
    ISA_NAME(install_packed)(kernels);
    ISA_NAME(install_packed_grids)(kernels);
    ISA_NAME(install_packed_wint2)(kernels);
    ISA_NAME(install_attention_many)(kernels);
    MOE_BLOCK_LAYOUTS(CALL_INSTALL)
}

static inline void install_shared_kernels(moe_kernels *kernels) {
    ISA_NAME(install_rows)(kernels);
    ISA_NAME(install_combine)(kernels);
    ISA_NAME(install_codebook)(kernels);
    ISA_NAME(install_route)(kernels);
    ISA_NAME(install_kv)(kernels);
    ISA_NAME(install_attention_read)(kernels);
    ISA_NAME(install_attention_few)(kernels);
    ISA_NAME(install_delta_net)(kernels);
    ISA_NAME(install_store8)(kernels);
    ISA_NAME(install_dense)(kernels);
    ISA_NAME(install_transposed)(kernels);
    ISA_NAME(install_fp8)(kernels);
    ISA_NAME(install_wint2_exact)(kernels);
    install_quantized_kernels(kernels);
}

#endif
