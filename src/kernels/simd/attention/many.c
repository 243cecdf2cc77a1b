/* Many rows, which lie in the lanes while the cache is broadcast. The softmax is then lane by lane.
 *
 * Where an ISA multiplies pairs of int16, that doubles the products of an instruction. A query and
 * a key are scaled to one length, so that their product cannot overflow. The error of a score is
 * then about 1.6e-5 of |q| |k| scale. Where that is too much, as when a few channels are huge, the
 * tile's scores are f32. A value is scaled by its peak, which moves into its weight, so that a key
 * with a large weight and a tiny value costs the others no bits. */
#include "kernels/simd/attention/common.h"

#define BLOCK_ROWS (QUERY_VECTORS * LANES)

/* Rounding may add up to 32 to the norm. */
#define NORM_STEPS 32700.0F
#define MOST_ROUNDED_SCORE 200

/* The steps of a value's peak, times the most for the sum of a tile's weights, are below 2^31. */
#define PEAK_STEPS 8191.0F
#define WEIGHT_STEPS 32767.0F
#define TOTAL_STEPS 262000.0F

/* A row's top may lag so far behind its largest score, and then its sums seldom need scaling. */
#define MOST_LAG 8

/* So many words of a block's queries stay in the L1 cache while the keys pass. */
#define DEPTH 64

/* Of the keys or channels in a register tile. Keys are left out in whole groups of this. */
#define MOST_ITEMS 8

#ifdef HAS_INT16_DOT
#define ROUNDS(job) (!(job)->shape->exact)
#else
#define ROUNDS(job) false
#define vi_dot_int16(sum, a, b) (sum)
#endif

typedef vf lanes[QUERY_VECTORS];

/* Two floats, each times its factor and rounded, as the halves of a lane. */
MOE_INLINE vf pair_of(vf low, vf low_factor, vf high, vf high_factor) {
    return (vf)vu_join((vu)vf_fma(low, low_factor, vf_set(ROUNDER)),
                       (vu)vf_fma(high, high_factor, vf_set(ROUNDER)) << 16);
}

/* Each word of a query or a key is rounded at its own point, from -1/2 to 1/2. Otherwise channels
 * of like size would err alike, and their errors would add up in a score. */
MOE_INLINE vf dither_of(vi words) {
    return vf_from_int((vi)((vu)words * 0x9E3779B9U)) * 0x1p-32F;
}

MOE_INLINE vf dithered_pair(vf low, vf high, vf factor, vf dither) {
    return (vf)vu_join((vu)(vf_fma(low, factor, dither) + ROUNDER),
                       (vu)(vf_fma(high, factor, -dither) + ROUNDER) << 16);
}

/* Never 0, and infinite if the squares overflow. */
MOE_INLINE float norm_of(float squares) {
    return sqrtf(squares + 0x1p-100F);
}

MOE_INLINE int64_t vectors_of(const moe_query_block *block) {
    return moe_ceil_div(block->rows, LANES);
}

/* Word i of a query or a key pairs its channel i with that of the second half. */
static void round_queries(moe_query_block *block, int64_t size) {
    const lanes *queries = (const lanes *)block->queries;
    block->most_norm = 0;
    for (int64_t v = 0; v < vectors_of(block); v++) {
        vf squares = {0};
        for (int64_t i = 0; i < size; i++)
            squares = vf_fma(queries[i][v], queries[i][v], squares);
        for (int64_t lane = 0; lane < LANES; lane++) {
            const float norm = block->norms[v * LANES + lane] = norm_of(squares[lane]);
            block->most_norm = norm <= block->most_norm ? block->most_norm
                               : isnan(norm)            ? INFINITY
                                                        : norm;
        }
        const vf factor = NORM_STEPS / ((vf *)block->norms)[v];
        for (int64_t i = 0; i < size / 2; i++)
            ((lanes *)block->pairs)[i][v] = dithered_pair(queries[i][v], queries[size / 2 + i][v],
                                                          factor, dither_of(vi_set((int32_t)i)));
    }
}

static void begin(const moe_many_job *job, const float *queries) {
    moe_query_block *block = job->block;
    const int64_t size = job->shape->key_size;
    block->started = false;
    for (int64_t v = 0; v < vectors_of(block); v++)
        for (int64_t i = 0; i < size; i += 4) {
            vu words[4];
            load_columns((const uint8_t *)(queries + v * LANES * size + i), 4 * size, words);
            UNROLL
            for (int c = 0; c < 4; c++)
                ((lanes *)block->queries)[i + c][v] = (vf)words[c];
        }
    if (ROUNDS(job))
        round_queries(block, size);
}

static void round_keys(moe_key_tile *tile, int64_t size) {
    const int64_t half = size / 2 / LANES;
    vf dither[MOE_MAX_HEAD_SIZE / 2 / LANES];
    for (int64_t i = 0; i < half; i++)
        dither[i] = dither_of(vi_lane_numbers() + (int32_t)(i * LANES));
    for (int64_t j = 0; j < MOE_KEY_TILE; j++) {
        const vf *key = (const vf *)(tile->keys + j * moe_tile_stride(size));
        vf low = {0}, high = {0};
        for (int64_t i = 0; i < half; i++) {
            low = vf_fma(key[i], key[i], low);
            high = vf_fma(key[half + i], key[half + i], high);
        }
        tile->key_norms[j] = norm_of(vf_sum(low + high));
    }
    for (int64_t j = 0; j < MOE_KEY_TILE; j++) {
        const vf *key = (const vf *)(tile->keys + j * moe_tile_stride(size));
        vf *to = (vf *)(tile->key_pairs + j * moe_tile_stride(size / 2));
        const vf factor = vf_set(NORM_STEPS / tile->key_norms[j]);
        for (int64_t i = 0; i < half; i++)
            to[i] = dithered_pair(key[i], key[half + i], factor, dither[i]);
    }
}

/* A word pairs a channel of two neighbouring values. */
static void round_values(moe_key_tile *tile, int64_t size) {
    const int64_t stride = moe_tile_stride(size);
    for (int64_t j = 0; j < MOE_KEY_TILE; j += 2) {
        const vf *even = (const vf *)(tile->values + j * stride), *odd = even + stride / LANES;
        const vf even_factor = vf_set(PEAK_STEPS / tile->value_peaks[j]);
        const vf odd_factor = vf_set(PEAK_STEPS / tile->value_peaks[j + 1]);
        vf *to = (vf *)(tile->value_pairs + j / 2 * stride);
        for (int64_t i = 0; i < size / LANES; i++)
            to[i] = pair_of(even[i], even_factor, odd[i], odd_factor);
    }
}

static void encode_tile(const moe_many_job *job) {
    moe_key_tile *tile = job->tile;
    const int64_t key_size = job->shape->key_size, size = job->shape->value_size;
    for (int64_t j = 0; j < MOE_KEY_TILE; j++) {
        vf *value = (vf *)(tile->values + j * moe_tile_stride(size));
        vi peak = (vi)vf_set(0x1p-100F);
        for (int64_t i = 0; i < size / LANES; i += 2)
            peak = vi_max(peak, vi_max(vi_magnitude(value[i]), vi_magnitude(value[i + 1])));
        tile->value_peaks[j] = moe_bits_float((uint32_t)vi_largest(peak));
        if (!(tile->value_peaks[j] <= FLT_MAX)) {
            memset(value, 0, (size_t)size * sizeof(float));
            tile->value_peaks[j] = 1;
            tile->keys[j * moe_tile_stride(key_size)] = NAN;
        }
    }
    if (ROUNDS(job)) {
        round_keys(tile, key_size);
        round_values(tile, size);
    }
}

/* The keys from the first that is seen to the last, and what has been worked out for them. */
typedef struct tile_work {
    int64_t first, end;
    lanes scores[MOE_KEY_TILE];
    lanes pairs[MOE_KEY_TILE / 2], step; /* the weights in int16 */
} tile_work;

/* Prefetches so many rows, and takes them off the list. */
MOE_INLINE void prefetch_rows(moe_rows_ahead *ahead, int64_t count) {
    for (; count > 0 && ahead->count > 0; count--, ahead->count--) {
        const char *start = *ahead->starts++;
        const int64_t end = start ? ahead->offset + ahead->bytes : 0;
        for (int64_t byte = ahead->offset; byte < end; byte += MOE_CACHE_LINE)
            moe_prefetch(start, byte);
    }
}

MOE_INLINE int items_for(int vectors) {
    return 2 * vectors > QUERY_VECTORS ? MOST_ITEMS / 2 : MOST_ITEMS;
}

/* sums[i] = the sum over n of rows[n] times word i * item_stride + n * stride of the cache. */
MOE_INLINE void multiply(bool rounded, int vectors, const lanes *rows, int64_t steps,
                         const void *cache, int64_t item_stride, int64_t stride,
                         lanes sums[MOST_ITEMS]) {
    const int items = items_for(vectors);
    /* Of a sum that changes its type in the loop, gcc keeps a copy in each. */
    vi whole[MOST_ITEMS][QUERY_VECTORS] = {0};
    vf real[MOST_ITEMS][QUERY_VECTORS] = {0};
    const float *words = cache;
    for (const lanes *end = rows + steps; rows < end; rows++, words += stride) {
        lanes row;
        UNROLL
        for (int v = 0; v < vectors; v++)
            row[v] = (*rows)[v];
        UNROLL
        for (int i = 0; i < items; i++) {
            float word;
            memcpy(&word, words + i * item_stride, sizeof word);
            UNROLL
            for (int v = 0; v < vectors; v++)
                if (rounded)
                    whole[i][v] = vi_dot_int16(whole[i][v], (vi)row[v], (vi)vf_set(word));
                else
                    real[i][v] = vf_accumulate(real[i][v], row[v], vf_set(word));
        }
    }
    UNROLL
    for (int i = 0; i < items * vectors; i++) {
        const int item = i / vectors, v = i % vectors;
        if (rounded)
            HOLD_IN_REGISTER(whole[item][v]);
        sums[item][v] = rounded ? (vf)whole[item][v] : real[item][v];
    }
}

/* Leaves int32 or f32 in the scores. */
MOE_INLINE void multiply_keys(bool rounded, int vectors, const moe_many_job *job, tile_work *w) {
    const int items = items_for(vectors);
    const int64_t words = job->shape->key_size / (rounded ? 2 : 1), stride = moe_tile_stride(words);
    const float *keys = rounded ? (const float *)job->tile->key_pairs : job->tile->keys;
    const lanes *rows = rounded ? (lanes *)job->block->pairs : (lanes *)job->block->queries;
    moe_rows_ahead ahead = job->keys_ahead;
    const int64_t passes = moe_ceil_div(words, DEPTH);
    const int64_t pace = moe_ceil_div(ahead.count * items, passes * (w->end - w->first));
    for (int64_t pass = 0; pass < passes; pass++) {
        const moe_range part = moe_split(words, passes, pass);
        for (int64_t j = w->first; j < w->end; j += items) {
            lanes sums[MOST_ITEMS];
            prefetch_rows(&ahead, pace);
            multiply(rounded, vectors, rows + part.begin, part.end - part.begin,
                     keys + j * stride + part.begin, stride, 1, sums);
            UNROLL
            for (int i = 0; i < items * vectors; i++) {
                vf *score = &w->scores[j + i / vectors][i % vectors];
                const vf sum = sums[i / vectors][i % vectors];
                *score = pass == 0 ? sum : rounded ? (vf)((vu)*score + (vu)sum) : *score + sum;
            }
        }
    }
}

MOE_INLINE void multiply_values(bool rounded, int vectors, const moe_many_job *job,
                                const tile_work *w) {
    const int items = items_for(vectors);
    const int64_t size = job->shape->value_size, stride = moe_tile_stride(size);
    const int64_t first = w->first / (rounded ? 2 : 1), end = w->end / (rounded ? 2 : 1);
    const float *values = rounded ? (const float *)job->tile->value_pairs : job->tile->values;
    lanes *to = (lanes *)job->block->values;
    moe_rows_ahead ahead = job->values_ahead;
    const int64_t pace = moe_ceil_div(ahead.count * items, size);
    for (int64_t channel = 0; channel < size; channel += items) {
        lanes sums[MOST_ITEMS];
        prefetch_rows(&ahead, pace);
        multiply(rounded, vectors, (rounded ? w->pairs : w->scores) + first, end - first,
                 values + first * stride + channel, 1, stride, sums);
        UNROLL
        for (int i = 0; i < items * vectors; i++) {
            vf *value = &to[channel + i / vectors][i % vectors];
            const vf sum = sums[i / vectors][i % vectors];
            if (rounded)
                *value = vf_fma(vf_from_int((vi)sum), w->step[i % vectors], *value);
            else if (job->shape->exact)
                add_compensated(value, value + size * QUERY_VECTORS, sum);
            else
                *value += sum;
        }
    }
}

MOE_INLINE void multiply_any(bool values, bool rounded, const moe_many_job *job, tile_work *w) {
    UNROLL
    for (int vectors = 1; vectors <= QUERY_VECTORS; vectors++) {
        if (vectors != vectors_of(job->block))
            continue;
        if (values)
            multiply_values(rounded, vectors, job, w);
        else
            multiply_keys(rounded, vectors, job, w);
    }
}

/* The rest of the scores' formula, for the tiles that need it. Returns the largest. */
static vf cap_and_mask(const moe_many_job *job, tile_work *w, int64_t v) {
    const float softcap = job->shape->softcap;
    vf largest = vf_set(-INFINITY);
    for (int64_t j = w->first; j < w->end; j++) {
        vf score = w->scores[j][v];
        if (softcap != 0)
            score = capped(score, softcap);
        if (job->bias)
            score += vf_load(job->bias + j * BLOCK_ROWS + v * LANES);
        if (job->row_sets) {
            const vu sets = (vu)vi_load(job->row_sets + j / 32 * BLOCK_ROWS + v * LANES);
            score = vf_select((sets & 1U << j % 32) != 0, score, vf_set(-INFINITY));
        }
        largest = vf_max(w->scores[j][v] = score, largest);
    }
    return largest;
}

/* Turns one vector of rows' products into scores, and returns their largest. */
MOE_INLINE vf finish_scores(bool rounded, const moe_many_job *job, tile_work *w, int64_t v) {
    vf factor = vf_set(job->shape->scale), largest[2] = {vf_set(-INFINITY), vf_set(-INFINITY)};
    if (rounded)
        factor *= ((vf *)job->block->norms)[v] * (1 / NORM_STEPS / NORM_STEPS);
    const float *norms = job->tile->key_norms;
    for (int64_t j = w->first, end = w->end; j < end; j += 2) {
        UNROLL
        for (int i = 0; i < 2; i++) {
            vf *score = &w->scores[j + i][v];
            *score = (rounded ? vf_from_int((vi)*score) * norms[j + i] : *score) * factor;
            largest[i] = vf_max(*score, largest[i]);
        }
    }
    return job->shape->softcap != 0 || job->bias || job->row_sets ? cap_and_mask(job, w, v)
                                                                  : vf_max(largest[0], largest[1]);
}

static vf raise_top(const moe_many_job *job, int64_t v, vf largest) {
    moe_query_block *block = job->block;
    vf *top = (vf *)block->tops + v;
    const vi rises = largest - *top > MOST_LAG;
    if (vi_sign_bits(rises)) {
        const vf next = vf_select(rises, largest, *top), keep = weight_of(*top - next, false);
        *top = next;
        ((vf *)block->totals)[v] *= keep;
        ((vf *)block->lost)[v] *= keep;
        for (int64_t i = 0, size = moe_sum_length(job->shape); i < size; i++)
            ((lanes *)block->values)[i][v] *= keep;
    }
    return *top;
}

MOE_INLINE void soften(bool rounded, const moe_many_job *job, tile_work *w, int64_t v, vf top) {
    const float *peaks = job->tile->value_peaks;
    const int64_t first = w->first, end = w->end;
    vf total = {0}, most = vf_set(0x1p-110F), sum = most;
    for (int64_t j = first; j < end; j++) {
        vf weight = weight_of(w->scores[j][v] - top, rounded);
        total += weight;
        if (rounded) {
            sum += weight *= peaks[j];
            most = vf_max(weight, most);
        }
        w->scores[j][v] = weight;
    }
    add_compensated((vf *)job->block->totals + v, (vf *)job->block->lost + v, total);
    if (!rounded)
        return;
    const vf step = vf_max(most * (1 / WEIGHT_STEPS), sum * (1 / TOTAL_STEPS)), factor = 1 / step;
    w->step[v] = step * (1 / PEAK_STEPS);
    for (int64_t j = first; j < end; j += 2)
        w->pairs[j / 2][v] = pair_of(w->scores[j][v], factor, w->scores[j + 1][v], factor);
}

static bool may_round_scores(const moe_many_job *job) {
    const float most = MOST_ROUNDED_SCORE / (job->block->most_norm * fabsf(job->shape->scale));
    moe_key_set fitting = 0;
    UNROLL
    for (int64_t j = 0; j < MOE_KEY_TILE; j += LANES)
        fitting |= (moe_key_set)vi_sign_bits(vf_load(job->tile->key_norms + j) < most) << j;
    return !(job->seen & ~fitting);
}

static void start(moe_query_block *block, int64_t length) {
    block->started = true;
    memset(block->values, 0, (size_t)length * sizeof(lanes));
    memset(block->lost, 0, sizeof block->lost);
    memset(block->totals, 0, sizeof block->totals);
    for (int64_t v = 0; v < QUERY_VECTORS; v++)
        ((vf *)block->tops)[v] = vf_set(-FLT_MAX);
}

static void attend(const moe_many_job *job) {
    tile_work w;
    w.first = (int64_t)__builtin_ctzll(job->seen) / MOST_ITEMS * MOST_ITEMS;
    w.end = moe_round_up(MOE_KEY_TILE - __builtin_clzll(job->seen), MOST_ITEMS);
    if (!job->block->started)
        start(job->block, moe_sum_length(job->shape));
    const bool rounds_scores = ROUNDS(job) && may_round_scores(job);
    if (rounds_scores)
        multiply_any(false, true, job, &w);
    else
        multiply_any(false, false, job, &w);
    for (int64_t v = 0; v < vectors_of(job->block); v++) {
        const vf top = raise_top(job, v,
                                 rounds_scores ? finish_scores(true, job, &w, v)
                                               : finish_scores(false, job, &w, v));
        if (ROUNDS(job))
            soften(true, job, &w, v, top);
        else
            soften(false, job, &w, v, top);
    }
    if (ROUNDS(job))
        multiply_any(true, true, job, &w);
    else
        multiply_any(true, false, job, &w);
}

static void end(const moe_many_job *job, moe_row_sums sums) {
    moe_query_block *block = job->block;
    const int64_t size = job->shape->value_size;
    for (int64_t r = 0; r < block->rows; r++) {
        moe_sum_of(sums, r)->top = block->started ? block->tops[r] : 0;
        moe_sum_of(sums, r)->total = block->started ? block->totals[r] : 0;
    }
    for (int64_t i = 0; block->started && i < size; i += LANES)
        for (int64_t r = 0; r < block->rows; r += 4) {
            vu words[4];
            load_columns((const uint8_t *)(block->values + i * BLOCK_ROWS + r), sizeof(lanes),
                         words);
            UNROLL
            for (int c = 0; c < 4; c++)
                if (r + c < block->rows)
                    vf_store(moe_sum_of(sums, r + c)->values + i, (vf)words[c]);
        }
    block->started = false;
}

void INSTALL(moe_kernels *kernels) {
    kernels->attention.many =
        (struct moe_block_kernels){BLOCK_ROWS, begin, encode_tile, attend, end};
}
