/* Attention, a row at a time. */
#include "kernels/portable/portable.h"

static float block_scale(const char *block) {
    uint16_t bits;
    memcpy(&bits, block, sizeof bits);
    return moe_widen(MOE_MINIFLOAT_F16, bits);
}

/* As it is stored, before any scale and offset of its channel. */
static float channel_of(moe_cache_type type, const char *row, int64_t i) {
    static const moe_dtype dtypes[] = {[MOE_CACHE_F32] = MOE_F32,
                                       [MOE_CACHE_F16] = MOE_F16,
                                       [MOE_CACHE_BF16] = MOE_BF16,
                                       [MOE_CACHE_E4M3] = MOE_F8_E4M3,
                                       [MOE_CACHE_E5M2] = MOE_F8_E5M2};
    if (type == MOE_CACHE_Q8_0)
        return block_scale(row + i / 32 * 34) * (float)(int8_t)row[i / 32 * 34 + 2 + i % 32];
    if (type == MOE_CACHE_Q4_0) {
        const int code = (uint8_t)row[i / 32 * 18 + 2 + i % 16] >> (i % 32 / 16 * 4) & 15;
        return block_scale(row + i / 32 * 18) * (float)(code - 8);
    }
    return type == MOE_CACHE_I8 ? (float)(int8_t)row[i] : moe_load_float(dtypes[type], row, i);
}

static void widen(float *to, int64_t stride, const moe_cache_rows *rows, const float *offsets,
                  const float *factors) {
    for (int64_t j = 0; j < rows->count; j++, to += stride) {
        memset(to, 0, (size_t)rows->length * sizeof *to);
        for (int64_t i = 0; rows->starts[j] && i < rows->length; i++) {
            const float stored = channel_of(rows->type, rows->starts[j] + rows->offset, i);
            to[i] = rows->type < MOE_CACHE_I8 ? stored : (stored - offsets[i]) * factors[i];
        }
    }
}

static moe_key_set find_seen(const float *mask, bool *adds) {
    moe_key_set seen = 0;
    for (int j = 0; j < MOE_KEY_TILE; j++) {
        seen |= (moe_key_set)(mask[j] != -INFINITY) << j;
        *adds |= mask[j] != -INFINITY && mask[j] != 0;
    }
    return seen;
}

static float score_of(const moe_few_job *job, const float *query, int64_t j) {
    const moe_cache_rows *keys = &job->keys;
    const float softcap = job->shape->softcap;
    double sum = 0;
    for (int64_t i = 0; i < keys->length; i++)
        sum += query[i] * channel_of(keys->type, keys->starts[j] + keys->offset, i);
    float score = (float)sum * job->shape->scale;
    if (softcap != 0)
        score = softcap * tanhf(score / softcap);
    return job->bias ? score + job->bias[j] : score;
}

static void attend_row(const moe_few_job *job, const float *query, moe_running_sum *sum) {
    const moe_cache_rows *values = &job->values;
    if (sum->total == 0) {
        sum->top = -FLT_MAX;
        memset(sum->values, 0, (size_t)moe_sum_length(job->shape) * sizeof(float));
    }
    float weights[MOE_KEY_TILE], top = sum->top, total = 0;
    for (int64_t j = 0; j < values->count; j++)
        top = fmaxf(top, weights[j] = score_of(job, query, j));
    for (int64_t j = 0; j < values->count; j++)
        total += weights[j] = expf(weights[j] - top);
    const float keep = expf(sum->top - top);
    sum->top = top;
    sum->total = sum->total * keep + total;
    for (int64_t i = 0; i < values->length; i++) {
        float added = 0;
        for (int64_t j = 0; j < values->count; j++)
            added += weights[j] * channel_of(values->type, values->starts[j] + values->offset, i);
        float *lost = job->shape->exact ? &sum->values[values->length + i] : &(float){0};
        const float kept = sum->values[i] * keep;
        added += *lost * keep;
        sum->values[i] = kept + added;
        *lost = added - (sum->values[i] - kept);
    }
}

static void attend_few(const moe_few_job *job) {
    for (int64_t r = 0; r < job->rows; r++)
        attend_row(job, job->queries + r * MOE_QUERY_STRIDE, moe_sum_of(job->sums, r));
}

void moe_portable_install_attention(moe_kernels *kernels) {
    kernels->attention.widen = widen;
    kernels->attention.find_seen = find_seen;
    kernels->attention.attend_few = attend_few;
}
