/* Checks of dtypes, shapes, strides and overlap. Each returns false once it has failed the call. */
#ifndef MOE_CORE_CHECK_H
#define MOE_CORE_CHECK_H

#include "core/call.h"

/* Added to a set of dtypes: strides that are all zero are a broadcast, not a mistake. */
#define MOE_MAY_BROADCAST ((moe_dtypes)1 << 31)

/* That the tensor is well formed and of one of the dtypes. Every other check needs this first. */
bool moe_check_input(moe_call *call, const char *name, const moe_tensor *t, moe_dtypes dtypes);
bool moe_check_output(moe_call *call, const char *name, const moe_tensor *t, moe_dtypes dtypes);

/* `reason` completes "name is set, but ...". */
bool moe_check_absent(moe_call *call, const char *name, const moe_tensor *t, const char *reason);

/* These pass an absent tensor. `axes` spells the shape for the message, as in "[T, H]". */
bool moe_check_ndim(moe_call *call, const char *name, const moe_tensor *t, int least, int most,
                    const char *axes);
bool moe_check_shape(moe_call *call, const char *name, const moe_tensor *t, int ndim,
                     const int64_t *shape);

/* That it is [length], or that with more axes of length 1, as checkpoints store some vectors. */
bool moe_check_vector(moe_call *call, const char *name, const moe_tensor *t, int64_t length);

/* The ndim and shape arguments of moe_check_shape, from a list of lengths. */
#define MOE_SHAPE(...)                                                                             \
    MOE_COUNT_OF(((const int64_t[]){__VA_ARGS__})), ((const int64_t[]){__VA_ARGS__})

bool moe_check_same_dtype(moe_call *call, const char *name, const moe_tensor *t,
                          const char *other_name, const moe_tensor *other);

/* `unit` is what is counted, as in "slots". */
bool moe_check_limit(moe_call *call, const char *name, int64_t count, int64_t limit,
                     const char *unit);

/* That least <= value <= most. */
bool moe_check_range(moe_call *call, const char *name, int32_t value, int64_t least, int64_t most);

/* That 0 <= value < count. */
bool moe_check_enum(moe_call *call, const char *name, int value, int count, const char *type);

/* That no output checked so far overlaps another tensor. `in` and `out`, or NULL, are the pair that
 * may be one view. */
bool moe_check_overlap(moe_call *call, const moe_tensor *in, const moe_tensor *out);

/* Text for messages, which lives until the end of the full expression. */
typedef struct moe_text {
    char chars[MOE_MAX_DIMS * 22 + 3];
} moe_text;

/* "[3, 4]" */
moe_text moe_list_text(int count, const int64_t *values);
moe_text moe_shape_text(const moe_tensor *t);
moe_text moe_position_text(const moe_tensor *t, int64_t position);

#endif
