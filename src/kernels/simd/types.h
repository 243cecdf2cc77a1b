/* The vector types of the shared kernels, which use the compiler's operators on them. Each ISA's
 * isa.h sets VECTOR_BYTES, includes this, and adds what operators cannot say (see vector.h). */
#ifndef MOE_KERNELS_SIMD_TYPES_H
#define MOE_KERNELS_SIMD_TYPES_H

#include "kernels/kernels.h"

#define LANES ((int64_t)VECTOR_BYTES / 4)

typedef float vf __attribute__((vector_size(VECTOR_BYTES)));
typedef int32_t vi __attribute__((vector_size(VECTOR_BYTES)));
typedef uint32_t vu __attribute__((vector_size(VECTOR_BYTES)));
typedef uint16_t vu16 __attribute__((vector_size(VECTOR_BYTES)));
typedef uint8_t vu8 __attribute__((vector_size(VECTOR_BYTES)));

/* For loops of constant length over registers, which must not become loops over memory. */
#if defined(MOE_UNSPECIALISED)
#define UNROLL
#elif defined(__clang__)
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 16")
#endif

/* How a format's weights meet int8 activations. A weight is scale * (q - zero) + offset, where q is
 * an unsigned byte. A quad is four such bytes of one column, in one lane. */
typedef struct int8_format {
    int group; /* inputs that share a scale and an offset: 16, 32 or 64 */
    int zero;
    int reach; /* the largest |q - zero| */
    bool has_offset;
} int8_format;

#endif
