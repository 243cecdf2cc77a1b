/* The tensors of a moe_weight: which a format needs, and their shapes. */
#ifndef MOE_API_WEIGHT_PARTS_H
#define MOE_API_WEIGHT_PARTS_H

#include "api/api.h"

const char *moe_part_name(int part);
moe_tensor *moe_part_of(const moe_weight *weight, int part);

/* Whether any of its tensors is set. */
bool moe_weight_present(const moe_weight *weight);

/* 0 if the format has no such tensor. */
static inline moe_dtypes moe_dtypes_of(const moe_format_info *format, int part) {
    if (part == MOE_PART_BIAS)
        return MOE_FLOATS | MOE_OPTIONAL;
    if (part == MOE_PART_INPUT_SIGNS)
        return format == moe_format_at(MOE_FORMAT_PACKED) ? 0 : MOE_ONLY(MOE_I8) | MOE_OPTIONAL;
    return part == MOE_PART_DATA ? format->data_dtypes : format->scales[part].dtypes;
}

typedef struct moe_part_spec {
    int ndim;
    int64_t shape[3];
} moe_part_spec;

/* For a tensor that the format has, but not PACKED's data. It goes by sizes and groups. */
moe_part_spec moe_spec_of(const moe_format_info *format, int part, const moe_projection *sizes);

static inline int64_t moe_columns_per_element(const moe_format_info *format) {
    return moe_max(format->element_columns, 1);
}

bool moe_check_format(moe_call *call, moe_format format);

/* That E, N and K, which are not negative, are within the limits, and that the format takes N. */
bool moe_check_sizes(moe_call *call, const char *name, const moe_format_info *format, int64_t e,
                     int64_t n, int64_t k);

/* Row-major tensors with no memory, of the projection's plain format, dtypes and sizes. */
moe_weight moe_blank_weight(const moe_projection *projection);

#endif
