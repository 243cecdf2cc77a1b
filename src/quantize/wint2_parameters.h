/* A column's parameters, as both WINT2 quantizers choose them. */
#ifndef MOE_QUANTIZE_WINT2_PARAMETERS_H
#define MOE_QUANTIZE_WINT2_PARAMETERS_H

#include "formats/wint2.h"
#include "quantize/quantizer.h"

#define MOE_LAST_NIBBLE 15

/* code = (byte * slope >> 8) + first, which is the grid that the vector kernels decode fastest
 * (see docs/formats.md). */
typedef struct moe_code_parameters {
    uint32_t slope, first;
} moe_code_parameters;

/* Of 200,000 random pairs on that grid, those near slope 30963 suit Gaussian weights best. Each of
 * these is the one that added most to those before it, on Gaussian and on trained columns. */
static const moe_code_parameters moe_code_candidates[] = {
    {30965, 1127}, {30960, 1301}, {30963, 657}};

void moe_fill_codebook(moe_codebook *book, moe_code_parameters code);
void moe_store_code_parameters(const moe_quantize_column *job, moe_code_parameters code);

/* A point's first coordinate rises with its byte, so the points near a target are a run of bytes.
 * Half of them do as well as all would. Runs start at multiples of 8, for the loads. */
static inline int32_t moe_first_point_near(moe_code_parameters code, float q) {
    float byte = ((q + 32.5F) * 512 - (float)code.first) * (256 / (float)code.slope);
    int64_t start = (int64_t)byte - (MOE_POINTS_TRIED - 8) / 2;
    return (int32_t)moe_clamp(start, 0, MOE_POINTS - MOE_POINTS_TRIED) & ~7;
}

/* The step that suits a group, from its spread. */
double moe_ideal_step(const float *values);

/* Stores the super scale, and returns it as its dtype holds it. No weight can then overflow, and
 * small ones do not all round to zero. */
float moe_store_super_scale(const moe_quantize_column *job, double scale);

/* The same for the one that suits the column's widest group. */
float moe_choose_super_scale(const moe_quantize_column *job);

/* Lowers the super scale if values that f16 holds could decode past its range. */
void moe_stay_within_f16(const moe_quantize_column *job);

extern const moe_feedback moe_wint2_feedback;

#endif
