#include "core/dtype.h"

static bool is_known(moe_dtype dtype) {
    return (unsigned)dtype < MOE_DTYPE_COUNT;
}

size_t moe_dtype_size(moe_dtype dtype) {
    return is_known(dtype) ? (size_t)moe_element_size(dtype) : 0;
}

const char *moe_dtype_name(moe_dtype dtype) {
    static const char *const names[MOE_DTYPE_COUNT] = {
        "NONE", "F32", "F16", "BF16", "F64", "F8_E4M3", "F8_E5M2",
        "I8",   "U8",  "I16", "I32",  "I64", "BOOL",
    };
    return is_known(dtype) ? names[dtype] : "unknown";
}
