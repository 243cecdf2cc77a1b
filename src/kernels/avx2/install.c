#include "kernels/kernels.h"
void moe_install_avx2(moe_kernels *k, moe_cpu_features cpu) {
    (void)k;
    (void)cpu;
}
