/* A column is quantized in three steps: fit, round and write. The last is the format's `map`.
 * Under error feedback, fitting and rounding are one step for each group. */
#ifndef MOE_QUANTIZE_QUANTIZER_H
#define MOE_QUANTIZE_QUANTIZER_H

#include "formats/format.h"

#define MOE_QUANTIZER_STATE_BYTES (32 << 10)

typedef struct moe_quantize_column {
    const moe_kernels *kernels;
    const moe_matrix *matrix;
    int64_t column;
    const float *values;     /* [K], finite */
    const float *importance; /* [K], from 0 to 1; NULL: all equal */
    moe_unpacked *chunks;    /* of the whole column; zeros at first */
    void *state;             /* the quantizer's own, from one step to the next */
} moe_quantize_column;

/* The most inputs in a group, and the most that are rounded together. */
#define MOE_MAX_FEEDBACK_INPUTS 64
#define MOE_MOST_JOINT 4

/* No format comes near this, and sums of such values stay finite. */
#define MOE_LARGEST_TARGET 1e30F

/* NaN gives -most. */
MOE_INLINE float moe_within(float value, float most) {
    value = value > -most ? value : -most;
    return value < most ? value : most;
}

/* What error feedback knows of one group of inputs, for all columns. The loss is the sum, over the
 * inputs that are rounded together, of m D m^T, where m is how far they miss their targets. */
typedef struct moe_feedback_group {
    int64_t first;
    /* [.][MOE_MAX_FEEDBACK_INPUTS]: what a unit of error in one input adds to the target of a later
     * one. */
    const float *spread;
    const float *metrics; /* each D in turn */
} moe_feedback_group;

/* Several columns share `state`, and go through the groups in order together. */
typedef struct moe_feedback {
    int64_t joint; /* inputs that are rounded together */

    /* Optional: stores a column's parameters. */
    void (*begin)(const moe_quantize_column *job);

    /* Optional: works out what a group's columns share. */
    void (*prepare)(void *state, const moe_feedback_group *group);

    /* Chooses the group's scale and codes, and gives its values less what those decode to. The
     * targets include the errors of the groups before. */
    void (*round)(const moe_quantize_column *job, const moe_feedback_group *group,
                  const float *targets, float *errors);
} moe_feedback;

typedef struct moe_quantizer {
    /* Chooses every scale, and stores the column's parameters in the matrix. */
    void (*fit)(const moe_quantize_column *job);

    /* Chooses the codes of whole groups, under those scales. */
    void (*round)(const moe_quantize_column *job, moe_range inputs);

    /* Optional: improves the column's parameters, once all its codes are settled. */
    void (*refit)(const moe_quantize_column *job);

    const moe_feedback *feedback;

    /* Optional: the last step before a column is written, with or without feedback. */
    void (*finish)(const moe_quantize_column *job);
} moe_quantizer;

/* NULL if the format has none. */
const moe_quantizer *moe_quantizer_of(const moe_format_info *format);

#endif
