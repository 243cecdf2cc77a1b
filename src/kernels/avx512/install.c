#include "kernels/simd/install.h"

/* simd/wint2.c once more, compiled with VBMI. */
void moe_avx512_vbmi_install_wint2(moe_kernels *kernels);

void moe_install_avx512(moe_kernels *kernels, moe_cpu_features cpu) {
    install_shared_kernels(kernels);
    if (cpu & MOE_CPU_AVX512_VBMI)
        moe_avx512_vbmi_install_wint2(kernels);
}
