#include "kernels/portable/portable.h"

void moe_portable_install_kv(moe_kernels *kernels) {
    (void)kernels;
}
