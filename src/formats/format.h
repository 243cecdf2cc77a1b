/* What the library knows about a weight format. A format is one file and a row in table.c. */
#ifndef MOE_FORMATS_FORMAT_H
#define MOE_FORMATS_FORMAT_H

#include "formats/unpacked.h"
#include "kernels/kernels.h"

/* A tensor beside `data`: [E, N], or [E, ceil(K / inputs_per_row), N] if that is set, and then
 * `map` carries it. `scales`, `zeros` and `input_groups` have their shapes from the groups. */
typedef struct moe_scale_spec {
    moe_dtypes dtypes; /* 0: the format has no such tensor */
    int64_t inputs_per_row;
} moe_scale_spec;

typedef struct moe_format_info {
    const char *name;
    int32_t ggml_type; /* its number in GGUF; 0 if it has none */

    /* `data` is [E, N, length], or [E, length, N] if k_major. Along `length`, each block_inputs
     * inputs take block_length elements. */
    moe_dtypes data_dtypes;
    moe_dtype usual_dtype; /* optional: if it is not the first of those */
    bool k_major;
    int64_t block_inputs, block_length;
    moe_scale_spec scales[MOE_PART_COUNT];
    moe_groups groups; /* the usual ones; outputs that do not share a scale there never do */

    /* Not 0 if the shape of `data` only gives its size, and its bytes interleave so many columns.
     * N is then a multiple of that, and each expert's bytes are contiguous. */
    int64_t interleaved_columns;
    int64_t element_columns; /* not 0 if so many columns share each element of `data` */

    /* For each dtype of `data`, its layout when the last axes have stride 1. */
    moe_layout layouts[MOE_DTYPE_COUNT];
    moe_layout transposed_layout; /* when instead the axis before has stride 1 or 2 */

    /* What its weights are made of, and the way between those pieces and its bytes, at any
     * strides: pieces[i] is column columns.begin + i. `inputs` is one chunk. Floats have neither.
     */
    moe_packing_id packing;
    void (*map)(moe_way way, const moe_matrix *matrix, moe_range columns, moe_range inputs,
                moe_unpacked *pieces);

    bool stays_in_rows; /* packing copies its bytes, so `map` need only unpack */
} moe_format_info;

/* Whether it is packed in bands, and not in rows. */
static inline bool moe_packs_to_bands(const moe_format_info *format) {
    return format->map && !format->stays_in_rows;
}

/* Whether that tensor is [E, N]. */
static inline bool moe_is_by_column(const moe_format_info *format, int part) {
    return part == MOE_PART_BIAS || (part > MOE_PART_DATA && part < MOE_PART_SCALES &&
                                     format->scales[part].inputs_per_row == 0);
}

static inline bool moe_has_groups(const moe_format_info *format) {
    return format->groups.inputs > 0;
}

static inline moe_groups moe_groups_of(const moe_format_info *format, int64_t k, int64_t inputs,
                                       int64_t outputs) {
    moe_groups groups = format->groups;
    groups.inputs = inputs;
    groups.outputs = outputs;
    groups.count = inputs > 0 ? moe_ceil_div(k, inputs) : 0;
    return groups;
}

/* The elements of `data` that a column's first so many inputs take. */
static inline int64_t moe_length_of(const moe_format_info *format, int64_t inputs) {
    return inputs / format->block_inputs * format->block_length;
}

/* out[(n - columns.begin) * out_stride + i - inputs.begin] = the weight from input i to column n.
 * `inputs` is whole chunks. */
void moe_decode(const moe_matrix *matrix, moe_range columns, moe_range inputs, float *out,
                int64_t out_stride);

/* Where a format with interleaved_columns keeps the block of column n that has this input. It takes
 * `columns` columns at a time, and in them each block of inputs in turn, `bytes` a column. */
static inline uint8_t *moe_interleaved_block(const moe_matrix *matrix, int64_t columns,
                                             int64_t block_inputs, int64_t bytes, int64_t n,
                                             int64_t input) {
    int64_t tile = n / columns * (matrix->k / block_inputs) + input / block_inputs;
    return (uint8_t *)matrix->parts[MOE_PART_DATA].data + (tile * columns + n % columns) * bytes;
}

int moe_format_count(void);

/* The format must be below moe_format_count(). */
const moe_format_info *moe_format_at(moe_format format);

#endif
