/* The forms in which kernels read activations. A row is encoded once in each form that its experts
 * need, whatever their formats. The bytes of a form belong to the backend. */
#ifndef MOE_KERNELS_ENCODING_H
#define MOE_KERNELS_ENCODING_H

#include "runtime/util.h"

/* Activations are encoded in units of this many. */
#define MOE_UNIT 32

/* The int8 encodings that keep their inputs in order, with the fields of a moe_int8_encoding. */
/* clang-format off */
#define MOE_INT8_ENCODINGS(ROW)                                                                    \
    ROW(INT8_BY_16, .group = 16, .zero = 4, .max_weight = 32)                                      \
    ROW(INT8_BY_32, .group = 32, .zero = 8, .max_weight = 16)                                      \
    ROW(INT8_FOR_2_BITS, .group = 32, .zero = 1, .max_weight = 4)                                  \
    ROW(INT8_FOR_5_BITS, .group = 32, .zero = 32, .max_weight = 32)                                \
    ROW(INT8_FOR_7_BITS, .group = 32, .zero = 64, .max_weight = 64)                                \
    ROW(INT8_FOR_7_BITS_BY_16, .group = 16, .zero = 64, .max_weight = 64)                          \
    ROW(INT8_FOR_BYTES, .group = 32, .zero = 128, .max_weight = 128)
/* clang-format on */

#define MOE_ENCODING_ID(name, ...) MOE_ENCODING_##name,
typedef enum moe_encoding {
    MOE_INT8_ENCODINGS(MOE_ENCODING_ID)
    MOE_ENCODING_INT8_FOR_WINT2, /* in the order that the backend decodes WINT2's weights */

    MOE_ENCODING_F32,
    MOE_ENCODING_F32_FOR_WINT2, /* in that order too */
    MOE_ENCODING_F32_FOR_BF16,  /* of each two vectors, the even inputs and then the odd */
    MOE_ENCODING_BF16,
    MOE_ENCODING_COUNT,
} moe_encoding;

/* The weights that an int8 encoding is made for: scale * (q - zero) + offset, with q an unsigned
 * byte. A group of activations, but at least a unit, shares a step. */
typedef struct moe_int8_encoding {
    int group;      /* inputs that share a scale and an offset: 16, 32 or 64 */
    int zero;       /* a weight's zero is this times a power of two, or 0 if it has an offset */
    int max_weight; /* q - zero is from -max_weight to max_weight - 1 */
} moe_int8_encoding;

#define MOE_ENCODING_FIELDS(name, ...) {__VA_ARGS__},
static const moe_int8_encoding moe_int8_encodings[] = {
    MOE_INT8_ENCODINGS(MOE_ENCODING_FIELDS) /* and then WINT2's */
    {.group = 64, .zero = 32, .max_weight = 32},
};

static inline bool moe_is_int8(moe_encoding encoding) {
    return encoding <= MOE_ENCODING_INT8_FOR_WINT2;
}

/* Of a unit's magnitudes: the largest, and the largest ordinary one, or 0. The others are those
 * between 0 and the largest, and one of them is ordinary up to so many times their mean. */
#define MOE_ORDINARY_MEANS 4
typedef struct moe_unit_level {
    float largest, ordinary;
} moe_unit_level;

typedef struct moe_encoder {
    /* n is a whole number of units and of groups. A row's last unit is padded with zeros. */
    void (*encode)(void *to, const float *from, int64_t n);
    int64_t unit_bytes;
} moe_encoder;

static inline int64_t moe_encoded_bytes(const moe_encoder *encoder, int64_t n) {
    return moe_ceil_div(n, MOE_UNIT) * encoder->unit_bytes;
}

#endif
