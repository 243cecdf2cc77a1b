/* The quantizer of Q4_0 and Q8_0. */
#include "core/float4.h"
#include "quantize/quantizer.h"

/* A block is an f16 scale and 32 integers from `least`, which is negative, to `most`. */
typedef struct scaled_block {
    int least, most;
    int tries; /* scales to try on each side of the one that takes the largest value to `least` */
} scaled_block;

static scaled_block kind_of(const moe_quantize_column *job) {
    return job->matrix->packing == MOE_PACKING_LINEAR8 ? (scaled_block){-127, 127, 0}
                                                       : (scaled_block){-8, 7, 2};
}

#define BLOCK 32
#define CHAINS 4
#define LEAST_F16 0x1p-24F
#define LARGEST_F16 65504.0F

/* How far apart the tried scales put the largest value, in integer steps. */
#define TRY_STEP 0.35F

static void round_block(const scaled_block *kind, const float *values, float scale,
                        float rounded[BLOCK]) {
    float inverse = scale != 0 ? 1 / scale : 0, least = (float)kind->least,
          most = (float)kind->most;
    for (int i = 0; i < BLOCK; i++) {
        float value = values[i] * inverse;
        value = value < least ? least : value;
        value = value > most ? most : value;
        rounded[i] = value + 0x1.8p23F - 0x1.8p23F; /* to the nearest whole number */
    }
}

/* With the integers that `guess` gives, the least-squares scale, and how much of the weighted
 * squares it explains. */
static float refit(const scaled_block *kind, const float *values, const float *weights, float guess,
                   float *explained) {
    float rounded[BLOCK], alongs[CHAINS] = {0}, norms[CHAINS] = {0}, along = 0, norm = 0;
    round_block(kind, values, guess, rounded);
    for (int i = 0; i < BLOCK; i += CHAINS)
        for (int j = 0; j < CHAINS; j++) {
            alongs[j] += weights[i + j] * rounded[i + j] * values[i + j];
            norms[j] += weights[i + j] * rounded[i + j] * rounded[i + j];
        }
    for (int j = 0; j < CHAINS; j++) {
        along += alongs[j];
        norm += norms[j];
    }
    float scale = norm > 0 ? along / norm : 0;
    *explained = scale * along;
    return scale;
}

/* Among f16's subnormals, the nearest scale could clip the block or erase it, so this rounds up. */
static float within_f16(float scale) {
    return copysignf(fminf(ceilf(fabsf(scale) / LEAST_F16) * LEAST_F16, LARGEST_F16), scale);
}

static float choose_scale(const scaled_block *kind, const float *values, const float *weights) {
    float extreme = 0, best = 0, most_explained = 0;
    for (int i = 0; i < BLOCK; i++)
        extreme = fabsf(values[i]) > fabsf(extreme) ? values[i] : extreme;
    /* Beyond these, f16 has only its least or its largest value to offer. */
    float plain = extreme / (float)kind->least;
    if (fabsf(plain) < LEAST_F16 || fabsf(plain) > LARGEST_F16)
        return within_f16(plain);
    for (int attempt = -kind->tries; attempt <= kind->tries; attempt++) {
        float explained, target = (float)kind->least + TRY_STEP * (float)attempt;
        float scale = refit(kind, values, weights, extreme / target, &explained);
        if (explained > most_explained) {
            most_explained = explained;
            best = scale;
        }
    }
    return within_f16(best);
}

/* Values that f16 holds must decode to such values. `steps` is the largest that they round to. */
static float decoding_within_f16(float scale, float largest, float steps) {
    if (largest > LARGEST_F16 || fabsf(scale) * steps <= LARGEST_F16)
        return scale;
    const uint32_t f16_bits = ~(uint32_t)0 << 13; /* so that it is rounded down */
    return copysignf(moe_bits_float(moe_float_bits(LARGEST_F16 / steps) & f16_bits), scale);
}

static float largest_of(const float *values) {
    float largest = 0;
    for (int i = 0; i < BLOCK; i++)
        largest = fabsf(values[i]) > largest ? fabsf(values[i]) : largest;
    return largest;
}

static uint8_t *factor_at(const moe_quantize_column *job, int64_t input) {
    return &job->chunks[input / MOE_CHUNK].factors[MOE_SCALE][input % MOE_CHUNK / BLOCK * 2];
}

static void store_scale(const moe_quantize_column *job, int64_t input, float scale) {
    const uint32_t half = moe_narrow(MOE_MINIFLOAT_F16, scale);
    factor_at(job, input)[0] = (uint8_t)half;
    factor_at(job, input)[1] = (uint8_t)(half >> 8);
}

/* Stores the block's integers, and returns its scale, which it may have lowered. */
static float store_codes(const moe_quantize_column *job, int64_t input, const float *rounded,
                         float scale) {
    const int zero = moe_packings[job->matrix->packing].zero;
    uint8_t *codes = &job->chunks[input / MOE_CHUNK].codes[input % MOE_CHUNK];
    for (int i = 0; i < BLOCK; i++)
        codes[i] = (uint8_t)((int)rounded[i] + zero);
    if (fabsf(scale) * -INT8_MIN > LARGEST_F16)
        scale = decoding_within_f16(scale, largest_of(job->values + input), largest_of(rounded));
    store_scale(job, input, scale);
    return scale;
}

static void fit_blocks(const moe_quantize_column *job) {
    const scaled_block kind = kind_of(job);
    float ones[BLOCK];
    for (int i = 0; i < BLOCK; i++)
        ones[i] = 1;
    for (int64_t input = 0; input < job->matrix->k; input += BLOCK) {
        const float *weights = job->importance ? job->importance + input : ones;
        store_scale(job, input, choose_scale(&kind, job->values + input, weights));
    }
}

static void round_blocks(const moe_quantize_column *job, moe_range inputs) {
    const scaled_block kind = kind_of(job);
    for (int64_t input = inputs.begin; input < inputs.end; input += BLOCK) {
        float rounded[BLOCK];
        const float scale = moe_f16_at(factor_at(job, input));
        round_block(&kind, job->values + input, scale, rounded);
        store_codes(job, input, rounded, scale);
    }
}

/* Scales that are tried side by side under feedback, and how far apart they put the largest target,
 * in integer steps. */
#define FED_TRIES 8
#define FED_STEP 0.3F

/* Rounds the block at four scales, and returns their losses. */
static moe_float4 round_side_by_side(const scaled_block *kind, const moe_feedback_group *group,
                                     const float *values, const float *targets, moe_float4 scales,
                                     moe_float4 rounded[BLOCK]) {
    moe_float4 inverses, losses = {0};
    for (int t = 0; t < 4; t++)
        inverses[t] = scales[t] != 0 ? 1 / scales[t] : 0;
    for (int64_t i = 0; i < BLOCK; i++)
        rounded[i] = (moe_float4){0} + targets[i];
    for (int64_t i = 0; i < BLOCK; i++) {
        const moe_float4 target = rounded[i];
        const moe_float4 q =
            moe_clamp_float4(target * inverses, (float)kind->least, (float)kind->most);
        rounded[i] = q + 0x1.8p23F - 0x1.8p23F;
        const moe_float4 decoded = rounded[i] * scales, errors = values[i] - decoded;
        losses += group->metrics[i] * (target - decoded) * (target - decoded);
        for (int64_t later = i + 1; later < BLOCK; later++)
            rounded[later] += errors * group->spread[i * MOE_MAX_FEEDBACK_INPUTS + later];
    }
    return losses;
}

/* One input can weigh more than all the others. Then four more scales are tried, each of which
 * makes its target a whole number of steps. Returns how many it added. */
static int suit_heaviest(const moe_feedback_group *group, const float *targets, float plain,
                         float scales[4]) {
    int heaviest = 0;
    float total = 0;
    for (int i = 0; i < BLOCK; i++) {
        heaviest = group->metrics[i] > group->metrics[heaviest] ? i : heaviest;
        total += group->metrics[i];
    }
    if (2 * group->metrics[heaviest] <= total || plain == 0)
        return 0;
    for (int t = 0; t < 4; t++) {
        const float steps = floorf(targets[heaviest] / plain) + (float)(t - 1);
        scales[t] = steps != 0 ? targets[heaviest] / steps : plain;
    }
    return 4;
}

static void round_block_with_feedback(const moe_quantize_column *job,
                                      const moe_feedback_group *group, const float *targets,
                                      float *errors) {
    const scaled_block kind = kind_of(job);
    const float *values = job->values + group->first;
    float extreme = 0, scales[FED_TRIES + 4], losses[FED_TRIES + 4];
    moe_float4 rounded[FED_TRIES / 4 + 1][BLOCK];
    for (int i = 0; i < BLOCK; i++)
        extreme = fabsf(targets[i]) > fabsf(extreme) ? targets[i] : extreme;
    for (int t = 0; t < FED_TRIES; t++)
        scales[t] = extreme / ((float)kind.least + FED_STEP * (FED_TRIES / 2.0F - 1 - (float)t));
    const int tries =
        FED_TRIES + suit_heaviest(group, targets, extreme / (float)kind.least, scales + FED_TRIES);
    for (int t = 0; t < tries; t++)
        scales[t] =
            moe_widen(MOE_MINIFLOAT_F16, moe_narrow(MOE_MINIFLOAT_F16, within_f16(scales[t])));
    for (int t = 0; t < tries; t += 4)
        moe_store_float4(losses + t,
                         round_side_by_side(&kind, group, values, targets,
                                            moe_load_float4(scales + t), rounded[t / 4]));
    int best = 0;
    for (int t = 1; t < tries; t++)
        best = losses[t] < losses[best] ? t : best;
    float chosen[BLOCK];
    for (int i = 0; i < BLOCK; i++)
        chosen[i] = rounded[best / 4][i][best % 4];
    const float scale = store_codes(job, group->first, chosen, scales[best]);
    for (int i = 0; i < BLOCK; i++)
        errors[i] = values[i] - chosen[i] * scale;
}

static const moe_feedback feedback = {.joint = 1, .round = round_block_with_feedback};

const moe_quantizer moe_blocks_quantizer = {
    .fit = fit_blocks, .round = round_blocks, .feedback = &feedback};
