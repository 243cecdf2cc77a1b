#include "kernels/simd/install.h"

void ISA_NAME(install_scatter)(moe_kernels *kernels) {
    (void)kernels;
}
