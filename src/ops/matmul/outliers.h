/* Finds the rows that int8 would wrong. A block's step follows its largest value, so an outlier
 * rounds its neighbours away. Such a row is multiplied as under MOE_PRECISION_EXACT. */
#ifndef MOE_OPS_MATMUL_OUTLIERS_H
#define MOE_OPS_MATMUL_OUTLIERS_H

#include "kernels/encoding.h"

/* The most that the blocks' largest values may be over their largest ordinary ones, as root mean
 * squares. Among Gaussian values, the relative error of rounding is 0.0045 times this. Gate and up
 * both feel that of an expert's input, and their errors add up. An activation's own values have
 * long tails, and so a higher ratio for the same error. */
#define MOE_OUTLIER_LIMIT_GATE_UP 5.0F
#define MOE_OUTLIER_LIMIT_PROJECTION 9.0F
#define MOE_OUTLIER_LIMIT_DOWN 13.0F

typedef struct moe_row_levels {
    bool has_outlier[2]; /* for steps that one unit has to itself, and that two share */
    moe_unit_level units[];
} moe_row_levels;

static inline int64_t moe_row_levels_bytes(int64_t length) {
    return (int64_t)sizeof(moe_row_levels) +
           moe_ceil_div(length, MOE_UNIT) * (int64_t)sizeof(moe_unit_level);
}

/* Sets has_outlier, once all the row's units are measured, before a rotation of that width. */
void moe_judge_row(moe_row_levels *levels, int64_t length, float most, int64_t rotation);

static inline bool moe_needs_exact(const moe_row_levels *levels, moe_encoding encoding) {
    return moe_is_int8(encoding) &&
           levels->has_outlier[moe_int8_encodings[encoding].group > MOE_UNIT];
}

#endif
