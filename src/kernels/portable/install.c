#include "kernels/portable/portable.h"

void moe_install_portable(moe_kernels *kernels) {
    moe_portable_install_rows(kernels);
    moe_portable_install_matmul(kernels);
    moe_portable_install_codebook(kernels);
    moe_portable_install_route(kernels);
    moe_portable_install_scatter(kernels);
    moe_portable_install_kv(kernels);
    moe_portable_install_attention(kernels);
    moe_portable_install_delta_net(kernels);
}
