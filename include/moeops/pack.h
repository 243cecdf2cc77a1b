/* Packed weights: the same numbers, in about the same bytes, in the order that the kernels want.
 * Every op that reads a weight takes them. They work on every backend, but they are no file format:
 * another version of the library refuses them. To pack a whole layer, set `pack` in its
 * moe_experts_desc. */
#ifndef MOEOPS_PACK_H
#define MOEOPS_PACK_H

#include <moeops/weights.h>

/* The bytes that moe_pack needs for a weight. It goes by formats, dtypes and shapes alone, so the
 * weight may be as moe_weight_describe left it, with no memory. ctx may be NULL. */
MOE_API moe_status moe_pack_bytes(moe_context *ctx, const moe_weight *weight, size_t *bytes);

/* A mapped file's pages can be dropped, and packed ones cannot. So packing should take no more than
 * this: four fifths of what the machine and the process's cgroups have left. Outside Linux it is
 * SIZE_MAX. */
MOE_API size_t moe_room_for_packing(void);

typedef struct moe_pack_args {
    moe_weight weight; /* of any format, at any strides */
    /* out: U8 [moe_pack_bytes or more], contiguous. It needs malloc's alignment; 64 bytes is
     * fastest, and so are huge pages. The bytes may be moved afterwards. On several NUMA nodes,
     * pages that are yet untouched are placed among those, and so mostly lose any advice to be
     * huge. */
    moe_tensor out;
    /* out, optional: set to {MOE_FORMAT_PACKED, .data = out, .bias = weight.bias}. The bias is not
     * copied. */
    moe_weight *packed;
} moe_pack_args;

MOE_API moe_status moe_pack(moe_context *ctx, const moe_pack_args *args);
MOE_CXX_OVERLOAD(moe_pack)

/* moe_weight_describe for the weight that was packed, with its format, dtypes and optional tensors,
 * but no bias. ctx may be NULL. */
MOE_API moe_status moe_unpack_describe(moe_context *ctx, const moe_weight *packed,
                                       moe_weight *weight);

/* Gives back the bytes that were packed, as for saving them. Both biases are ignored. */
typedef struct moe_unpack_args {
    moe_weight packed;
    moe_weight weight; /* out: as moe_unpack_describe has it, with memory, at any strides */
} moe_unpack_args;

MOE_API moe_status moe_unpack(moe_context *ctx, const moe_unpack_args *args);
MOE_CXX_OVERLOAD(moe_unpack)

#endif
