#include "layer/weights.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "common/helpers.h"
#include "layer/workload.h"

static moe_weight placed(moe_weight weight) {
    moe_weight_place(&weight, allocate(1, moe_weight_bytes(&weight)));
    return weight;
}

moe_weight copy_weight(const moe_weight *weight) {
    moe_weight copy = placed(*weight);
    memcpy(copy.data.data, weight->data.data, moe_weight_bytes(weight));
    return copy;
}

moe_weight with_rotation(moe_weight weight, int32_t k) {
    moe_weight rotated = weight;
    rotated.input_signs = MOE_TENSOR((int8_t *)NULL, k);
    rotated.rotation = 32;
    rotated = placed(rotated);
    memcpy(rotated.data.data, weight.data.data, moe_weight_bytes(&weight));
    free(weight.data.data);
    for (int32_t i = 0; i < k; i++)
        ((int8_t *)rotated.input_signs.data)[i] = random_bits() % 2 ? 1 : -1;
    return rotated;
}

/* Every column has its own code parameters, any floats that keep the codes within 15 bits, as in a
 * checkpoint from elsewhere. On the grid, they are of the kind that moe_quantize chooses. */
static void fill_wint2(const moe_weight *weight, int64_t columns, int32_t k, bool on_grid) {
    for (int64_t i = 0; i < columns; i++) {
        float scale = random_uniform(100, 120), zp = random_uniform(0, 2000);
        ((float *)weight->code_scale.data)[i] = on_grid ? floorf(scale * 256) / 256 : scale;
        ((float *)weight->code_zp.data)[i] = on_grid ? floorf(zp) + 0.5F : zp;
        /* The root mean squares of a window and of a nibble are 18.5 and 8.8. */
        ((float *)weight->super_scale.data)[i] = 1 / (18.5F * 8.8F * sqrtf((float)k));
    }
}

/* The other formats. Their bytes are random, but for the factors that set a weight's size: f16s at
 * those bytes of each block, for integers of that root mean square. A negative one is
 * for an addend, which centres the weights. */
typedef struct block_format {
    const char *name;
    moe_format format;
    int64_t block_bytes;
    struct {
        int64_t at;
        float rms;
    } factors[2];
} block_format;

static const block_format block_formats[] = {
    {"q8_0", MOE_FORMAT_Q8_0, 34, {{0, 74}}},
    {"q4_0", MOE_FORMAT_Q4_0, 18, {{0, 4.6F}}},
    {"q4_k", MOE_FORMAT_Q4_K, 144, {{0, 260}, {2, 35}}},
    {"q6_k", MOE_FORMAT_Q6_K, 210, {{208, 1370}}},
    {"mxfp4", MOE_FORMAT_MXFP4, 17, {{0, 2.9F}}},
    {"q5_k", MOE_FORMAT_Q5_K, 176, {{0, 540}, {2, 35}}},
    {"q5_0", MOE_FORMAT_Q5_0, 22, {{0, 9.2F}}},
    {"q5_1", MOE_FORMAT_Q5_1, 24, {{0, 9.2F}, {2, -0.59F}}},
    {"q4_1", MOE_FORMAT_Q4_1, 20, {{0, 4.6F}, {2, -0.61F}}},
    {"iq4_nl", MOE_FORMAT_IQ4_NL, 18, {{0, 68}}},
    {"iq4_xs", MOE_FORMAT_IQ4_XS, 136, {{0, 1260}}},
    {"q2_k", MOE_FORMAT_Q2_K, 84, {{80, 14}, {82, 9.3F}}},
    {"q3_k", MOE_FORMAT_Q3_K, 110, {{108, 43}}},
    {"iq3_s", MOE_FORMAT_IQ3_S, 110, {{0, 148}}},
    {"iq3_xxs", MOE_FORMAT_IQ3_XXS, 98, {{0, 147}}},
    {"iq2_s", MOE_FORMAT_IQ2_S, 82, {{0, 53}}},
    {"iq2_xs", MOE_FORMAT_IQ2_XS, 74, {{0, 51}}},
    {"iq2_xxs", MOE_FORMAT_IQ2_XXS, 66, {{0, 48}}},
    {"iq1_s", MOE_FORMAT_IQ1_S, 50, {{0, 7.4F}}},
    {"iq1_m", MOE_FORMAT_IQ1_M, 56, {{48, 7.4F}}},
    {"tq1_0", MOE_FORMAT_TQ1_0, 54, {{52, 0.82F}}},
    {"tq2_0", MOE_FORMAT_TQ2_0, 66, {{64, 1.2F}}},
    {"nvfp4", MOE_FORMAT_NVFP4, 36, {{0, 2.9F}}},
    {"q1_0", MOE_FORMAT_Q1_0, 18, {{0, 1}}},
    {"q2_0", MOE_FORMAT_Q2_0, 18, {{0, 1.2F}}},
};

/* A factor as each format might store it. */
typedef struct stored_factor {
    moe_f16 half;
    uint8_t exponent, fp8;
} stored_factor;

static void put_factor(moe_format format, uint8_t *place, stored_factor factor) {
    uint16_t bits;
    memcpy(&bits, &factor.half, sizeof bits);
    if (format == MOE_FORMAT_MXFP4) {
        *place = factor.exponent;
    } else if (format == MOE_FORMAT_NVFP4) {
        memset(place, factor.fp8, 4);
    } else if (format == MOE_FORMAT_IQ1_M) {
        for (int i = 1; i < 8; i += 2, bits >>= 4)
            place[i] = (uint8_t)((place[i] & 15) | bits << 4);
    } else {
        memcpy(place, &bits, sizeof bits);
    }
}

static void fill_blocks(moe_context *ctx, const moe_weight *weight, const block_format *kind,
                        int32_t k) {
    uint8_t *bytes = weight->data.data;
    int64_t count = weight->data.shape[0] * weight->data.strides[0];
    for (int f = 0; f < COUNT_OF(kind->factors) && kind->factors[f].rms != 0; f++) {
        float value = 1 / (kind->factors[f].rms * sqrtf((float)k));
        stored_factor factor = {.exponent = (uint8_t)(127 + lrintf(log2f(fabsf(value))))};
        const moe_tensor stored[] = {
            MOE_TENSOR(&factor.half, 1),
            moe_tensor_view(&factor.fp8, MOE_F8_E4M3, 1, (int64_t[]){1}, NULL)};
        for (int i = 0; i < COUNT_OF(stored); i++)
            must(ctx, moe_convert(ctx, &(moe_convert_args){MOE_TENSOR(&value, 1), stored[i]}));
        for (int64_t i = kind->factors[f].at; i < count; i += kind->block_bytes)
            put_factor(kind->format, bytes + i, factor);
    }
}

/* A few Gaussian rows, repeated. */
static void fill_rows(moe_context *ctx, const moe_tensor *data, float deviation) {
    const int64_t k = data->shape[2];
    float *pool = allocate(POOL_ROWS * k, sizeof *pool);
    fill_gaussian(pool, POOL_ROWS * k, deviation);
    for (int64_t row = 0, rows = data->shape[0] * data->shape[1]; row < rows; row += POOL_ROWS) {
        int64_t count = (rows - row < POOL_ROWS ? rows - row : POOL_ROWS) * k;
        char *place = (char *)data->data + (size_t)(row * k) * moe_dtype_size(data->dtype);
        moe_tensor out = moe_tensor_view(place, data->dtype, 1, &count, NULL);
        must(ctx, moe_convert(ctx, &(moe_convert_args){MOE_TENSOR(pool, count), out}));
    }
    free(pool);
}

static moe_weight dense_weight(moe_context *ctx, moe_dtype dtype, int32_t experts, int32_t n,
                               int32_t k) {
    moe_weight weight;
    must(ctx, moe_weight_describe(ctx, MOE_FORMAT_DENSE, experts, n, k, &weight));
    weight.data.dtype = dtype;
    weight = placed(weight);
    fill_rows(ctx, &weight.data, 1 / sqrtf((float)k));
    return weight;
}

static moe_weight randomized(moe_weight weight) {
    weight = placed(weight);
    uint64_t *words = weight.data.data;
    for (size_t i = 0, count = moe_weight_bytes(&weight) / sizeof *words; i < count; i++)
        words[i] = random_bits();
    return weight;
}

static moe_weight random_bytes(moe_context *ctx, moe_format format, int32_t experts, int32_t n,
                               int32_t k) {
    moe_weight weight;
    must(ctx, moe_weight_describe(ctx, format, experts, n, k, &weight));
    return randomized(weight);
}

/* As their best-known checkpoints have them. The root mean square is that of an unscaled weight. */
typedef struct checkpoint_format {
    const char *name;
    moe_format format;
    moe_dtype scales;
    float rms;
    bool reordered;
} checkpoint_format;

static const checkpoint_format checkpoint_formats[] = {
    {"fp8", MOE_FORMAT_FP8, MOE_F32, 100, false},
    {"fp4", MOE_FORMAT_FP4, MOE_U8, 2.9F, false},
    {"int4", MOE_FORMAT_INT4, MOE_BF16, 4.6F, false},
    {"gptq", MOE_FORMAT_GPTQ, MOE_F16, 6.5F, false},
    {"gptq-reordered", MOE_FORMAT_GPTQ, MOE_F16, 6.5F, true},
    {"awq", MOE_FORMAT_AWQ, MOE_F16, 6.5F, false},
};

static void shuffle_groups(const moe_weight *weight, int32_t experts, int32_t k) {
    int32_t *groups = weight->input_groups.data;
    for (int32_t e = 0; e < experts; e++, groups += k)
        for (int32_t i = 0; i < k; i++) {
            uint64_t other = random_bits() % (uint64_t)(i + 1);
            groups[i] = groups[other];
            groups[other] = i / weight->group_inputs;
        }
}

static moe_weight checkpoint_weight(moe_context *ctx, const checkpoint_format *kind,
                                    int32_t experts, int32_t n, int32_t k) {
    moe_weight weight;
    must(ctx, moe_weight_describe(ctx, kind->format, experts, n, k, &weight));
    weight.scales.dtype = kind->scales;
    if (kind->reordered)
        weight.input_groups = MOE_TENSOR((int32_t *)NULL, experts, k);
    weight = randomized(weight);
    if (kind->format == MOE_FORMAT_FP8)
        fill_rows(ctx, &weight.data, kind->rms);
    if (kind->reordered)
        shuffle_groups(&weight, experts, k);
    int64_t count = weight.scales.shape[0] * weight.scales.strides[0];
    float scale = 1 / (kind->rms * sqrtf((float)k)), *scales = allocate(count, sizeof *scales);
    for (int64_t i = 0; i < count; i++)
        scales[i] = scale * random_uniform(0.8F, 1.2F);
    moe_tensor source = moe_tensor_view(scales, MOE_F32, 3, weight.scales.shape, NULL);
    if (kind->scales == MOE_U8)
        memset(weight.scales.data, (int)(127 + lrintf(log2f(scale))), (size_t)count);
    else
        must(ctx, moe_convert(ctx, &(moe_convert_args){source, weight.scales}));
    free(scales);
    return weight;
}

moe_weight random_weight(moe_context *ctx, const char *format, int32_t experts, int32_t n,
                         int32_t k) {
    for (moe_dtype dtype = MOE_F32; dtype <= MOE_BF16; dtype++)
        if (strcasecmp(format, moe_dtype_name(dtype)) == 0)
            return dense_weight(ctx, dtype, experts, n, k);
    for (const block_format *kind = block_formats; kind < block_formats + COUNT_OF(block_formats);
         kind++)
        if (strcmp(format, kind->name) == 0) {
            moe_weight weight = random_bytes(ctx, kind->format, experts, n, k);
            fill_blocks(ctx, &weight, kind, k);
            return weight;
        }
    for (int i = 0; i < COUNT_OF(checkpoint_formats); i++)
        if (strcmp(format, checkpoint_formats[i].name) == 0)
            return checkpoint_weight(ctx, &checkpoint_formats[i], experts, n, k);
    if (strcmp(format, "f8_e4m3") == 0) {
        moe_weight weight = dense_weight(ctx, MOE_F8_E4M3, experts, n, k);
        weight.format = MOE_FORMAT_F8_E4M3;
        weight.data.dtype = MOE_U8;
        return weight;
    }
    if (strcmp(format, "wint4") == 0) {
        moe_weight weight = random_bytes(ctx, MOE_FORMAT_WINT4, experts, n, k);
        for (int64_t i = 0; i < (int64_t)experts * n; i++)
            ((float *)weight.super_scale.data)[i] = 1 / (4.6F * sqrtf((float)k));
        return weight;
    }
    bool on_grid = strcmp(format, "wint2-grid") == 0,
         cutlass = strcmp(format, "wint2_cutlass") == 0;
    if (!on_grid && !cutlass && strcmp(format, "wint2") != 0)
        die("moeops has no format \"%s\"; see --help", format);
    moe_weight weight =
        random_bytes(ctx, cutlass ? MOE_FORMAT_WINT2_CUTLASS : MOE_FORMAT_WINT2, experts, n, k);
    fill_wint2(&weight, (int64_t)experts * n, k, on_grid);
    return weight;
}
