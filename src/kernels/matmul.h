/* The contract of a matmul kernel. */
#ifndef MOE_KERNELS_MATMUL_H
#define MOE_KERNELS_MATMUL_H

#include "core/dtype.h"
#include "kernels/packing.h"

/* The tensors of a moe_weight. */
typedef enum moe_part {
    MOE_PART_DATA,
    MOE_PART_LOCAL_SCALE,
    MOE_PART_SUPER_SCALE,
    MOE_PART_CODE_SCALE,
    MOE_PART_CODE_ZP,
    MOE_PART_SCALES,
    MOE_PART_ZEROS,
    MOE_PART_INPUT_GROUPS,
    MOE_PART_INPUT_SIGNS,
    MOE_PART_BIAS,
    MOE_PART_COUNT,
} moe_part;

/* One expert's share of a tensor. A vector is row 0. Strides are in elements. */
typedef struct moe_plane {
    void *data;
    moe_dtype dtype; /* MOE_NONE: absent */
    int64_t row_stride, stride;
} moe_plane;

/* Of the eight columns in a word. */
typedef enum moe_nibble_order {
    MOE_NIBBLES_IN_ORDER,
    MOE_NIBBLES_EVENS_FIRST,
} moe_nibble_order;

/* What goes with `scales`, `zeros` and `input_groups`: see groups.h. All 0 without them. */
typedef struct moe_groups {
    int64_t inputs, outputs; /* that share a scale */
    int64_t count;           /* along K */
    moe_nibble_order nibbles;
    uint32_t zero_bias; /* added to each stored word of zeros */
    bool banded;        /* the tensors are those of a packed weight with bands */
    bool reordered;     /* some input is not in the group of its neighbours */
} moe_groups;

/* One projection of one expert. Its N outputs are called columns, however they are stored. */
typedef struct moe_matrix {
    const struct moe_format_info *format;
    moe_packing_id packing; /* unless it is floats */
    int64_t n, k;
    moe_plane parts[MOE_PART_COUNT];
    moe_groups groups;
    int64_t rotation; /* the kernels ignore it: their rows are already rotated */
} moe_matrix;

static inline uint8_t *moe_plane_byte(const moe_plane *plane, int64_t row, int64_t i) {
    return (uint8_t *)plane->data + row * plane->row_stride + i * plane->stride;
}

/* Element i of a float vector. */
static inline float moe_plane_float(const moe_plane *plane, int64_t i) {
    return moe_load_float(plane->dtype, plane->data, i * plane->stride);
}

/* The arrangements of weights that a backend may have kernels for. Unless it says otherwise, the
 * last axis of `data` and of `local_scale` has stride 1. Anything else is decoded by its format and
 * multiplied as F32. */
typedef enum moe_layout {
    MOE_LAYOUT_OTHER,
    MOE_LAYOUT_F32,
    MOE_LAYOUT_F16,
    MOE_LAYOUT_BF16,
    MOE_LAYOUT_FP8,        /* with or without scales */
    MOE_LAYOUT_TRANSPOSED, /* any float, whose N axis has stride 1 or 2 */
    MOE_LAYOUT_WINT2,
    MOE_LAYOUT_FP4,
    MOE_LAYOUT_INT4,
    MOE_LAYOUT_GPTQ,
    MOE_LAYOUT_AWQ,
    MOE_LAYOUT_ADAPTED, /* any, whose rows must first be reordered or rotated: it has no kernel */
    /* The formats whose blocks have a vector decoder, in simd/gguf/. */
    MOE_LAYOUT_Q8_0,
    MOE_LAYOUT_Q4_0,
    MOE_LAYOUT_Q4_1,
    MOE_LAYOUT_Q5_0,
    MOE_LAYOUT_Q5_1,
    MOE_LAYOUT_Q2_K,
    MOE_LAYOUT_Q3_K,
    MOE_LAYOUT_Q4_K,
    MOE_LAYOUT_Q5_K,
    MOE_LAYOUT_Q6_K,
    MOE_LAYOUT_IQ1_S,
    MOE_LAYOUT_IQ1_M,
    MOE_LAYOUT_IQ2_XXS,
    MOE_LAYOUT_IQ2_XS,
    MOE_LAYOUT_IQ2_S,
    MOE_LAYOUT_IQ3_XXS,
    MOE_LAYOUT_IQ3_S,
    MOE_LAYOUT_IQ4_NL,
    MOE_LAYOUT_IQ4_XS,
    MOE_LAYOUT_MXFP4,
    MOE_LAYOUT_NVFP4,
    MOE_LAYOUT_Q1_0,
    MOE_LAYOUT_Q2_0,
    MOE_LAYOUT_TQ1_0,
    MOE_LAYOUT_TQ2_0,
    /* Plus a moe_packing_id. `data` holds the bands, and its row stride is a column's bytes. */
    MOE_LAYOUT_PACKED,
    MOE_LAYOUT_COUNT = MOE_LAYOUT_PACKED + MOE_PACKING_COUNT,
} moe_layout;

#define MOE_PACKED_LAYOUT(packing) ((moe_layout)(MOE_LAYOUT_PACKED + (int)(packing)))

typedef struct moe_layout_set {
    bool has[MOE_LAYOUT_COUNT];
} moe_layout_set;

#define MOE_MATMUL_MAX_ROWS 96
#define MOE_MATMUL_MAX_COLUMNS 4096
#define MOE_MATMUL_SCRATCH_BYTES (128 << 10)

/* A kernel may write whole strips of this many columns, so `out` has room for that. */
#define MOE_STRIP 64

/* Adds a panel's products to every row of the job, and may spoil the panel. The types are those of
 * simd/tile/panel.h. */
struct int8_format;
struct moe_matmul_job;
struct int8_panel;
struct panel_place;
typedef void moe_panel_multiplier(struct int8_format f, const struct moe_matmul_job *job,
                                  struct int8_panel *panel, const struct panel_place *place);

/* out[r][c] = rows[r] . column (first + c), without bias. The bits of each result depend on that
 * row and that column alone, not on the rest of the job. */
typedef struct moe_matmul_job {
    const moe_matrix *matrix;
    int64_t first, columns;  /* `first` is a multiple of MOE_BAND */
    const void *const *rows; /* in the kernel's encoding, all within one allocation */
    int64_t row_count;
    float *out;
    int64_t out_stride;
    void *scratch;
    moe_panel_multiplier *multiply_panel; /* for int8 rows: that of the kernel's table */
    bool one_stream;                      /* see MOE_CPU_ONE_STREAM; it changes no result */
} moe_matmul_job;

static inline void moe_clear_results(const moe_matmul_job *job) {
    for (int64_t r = 0; r < job->row_count; r++)
        memset(job->out + r * job->out_stride, 0,
               (size_t)moe_round_up(job->columns, MOE_STRIP) * sizeof(float));
}

typedef struct moe_matmul {
    moe_encoding encoding;
    void (*run)(const moe_matmul_job *job);
} moe_matmul;

#endif
