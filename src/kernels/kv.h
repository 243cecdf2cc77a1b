#ifndef MOE_KERNELS_KV_H
#define MOE_KERNELS_KV_H

#include "core/dtype.h"

typedef struct moe_kv_kernels {
    void *none;
} moe_kv_kernels;

#endif
