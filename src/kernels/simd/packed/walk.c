#include "kernels/simd/packed/walk.h"

#include "kernels/simd/tile/group_terms.h"

typedef struct scratch {
    band_set bands;
    int8_panel panel;
    /* A chunk of the last band, as if that were whole. No packing comes near this size. */
    uint8_t widened[2 * MOE_CHUNK * MOE_BAND];
} scratch;

_Static_assert(sizeof(scratch) <= MOE_MATMUL_SCRATCH_BYTES, "the kernel's scratch is too small");

/* `column` counts from the start of the matrix. Its next band's values are prefetched. */
MOE_INLINE void load_band(moe_dtype dtype, const void *plane, int64_t column, int64_t n, vf *to) {
    moe_prefetch(plane, (column + MOE_BAND) * moe_element_size(dtype) + MOE_CACHE_LINE - 1);
    UNROLL
    for (int64_t v = 0; v < BAND_VECTORS; v++) {
        int64_t first = column + v * LANES;
        to[v] = column + MOE_BAND <= n ? vf_load_as(dtype, plane, first)
                : first < n            ? vf_load_some(dtype, plane, first, n - first)
                                       : (vf){0};
    }
}

static void load_super_scale(const moe_matrix *matrix, int64_t column, band_state *state) {
    const moe_plane *plane = &matrix->parts[MOE_PART_SUPER_SCALE];
    UNROLL
    for (int64_t v = 0; v < BAND_VECTORS; v++)
        state->scale[v] = vf_set(1);
    UNROLL
    for (moe_dtype dtype = MOE_F32; dtype <= MOE_BF16; dtype++)
        if (dtype == plane->dtype)
            load_band(dtype, plane->data, column, matrix->n, state->scale);
}

MOE_INLINE vu16 in_both_halves(vu words, int half) {
    words = FIELD_OF(words, 2, half);
    return (vu16)(words | words << 16);
}

/* Puts lines in the place of the floats, if every column has one. */
static bool load_lines(const moe_matrix *matrix, int64_t column, int64_t apart, band_set *bands) {
    const int64_t n = matrix->n, count = bands->count * BAND_VECTORS;
    vf slopes[MOST_STREAMS * BAND_VECTORS], starts[MOST_STREAMS * BAND_VECTORS];
    vi lacking = {0};
    for (int64_t b = 0; b < bands->count; b++, column += apart) {
        load_band(MOE_F32, (const float *)matrix->parts[MOE_PART_CODE_SCALE].data + n, column, n,
                  slopes + b * BAND_VECTORS);
        load_band(MOE_F32, (const float *)matrix->parts[MOE_PART_CODE_ZP].data + n, column, n,
                  starts + b * BAND_VECTORS);
    }
    for (int64_t i = 0; i < count; i++)
        lacking |= (vu)starts[i] == MOE_NO_LINE;
    if (vi_sign_bits(lacking))
        return false;
    for (int64_t i = 0; i < count; i++) {
        band_state *state = &bands->states[i / BAND_VECTORS];
        const int64_t v = i % BAND_VECTORS;
        state->code_scale[v] = (vf)in_both_halves((vu)slopes[i], 0);
        state->whole[v] = in_both_halves((vu)slopes[i], 1);
        state->skipped[v] = in_both_halves((vu)starts[i], 0);
        state->code_bias[v] = (vf)in_both_halves((vu)starts[i], 1);
    }
    return true;
}

/* Sets the parameters of the bands, the first of which starts at that column of the job. */
static void load_parameters(const moe_matmul_job *job, int64_t column, int64_t apart,
                            band_set *bands) {
    const moe_matrix *matrix = job->matrix;
    const moe_packing *p = &moe_packings[matrix->packing];
    for (int64_t b = 0; (p->factor == MOE_FACTOR_COLUMN || p->times_column) && b < bands->count;
         b++)
        load_super_scale(matrix, job->first + column + b * apart, &bands->states[b]);
    if (p->kind != MOE_CODE_WINT2)
        return;
    code_survey survey = NEW_SURVEY;
    for (int64_t b = 0, first = job->first + column; b < bands->count; b++, first += apart) {
        band_state *state = &bands->states[b];
        load_band(MOE_F32, matrix->parts[MOE_PART_CODE_SCALE].data, first, matrix->n,
                  state->code_scale);
        load_band(MOE_F32, matrix->parts[MOE_PART_CODE_ZP].data, first, matrix->n,
                  state->code_bias);
        UNROLL
        for (int64_t v = 0; v < BAND_VECTORS; v++) {
            state->code_bias[v] += 0.5F;
            survey_codes(&survey, state->code_scale[v], state->code_bias[v]);
        }
    }
    bands->codes = kind_found(survey);
    if (bands->codes != CODES_IN_INTEGERS)
        bands->codes =
            load_lines(matrix, job->first + column, apart, bands) ? CODES_ON_LINES : CODES_ANY;
    for (int64_t b = 0; bands->codes == CODES_IN_INTEGERS && b < bands->count; b++) {
        UNROLL
        for (int64_t v = 0; v < BAND_VECTORS; v++)
            convert_to_grid((float *)&bands->states[b].code_scale[v],
                            (float *)&bands->states[b].code_bias[v]);
    }
}

/* Few rows */

/* At most FUSED_ROWS, whose `out` is at the first band. */
static void multiply_some(packed_kernels kernels, const moe_matmul_job *job, int64_t apart,
                          band_set *bands) {
    for (int64_t r = 0; r < job->row_count; r++)
        for (int64_t b = 0; b < bands->count; b++) {
            UNROLL
            for (int64_t v = 0; v < BAND_VECTORS; v++)
                bands->states[b].sums[v][r] = (vf){0};
        }
    kernels.multiply(job, bands);
    for (int64_t r = 0; r < job->row_count; r++) {
        float *out = job->out + r * job->out_stride;
        for (int64_t b = 0, count = bands->count; b < count; b++) {
            UNROLL
            for (int64_t v = 0; v < BAND_VECTORS; v++)
                vf_store(out + b * apart + v * LANES, bands->states[b].sums[v][r]);
        }
    }
}

/* Whole bands from that column of the job on, `apart` columns from each other. */
static void run_bands(packed_kernels kernels, const moe_matmul_job *job, int64_t column,
                      int64_t apart, band_set *bands) {
    load_parameters(job, column, apart, bands);
    if (moe_packings[job->matrix->packing].factor == MOE_FACTOR_TENSOR) {
        bands->scales = moe_scales_from(job->matrix, job->first + column);
        bands->zeros = moe_zeros_from(job->matrix, job->first + column);
        bands->terms_apart = apart * job->matrix->groups.count;
    }
    const int64_t passes = moe_ceil_div(job->row_count, FUSED_ROWS);
    for (int64_t pass = 0; pass < passes; pass++) {
        const moe_range rows = moe_split(job->row_count, passes, pass);
        moe_matmul_job some = *job;
        some.rows += rows.begin;
        some.row_count = rows.end - rows.begin;
        some.out += rows.begin * job->out_stride + column;
        multiply_some(kernels, &some, apart, bands);
    }
}

/* The job's first `count` bands, which are whole. */
static void run_streams(packed_kernels kernels, const moe_matmul_job *job, int64_t count) {
    const moe_plane *data = &job->matrix->parts[MOE_PART_DATA];
    band_set *bands = &((scratch *)job->scratch)->bands;
    /* Streams that are whole half pages apart would crowd two sets of a small cache. */
    int64_t band_bytes = data->row_stride * MOE_BAND;
    const bool crowded = VECTOR_BYTES < 64 && band_bytes % 2048 == 0;
    int64_t length = moe_ceil_div(count, crowded ? MOST_STREAMS / 2 : MOST_STREAMS);
    if (job->one_stream)
        length = count;
    else if (length * band_bytes % 2048 == 0)
        length |= 1;
    bands->lead = job->one_stream ? ONE_STREAM_PREFETCH_BYTES : PREFETCH_BYTES;
    bands->bytes_apart = length * MOE_BAND * data->row_stride;
    for (int64_t band = 0; band < length; band++) {
        bands->first = moe_plane_byte(data, job->first + band * MOE_BAND, 0);
        bands->count = moe_ceil_div(count - band, length);
        run_bands(kernels, job, band * MOE_BAND, length * MOE_BAND, bands);
    }
}

/* Panels */

/* Spreads the lines between two offsets, whose elements have that size. */
static void widen_lines(uint8_t *to, const uint8_t *from, int64_t width, moe_range offsets,
                        int64_t size) {
    for (int64_t at = offsets.begin; at < offsets.end; at += size)
        memcpy(to + at * MOE_BAND, from + at * width, (size_t)(size * width));
}

/* Those inputs of the band that starts at that column, or a copy that is as wide as any other. */
static const uint8_t *whole_chunk(const moe_matmul_job *job, int64_t column, moe_range inputs,
                                  int64_t skipped) {
    const moe_packing *p = &moe_packings[job->matrix->packing];
    int64_t width = moe_min(MOE_BAND, job->matrix->n - job->first - column);
    const uint8_t *chunk =
        moe_plane_byte(&job->matrix->parts[MOE_PART_DATA], job->first + column, skipped * width);
    if (width == MOE_BAND)
        return chunk;
    uint8_t *copy = ((scratch *)job->scratch)->widened;
    moe_chunk_lines lines = moe_lines_of(p, inputs.end - inputs.begin);
    memset(copy, 0, (size_t)(lines.end + 1) * MOE_BAND);
    widen_lines(copy, chunk, width, (moe_range){0, lines.multipliers[0]}, moe_factor_bytes(p));
    widen_lines(copy, chunk, width, (moe_range){lines.multipliers[0], lines.words}, 1);
    widen_lines(copy, chunk, width, (moe_range){lines.words, lines.end}, 4);
    return copy;
}

/* Past the job's last band, a panel has that one again. */
static void run_panel(packed_kernels kernels, moe_panel_multiplier *multiply,
                      const moe_matmul_job *job, int64_t column) {
    const moe_packing *p = &moe_packings[job->matrix->packing];
    const moe_plane *data = &job->matrix->parts[MOE_PART_DATA];
    const int8_format f = format_of(p);
    const int64_t k = job->matrix->k, chunk_bytes = moe_lines_of(p, MOE_CHUNK).end;
    const int64_t start = job->first + column;
    scratch *memory = job->scratch;
    band_set *bands = &memory->bands;
    bands->count = moe_ceil_div(moe_min(job->columns - column, PANEL_COLUMNS), MOE_BAND);
    load_parameters(job, column, MOE_BAND, bands);
    for (int64_t r = 0; r < job->row_count; r++) {
        UNROLL
        for (int64_t v = 0; v < PANEL_VECTORS; v++)
            vf_store(job->out + r * job->out_stride + column + v * LANES, (vf){0});
    }
    /* The next panel's bands are prefetched, in the order of memory. */
    panel_place place = {
        .column = column,
        .upcoming = moe_hint_address(data->data, (start + PANEL_COLUMNS) * data->row_stride),
        .upcoming_bytes = chunk_bytes * PANEL_COLUMNS};
    for (int64_t first = 0, skipped = 0; first < k; first += MOE_CHUNK, skipped += chunk_bytes) {
        place.inputs = moe_first_of(first, MOE_CHUNK, k);
        for (int64_t v = 0; v < PANEL_VECTORS; v += BAND_VECTORS) {
            int64_t b = moe_min(v / BAND_VECTORS, bands->count - 1);
            kernels.decode(whole_chunk(job, column + b * MOE_BAND, place.inputs, skipped),
                           place.inputs.end - first, &bands->states[b], bands->codes,
                           memory->panel.units, v);
        }
        if (p->factor == MOE_FACTOR_TENSOR)
            ISA_NAME(put_group_terms)(job->matrix, start, place.inputs, &memory->panel);
        multiply(f, job, &memory->panel, &place);
        place.upcoming = moe_hint_address(place.upcoming, place.upcoming_bytes);
    }
}

/* Where decoding is cheap, a few passes beat a panel, in which memory and arithmetic take turns. */
static int64_t most_fused_rows(const moe_packing *p) {
    const bool cheap = VECTOR_BYTES == 64 && p->kind <= MOE_CODE_TABLE;
    return cheap ? 3 * FUSED_ROWS : FUSED_ROWS;
}

void ISA_NAME(run_packed)(packed_kernels kernels, moe_precision precision,
                          const moe_matmul_job *job) {
    bool fast = precision == MOE_PRECISION_FAST;
    int64_t done = 0;
    if (fast && job->row_count <= most_fused_rows(&moe_packings[job->matrix->packing])) {
        int64_t whole = (job->matrix->n - job->first) / MOE_BAND;
        done = moe_min(moe_ceil_div(job->columns, MOE_BAND), whole) * MOE_BAND;
    }
    if (done > 0)
        run_streams(kernels, job, done / MOE_BAND);
    if (done >= job->columns)
        return;
    /* A panel may not reach past the strip, so it can take in some bands a second time. */
    for (int64_t column = done - done % PANEL_COLUMNS; column < job->columns;
         column += PANEL_COLUMNS)
        run_panel(kernels, fast ? job->multiply_panel : ISA_NAME(multiply_panel_exactly), job,
                  column);
}
