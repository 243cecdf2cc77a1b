/* Describing a weight that does not exist yet, and placing it in memory. */
#include "api/weight/parts.h"

/* The first dtype that a tensor takes; none if it is optional, but for super_scale. */
static moe_dtype usual_dtype(const moe_format_info *format, int part) {
    if (part == MOE_PART_DATA && format->usual_dtype != MOE_NONE)
        return format->usual_dtype;
    moe_dtypes dtypes = moe_dtypes_of(format, part);
    if (part < MOE_PART_ZEROS)
        dtypes &= ~MOE_OPTIONAL;
    return dtypes ? (moe_dtype)__builtin_ctz(dtypes) : MOE_NONE;
}

static void describe(moe_call *call, moe_format id, int64_t e, int64_t n, int64_t k,
                     moe_weight *weight) {
    const moe_format_info *format = moe_format_at(id);
    if (id == MOE_FORMAT_PACKED) {
        moe_record(call, MOE_ERR_UNSUPPORTED, "format is PACKED, which only moe_pack describes");
    } else if (e < 0 || n < 0 || k < 0) {
        moe_record(call, MOE_ERR_SHAPE, "(experts, n, k) is %s, but none may be negative",
                   moe_list_text(MOE_SHAPE(e, n, k)).chars);
    } else if (k % format->block_inputs != 0) {
        moe_record(call, MOE_ERR_SHAPE, "k is %" PRId64 ", but %s needs a multiple of %" PRId64, k,
                   format->name, format->block_inputs);
    } else if (moe_saturating_mul(moe_saturating_mul(e, n), k) > PTRDIFF_MAX / 16) {
        moe_record(call, MOE_ERR_SHAPE, "(experts, n, k) is %s, whose size in bytes overflows",
                   moe_list_text(MOE_SHAPE(e, n, k)).chars);
    } else if (moe_check_sizes(call, "the weight", format, e, n, k)) {
        moe_projection usual = {.first = {.n = n, .k = k}, .experts = e, .plain_format = id};
        usual.first.groups =
            moe_groups_of(format, k, format->groups.inputs, format->groups.outputs);
        for (int part = 0; part < MOE_PART_BIAS; part++)
            usual.plain_dtypes[part] = usual_dtype(format, part);
        *weight = moe_blank_weight(&usual);
    }
}

moe_status moe_weight_describe(moe_context *ctx, moe_format format, int64_t experts, int64_t n,
                               int64_t k, moe_weight *weight) {
    moe_call call;
    moe_call_open(&call, ctx, __func__);
    if (!weight)
        moe_record(&call, MOE_ERR_ARGUMENT, "weight is NULL");
    else if (moe_check_format(&call, format))
        describe(&call, format, experts, n, k, weight);
    return moe_call_end(&call);
}

/* Returns the size of the allocation; with `memory`, also points the tensors into it. */
static int64_t lay_out(const moe_weight *weight, char *memory) {
    int64_t total = 0;
    for (int part = 0; weight && part < MOE_PART_COUNT; part++) {
        moe_tensor *t = moe_part_of(weight, part);
        int64_t count = 1;
        for (int axis = 0; axis < t->ndim && axis < MOE_MAX_DIMS; axis++)
            count = moe_saturating_mul(count, moe_max(t->shape[axis], 0));
        int64_t offset = moe_reserve(&total, count, (int64_t)moe_dtype_size(t->dtype));
        if (memory && moe_present(t))
            t->data = memory + offset;
    }
    return total;
}

size_t moe_weight_bytes(const moe_weight *weight) {
    return (size_t)lay_out(weight, NULL);
}

void moe_weight_place(moe_weight *weight, void *memory) {
    lay_out(weight, memory);
}
