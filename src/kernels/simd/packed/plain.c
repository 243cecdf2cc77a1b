/* The kernels of the packings whose codes are q, or index a table. */
#define PACKINGS MOE_PLAIN_PACKINGS
#include "kernels/simd/packed/kernels.h"

void INSTALL(moe_kernels *kernels) {
    install_packings(kernels);
}
