/* The kernels of a format whose rows are blocks, as in GGUF. Its file defines FORMAT, BLOCK_INPUTS
 * and BLOCK_BYTES, includes this, and then defines load_head and decode_block.
 *
 * load_columns turns LANES rows on their side, so that a lane is a column, as int8.h wants. The
 * decoder hands each group to emit_group, which either multiplies it at once or puts it in a
 * panel. */
#ifndef MOE_KERNELS_SIMD_BLOCKS_H
#define MOE_KERNELS_SIMD_BLOCKS_H

#include "kernels/simd/float_panel.h"
#include "kernels/simd/int8.h"

#define PANEL_BYTES ((int64_t)PANEL_INPUTS / BLOCK_INPUTS * BLOCK_BYTES)

/* One block of each of LANES columns. */
typedef struct blocks {
    const uint8_t *first;
    int64_t stride;
} blocks;

/* Where groups go. With rows, into their sums; with none, into one vector of a panel. */
typedef struct sink {
    vf sums[FUSED_ROWS];
    const int8_unit *x[FUSED_ROWS]; /* at the block */
    const void *upcoming;           /* the block's share of the bytes to prefetch */
    int8_panel *panel;
    size_t vector, first; /* `first` is the block's first input within the panel */
} sink;

/* What a block needs first: its scale, and any 16 of its bytes. The way from memory to these is
 * long, so they are loaded while the block before is multiplied. */
typedef struct block_head {
    vf scale;
    vu words[4];
} block_head;

MOE_INLINE void load_head(blocks from, block_head *head);

/* Emits the block's groups in order. */
MOE_INLINE void decode_block(blocks from, const block_head *head, int rows, sink *to);

/* Memory serves several long streams much faster than one. So the lanes of a fused kernel take
 * columns that lie far apart, and the CPU prefetches for them. It does that badly for large blocks,
 * which are not read in order; those, and panels, take neighbours and prefetch the next ones. */
MOE_INLINE bool reads_streams(int rows) {
    return rows > 0 && BLOCK_INPUTS == MOE_UNIT;
}

/* words[j] = bytes offset + 4j to offset + 4j + 3 of each column's block. */
MOE_INLINE void load_words(blocks from, int64_t offset, vu words[4]) {
    load_columns(from.first + offset, from.stride, words);
}

/* The group starts `half` (0 or 16) inputs into that unit of the block. */
MOE_INLINE void emit_group(int rows, sink *to, size_t unit, int half, const vu *quads, vf scale,
                           vf offset) {
    const int group = FORMAT.group;
    const int64_t unit_bytes = LANES * BLOCK_BYTES * MOE_UNIT / BLOCK_INPUTS;
    UNROLL
    for (int64_t i = 0; i < unit_bytes; i += MOE_CACHE_LINE)
        if (half == 0 && !reads_streams(rows))
            moe_prefetch(to->upcoming, (int64_t)unit * unit_bytes + i);
    if (rows == 0) {
        size_t input = to->first + unit * MOE_UNIT + (size_t)half;
        vi(*target)[TILE_VECTORS] = to->panel->quads + input / 4;
        UNROLL
        for (int i = 0; i < group / 4; i++)
            target[i][to->vector] = dot_weights(FORMAT, (vi)quads[i]);
        to->panel->scales[input / (size_t)group][to->vector] = scale;
        if (FORMAT.has_offset)
            to->panel->offsets[input / (size_t)group][to->vector] = offset;
        return;
    }
    const int8_unit *x[FUSED_ROWS];
    group_sums sums;
    UNROLL
    for (int r = 0; r < rows; r++)
        x[r] = to->x[r] + unit;
    UNROLL
    for (int i = 0; i < group / 4; i++)
        feed_quad(FORMAT, rows, &sums, x, half + 4 * i, (vi)quads[i]);
    UNROLL
    for (int r = 0; r < rows; r++)
        to->sums[r] = add_group(FORMAT, to->sums[r], sums.total[r], scale, offset, x[r]);
}

typedef struct scratch {
    int8_panel panel;
    float_panel floats;
    uint8_t edge[LANES][PANEL_BYTES];
} scratch;

/* Whether those LANES columns can be read where they lie, and not from a copy. */
MOE_INLINE bool in_place(const moe_matmul_job *job, int64_t column) {
    return column + LANES <= job->columns &&
           job->matrix->parts[MOE_PART_DATA].row_stride >= BLOCK_BYTES;
}

/* Hands over the head that `next` holds, and loads that of these blocks into it. Member by member,
 * or gcc would keep both in memory. */
MOE_INLINE void advance_head(blocks from, block_head *head, block_head *next) {
    head->scale = next->scale;
    UNROLL
    for (int i = 0; i < 4; i++)
        head->words[i] = next->words[i];
    load_head(from, next);
    next->scale = (vf)vi_in_order((vi)next->scale);
    UNROLL
    for (int i = 0; i < 4; i++)
        next->words[i] = (vu)vi_in_order((vi)next->words[i]);
}

/* Decodes those inputs of LANES columns, `span` apart, from `column` on: at least a block, and at
 * most a panel's worth if they are not in place. */
MOE_INLINE void decode_run(const moe_matmul_job *job, int64_t column, int64_t span,
                           moe_range inputs, int rows, sink *to) {
    const moe_plane *data = &job->matrix->parts[MOE_PART_DATA];
    int64_t skipped = inputs.begin / BLOCK_INPUTS * BLOCK_BYTES;
    int64_t count = (inputs.end - inputs.begin) / BLOCK_INPUTS;
    int64_t start = (job->first + column) * data->row_stride;
    int64_t ahead = rows > 0 ? LANES : PANEL_COLUMNS;
    blocks from;
    if (in_place(job, column)) {
        from = (blocks){(const uint8_t *)data->data + start + skipped, data->row_stride * span};
    } else {
        scratch *memory = job->scratch;
        memset(memory->edge, 0, sizeof memory->edge);
        for (int64_t c = 0; c < moe_min(job->columns - column, LANES); c++)
            memcpy(memory->edge[c], moe_plane_byte(data, job->first + column + c, skipped),
                   (size_t)(count * BLOCK_BYTES));
        from = (blocks){(const uint8_t *)memory->edge, PANEL_BYTES};
    }
    /* Rows follow each other, so this reads them in the order of memory. */
    to->upcoming = moe_hint_address(moe_hint_address(data->data, start + skipped * LANES),
                                    moe_saturating_mul(ahead, data->row_stride));
    const uint8_t *last = from.first + (count - 1) * BLOCK_BYTES;
    block_head head, next;
    load_head(from, &next);
    for (to->first = 0; to->first < (size_t)count * BLOCK_INPUTS; to->first += BLOCK_INPUTS) {
        blocks current = from;
        from.first += moe_min(last - from.first, BLOCK_BYTES);
        advance_head(from, &head, &next);
        decode_block(current, &head, rows, to);
        to->upcoming = moe_hint_address(to->upcoming, LANES * BLOCK_BYTES);
        UNROLL
        for (int r = 0; r < rows; r++)
            to->x[r] += BLOCK_INPUTS / MOE_UNIT;
    }
}

MOE_INLINE void run_fused(int rows, const moe_matmul_job *job) {
    int64_t k = job->matrix->k;
    /* Odd, so that the streams do not share a cache set. Columns left over are neighbours. */
    int64_t stream_length = 0;
    if (reads_streams(rows) && in_place(job, 0))
        stream_length = (job->columns / LANES - 1) | 1;
    for (int64_t v = 0; v * LANES < job->columns; v++) {
        int64_t column = v < stream_length ? v : v * LANES;
        int64_t span = v < stream_length ? stream_length : 1;
        sink to = {0};
        UNROLL
        for (int r = 0; r < rows; r++)
            to.x[r] = job->rows[r];
        int64_t length = in_place(job, column) ? k : PANEL_INPUTS;
        for (int64_t first = 0; first < k; first += length)
            decode_run(job, column, span, (moe_range){first, moe_min(first + length, k)}, rows,
                       &to);
        UNROLL
        for (int r = 0; r < rows; r++) {
            float sums[LANES], *out = job->out + r * job->out_stride + column;
            vf_store(sums, to.sums[r]);
            for (int64_t lane = 0; lane < LANES; lane++)
                out[lane * span] = sums[lane];
        }
    }
}

__attribute__((noinline)) static void decode_panel(const moe_matmul_job *job, int64_t column,
                                                   moe_range inputs) {
    sink to = {.panel = &((scratch *)job->scratch)->panel};
    for (; to.vector < TILE_VECTORS; to.vector++)
        decode_run(job, moe_min(column + (int64_t)to.vector * LANES, job->columns), 1, inputs, 0,
                   &to);
}

/* The unit that starts `first` inputs into the panel, as floats. */
MOE_INLINE void widen_unit(const int8_panel *panel, int64_t first, float_panel *to) {
    const int group = FORMAT.group;
    /* A byte of a panel is q plus this. */
    const vu8 added = (vu8)dot_weights(FORMAT, (vi){0});
    UNROLL
    for (int64_t quad = 0; quad < MOE_UNIT / 4; quad++) {
        int64_t index = first / group + quad * 4 / group;
        UNROLL
        for (int v = 0; v < TILE_VECTORS; v++) {
            vu bytes = (vu)((vu8)panel->quads[first / 4 + quad][v] - added);
            UNROLL
            for (int i = 0; i < 4; i++) {
                vf q = vf_from_int((vi)(bytes >> 8 * i & 255) - FORMAT.zero);
                vf scale = panel->scales[index][v];
                to->weights[4 * quad + i][v] =
                    FORMAT.has_offset ? vf_fma(q, scale, panel->offsets[index][v]) : q * scale;
            }
        }
    }
}

MOE_INLINE void run_panels(moe_precision precision, const moe_matmul_job *job) {
    scratch *memory = job->scratch;
    int64_t k = job->matrix->k;
    moe_clear_results(job);
    for (int64_t column = 0; column < job->columns; column += PANEL_COLUMNS)
        for (int64_t first = 0; first < k; first += PANEL_INPUTS) {
            moe_range inputs = {first, moe_min(first + PANEL_INPUTS, k)};
            decode_panel(job, column, inputs);
            if (precision == MOE_PRECISION_FAST) {
                multiply_panel(FORMAT, job, &memory->panel, inputs, column);
                continue;
            }
            for (int64_t input = first; input < inputs.end; input += MOE_UNIT) {
                widen_unit(&memory->panel, input - first, &memory->floats);
                ISA_NAME(multiply_floats)(job, &memory->floats, input, column);
            }
        }
}

__attribute__((noinline)) static void run_tiled(const moe_matmul_job *job) {
    run_panels(MOE_PRECISION_FAST, job);
}

static void run_exact(const moe_matmul_job *job) {
    run_panels(MOE_PRECISION_EXACT, job);
}

static void run(const moe_matmul_job *job) {
    UNROLL
    for (int rows = 1; rows <= FUSED_ROWS; rows++)
        if (rows == job->row_count)
            run_fused(rows, job);
    if (job->row_count > FUSED_ROWS)
        run_tiled(job);
}

static void encode(void *to, const float *from, int64_t n) {
    encode_int8(FORMAT, NULL, to, from, n);
}

static inline void install_blocks(moe_kernels *kernels, moe_layout layout) {
    kernels->matmul[MOE_PRECISION_FAST][layout] = (moe_matmul){encode, sizeof(int8_unit), run};
    kernels->matmul[MOE_PRECISION_EXACT][layout] = moe_f32_matmul(kernels, run_exact);
}

/* For the decoders */

#define LOW_NIBBLES 0x0f0f0f0f

/* The f16 in the low half of each lane. */
MOE_INLINE vf low_f16(vu words) {
    uint16_t halves[LANES];
    vi_store_u16(halves, (vi)(words & 0xffff));
    return vf_load_f16(halves);
}

/* Sixteen bytes that hold inputs 0 to 15 in their low nibbles, and 16 to 31 in their high. */
MOE_INLINE void split_nibbles(const vu words[4], vu quads[8]) {
    UNROLL
    for (int i = 0; i < 4; i++) {
        quads[i] = words[i] & LOW_NIBBLES;
        quads[i + 4] = words[i] >> 4 & LOW_NIBBLES;
    }
}

/* The first two bytes of each column's block. */
MOE_INLINE void load_first_halves(blocks from, uint16_t halves[LANES]) {
#ifdef HAS_GATHER_HALVES
    gather_halves(from.first, from.stride, halves);
#else
    vu words[4];
    load_words(from, 0, words);
    vi_store_u16(halves, (vi)(words[0] & 0xffff));
#endif
}

MOE_INLINE vf first_f16(blocks from) {
    uint16_t halves[LANES];
    load_first_halves(from, halves);
    return vf_load_f16(halves);
}

#endif
