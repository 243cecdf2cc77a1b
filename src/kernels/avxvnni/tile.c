#define TILE_ROWS 3
#include "kernels/simd/tile/tall.h"

void INSTALL(moe_kernels *kernels) {
    kernels->multiply_panel = multiply_panel;
}
