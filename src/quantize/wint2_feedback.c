/* The WINT2 quantizer under error feedback. A group is rounded in full with each of a few nibbles,
 * a byte at a time, and keeps the one that loses least. */
#include "core/float4.h"
#include "quantize/wint2_parameters.h"

#define GROUP MOE_WINT2_GROUP
#define BYTES (GROUP / 4)

/* Trying the others too would take 2.7 times as long, to lose 3% less. */
#define CODE moe_code_candidates[0]

/* Targets beyond so many super scales are far past every point. */
#define REACH 1e6F

typedef struct search {
    moe_codebook book;
    float norms[BYTES][MOE_POINTS]; /* of the points, under each byte's metric */
} search;

_Static_assert(sizeof(search) <= MOE_QUANTIZER_STATE_BYTES, "the quantizer's state is too small");

static void begin(const moe_quantize_column *job) {
    moe_choose_super_scale(job);
    moe_store_code_parameters(job, CODE);
}

static void prepare(void *state, const moe_feedback_group *group) {
    search *s = state;
    if (group->first == 0)
        moe_fill_codebook(&s->book, CODE);
    memset(s->norms, 0, sizeof s->norms);
    for (int byte = 0; byte < BYTES; byte++)
        for (int i = 0; i < 4; i++)
            for (int j = 0; j <= i; j++) {
                const float factor = (i == j ? 1.0F : 2.0F) * group->metrics[16 * byte + 4 * i + j];
                for (int p = 0; p < MOE_POINTS; p++)
                    s->norms[byte][p] += factor * s->book.points[i][p] * s->book.points[j][p];
            }
}

typedef struct attempt {
    int nibble;
    float loss;
    uint8_t bytes[BYTES];
} attempt;

/* v times four rows of a matrix. */
MOE_INLINE moe_float4 times(moe_float4 v, const float *rows, int64_t stride) {
    return (v[0] * moe_load_float4(rows) + v[1] * moe_load_float4(rows + stride)) +
           (v[2] * moe_load_float4(rows + 2 * stride) + v[3] * moe_load_float4(rows + 3 * stride));
}

/* Both are in units of the super scale. It gives up once it has lost more than `most`. */
static attempt try_nibble(const moe_quantize_column *job, const moe_feedback_group *group,
                          int nibble, const float *values, const float *first_targets, float most) {
    const search *s = job->state;
    const float step = (float)nibble, inverse = nibble ? 1 / step : 0;
    attempt a = {.nibble = nibble};
    float targets[GROUP], linear[4];
    memcpy(targets, first_targets, sizeof targets);
    for (int64_t byte = 0; byte < BYTES && a.loss < most; byte++) {
        const float *metric = group->metrics + 16 * byte;
        const moe_float4 target =
            moe_clamp_float4(moe_load_float4(targets + 4 * byte), -REACH, REACH);
        moe_store_float4(linear, -2 * inverse * times(target, metric, 4));
        const int p = job->kernels->codebook.nearest_under(
            &s->book, s->norms[byte], linear, moe_first_point_near(CODE, target[0] * inverse));
        a.bytes[byte] = (uint8_t)p;
        const moe_float4 decoded = step * (moe_float4){s->book.points[0][p], s->book.points[1][p],
                                                       s->book.points[2][p], s->book.points[3][p]};
        const moe_float4 errors = moe_load_float4(values + 4 * byte) - decoded;
        const float *spread = group->spread + 4 * byte * MOE_MAX_FEEDBACK_INPUTS;
        for (int64_t later = 4 * byte + 4; later < GROUP; later += 4)
            moe_store_float4(targets + later,
                             moe_load_float4(targets + later) +
                                 times(errors, spread + later, MOE_MAX_FEEDBACK_INPUTS));
        const moe_float4 losses = (target - decoded) * times(target - decoded, metric, 4);
        a.loss += (losses[0] + losses[1]) + (losses[2] + losses[3]);
    }
    return a;
}

/* From the nibble that suits the spread, it goes on in each direction for as long as that gains.
 */
static void round_group(const moe_quantize_column *job, const moe_feedback_group *group,
                        const float *targets, float *errors) {
    const search *s = job->state;
    const double super_scale =
        moe_plane_float(&job->matrix->parts[MOE_PART_SUPER_SCALE], job->column);
    float values[GROUP], scaled[GROUP];
    for (int i = 0; i < GROUP; i++) {
        values[i] = moe_within((float)(job->values[group->first + i] / super_scale), REACH);
        scaled[i] = moe_within((float)(targets[i] / super_scale), REACH);
    }
    const int guess = (int)fmin(moe_ideal_step(scaled) + 0.5, MOE_LAST_NIBBLE);
    attempt best = try_nibble(job, group, guess, values, scaled, INFINITY);
    for (int way = -1; way <= 1; way += 2)
        for (int nibble = guess + way; nibble >= 0 && nibble <= MOE_LAST_NIBBLE; nibble += way) {
            const attempt a = try_nibble(job, group, nibble, values, scaled, best.loss);
            if (!(a.loss < best.loss))
                break;
            best = a;
        }
    moe_unpacked *chunk = &job->chunks[group->first / MOE_CHUNK];
    chunk->multipliers[MOE_SCALE][group->first % MOE_CHUNK / GROUP] = (uint8_t)best.nibble;
    memcpy(&chunk->codes[group->first % MOE_CHUNK / 4], best.bytes, BYTES);
    for (int i = 0; i < GROUP; i++)
        errors[i] = job->values[group->first + i] -
                    (float)(super_scale * best.nibble) * s->book.points[i % 4][best.bytes[i / 4]];
}

const moe_feedback moe_wint2_feedback = {4, begin, prepare, round_group};
