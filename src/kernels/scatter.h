#ifndef MOE_KERNELS_SCATTER_H
#define MOE_KERNELS_SCATTER_H

#include "core/dtype.h"

typedef struct moe_scatter_kernels {
    void *none;
} moe_scatter_kernels;

#endif
