/* Dtype properties, and scalar conversions between f32 and the narrow floats. */
#ifndef MOE_CORE_DTYPE_H
#define MOE_CORE_DTYPE_H

#include <math.h>
#include <moeops/tensor.h>
#include <string.h>

#include "runtime/util.h"

#define MOE_DTYPE_COUNT (MOE_BOOL + 1)

/* A set of dtypes, one bit each. */
typedef uint32_t moe_dtypes;
#define MOE_ONLY(dtype) ((moe_dtypes)1 << (dtype))
#define MOE_FLOATS (MOE_ONLY(MOE_F32) | MOE_ONLY(MOE_F16) | MOE_ONLY(MOE_BF16))
#define MOE_FP8S (MOE_ONLY(MOE_F8_E4M3) | MOE_ONLY(MOE_F8_E5M2))
#define MOE_INDICES (MOE_ONLY(MOE_I32) | MOE_ONLY(MOE_I64))
#define MOE_EXPERT_IDS (MOE_ONLY(MOE_I16) | MOE_INDICES)
#define MOE_ANY_DTYPE (MOE_ONLY(MOE_DTYPE_COUNT) - 2)
/* Added to a set, it makes the tensor optional. */
#define MOE_OPTIONAL MOE_ONLY(MOE_NONE)

/* Bytes per element of a valid dtype. */
static inline int64_t moe_element_size(moe_dtype dtype) {
    static const int8_t sizes[MOE_DTYPE_COUNT] = {
        [MOE_F32] = 4,     [MOE_F16] = 2,     [MOE_BF16] = 2, [MOE_F64] = 8,
        [MOE_F8_E4M3] = 1, [MOE_F8_E5M2] = 1, [MOE_I8] = 1,   [MOE_U8] = 1,
        [MOE_I16] = 2,     [MOE_I32] = 4,     [MOE_I64] = 8,  [MOE_BOOL] = 1,
    };
    return sizes[dtype];
}

static inline uint32_t moe_float_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

static inline float moe_bits_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

#define MOE_F32_MAGNITUDE 0x7fffffffU
#define MOE_F32_INFINITY 0x7f800000U

/* A float of at most 16 bits with fewer exponent bits than f32. Codes are without their sign. */
typedef struct moe_minifloat {
    uint32_t width, mantissa, bias;
    uint32_t largest; /* the last finite code */
    uint32_t overflow, nan;
} moe_minifloat;

#define MOE_MINIFLOAT_F16 ((moe_minifloat){16, 10, 15, 0x7bff, 0x7c00, 0x7e00})
#define MOE_MINIFLOAT_E4M3 ((moe_minifloat){8, 3, 7, 0x7e, 0x7e, 0x7f})
#define MOE_MINIFLOAT_E5M2 ((moe_minifloat){8, 2, 15, 0x7b, 0x7b, 0x7e})

/* The power of two whose f32 spacing is the format's subnormal step. */
MOE_INLINE float moe_subnormal_anchor(moe_minifloat f) {
    return moe_bits_float((127 + 24 - f.bias - f.mantissa) << 23);
}

MOE_INLINE float moe_widen(moe_minifloat f, uint32_t code) {
    uint32_t sign = code >> (f.width - 1) << 31;
    uint32_t magnitude = code & ((1U << (f.width - 1)) - 1);
    uint32_t bits = (magnitude << (23 - f.mantissa)) + ((127 - f.bias) << 23);
    if (magnitude > f.largest) {
        bool infinite = (magnitude & ((1U << f.mantissa) - 1)) == 0;
        bits = infinite ? MOE_F32_INFINITY : MOE_F32_INFINITY | 0x400000;
    } else if (magnitude >> f.mantissa == 0) {
        float anchor = moe_subnormal_anchor(f);
        bits = moe_float_bits(moe_bits_float(moe_float_bits(anchor) + magnitude) - anchor);
    }
    return moe_bits_float(sign | bits);
}

MOE_INLINE uint32_t moe_narrow(moe_minifloat f, float value) {
    uint32_t bits = moe_float_bits(value) & MOE_F32_MAGNITUDE;
    uint32_t sign = moe_float_bits(value) >> 31 << (f.width - 1);
    uint32_t cut = 23 - f.mantissa;
    if (bits > MOE_F32_INFINITY)
        return sign | f.nan;
    if (bits < (128 - f.bias) << 23) {
        float anchor = moe_subnormal_anchor(f);
        return sign | (moe_float_bits(moe_bits_float(bits) + anchor) - moe_float_bits(anchor));
    }
    bits -= (127 - f.bias) << 23;
    uint32_t code = (bits + (1U << (cut - 1)) - 1 + (bits >> cut & 1)) >> cut;
    return sign | (code > f.largest ? f.overflow : code);
}

static inline uint16_t moe_bf16_from_f32(float value) {
    uint32_t bits = moe_float_bits(value);
    return (uint16_t)(isnan(value) ? bits >> 16 | 0x40 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16);
}

/* Element i of an array of F32, F16, BF16 or fp8. */
MOE_INLINE float moe_load_float(moe_dtype dtype, const void *data, int64_t i) {
    switch (dtype) {
    case MOE_F16:
        return moe_widen(MOE_MINIFLOAT_F16, ((const uint16_t *)data)[i]);
    case MOE_BF16:
        return moe_bits_float((uint32_t)((const uint16_t *)data)[i] << 16);
    case MOE_F8_E4M3:
        return moe_widen(MOE_MINIFLOAT_E4M3, ((const uint8_t *)data)[i]);
    case MOE_F8_E5M2:
        return moe_widen(MOE_MINIFLOAT_E5M2, ((const uint8_t *)data)[i]);
    default:
        return ((const float *)data)[i];
    }
}

MOE_INLINE void moe_store_float(moe_dtype dtype, void *data, int64_t i, float value) {
    switch (dtype) {
    case MOE_F16:
        ((uint16_t *)data)[i] = (uint16_t)moe_narrow(MOE_MINIFLOAT_F16, value);
        break;
    case MOE_BF16:
        ((uint16_t *)data)[i] = moe_bf16_from_f32(value);
        break;
    case MOE_F8_E4M3:
        ((uint8_t *)data)[i] = (uint8_t)moe_narrow(MOE_MINIFLOAT_E4M3, value);
        break;
    case MOE_F8_E5M2:
        ((uint8_t *)data)[i] = (uint8_t)moe_narrow(MOE_MINIFLOAT_E5M2, value);
        break;
    default:
        ((float *)data)[i] = value;
    }
}

/* Element i of an array of I16, I32 or I64. */
MOE_INLINE int64_t moe_load_index(moe_dtype dtype, const void *data, int64_t i) {
    if (dtype == MOE_I16)
        return ((const int16_t *)data)[i];
    return dtype == MOE_I32 ? ((const int32_t *)data)[i] : ((const int64_t *)data)[i];
}

MOE_INLINE void moe_store_index(moe_dtype dtype, void *data, int64_t i, int64_t value) {
    if (dtype == MOE_I32)
        ((int32_t *)data)[i] = (int32_t)value;
    else if (dtype == MOE_I16)
        ((int16_t *)data)[i] = (int16_t)value;
    else
        ((int64_t *)data)[i] = value;
}

#endif
