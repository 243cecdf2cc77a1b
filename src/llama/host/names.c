/* A number is looked up only once a tensor has it: ggml aborts on one that it does not know. */
#include "llama/host/names.h"

#include <strings.h>

static op find_op(const char *name) {
    static const char *const names[OP_END] = {
        [OP_ADD] = "ADD",
        [OP_ADD_ID] = "ADD_ID",
        [OP_ARGSORT] = "ARGSORT",
        [OP_CLAMP] = "CLAMP",
        [OP_CONCAT] = "CONCAT",
        [OP_CONT] = "CONT",
        [OP_CPY] = "CPY",
        [OP_FLASH_ATTN_EXT] = "FLASH_ATTN_EXT",
        [OP_GATED_DELTA_NET] = "GATED_DELTA_NET",
        [OP_GET_ROWS] = "GET_ROWS",
        [OP_GLU] = "GLU",
        [OP_MUL] = "MUL",
        [OP_MUL_MAT] = "MUL_MAT",
        [OP_MUL_MAT_ID] = "MUL_MAT_ID",
        [OP_REPEAT] = "REPEAT",
        [OP_SQR] = "SQR",
        [OP_SSM_CONV] = "SSM_CONV",
        [OP_UNARY] = "UNARY",
        [OP_VIEW] = "VIEW",
        [OP_NONE] = "NONE",
        [OP_PERMUTE] = "PERMUTE",
        [OP_RESHAPE] = "RESHAPE",
        [OP_TRANSPOSE] = "TRANSPOSE",
    };
    for (int i = OP_OTHER + 1; i < OP_END; i++)
        if (strcmp(name, names[i]) == 0)
            return (op)i;
    return OP_OTHER;
}

op op_of(host *h, const gg_tensor *t) {
    if (t->op < 0 || t->op >= MAX_NUMBERS)
        return OP_OTHER;
    if (!h->ops[t->op])
        h->ops[t->op] = (int32_t)find_op(h->gg.op_name(t->op));
    return (op)h->ops[t->op];
}

/* A fork may give the number to another type, so the name and the size must agree too. */
static tensor_type find_type(const host *h, int32_t number) {
    enum {
        WHOLE_BLOCKS = 1024
    };
    tensor_type type;
    moe_weight row;
    if (moe_format_from_ggml_type(NULL, number, &type.format, &type.dtype) ||
        moe_weight_describe(NULL, type.format, 1, 1, WHOLE_BLOCKS, &row))
        return (tensor_type){0};
    const char *name =
        type.dtype == MOE_U8 ? moe_format_name(type.format) : moe_dtype_name(type.dtype);
    bool same = strcasecmp(name, h->gg.type_name(number)) == 0 &&
                (size_t)row.data.shape[2] * moe_dtype_size(type.dtype) ==
                    h->gg.row_size(number, WHOLE_BLOCKS);
    return same ? type : (tensor_type){0};
}

tensor_type type_of(host *h, const gg_tensor *t) {
    enum {
        DTYPES = 256
    };
    if (t->type < 0 || t->type >= MAX_NUMBERS)
        return (tensor_type){0};
    if (!h->types[t->type]) {
        tensor_type type = find_type(h, t->type);
        h->types[t->type] = 1 + (int32_t)type.format * DTYPES + (int32_t)type.dtype;
    }
    int32_t known = h->types[t->type] - 1;
    return (tensor_type){(moe_format)(known / DTYPES), (moe_dtype)(known % DTYPES)};
}

bool has_only(const gg_tensor *t, int sources, int params) {
    bool more = false;
    for (int i = sources; i < GG_SOURCES; i++)
        more |= t->src[i] != NULL;
    for (int i = params; i < GG_PARAMS; i++)
        more |= t->params[i] != 0;
    return !more;
}

bool has_plain_strides(const gg_tensor *t, size_t element) {
    for (int axis = 0; axis < GG_DIMS; axis++)
        if (t->nb[axis] % element || (t->nb[axis] == 0 && !is_empty(t)))
            return false;
    return (uintptr_t)t->data % element == 0;
}

bool is_float(host *h, const gg_tensor *t) {
    moe_dtype dtype = type_of(h, t).dtype;
    return dtype != MOE_NONE && dtype != MOE_U8 && has_plain_strides(t, moe_dtype_size(dtype));
}
