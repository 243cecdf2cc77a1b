/* The WINT2 quantizer. For one column it tries a few candidates for the code parameters, each with
 * every group's best nibble and bytes, keeps the one that errs least, and fits the super scale. */
#include "quantize/wint2_parameters.h"

#define GROUP MOE_WINT2_GROUP

#define CANDIDATES MOE_COUNT_OF(moe_code_candidates)

typedef struct search {
    const moe_quantize_column *job;
    float super_scale;
    int chosen;
    double cross, norm; /* the sums of least squares, over the groups rounded so far */
    moe_codebook books[CANDIDATES];
} search;

_Static_assert(sizeof(search) <= MOE_QUANTIZER_STATE_BYTES, "the quantizer's state is too small");

/* A group in units of the super scale, where the step is the nibble itself. */
static void load_targets(const search *s, int64_t group, moe_target targets[MOE_TARGETS]) {
    const moe_quantize_column *job = s->job;
    double inverse = 1.0 / s->super_scale;
    for (int64_t t = 0; t < MOE_TARGETS; t++)
        for (int d = 0; d < 4; d++) {
            int64_t input = group * GROUP + 4 * t + d;
            double value = job->values[input] * inverse;
            value = fabs(value) > 1e6 ? copysign(1e6, value) : value;
            float weight = job->importance ? job->importance[input] : 1;
            targets[t].weights[d] = weight;
            targets[t].linear[d] = -2 * weight * (float)value;
        }
}

typedef struct choice {
    int nibble;
    float error; /* less that of zeros */
} choice;

/* Tries the nibbles from just below `guess`. An outlier or an important input can put the best far
 * above, so it climbs for as long as the last one tried is the best. */
static choice choose_nibble(const search *s, int candidate, const moe_target *targets, int guess) {
    choice best = {0, 0};
    int first = guess - 1, last;
    do {
        first = (int)moe_clamp(first, 0, MOE_LAST_NIBBLE + 1 - MOE_STEPS_TRIED);
        last = first + MOE_STEPS_TRIED - 1;
        float sums[MOE_STEPS_TRIED];
        int32_t starts[MOE_TARGETS];
        const float step = (float)(first + last) / 2;
        for (int t = 0; t < MOE_TARGETS; t++)
            starts[t] =
                moe_first_point_near(moe_code_candidates[candidate],
                                     targets[t].linear[0] / (-2 * targets[t].weights[0] * step));
        s->job->kernels->codebook.score_steps(&s->books[candidate], targets, starts, (float)first,
                                              sums);
        for (int nibble = first; nibble <= last; nibble++) {
            float error = (float)nibble * sums[nibble - first];
            if (error < best.error)
                best = (choice){nibble, error};
        }
        first = last + 1;
    } while (best.nibble == last && last < MOE_LAST_NIBBLE);
    return best;
}

#define CHUNK_GROUPS (MOE_CHUNK / GROUP)

/* Until a group's bytes are known, they hold the nibble that each candidate chose. */
static uint8_t *bytes_of(const search *s, int64_t group) {
    return &s->job->chunks[group / CHUNK_GROUPS].codes[group % CHUNK_GROUPS * MOE_TARGETS];
}

static uint8_t *nibble_of(const search *s, int64_t group) {
    return &s->job->chunks[group / CHUNK_GROUPS].multipliers[MOE_SCALE][group % CHUNK_GROUPS];
}

static int choose_candidate(const search *s) {
    double errors[CANDIDATES] = {0};
    for (int64_t group = 0; group < s->job->matrix->k / GROUP; group++) {
        moe_target targets[MOE_TARGETS];
        load_targets(s, group, targets);
        double guess = moe_ideal_step(s->job->values + group * GROUP) / s->super_scale;
        choice best = {.nibble = (int)fmin(guess, MOE_LAST_NIBBLE)};
        for (int c = 0; c < CANDIDATES; c++) {
            best = choose_nibble(s, c, targets, best.nibble);
            errors[c] += best.error;
            bytes_of(s, group)[c] = (uint8_t)best.nibble;
        }
    }
    int best = 0;
    for (int c = 1; c < CANDIDATES; c++)
        best = errors[c] < errors[best] ? c : best;
    return best;
}

static void fit(const moe_quantize_column *job) {
    search *s = job->state;
    s->job = job;
    s->super_scale = moe_choose_super_scale(job);
    s->cross = s->norm = 0;
    for (int c = 0; c < CANDIDATES; c++)
        moe_fill_codebook(&s->books[c], moe_code_candidates[c]);
    s->chosen = choose_candidate(s);
    for (int64_t group = 0; group < job->matrix->k / GROUP; group++)
        *nibble_of(s, group) = bytes_of(s, group)[s->chosen];
    moe_store_code_parameters(job, moe_code_candidates[s->chosen]);
}

static void round_codes(const moe_quantize_column *job, moe_range inputs) {
    search *s = job->state;
    const moe_codebook *book = &s->books[s->chosen];
    for (int64_t group = inputs.begin / GROUP; group < inputs.end / GROUP; group++) {
        moe_target targets[MOE_TARGETS];
        load_targets(s, group, targets);
        uint8_t *bytes = bytes_of(s, group);
        float nibble = *nibble_of(s, group);
        job->kernels->codebook.nearest(book, targets, nibble, bytes);
        for (int d = 0; d < 4; d++)
            for (int t = 0; t < MOE_TARGETS; t++) {
                float decoded = nibble * book->points[d][bytes[t]];
                s->cross += targets[t].linear[d] * decoded;
                s->norm += targets[t].weights[d] * decoded * decoded;
            }
    }
}

/* With the codes settled, least squares gives the best super scale for them. */
static void refit(const moe_quantize_column *job) {
    const search *s = job->state;
    if (s->cross < 0)
        moe_store_super_scale(job, s->super_scale * s->cross / (-2 * s->norm));
}

const moe_quantizer moe_wint2_quantizer = {fit, round_codes, refit, &moe_wint2_feedback,
                                           moe_stay_within_f16};
