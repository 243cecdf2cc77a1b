#include "kernels/portable/portable.h"

void moe_portable_install_scatter(moe_kernels *kernels) {
    (void)kernels;
}
