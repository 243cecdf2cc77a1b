/* WINT2 against int8 activations: a fused kernel for few rows, and panels for many. */
#include "kernels/simd/wint2.h"
#include "kernels/simd/int8.h"

#define FORMAT ((int8_format){.group = GROUP, .zero = 32, .reach = 32})

#define PANEL_GROUPS 4
#define STRIP_PANELS (MOE_STRIP / PANEL_COLUMNS)

typedef struct scratch {
    wint2_columns columns;
    int8_panel panels[STRIP_PANELS];
} scratch;

_Static_assert(sizeof(scratch) <= MOE_MATMUL_SCRATCH_BYTES, "the kernel's scratch is too small");

/* What is known of all the job's codes. Each kind has a cheaper decoder than the one before. */
typedef enum code_kind {
    CODES_ANY,
    CODES_15_BITS, /* from 0 to 32767, as they are meant to be */
} code_kind;

#ifdef HAS_WINT2_WINDOWS

#define INPUT_ORDER NULL

static code_kind classify(const wint2_columns *columns, int64_t count) {
    (void)columns, (void)count;
    return CODES_ANY;
}

/* The two quads of two rows of bytes. */
MOE_INLINE void decode_pair(code_kind kind, const wint2_tile *tile, int row, int64_t lane, vf scale,
                            vf bias, vi quads[2]) {
    (void)kind;
    quads[0] = wint2_windows(vi_floor(unrounded_codes(tile, row, lane, scale, bias)));
    quads[1] = wint2_windows(vi_floor(unrounded_codes(tile, row + 1, lane, scale, bias)));
}

#else

/* Two rows' codes share a lane, so that one 16-bit shift moves a window of both. That leaves the
 * eight weights in this order, and the activations are stored to match. */
static const uint8_t input_order[16] = {3, 1, 7, 5, 2, 0, 6, 4, 11, 9, 15, 13, 10, 8, 14, 12};
#define INPUT_ORDER input_order

/* A code is monotonic in its byte, so bytes 0 and 255 bound the rest. */
static code_kind classify(const wint2_columns *columns, int64_t count) {
    vi outside = {0};
    for (int64_t i = 0; i < count; i += LANES) {
        vf first = vf_load(columns->code_bias + i);
        vf last = vf_fma(vf_set(255), vf_load(columns->code_scale + i), first);
        outside |= ~((first >= 0) & (first < 32768) & (last >= 0) & (last < 32768));
    }
    return vi_largest(outside & 1) ? CODES_ANY : CODES_15_BITS;
}

MOE_INLINE vu16 paired_codes(code_kind kind, const wint2_tile *tile, int row, int64_t lane,
                             vf scale, vf bias) {
    vf first = unrounded_codes(tile, row, lane, scale, bias);
    if (kind == CODES_ANY)
        return (vu16)vu_join((vu)vi_floor(first),
                             (vu)vi_floor(unrounded_codes(tile, row + 1, lane, scale, bias)) << 16);
    /* Scaling by a power of two changes no rounding, and saves the shift. */
    return (vu16)vu_join(
        (vu)vi_trunc(first),
        (vu)vi_trunc(unrounded_codes(tile, row + 1, lane, scale * 65536, bias * 65536)));
}

MOE_INLINE void decode_pair(code_kind kind, const wint2_tile *tile, int row, int64_t lane, vf scale,
                            vf bias, vi quads[2]) {
    vu16 codes = paired_codes(kind, tile, row, lane, scale, bias);
    quads[0] = (vi)(vu16_join(codes, codes << 2) & 0x3f3f);
    quads[1] = (vi)(vu16_join(codes >> 3, codes >> 1) & 0x3f3f);
}

#endif

static void encode(void *to, const float *from, int64_t n) {
    encode_int8(FORMAT, INPUT_ORDER, to, from, n);
}

MOE_INLINE void fused_tile(code_kind kind, int rows, const wint2_tile *tile,
                           const wint2_columns *columns, int64_t column, const int8_unit *const *x,
                           float *out, int64_t out_stride) {
    for (int64_t lane = 0; lane < MOE_STRIP; lane += LANES) {
        vf scale = vf_load(columns->code_scale + column + lane);
        vf bias = vf_load(columns->code_bias + column + lane);
        group_sums sums;
        UNROLL
        for (int row = 0; row < GROUP_ROWS; row += 2) {
            vi quads[2];
            decode_pair(kind, tile, row, lane, scale, bias, quads);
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
        vf scale = vf_load(memory->columns.code_scale + column + lane);
        vf bias = vf_load(memory->columns.code_bias + column + lane);
        UNROLL
        for (int row = 0; row < GROUP_ROWS; row += 2) {
            vi quads[2];
            decode_pair(kind, tile, row, lane, scale, bias, quads);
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
    if (classify(&memory->columns, job->columns) == CODES_15_BITS)
        run_kind(CODES_15_BITS, job, &walk);
    else
        run_kind(CODES_ANY, job, &walk);
}

void ISA_NAME(install_wint2)(moe_kernels *kernels) {
    kernels->matmul[MOE_PRECISION_FAST][MOE_LAYOUT_WINT2] =
        (moe_matmul){encode, sizeof(int8_unit), run};
}
