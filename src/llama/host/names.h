/* What a tensor's op and type are. Their numbers differ between versions and forks of ggml, so they
 * are known by name. */
#ifndef MOE_LLAMA_HOST_NAMES_H
#define MOE_LLAMA_HOST_NAMES_H

#include <string.h>

#include "llama/host/host.h"

typedef enum op {
    OP_OTHER = 1,
    OP_ADD,
    OP_ADD_ID,
    OP_ARGSORT,
    OP_CLAMP,
    OP_CONCAT,
    OP_CONT,
    OP_CPY,
    OP_FLASH_ATTN_EXT,
    OP_GATED_DELTA_NET,
    OP_GET_ROWS,
    OP_GLU,
    OP_MUL,
    OP_MUL_MAT,
    OP_MUL_MAT_ID,
    OP_REPEAT,
    OP_SQR,
    OP_SSM_CONV,
    OP_UNARY,
    /* From here on, they compute nothing. */
    OP_VIEW,
    OP_NONE,
    OP_PERMUTE,
    OP_RESHAPE,
    OP_TRANSPOSE,
    OP_END,
} op;

op op_of(host *h, const gg_tensor *t);

static inline bool is_idle(host *h, const gg_tensor *t) {
    return op_of(h, t) >= OP_VIEW;
}

/* The dtype is MOE_NONE for a type that no format reads, and MOE_U8 for a quantized one. */
typedef struct tensor_type {
    moe_format format;
    moe_dtype dtype;
} tensor_type;

tensor_type type_of(host *h, const gg_tensor *t);

static inline gg_tensor *root_of(const gg_tensor *t) {
    return t->viewed ? t->viewed : (gg_tensor *)t;
}

static inline bool is_empty(const gg_tensor *t) {
    return !t->ne[0] || !t->ne[1] || !t->ne[2] || !t->ne[3];
}

static inline int64_t count_of(const gg_tensor *t) {
    return t->ne[0] * t->ne[1] * t->ne[2] * t->ne[3];
}

static inline bool has_shape(const gg_tensor *t, int64_t ne0, int64_t ne1, int64_t ne2) {
    return t->ne[0] == ne0 && t->ne[1] == ne1 && t->ne[2] == ne2 && t->ne[3] == 1;
}

static inline bool is_called(const host *h, const gg_tensor *t, const char *name) {
    return strcmp(h->gg.op_desc(t), name) == 0;
}

static inline float float_param(const gg_tensor *t, int index) {
    float value;
    memcpy(&value, &t->params[index], sizeof value);
    return value;
}

/* Whether it has no sources or parameters past so many. A later ggml may give those a meaning. */
bool has_only(const gg_tensor *t, int sources, int params);

/* Whether a moe_tensor can describe it. */
bool has_plain_strides(const gg_tensor *t, size_t element);
bool is_float(host *h, const gg_tensor *t);

static inline bool is_plain_result(const host *h, const gg_tensor *t) {
    return t->type == GG_F32 && h->gg.is_contiguous(t);
}

#endif
