/* WINT2 against int8 activations: a fused kernel for few rows, and panels for many. */
#include "kernels/simd/wint2.h"
#include "kernels/simd/int8.h"

#define FORMAT ((int8_format){.group = GROUP, .zero = 32, .reach = 32})

#define PANEL_GROUPS 4

typedef struct scratch {
    wint2_columns columns;
    int8_panel panels[STRIP_PANELS];
} scratch;

_Static_assert(sizeof(scratch) <= MOE_MATMUL_SCRATCH_BYTES, "the kernel's scratch is too small");

/* What is known of all the job's codes. Each kind has a cheaper decoder than the one before. */
typedef enum code_kind {
    CODES_ANY,
    CODES_15_BITS, /* from 0 to 32767, as they are meant to be */
    /* Besides, 256 * code_scale and code_zp + 0.5 are whole numbers that fit in 16 bits, as
     * moe_quantize makes them. The FMA then rounds nothing, and integers can stand in for it. */
    CODES_ON_GRID,
} code_kind;

/* A code is monotonic in its byte, so bytes 0 and 255 bound the rest. */
static code_kind classify(const wint2_columns *columns, int64_t count) {
    vi within = vi_set(-1), whole = vi_set(-1);
    for (int64_t i = 0; i < count; i += LANES) {
        vf scale = vf_load(columns->code_scale + i), first = vf_load(columns->code_bias + i);
        vf last = vf_fma(vf_set(255), scale, first), steps = scale * 256;
        within &= (first >= 0) & (first < 32768) & (last >= 0) & (last < 32768);
        whole &= (steps >= 0) & (vf_from_int(vi_trunc(steps)) == steps) &
                 (vf_from_int(vi_trunc(first)) == first);
    }
    return vi_largest(within + 1)  ? CODES_ANY
           : vi_largest(whole + 1) ? CODES_15_BITS
                                   : CODES_ON_GRID;
}

/* Rewrites parameters on the grid as 16-bit integers, in both halves of their lanes. */
static void convert_to_grid(wint2_columns *columns, int64_t count) {
    for (int64_t i = 0; i < count; i += LANES) {
        vu steps = (vu)vi_trunc(vf_load(columns->code_scale + i) * 256);
        vu first = (vu)vi_trunc(vf_load(columns->code_bias + i));
        vf_store(columns->code_scale + i, (vf)(steps | steps << 16));
        vf_store(columns->code_bias + i, (vf)(first | first << 16));
    }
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
        values[0] = (vi)(vu16_mul_high((vu16)values[0], (vu16)d->scale) + (vu16)d->bias);
}

#ifdef HAS_WINT2_WINDOWS

#define INPUT_ORDER NULL

MOE_INLINE void float_stage(code_kind kind, decoder *d, int stage, vi values[2]) {
    (void)kind;
    UNROLL
    for (int i = 0; i < 2; i++) {
        if (stage == 1)
            values[i] = (vi)vf_fma(vf_from_int(values[i]), d->scale, d->bias);
        if (stage == 2)
            values[i] = vi_floor((vf)values[i]);
    }
}

MOE_INLINE void cut_windows(code_kind kind, const vi codes[2], vi quads[2]) {
    quads[0] = wint2_windows(codes[0], 0);
    quads[1] = kind == CODES_ON_GRID ? wint2_windows(codes[0], 16) : wint2_windows(codes[1], 0);
}

#else

/* Two rows' codes share a lane, so that one 16-bit shift moves a window of both. That leaves the
 * eight weights in this order, and the activations are stored to match. */
static const uint8_t input_order[16] = {3, 1, 7, 5, 2, 0, 6, 4, 11, 9, 15, 13, 10, 8, 14, 12};
#define INPUT_ORDER input_order

MOE_INLINE void float_stage(code_kind kind, decoder *d, int stage, vi values[2]) {
    if (stage == 1) {
        /* Scaling by a power of two changes no rounding, and saves a shift. */
        float lift = kind == CODES_15_BITS ? 65536 : 1;
        values[0] = (vi)vf_fma(vf_from_int(values[0]), d->scale, d->bias);
        values[1] = (vi)vf_fma(vf_from_int(values[1]), d->scale * lift, d->bias * lift);
    }
    if (stage == 2 && kind == CODES_15_BITS)
        values[0] = (vi)vu_join((vu)vi_trunc((vf)values[0]), (vu)vi_trunc((vf)values[1]));
    if (stage == 2 && kind == CODES_ANY)
        values[0] = (vi)vu_join((vu)vi_floor((vf)values[0]), (vu)vi_floor((vf)values[1]) << 16);
}

MOE_INLINE void cut_windows(code_kind kind, const vi codes[2], vi quads[2]) {
    (void)kind;
    vu16 both = (vu16)codes[0];
    quads[0] = (vi)(vu16_join(both, both << 2) & 0x3f3f);
    quads[1] = (vi)(vu16_join(both >> 3, both >> 1) & 0x3f3f);
}

#endif

/* Pair `step` gets its last stage, and the pairs after it an earlier one each. */
MOE_INLINE void advance(code_kind kind, decoder *d, int step) {
    UNROLL
    for (int stage = STAGES - 2; stage >= 0; stage--) {
        int pair = step + STAGES - 1 - stage;
        if (pair < 0 || pair >= PAIRS || (kind == CODES_ON_GRID && stage == 0))
            continue;
        const uint8_t *bytes = d->bytes + (int64_t)pair * 2 * MOE_STRIP;
        vi *values = d->values[pair];
        if (kind == CODES_ON_GRID) {
            grid_stage(d, stage, bytes, values);
        } else if (stage == 0) {
            values[0] = vi_load_u8(bytes);
            values[1] = vi_load_u8(bytes + MOE_STRIP);
        } else {
            float_stage(kind, d, stage, values);
        }
        values[0] = vi_in_order(values[0]);
        if (kind != CODES_ON_GRID && stage < 2)
            values[1] = vi_in_order(values[1]);
    }
}

MOE_INLINE void start_decoder(code_kind kind, decoder *d, const wint2_tile *tile,
                              const wint2_columns *columns, int64_t column, int64_t lane) {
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
    quads[0] = vi_in_order(quads[0]);
    quads[1] = vi_in_order(quads[1]);
    advance(kind, d, pair);
}

static void encode(void *to, const float *from, int64_t n) {
    encode_int8(FORMAT, INPUT_ORDER, to, from, n);
}

MOE_INLINE void fused_tile(code_kind kind, int rows, const wint2_tile *tile,
                           const wint2_columns *columns, int64_t column, const int8_unit *const *x,
                           float *out, int64_t out_stride) {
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
        vf step = tile_scale(tile, lane, columns->super_scale + column + lane);
        UNROLL
        for (int r = 0; r < rows; r++) {
            float *sum = out + r * out_stride + column + lane;
            vf_store(sum, add_group(FORMAT, vf_load(sum), sums.total[r], step, step, x[r]));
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
        int8_panel *panel = &memory->panels[v / TILE_VECTORS];
        int64_t lane = v * LANES;
        decoder d;
        start_decoder(kind, &d, tile, &memory->columns, column, lane);
        UNROLL
        for (int row = 0; row < GROUP_ROWS; row += 2) {
            vi quads[2];
            decode_pair(kind, &d, row / 2, quads);
            panel->quads[slot * GROUP_ROWS + row][v % TILE_VECTORS] = dot_weights(FORMAT, quads[0]);
            panel->quads[slot * GROUP_ROWS + row + 1][v % TILE_VECTORS] =
                dot_weights(FORMAT, quads[1]);
        }
        panel->scales[slot][v % TILE_VECTORS] =
            tile_scale(tile, lane, memory->columns.super_scale + column + lane);
    }
}

__attribute__((noinline)) static void multiply_strip(const moe_matmul_job *job, moe_range inputs,
                                                     int64_t column) {
    const scratch *memory = job->scratch;
    for (int64_t p = 0; p < STRIP_PANELS; p++)
        multiply_panel(FORMAT, job, &memory->panels[p], inputs, column + p * PANEL_COLUMNS);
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
    switch (classify(&memory->columns, job->columns)) {
    case CODES_ON_GRID:
        convert_to_grid(&memory->columns, job->columns);
        run_kind(CODES_ON_GRID, job, &walk);
        break;
    case CODES_15_BITS:
        run_kind(CODES_15_BITS, job, &walk);
        break;
    default:
        run_kind(CODES_ANY, job, &walk);
    }
}

void ISA_NAME(install_wint2)(moe_kernels *kernels) {
    kernels->matmul[MOE_PRECISION_FAST][MOE_LAYOUT_WINT2] =
        (moe_matmul){encode, sizeof(int8_unit), run};
}
