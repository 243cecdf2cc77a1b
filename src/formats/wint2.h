/* The WINT2 code: a byte expands to a 15-bit code, whose four overlapping 6-bit windows are the
 * weights of four consecutive inputs. docs/formats.md has the whole layout. */
#ifndef MOE_FORMATS_WINT2_H
#define MOE_FORMATS_WINT2_H

#include "core/fma.h"
#include "formats/format.h"

/* Inputs that share a nibble of local_scale. */
#define MOE_WINT2_GROUP 64

/* The code's two's complement bits; 0 where the format leaves it unspecified. */
static inline uint32_t moe_wint2_code(uint8_t byte, float code_scale, float code_zp) {
    float code = floorf(moe_fma(byte, code_scale, code_zp + 0.5F));
    return code >= -0x1p31F && code < 0x1p31F ? (uint32_t)(int32_t)code : 0;
}

moe_code_line moe_wint2_line(float code_scale, float code_zp);

/* The weight of input 4 * row + window, from -32 to 31. */
static inline int moe_wint2_window(uint32_t code, int window) {
    return (int)(code >> (9 - 3 * window) & 63) - 32;
}

#endif
