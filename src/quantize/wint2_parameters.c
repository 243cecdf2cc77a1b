#include "quantize/wint2_parameters.h"

#include <float.h>

#define GROUP MOE_WINT2_GROUP

#define LARGEST_F16 65504.0F
#define LARGEST_STEPS (32 * MOE_LAST_NIBBLE)

/* The step that suits weights of unit variance. */
#define UNIT_STEP 0.061

/* The widest group is aimed at this nibble. Those above are for outliers and important inputs. */
#define TOP_NIBBLE 11

void moe_fill_codebook(moe_codebook *book, moe_code_parameters code) {
    for (int window = 0; window < 4; window++)
        for (uint32_t byte = 0; byte < MOE_POINTS; byte++) {
            float q = (float)moe_wint2_window((byte * code.slope >> 8) + code.first, window);
            book->points[window][byte] = q;
            book->squares[window][byte] = q * q;
        }
}

double moe_ideal_step(const float *values) {
    double squares[4] = {0};
    for (int i = 0; i < GROUP; i += 4)
        for (int d = 0; d < 4; d++)
            squares[d] += (double)values[i + d] * values[i + d];
    return sqrt((squares[0] + squares[1] + squares[2] + squares[3]) / GROUP) * UNIT_STEP;
}

float moe_store_super_scale(const moe_quantize_column *job, double scale) {
    const moe_plane *plane = &job->matrix->parts[MOE_PART_SUPER_SCALE];
    double largest = plane->dtype == MOE_F16 ? LARGEST_F16 : FLT_MAX / 512;
    double least = plane->dtype == MOE_F16    ? 0x1p-24
                   : plane->dtype == MOE_BF16 ? 0x1p-133
                                              : 0x1p-149;
    moe_store_float(plane->dtype, plane->data, job->column * plane->stride,
                    (float)fmax(least, fmin(scale, largest)));
    return moe_plane_float(plane, job->column);
}

float moe_choose_super_scale(const moe_quantize_column *job) {
    double widest = 0;
    for (int64_t input = 0; input < job->matrix->k; input += GROUP)
        widest = fmax(widest, moe_ideal_step(job->values + input));
    return moe_store_super_scale(job, widest / TOP_NIBBLE);
}

void moe_stay_within_f16(const moe_quantize_column *job) {
    const moe_plane *parts = job->matrix->parts;
    const float scale = moe_plane_float(&parts[MOE_PART_SUPER_SCALE], job->column);
    if (scale * LARGEST_STEPS <= LARGEST_F16)
        return;
    const uint32_t slope =
        (uint32_t)(256 * moe_plane_float(&parts[MOE_PART_CODE_SCALE], job->column));
    const uint32_t first = (uint32_t)(moe_plane_float(&parts[MOE_PART_CODE_ZP], job->column) + 1);
    float largest = 0, steps = 0;
    for (int64_t i = 0; i < job->matrix->k; i++) {
        const moe_unpacked *chunk = &job->chunks[i / MOE_CHUNK];
        const uint32_t code = (chunk->codes[i % MOE_CHUNK / 4] * slope >> 8) + first;
        const int nibble = chunk->multipliers[MOE_SCALE][i % MOE_CHUNK / GROUP];
        largest = fmaxf(largest, fabsf(job->values[i]));
        const int q = (int)moe_wint2_window(code, (int)(i % 4));
        steps = fmaxf(steps, fabsf((float)(nibble * q)));
    }
    /* With room for the super scale's own rounding, which is at most that of bf16. */
    if (largest <= LARGEST_F16 && scale * steps > LARGEST_F16)
        moe_store_super_scale(job, LARGEST_F16 / steps * (1 - 0x1p-8));
}

static void store_parameter(const moe_quantize_column *job, moe_part part, float value) {
    const moe_plane *plane = &job->matrix->parts[part];
    ((float *)plane->data)[job->column * plane->stride] = value;
}

void moe_store_code_parameters(const moe_quantize_column *job, moe_code_parameters code) {
    store_parameter(job, MOE_PART_CODE_SCALE, (float)code.slope / 256);
    store_parameter(job, MOE_PART_CODE_ZP, (float)code.first - 0.5F);
}
