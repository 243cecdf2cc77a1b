#include "kernels/simd/install.h"

void moe_install_avxvnni(moe_kernels *kernels, moe_cpu_features cpu) {
    (void)cpu;
    install_quantized_kernels(kernels);
}
