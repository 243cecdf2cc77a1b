/* From the number that ggml and GGUF give a type, to a format. */
#include "api/weight/parts.h"

static bool find(int32_t type, moe_format *format, moe_dtype *dtype) {
    static const struct {
        int32_t type;
        moe_dtype dtype;
    } floats[] = {{0, MOE_F32}, {1, MOE_F16}, {30, MOE_BF16}};
    for (int i = 0; i < MOE_COUNT_OF(floats); i++) {
        if (floats[i].type == type) {
            *format = MOE_FORMAT_DENSE;
            *dtype = floats[i].dtype;
            return true;
        }
    }
    for (int id = 0; id < moe_format_count(); id++) {
        if (moe_format_at((moe_format)id)->ggml_type == type) {
            *format = (moe_format)id;
            *dtype = MOE_U8;
            return true;
        }
    }
    return false;
}

moe_status moe_format_from_ggml_type(moe_context *ctx, int32_t type, moe_format *format,
                                     moe_dtype *dtype) {
    moe_call call;
    moe_call_open(&call, ctx, __func__);
    if (!format || !dtype)
        moe_record(&call, MOE_ERR_ARGUMENT, "%s is NULL", format ? "dtype" : "format");
    else if (!find(type, format, dtype))
        moe_record(&call, MOE_ERR_UNSUPPORTED, "type is %d, which no format reads", (int)type);
    return moe_call_end(&call);
}
