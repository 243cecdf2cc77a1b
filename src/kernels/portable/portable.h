#ifndef MOE_KERNELS_PORTABLE_PORTABLE_H
#define MOE_KERNELS_PORTABLE_PORTABLE_H

#include "kernels/kernels.h"

void moe_portable_install_rows(moe_kernels *kernels);
void moe_portable_install_matmul(moe_kernels *kernels);
void moe_portable_install_codebook(moe_kernels *kernels);
void moe_portable_install_route(moe_kernels *kernels);
void moe_portable_install_scatter(moe_kernels *kernels);
void moe_portable_install_kv(moe_kernels *kernels);
void moe_portable_install_attention(moe_kernels *kernels);
void moe_portable_install_delta_net(moe_kernels *kernels);

#endif
