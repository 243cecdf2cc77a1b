/* The kernels of the packings whose codes are q, or index a table. */
#include "kernels/simd/packed_kernels.h"

MOE_PLAIN_PACKINGS(DEFINE_KERNELS)

void ISA_NAME(install_packed)(moe_kernels *kernels) {
    MOE_PLAIN_PACKINGS(INSTALL_KERNELS)
}
