/* The kernels of the packings with a grid. */
#define PACKINGS MOE_GRID_PACKINGS
#include "kernels/simd/packed/kernels.h"

void INSTALL(moe_kernels *kernels) {
    moe_fill_planes(); /* also for the kernels in place */
    install_packings(kernels);
}
