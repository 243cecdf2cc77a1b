/* The vector types of the shared kernels, which use the compiler's operators on them. Each ISA's
 * isa.h sets VECTOR_BYTES and VECTOR_REGISTER, includes this, and adds what operators cannot say
 * (see vector.h). */
#ifndef MOE_KERNELS_SIMD_VECTOR_TYPES_H
#define MOE_KERNELS_SIMD_VECTOR_TYPES_H

#include "kernels/kernels.h"

#define LANES ((int64_t)VECTOR_BYTES / 4)

typedef float vf __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t vi __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t vu __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vu16 __attribute__((vector_size(VECTOR_BYTES)));
typedef int8_t vi8 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t vu8 __attribute__((vector_size(VECTOR_BYTES)));

#ifdef MOE_EMULATED
#define COMPUTE_HERE(value) (void)(value)
#define HOLD_IN_REGISTER(variable) (void)(variable)
#else
/* Makes the compiler work a value out where the source says so, and no later. */
#define COMPUTE_HERE(value) __asm__ volatile("" : : VECTOR_REGISTER(value))
/* Also hides where it came from, so that it is not loaded or made again. This may cost a move. */
#define HOLD_IN_REGISTER(variable) __asm__ volatile("" : "+" VECTOR_REGISTER(variable))
#endif

/* Of a word, or a vector of words, that is cut into so many fields. */
#define FIELD_OF(word, fields, field)                                                              \
    ((word) >> 32 / (fields) * (field)&UINT32_MAX >> (32 - 32 / (fields)))

/* How weights meet int8 activations: a moe_int8_encoding, and a packing's zero. A quad is four q
 * of one column, in one lane. */
typedef struct int8_format {
    moe_encoding encoding;
    int group, max_weight;
    int zero, zero_shift; /* the weights' zero is zero << zero_shift */
    bool has_offset;      /* and then the zero is 0 */
    bool has_pairs;       /* a unit is two groups, whose scales differ by integer multipliers */
} int8_format;

MOE_INLINE int8_format format_for(moe_encoding encoding, bool has_offset, int zero_shift) {
    const moe_int8_encoding *e = &moe_int8_encodings[encoding];
    return (int8_format){encoding,   e->group,   e->max_weight, has_offset ? 0 : e->zero,
                         zero_shift, has_offset, false};
}

MOE_INLINE bool has_pairs(const moe_packing *p) {
    return moe_group_of(p) < MOE_UNIT && p->multiplier_bits > 0;
}

MOE_INLINE int8_format format_of(const moe_packing *p) {
    int multiple = p->has_minimum ? 1 : p->zero / moe_int8_encodings[p->encoding].zero;
    int8_format f = format_for(p->encoding, p->has_minimum, __builtin_ctz((unsigned)multiple));
    f.has_pairs = has_pairs(p);
    return f;
}

#endif
