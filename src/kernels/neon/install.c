#include "kernels/simd/install.h"

/* The layer that needs I8MM: simd/tile.c once more. */
void moe_neon_i8mm_install_tile(moe_kernels *kernels);

void moe_install_neon(moe_kernels *kernels, moe_cpu_features cpu) {
    install_shared_kernels(kernels);
    ISA_NAME(install_scatter)(kernels);
#ifdef MOE_WITH_I8MM
    if (cpu & MOE_CPU_NEON_I8MM)
        moe_neon_i8mm_install_tile(kernels);
#endif
    (void)cpu;
}
