/* WINT2 in place against int8 activations: a fused kernel for few rows, and panels for many. */
#include "kernels/simd/tile/int8_encode.h"
#include "kernels/simd/tile/panel.h"
#include "kernels/simd/wint2/codes.h"
#include "kernels/simd/wint2/walk.h"

#define FORMAT format_of(MOE_PACKING(WINT2))

#define PANEL_GROUPS (MOE_CHUNK / GROUP)
#define STRIP_PANELS (MOE_STRIP / PANEL_COLUMNS)

typedef struct scratch {
    column_parameters columns;
    int8_panel panels[STRIP_PANELS];
} scratch;

_Static_assert(sizeof(scratch) <= MOE_MATMUL_SCRATCH_BYTES, "the kernel's scratch is too small");

/* Returns the kind of the job's codes, and leaves the parameters as that kind's decoder wants. */
static code_kind prepare_codes(column_parameters *columns, int64_t count) {
    code_survey survey = NEW_SURVEY;
    for (int64_t i = 0; i < count; i += LANES)
        survey_codes(&survey, vf_load(columns->code_scale + i), vf_load(columns->code_bias + i));
    code_kind kind = kind_found(survey);
    for (int64_t i = 0; kind == CODES_IN_INTEGERS && i < count; i += LANES)
        convert_to_grid(columns->code_scale + i, columns->code_bias + i);
    return kind;
}

#define PAIRS (GROUP_ROWS / 2)
#define STAGES 4

/* Decodes one vector of a tile's columns, two rows of bytes at a time. The way from a byte to its
 * weights is a long chain, and a CPU cannot look far enough ahead to overlap such chains, so each
 * step advances several pairs of rows by one stage. */
typedef struct decoder {
    const uint8_t *bytes;
    vf scale, bias;
    vi values[PAIRS][2];
} decoder;

MOE_INLINE void grid_stage(decoder *d, int stage, const uint8_t *bytes, vi values[2]) {
    if (stage == 1)
        values[0] = (vi)vu16_load_high_bytes(bytes, bytes + MOE_STRIP);
    if (stage == 2)
        values[0] = integer_codes(values[0], d->scale, d->bias);
}

MOE_INLINE void float_stage(code_kind kind, decoder *d, int stage, vi values[2]) {
    if (stage == 1) {
        float lift = wants_high_half(kind) ? HIGH_HALF : 1;
        values[0] = (vi)vf_fma(vf_from_int(values[0]), d->scale, d->bias);
        values[1] = (vi)vf_fma(vf_from_int(values[1]), d->scale * lift, d->bias * lift);
    }
    if (stage == 2)
        round_codes(kind, values);
}

/* Pair `step` gets its last stage, and the pairs after it an earlier one each. */
MOE_INLINE void advance(code_kind kind, decoder *d, int step) {
    UNROLL
    for (int stage = STAGES - 2; stage >= 0; stage--) {
        int pair = step + STAGES - 1 - stage;
        if (pair < 0 || pair >= PAIRS || (kind == CODES_IN_INTEGERS && stage == 0))
            continue;
        const uint8_t *bytes = d->bytes + (int64_t)pair * 2 * MOE_STRIP;
        vi *values = d->values[pair];
        if (kind == CODES_IN_INTEGERS) {
            grid_stage(d, stage, bytes, values);
        } else if (stage == 0) {
            values[0] = vi_load_u8(bytes);
            values[1] = vi_load_u8(bytes + MOE_STRIP);
        } else {
            float_stage(kind, d, stage, values);
        }
        COMPUTE_HERE(values[0]);
        if (kind != CODES_IN_INTEGERS && stage < 2)
            COMPUTE_HERE(values[1]);
    }
}

MOE_INLINE void start_decoder(code_kind kind, decoder *d, const wint2_tile *tile,
                              const column_parameters *columns, int64_t column, int64_t lane) {
    prefetch_share(tile, lane);
    d->bytes = (const uint8_t *)tile->bytes + lane;
    d->scale = vf_load(columns->code_scale + column + lane);
    d->bias = vf_load(columns->code_bias + column + lane);
    UNROLL
    for (int step = 1 - STAGES; step < 0; step++)
        advance(kind, d, step);
}

/* The quads of rows 2 * pair and 2 * pair + 1. Pairs are taken in order. */
MOE_INLINE void decode_pair(code_kind kind, decoder *d, int pair, vi quads[2]) {
    cut_windows(kind, d->values[pair], quads);
    COMPUTE_HERE(quads[0]);
    COMPUTE_HERE(quads[1]);
    advance(kind, d, pair);
}

static void encode(void *to, const float *from, int64_t n) {
    encode_int8(MOE_ENCODING_INT8_FOR_WINT2, INPUT_ORDER, to, from, n);
}

MOE_INLINE void fused_tile(code_kind kind, int rows, const wint2_tile *tile,
                           const column_parameters *columns, int64_t column,
                           const int8_unit *const *x, float *out, int64_t out_stride) {
    for (int64_t lane = 0; lane < MOE_STRIP; lane += LANES) {
        decoder d;
        start_decoder(kind, &d, tile, columns, column, lane);
        group_sums sums;
        UNROLL
        for (int row = 0; row < GROUP_ROWS; row += 2) {
            vi quads[2];
            decode_pair(kind, &d, row / 2, quads);
            feed_quad(FORMAT, rows, &sums, x, 4 * row, quads[0]);
            feed_quad(FORMAT, rows, &sums, x, 4 * row + 4, quads[1]);
        }
        group_terms terms = {.scale = tile_scale(tile, lane, columns->super_scale + column + lane)};
        UNROLL
        for (int r = 0; r < rows; r++) {
            float *sum = out + r * out_stride + column + lane;
            vf_store(sum, add_group(FORMAT, vf_load(sum), &sums, r, 0, terms, terms_at(x[r], 0)));
        }
    }
}

MOE_INLINE void run_fused(code_kind kind, int rows, const moe_matmul_job *job, wint2_walk *walk) {
    const scratch *memory = job->scratch;
    for (int64_t group = 0; group < walk->groups; group++) {
        const int8_unit *x[FUSED_ROWS];
        UNROLL
        for (int r = 0; r < rows; r++)
            x[r] = (const int8_unit *)job->rows[r] + group * (GROUP / MOE_UNIT);
        for (int64_t column = 0; column < walk->columns; column += MOE_STRIP) {
            wint2_tile tile;
            load_tile(walk, group, column, &tile);
            fused_tile(kind, rows, &tile, &memory->columns, column, x, job->out, job->out_stride);
        }
    }
}

/* Decodes a tile as group `slot` of the strip's panels. */
MOE_INLINE void decode_tile(code_kind kind, const wint2_tile *tile, int64_t column, int64_t slot,
                            scratch *memory) {
    for (int64_t v = 0; v < STRIP_VECTORS; v++) {
        panel_unit *units = &memory->panels[v / PANEL_VECTORS].units[slot * GROUP / MOE_UNIT];
        int64_t lane = v * LANES;
        decoder d;
        start_decoder(kind, &d, tile, &memory->columns, column, lane);
        UNROLL
        for (int row = 0; row < GROUP_ROWS; row += 2) {
            vi quads[2];
            decode_pair(kind, &d, row / 2, quads);
            put_quad(FORMAT, units, 4 * row, v % PANEL_VECTORS, quads[0]);
            put_quad(FORMAT, units, 4 * row + 4, v % PANEL_VECTORS, quads[1]);
        }
        vf scale = tile_scale(tile, lane, memory->columns.super_scale + column + lane);
        put_terms(FORMAT, units, 0, v % PANEL_VECTORS, (group_terms){.scale = scale});
    }
}

static void multiply_strip(const moe_matmul_job *job, moe_range inputs, int64_t column) {
    scratch *memory = job->scratch;
    for (int64_t p = 0; p < STRIP_PANELS; p++) {
        panel_place place = {.inputs = inputs, .column = column + p * PANEL_COLUMNS};
        job->multiply_panel(FORMAT, job, &memory->panels[p], &place);
    }
}

MOE_INLINE void run_tiled(code_kind kind, const moe_matmul_job *job, wint2_walk *walk) {
    for (int64_t top = 0; top < walk->groups; top += PANEL_GROUPS) {
        int64_t end = moe_min(top + PANEL_GROUPS, walk->groups);
        for (int64_t column = 0; column < walk->columns; column += MOE_STRIP) {
            for (int64_t group = top; group < end; group++) {
                wint2_tile tile;
                load_tile(walk, group, column, &tile);
                decode_tile(kind, &tile, column, group - top, job->scratch);
            }
            multiply_strip(job, (moe_range){top * GROUP, end * GROUP}, column);
        }
    }
}

MOE_INLINE void run_kind(code_kind kind, const moe_matmul_job *job, wint2_walk *walk) {
    UNROLL
    for (int rows = 1; rows <= FUSED_ROWS; rows++)
        if (rows == job->row_count)
            run_fused(kind, rows, job, walk);
    if (job->row_count > FUSED_ROWS)
        run_tiled(kind, job, walk);
}

static void run(const moe_matmul_job *job) {
    scratch *memory = job->scratch;
    wint2_walk walk =
        begin_walk(job, job->row_count > FUSED_ROWS ? PANEL_GROUPS : 1, &memory->columns);
    switch (prepare_codes(&memory->columns, job->columns)) {
    case CODES_IN_INTEGERS:
        run_kind(CODES_IN_INTEGERS, job, &walk);
        break;
    case CODES_15_BITS:
        run_kind(CODES_15_BITS, job, &walk);
        break;
    default:
        run_kind(CODES_ANY, job, &walk);
    }
}

void INSTALL(moe_kernels *kernels) {
    kernels->encoders[MOE_ENCODING_INT8_FOR_WINT2] = (moe_encoder){encode, sizeof(int8_unit)};
    kernels->matmul[MOE_PRECISION_FAST][MOE_LAYOUT_WINT2] =
        (moe_matmul){MOE_ENCODING_INT8_FOR_WINT2, run};
}
