#include "kernels/simd/vector.h"

void ISA_NAME(install_kv)(moe_kernels *kernels) {
    (void)kernels;
}
