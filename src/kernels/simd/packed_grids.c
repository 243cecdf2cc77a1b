/* The kernels of the packings with a grid. */
#include "kernels/simd/packed_kernels.h"

MOE_GRID_PACKINGS(DEFINE_KERNELS)

void ISA_NAME(install_packed_grids)(moe_kernels *kernels) {
    MOE_GRID_PACKINGS(INSTALL_KERNELS)
}
