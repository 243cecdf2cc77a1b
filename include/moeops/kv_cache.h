#ifndef MOEOPS_KV_CACHE_H
#define MOEOPS_KV_CACHE_H

#include <moeops/context.h>
#include <moeops/tensor.h>

typedef enum moe_cache_mode {
    MOE_CACHE_CONTIGUOUS = 0,
    MOE_CACHE_PAGED = 1,
    MOE_CACHE_PAGED_BLOCK = 2,
    MOE_CACHE_PAGED_NZ = 3,
    MOE_CACHE_PAGED_BLOCK_NZ = 4,
} moe_cache_mode;

typedef enum moe_rope_style {
    MOE_ROPE_DEINTERLEAVE = 0,
    MOE_ROPE_HALF = 1,
    MOE_ROPE_PAIRS = 2,
} moe_rope_style;

typedef struct kv_rmsnorm_rope_cache_args {
    moe_tensor kv, gamma, cos, sin, index;
    float epsilon;
    moe_tensor v;
    moe_cache_mode cache_mode;
    moe_rope_style rope_style;
    moe_tensor k_scale, k_offset, v_scale, v_offset;
    moe_tensor k_cache, v_cache, k_out, v_out;
} kv_rmsnorm_rope_cache_args;

MOE_API moe_status kv_rmsnorm_rope_cache(moe_context *ctx, const kv_rmsnorm_rope_cache_args *args);
MOE_CXX_OVERLOAD(kv_rmsnorm_rope_cache)

#endif
