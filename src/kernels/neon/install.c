#include "kernels/simd/install.h"

void moe_install_neon(moe_kernels *kernels, moe_cpu_features cpu) {
    (void)cpu;
    install_shared_kernels(kernels);
    ISA_NAME(install_scatter)(kernels);
}
