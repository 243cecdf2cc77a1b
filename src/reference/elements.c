/* The narrow floats from their definition, with no tricks on the bits of a float. */
#include "reference/elements.h"

typedef struct binary_format {
    int exponent_bits, mantissa_bits;
    bool has_infinity; /* without it, only the code of all ones is NaN */
    bool saturates;
} binary_format;

static binary_format format_of(moe_dtype dtype) {
    switch (dtype) {
    case MOE_F16:
        return (binary_format){5, 10, true, false};
    case MOE_BF16:
        return (binary_format){8, 7, true, false};
    case MOE_F8_E4M3:
        return (binary_format){4, 3, false, true};
    default:
        return (binary_format){5, 2, true, true};
    }
}

static int sign_bit(binary_format f) {
    return 1 << (f.exponent_bits + f.mantissa_bits);
}

/* The exponent of the subnormals. */
static int least_exponent(binary_format f) {
    return 2 - (1 << (f.exponent_bits - 1));
}

static int first_special_code(binary_format f) {
    return sign_bit(f) - (f.has_infinity ? 1 << f.mantissa_bits : 1);
}

static double magnitude_of(binary_format f, int code) {
    if (code >= first_special_code(f))
        return f.has_infinity && code == first_special_code(f) ? INFINITY : NAN;
    int one = 1 << f.mantissa_bits, binade = code < one ? 0 : code / one - 1;
    return ldexp(code - binade * one, least_exponent(f) + binade - f.mantissa_bits);
}

static int code_of(binary_format f, double magnitude) {
    if (isnan(magnitude))
        return f.has_infinity ? first_special_code(f) + (1 << (f.mantissa_bits - 1))
                              : first_special_code(f);
    int overflow = first_special_code(f) - f.saturates;
    if (isinf(magnitude))
        return overflow;
    int exponent = magnitude < ldexp(1, least_exponent(f)) ? least_exponent(f) : ilogb(magnitude);
    int steps = (int)nearbyint(ldexp(magnitude, f.mantissa_bits - exponent));
    int code = (exponent - least_exponent(f)) * (1 << f.mantissa_bits) + steps;
    return code < overflow ? code : overflow;
}

double moe_decode_real(moe_dtype dtype, const void *element) {
    if (dtype == MOE_F64)
        return *(const double *)element;
    if (dtype == MOE_F32)
        return *(const float *)element;
    binary_format f = format_of(dtype);
    int code =
        moe_element_size(dtype) == 1 ? *(const uint8_t *)element : *(const uint16_t *)element;
    return copysign(magnitude_of(f, code % sign_bit(f)), code < sign_bit(f) ? 1 : -1);
}

void moe_encode_real(moe_dtype dtype, void *element, double value) {
    if (dtype == MOE_F64) {
        *(double *)element = value;
    } else if (dtype == MOE_F32) {
        *(float *)element = (float)value;
    } else {
        binary_format f = format_of(dtype);
        int code = code_of(f, fabs(value)) + (signbit(value) ? sign_bit(f) : 0);
        if (moe_element_size(dtype) == 1)
            *(uint8_t *)element = (uint8_t)code;
        else
            *(uint16_t *)element = (uint16_t)code;
    }
}
