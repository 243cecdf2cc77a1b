/* Tensors are views: the library never owns, copies or frees their memory. */
#ifndef MOEOPS_TENSOR_H
#define MOEOPS_TENSOR_H

#include <moeops/base.h>

#define MOE_MAX_DIMS 8

typedef enum moe_dtype {
    MOE_NONE = 0, /* the tensor is absent */
    MOE_F32 = 1,
    MOE_F16 = 2,
    MOE_BF16 = 3,
    MOE_F64 = 4,
    MOE_F8_E4M3 = 5, /* the "fn" form: no infinity, largest value 448 */
    MOE_F8_E5M2 = 6,
    MOE_I8 = 7,
    MOE_U8 = 8,
    MOE_I16 = 9,
    MOE_I32 = 10,
    MOE_I64 = 11,
    MOE_BOOL = 12, /* one byte */
} moe_dtype;

/* Distinct types, so that MOE_TENSOR cannot take one format for another. moe_convert fills them. */
typedef struct moe_f16 {
    uint16_t bits;
} moe_f16;
typedef struct moe_bf16 {
    uint16_t bits;
} moe_bf16;
typedef struct moe_f8_e4m3 {
    uint8_t bits;
} moe_f8_e4m3;
typedef struct moe_f8_e5m2 {
    uint8_t bits;
} moe_f8_e5m2;

/* Any strides work, on inputs and outputs; a contiguous last axis is the tuned case. Several
 * elements with all strides zero are refused, as strides that were never filled in. */
typedef struct moe_tensor {
    void *data; /* aligned to one element; may be NULL if the tensor is empty */
    moe_dtype dtype;
    int32_t ndim; /* 0 to MOE_MAX_DIMS */
    int64_t shape[MOE_MAX_DIMS];
    int64_t strides[MOE_MAX_DIMS]; /* in elements, never negative */
} moe_tensor;

/* strides == NULL means row-major. A bad ndim gives a tensor that every op refuses. */
MOE_API moe_tensor moe_tensor_view(const void *data, moe_dtype dtype, int32_t ndim,
                                   const int64_t *shape, const int64_t *strides);

/* Bytes per element; 0 for MOE_NONE and for values that are no dtype. */
MOE_API size_t moe_dtype_size(moe_dtype dtype);

/* The enumerator without its prefix, such as "BF16". Never NULL. */
MOE_API const char *moe_dtype_name(moe_dtype dtype);

/* MOE_TENSOR(pointer, dims...) is a row-major view whose dtype follows from the pointer's type. */
/* clang-format off */
#ifdef __cplusplus

constexpr moe_dtype moe_dtype_of(const float *) { return MOE_F32; }
constexpr moe_dtype moe_dtype_of(const moe_f16 *) { return MOE_F16; }
constexpr moe_dtype moe_dtype_of(const moe_bf16 *) { return MOE_BF16; }
constexpr moe_dtype moe_dtype_of(const double *) { return MOE_F64; }
constexpr moe_dtype moe_dtype_of(const moe_f8_e4m3 *) { return MOE_F8_E4M3; }
constexpr moe_dtype moe_dtype_of(const moe_f8_e5m2 *) { return MOE_F8_E5M2; }
constexpr moe_dtype moe_dtype_of(const signed char *) { return MOE_I8; }
constexpr moe_dtype moe_dtype_of(const unsigned char *) { return MOE_U8; }
constexpr moe_dtype moe_dtype_of(const short *) { return MOE_I16; }
constexpr moe_dtype moe_dtype_of(const int *) { return MOE_I32; }
constexpr moe_dtype moe_dtype_of(const long *) { return sizeof(long) == 8 ? MOE_I64 : MOE_I32; }
constexpr moe_dtype moe_dtype_of(const long long *) { return MOE_I64; }
constexpr moe_dtype moe_dtype_of(const bool *) { return MOE_BOOL; }

template <typename Element, typename... Dims>
moe_tensor moe_tensor_of(const Element *data, Dims... dims) {
    const int64_t shape[] = {static_cast<int64_t>(dims)...};
    return moe_tensor_view(data, moe_dtype_of(data), sizeof...(dims), shape, nullptr);
}

#define MOE_TENSOR(pointer, ...) moe_tensor_of((pointer), __VA_ARGS__)

#else

#define MOE_DTYPE_OF(pointer)                                                                      \
    _Generic(*(pointer),                                                                           \
        float: MOE_F32, moe_f16: MOE_F16, moe_bf16: MOE_BF16, double: MOE_F64,                     \
        moe_f8_e4m3: MOE_F8_E4M3, moe_f8_e5m2: MOE_F8_E5M2,                                        \
        signed char: MOE_I8, unsigned char: MOE_U8, short: MOE_I16, int: MOE_I32,                  \
        long: sizeof(long) == 8 ? MOE_I64 : MOE_I32, long long: MOE_I64, bool: MOE_BOOL)

#define MOE_TENSOR(pointer, ...)                                                                   \
    moe_tensor_view((pointer), MOE_DTYPE_OF(pointer),                                              \
                    (int32_t)(sizeof((const int64_t[]){__VA_ARGS__}) / sizeof(int64_t)),           \
                    (const int64_t[]){__VA_ARGS__}, NULL)

#endif
/* clang-format on */

#endif
