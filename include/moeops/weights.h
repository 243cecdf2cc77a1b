/* Expert weights, described where they lie: nothing is copied unless you ask (see pack.h), and a
 * read-only mapping works. docs/formats.md has the layouts. */
#ifndef MOEOPS_WEIGHTS_H
#define MOEOPS_WEIGHTS_H

#include <moeops/context.h>
#include <moeops/tensor.h>

typedef enum moe_format {
    /* data: float [E, N, K], as in PyTorch; an [E, K, N] checkpoint is a strided view. */
    MOE_FORMAT_DENSE = 0,
    /* The 2-bit convolutional code of FastDeploy. K is a multiple of 64.
     * data: U8 [E, K/4, N]; local_scale: U8 [E, ceil(K/128), N]; code_scale, code_zp: F32 [E, N];
     * super_scale, optional: float [E, N]. */
    MOE_FORMAT_WINT2 = 1,
    /* The same tensors, with `data` as FastDeploy reorders it after loading. Each expert's `data`
     * is contiguous, and N is a multiple of 8. */
    MOE_FORMAT_WINT2_CUTLASS = 2,
    /* GGUF's blocks. data: U8 [E, N, bytes of a row]. */
    MOE_FORMAT_Q8_0 = 3,  /* 32 inputs in 34 bytes */
    MOE_FORMAT_Q4_0 = 4,  /* 32 in 18 */
    MOE_FORMAT_Q4_K = 5,  /* 256 in 144 */
    MOE_FORMAT_Q6_K = 6,  /* 256 in 210 */
    MOE_FORMAT_MXFP4 = 7, /* 32 in 17 */
    /* Paddle's per-channel weight_only_int4. K is a multiple of 64, and N of 4.
     * data: I8 or U8 [E, N/2, K], each expert's contiguous; super_scale: float [E, N]. */
    MOE_FORMAT_WINT4 = 8,
    /* What moe_pack wrote. data: U8 [bytes], for all the experts. */
    MOE_FORMAT_PACKED = 9,
    /* More of GGUF's blocks. */
    MOE_FORMAT_Q5_K = 10,    /* 256 inputs in 176 bytes */
    MOE_FORMAT_Q5_0 = 11,    /* 32 in 22 */
    MOE_FORMAT_Q5_1 = 12,    /* 32 in 24 */
    MOE_FORMAT_Q4_1 = 13,    /* 32 in 20 */
    MOE_FORMAT_IQ4_NL = 14,  /* 32 in 18 */
    MOE_FORMAT_IQ4_XS = 15,  /* 256 in 136 */
    MOE_FORMAT_Q2_K = 16,    /* 256 in 84 */
    MOE_FORMAT_Q3_K = 17,    /* 256 in 110 */
    MOE_FORMAT_IQ3_S = 18,   /* 256 in 110 */
    MOE_FORMAT_IQ3_XXS = 19, /* 256 in 98 */
    MOE_FORMAT_IQ2_S = 20,   /* 256 in 82 */
    MOE_FORMAT_IQ2_XS = 21,  /* 256 in 74 */
    MOE_FORMAT_IQ2_XXS = 22, /* 256 in 66 */
    MOE_FORMAT_IQ1_S = 23,   /* 256 in 50 */
    MOE_FORMAT_IQ1_M = 24,   /* 256 in 56 */
    MOE_FORMAT_TQ1_0 = 25,   /* 256 in 54 */
    MOE_FORMAT_TQ2_0 = 26,   /* 256 in 66 */
    MOE_FORMAT_NVFP4 = 27,   /* 64 in 36 */
    MOE_FORMAT_Q1_0 = 28,    /* 128 in 18 */
    MOE_FORMAT_Q2_0 = 29,    /* 64 in 18 */
    MOE_FORMAT_F8_E4M3 = 30, /* 1 in 1 */
    /* The layouts of quantized safetensors checkpoints. With G = ceil(K / group_inputs):
     * data: F8_E4M3 or U8 [E, N, K]; scales: float, or U8 meaning 2^(b - 127),
     * [E, ceil(N / group_outputs), G]. */
    MOE_FORMAT_FP8 = 31,
    /* data: U8 or I8 [E, N, K/2]; scales: U8 [E, N, K/32], meaning 2^(b - 127). */
    MOE_FORMAT_FP4 = 32,
    /* Of compressed-tensors. data: I32 [E, N, K/8]; scales: float [E, N, G];
     * zeros, optional: I32 [E, ceil(N/8), G]; input_groups, optional: index [E, K]. */
    MOE_FORMAT_INT4 = 33,
    /* data: I32 [E, K/8, N]; scales: float [E, G, N]; zeros: I32 [E, G, ceil(N/8)], each less 1;
     * input_groups, optional: index [E, K]. */
    MOE_FORMAT_GPTQ = 34,
    /* data: I32 [E, K, N/8]; scales: float [E, G, N]; zeros: I32 [E, G, N/8]. */
    MOE_FORMAT_AWQ = 35,
    /* data: I8, or U8 that is 128 more, [E, N, K]; scales: float [E, N, G]. */
    MOE_FORMAT_INT8 = 36,
    /* NVFP4 as safetensors files have it. data: U8 [E, N, K/2], as in FP4; local_scale: U8
     * [E, N, K/16], the bits of E4M3; super_scale: float [E, N]. */
    MOE_FORMAT_NVFP4_PLANAR = 37,
} moe_format;

/* One projection, from K inputs to N outputs, for E experts. The tensors that the format does not
 * name stay absent. For a single expert, any tensor may leave out the leading E axis. */
typedef struct moe_weight {
    moe_format format;
    moe_tensor data, local_scale, super_scale, code_scale, code_zp;
    moe_tensor bias; /* optional: float [E, N] */
    moe_tensor scales, zeros;
    moe_tensor input_groups; /* each input's group, from 0 to G - 1; absent: i / group_inputs */
    /* How many inputs and outputs share one of `scales`. 0: from the shapes, if they give a
     * power of two or the whole axis. Only FP8 shares a scale between outputs. */
    int32_t group_inputs, group_outputs;
    /* Optional, for any format. The inputs are multiplied by the signs, I8 [K] of +1 and -1, and
     * then each `rotation` of them by the orthonormal Sylvester-Hadamard matrix, before they meet
     * the stored weights. It is a power of two that divides K. */
    moe_tensor input_signs;
    int32_t rotation;
} moe_weight;

/* The enumerator without its prefix, such as "WINT2"; NULL for a value that is no format. */
MOE_API const char *moe_format_name(moe_format format);

/* The format of a ggml or GGUF type number, and the dtype of its `data`: U8 for blocks, and a float
 * for DENSE. A type that no format reads is MOE_ERR_UNSUPPORTED. ctx may be NULL. */
MOE_API moe_status moe_format_from_ggml_type(moe_context *ctx, int32_t type, moe_format *format,
                                             moe_dtype *dtype);

/* Checks a weight of any format, bias included, and gives its E, N and K. ctx may be NULL. */
MOE_API moe_status moe_weight_shape(moe_context *ctx, const moe_weight *weight, int64_t shape[3]);

/* Fills *weight with the row-major tensors that the format needs for (E, N, K), their data NULL.
 * Tensors that may be any float are F32; change their dtype if you wish. There is no bias, and no
 * optional zeros or input_groups. Groups are the usual ones: 128 x 128 for FP8, 32 for FP4 and
 * INT4, and 128 for GPTQ, AWQ and INT8. PACKED is refused: its size comes from moe_pack_bytes. */
MOE_API moe_status moe_weight_describe(moe_context *ctx, moe_format format, int64_t experts,
                                       int64_t n, int64_t k, moe_weight *weight);

/* To hold a described weight in one block: the block's size, and a call that points each tensor
 * at its part. The block needs malloc's alignment; 64 bytes is fastest, and the size is a multiple
 * of that. Add a bias afterwards, or it too is placed. */
MOE_API size_t moe_weight_bytes(const moe_weight *weight);
MOE_API void moe_weight_place(moe_weight *weight, void *memory);

/* Decodes a weight of any format, and undoes its rotation. Its bias is ignored. */
typedef struct moe_dequantize_args {
    moe_weight weight;
    moe_tensor out; /* out: float [E, N, K] */
} moe_dequantize_args;

MOE_API moe_status moe_dequantize(moe_context *ctx, const moe_dequantize_args *args);
MOE_CXX_OVERLOAD(moe_dequantize)

/* Quantizes to WINT2, Q8_0 or Q4_0, with the least squared error that it finds: of the weights, or
 * of their products with the inputs that `importance` or `hessian` describes. Give at most one. All
 * three are of the inputs as they are before any rotation. With a rotation or a hessian,
 * weights over 1e30 are clipped. */
typedef struct moe_quantize_args {
    moe_tensor source;     /* float [E, N, K], all finite */
    moe_tensor importance; /* optional: F32 [K] or [E, K], the mean square of each input */
    /* out: you set up its format and tensors; all but bias and input_signs are written */
    moe_weight weight;
    /* Optional: F32 or F64 [K, K] or [E, K, K], all finite: the mean product of each two inputs, at
     * any scale. Each rounding error is then made up for by the weights that follow it. */
    moe_tensor hessian;
    /* So many times the median mean square, or the mean if that is 0, is added to each. 0: 0.3. */
    float damping;
    /* Optional: called often, on the calling thread. If it returns true, the call ends with
     * MOE_ERR_INTERRUPTED, and `weight` is partly written. It must not use the call's context. */
    bool (*interrupt)(void *user);
    void *user;
} moe_quantize_args;

MOE_API moe_status moe_quantize(moe_context *ctx, const moe_quantize_args *args);
MOE_CXX_OVERLOAD(moe_quantize)

#endif
