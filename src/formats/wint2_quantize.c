/* The WINT2 quantizer: for one column, a super scale, then each group's nibble and bytes. */
#include <float.h>

#include "formats/wint2.h"

#define GROUP MOE_WINT2_GROUP

/* Code parameters whose 256 points suit Gaussian weights, and their step for unit variance.
 * They lie on the grid that the vector kernels decode fastest (see docs/formats.md). */
#define CODE_SCALE (30968.0F / 256)
#define CODE_ZP 1143.5F
#define UNIT_STEP 0.061

/* The widest group is aimed at this nibble, which leaves room to try the next one up. */
#define TOP_NIBBLE 14

static void fill_codebook(moe_codebook *book, float code_scale, float code_zp) {
    for (int byte = 0; byte < 256; byte++) {
        uint32_t code = moe_wint2_code((uint8_t)byte, code_scale, code_zp);
        for (int window = 0; window < 4; window++)
            book->points[byte][window] = (float)moe_wint2_window(code, window);
    }
}

/* The step that suits a group, from its spread. */
static double ideal_step(const float *values) {
    double squares = 0;
    for (int i = 0; i < GROUP; i++)
        squares += (double)values[i] * values[i];
    return sqrt(squares / GROUP) * UNIT_STEP;
}

/* Stores the super scale, and returns it as its dtype holds it. No weight can then overflow,
 * and small ones do not all round to zero. */
static float store_super_scale(const moe_quantize_column *job, double scale) {
    const moe_plane *plane = &job->matrix->parts[MOE_PART_SUPER_SCALE];
    double largest = plane->dtype == MOE_F16 ? 65504 : FLT_MAX / 512;
    double least = plane->dtype == MOE_F16    ? 0x1p-24
                   : plane->dtype == MOE_BF16 ? 0x1p-133
                                              : 0x1p-149;
    moe_store_float(plane->dtype, plane->data, job->column * plane->stride,
                    (float)fmax(least, fmin(scale, largest)));
    return moe_plane_float(plane, job->column);
}

/* A group in units of the super scale, where the step is the nibble itself. */
static void load_targets(moe_targets *targets, const moe_quantize_column *job, int64_t group,
                         float super_scale) {
    double inverse = 1.0 / super_scale;
    for (int i = 0; i < GROUP; i++) {
        int64_t input = group * GROUP + i;
        targets->values[i % 4][i / 4] = (float)fmax(-1e6, fmin(job->values[input] * inverse, 1e6));
        targets->weights[i % 4][i / 4] = job->importance ? job->importance[input] : 1;
    }
}

/* Tries the nibbles around `guess`, and returns the best with its bytes. */
static int search_group(const moe_quantize_column *job, const moe_codebook *book,
                        const moe_targets *targets, int guess, uint8_t bytes[16]) {
    float least = INFINITY;
    int best = 0;
    for (int nibble = guess > 0 ? guess - 1 : 0; nibble <= guess + 1 && nibble <= 15; nibble++) {
        uint8_t chosen[16];
        float error = job->kernels->nearest(book, targets, (float)nibble, chosen);
        if (error < least) {
            least = error;
            best = nibble;
            memcpy(bytes, chosen, sizeof chosen);
        }
    }
    return best;
}

static void store_group(const moe_quantize_column *job, int64_t group, int nibble,
                        const uint8_t bytes[16]) {
    const moe_plane *parts = job->matrix->parts;
    for (int row = 0; row < 16; row++)
        *moe_plane_byte(&parts[MOE_PART_DATA], group * 16 + row, job->column) = bytes[row];
    uint8_t *pair = moe_plane_byte(&parts[MOE_PART_LOCAL_SCALE], group / 2, job->column);
    *pair = (uint8_t)(group % 2 == 0 ? nibble << 4 : *pair | nibble);
}

void moe_wint2_quantize(const moe_quantize_column *job) {
    const moe_plane *parts = job->matrix->parts;
    int64_t groups = job->matrix->k / GROUP;
    moe_codebook book;
    fill_codebook(&book, CODE_SCALE, CODE_ZP);
    ((float *)parts[MOE_PART_CODE_SCALE].data)[job->column * parts[MOE_PART_CODE_SCALE].stride] =
        CODE_SCALE;
    ((float *)parts[MOE_PART_CODE_ZP].data)[job->column * parts[MOE_PART_CODE_ZP].stride] = CODE_ZP;

    double widest = 0;
    for (int64_t group = 0; group < groups; group++)
        widest = fmax(widest, ideal_step(job->values + group * GROUP));
    float super_scale = store_super_scale(job, widest / TOP_NIBBLE);

    double along = 0, norm = 0;
    for (int64_t group = 0; group < groups; group++) {
        moe_targets targets;
        uint8_t bytes[16] = {0};
        load_targets(&targets, job, group, super_scale);
        double guess = ideal_step(job->values + group * GROUP) / super_scale;
        int nibble = search_group(job, &book, &targets, (int)lrint(fmin(guess, 15)), bytes);
        store_group(job, group, nibble, bytes);
        for (int i = 0; i < GROUP; i++) {
            double decoded = (double)nibble * book.points[bytes[i / 4]][i % 4];
            along += targets.weights[i % 4][i / 4] * decoded * targets.values[i % 4][i / 4];
            norm += targets.weights[i % 4][i / 4] * decoded * decoded;
        }
    }
    /* With the codes settled, least squares gives the best super scale for them. */
    if (along > 0)
        store_super_scale(job, super_scale * along / norm);
}
