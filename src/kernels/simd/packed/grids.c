/* The kernels of the packings with a grid. */
#define PACKINGS MOE_GRID_PACKINGS
#include "kernels/simd/packed/kernels.h"

void INSTALL(moe_kernels *kernels) {
    install_packings(kernels);
}
