/* What every quantized format shares: int8 activations, and the register tile for many rows.
 *
 * A lane is a column. The integer sum of a group is exact, in any order; groups are then scaled and
 * added in ascending order by add_group. So a fused kernel and the tile give the same bits.
 *
 * The ISA sums a group in runs of dot_run inputs: from dot_start, one dot_step per quad (each
 * prepared once by dot_weights), and dot_end to get 32 bits. */
#ifndef MOE_KERNELS_SIMD_INT8_H
#define MOE_KERNELS_SIMD_INT8_H

#include "kernels/simd/vector.h"

/* 32 activations, each about scale * q, with q from -127 to 127. */
typedef struct int8_unit {
    int8_t q[MOE_UNIT];
    float scale;       /* in a block's first unit; NaN if the block has a NaN */
    float total;       /* scale * the sum of q, for formats with an offset */
    int32_t starts[2]; /* dot_start of the runs that begin at q[0] and q[16] */
} int8_unit;

#define UNIT_VECTORS (MOE_UNIT / LANES)

/* Activations that share a scale: a group, but at least a unit. */
MOE_INLINE int block_of(int8_format f) {
    return f.group > MOE_UNIT ? f.group : MOE_UNIT;
}

/* Adds 16 activations to sums[0] (the first two of each four) and sums[1] (the others). */
MOE_INLINE void add_halves(const int8_t *q, int32_t sums[2]) {
    const uint64_t even = 0x00ff00ff00ff00ff;
    uint64_t words[2], pairs = 0;
    memcpy(words, q, sizeof words);
    UNROLL
    for (int i = 0; i < 2; i++) {
        uint64_t biased = words[i] ^ 0x8080808080808080;
        pairs += (biased & even) + (biased >> 8 & even);
    }
    pairs += pairs >> 32;
    sums[0] += (int32_t)(pairs & 0xffff) - 8 * 128;
    sums[1] += (int32_t)(pairs >> 16 & 0xffff) - 8 * 128;
}

MOE_INLINE void sum_block(int8_format f, int8_unit *units, float scale) {
    const int block = block_of(f), length = dot_run(f);
    int32_t total = 0;
    UNROLL
    for (int run = 0; run < block; run += length) {
        int32_t sums[2] = {0, 0};
        UNROLL
        for (int i = run; i < run + length; i += 16)
            add_halves(units[i / MOE_UNIT].q + i % MOE_UNIT, sums);
        units[run / MOE_UNIT].starts[run % MOE_UNIT / 16] = dot_start(f, sums[0], sums[1]);
        total += sums[0] + sums[1];
    }
    units->scale = scale;
    if (f.has_offset)
        units->total = scale * (float)total;
}

/* Rounds a block so that its largest magnitude becomes `level`. */
MOE_INLINE void round_block(int8_format f, const uint8_t order[16], int8_unit *units,
                            const float *from, float largest, int32_t level) {
    /* A block too small for its inverse scale to be finite counts as zero. */
    float inverse = largest > 0x1p-120F ? (float)level / largest : 0;
    UNROLL
    for (int64_t u = 0; u < block_of(f) / MOE_UNIT; u++) {
        vi rounded[UNIT_VECTORS];
        UNROLL
        for (int64_t v = 0; v < UNIT_VECTORS; v++)
            rounded[v] = vi_round(vf_load(from + u * MOE_UNIT + v * LANES) * inverse);
        pack_unit(units[u].q, rounded, order);
    }
}

/* Whether a block has no magnitude between 0 and its largest. */
MOE_INLINE bool is_flat(int8_format f, const float *from, float largest) {
    vi between = {0};
    UNROLL
    for (int64_t i = 0; i < block_of(f); i += LANES) {
        vf magnitudes = (vf)vi_magnitude(vf_load(from + i));
        between |= (magnitudes > 0) & (magnitudes < largest);
    }
    return vi_largest(between & 1) == 0;
}

/* `order`, if not NULL, says which of each 16 activations goes where. */
MOE_INLINE void encode_int8(int8_format f, const uint8_t order[16], int8_unit *units,
                            const float *from, int64_t n) {
    const int64_t block = block_of(f);
    for (int64_t first = 0; first < n; first += block, units += block / MOE_UNIT) {
        /* As integers, a NaN is the largest of all. */
        vi magnitudes = {0};
        UNROLL
        for (int64_t i = 0; i < block; i += LANES)
            magnitudes = vi_max(magnitudes, vi_magnitude(vf_load(from + first + i)));
        float largest = moe_bits_float((uint32_t)vi_largest(magnitudes));
        int32_t level = 127;
        round_block(f, order, units, from + first, largest, level);
#ifdef HAS_DOT_LEVEL
        UNROLL
        for (int64_t u = 0; u < block / MOE_UNIT; u++)
            level = (int32_t)moe_min(level, dot_level(f, units[u].q));
        if (level < 127) {
            /* Any level holds a flat block, and a power of two keeps its scale exact too. */
            level = is_flat(f, from + first, largest) ? 32 : level;
            round_block(f, order, units, from + first, largest, level);
        }
#endif
        sum_block(f, units, largest * (1 / (float)level));
    }
}

/* As a float, because Zen's load unit does that alone, while the integer form takes an ALU too. */
MOE_INLINE vi broadcast_word(const void *from) {
    float word;
    memcpy(&word, from, sizeof word);
    return (vi)vf_set(word);
}

/* In these, `input` counts from the start of the block at x. */
MOE_INLINE vi run_start(int8_format f, const int8_unit *x, int input) {
    return f.zero ? broadcast_word(&x[input / MOE_UNIT].starts[input % MOE_UNIT / 16]) : (vi){0};
}

MOE_INLINE vi quad_at(const int8_unit *x, int input) {
    return broadcast_word(x[input / MOE_UNIT].q + input % MOE_UNIT);
}

MOE_INLINE vf add_group(int8_format f, vf sum, vi total, vf scale, vf offset, const int8_unit *x) {
    sum = vf_fma(vf_from_int(total), scale * x->scale, sum);
    return f.has_offset ? vf_fma(offset, vf_set(x->total), sum) : sum;
}

/* A fused kernel's sums for one vector of columns, fed with a group's quads as it decodes them. */
typedef struct group_sums {
    vi partial[FUSED_ROWS], total[FUSED_ROWS];
} group_sums;

MOE_INLINE void feed_quad(int8_format f, int rows, group_sums *sums, const int8_unit *const *x,
                          int input, vi quads) {
    vi weights = dot_weights(f, quads);
    UNROLL
    for (int r = 0; r < rows; r++) {
        if (input % dot_run(f) == 0)
            sums->partial[r] = run_start(f, x[r], input);
        sums->partial[r] = dot_step(f, sums->partial[r], weights, quad_at(x[r], input));
        if ((input + 4) % dot_run(f) == 0) {
            vi run = dot_end(f, sums->partial[r]);
            sums->total[r] = input % f.group < dot_run(f) ? run : sums->total[r] + run;
        }
    }
}

#define PANEL_INPUTS 256

/* Decoded weights. The quads have been through dot_weights. */
typedef struct int8_panel {
    vi quads[PANEL_INPUTS / 4][TILE_VECTORS];
    vf scales[PANEL_INPUTS / 16][TILE_VECTORS];
    vf offsets[PANEL_INPUTS / 32][TILE_VECTORS];
} int8_panel;

typedef vi tile_sums[TILE_ROWS][TILE_VECTORS];

MOE_INLINE void tile_run(int8_format f, int rows, tile_sums partial,
                         const vi (*quads)[TILE_VECTORS], const int8_unit *const *x, int run) {
    const int end = run + dot_run(f);
    UNROLL
    for (int r = 0; r < rows; r++) {
        UNROLL
        for (int v = 0; v < TILE_VECTORS; v++)
            partial[r][v] = run_start(f, x[r], run);
    }
    UNROLL
    for (int input = run; input < end; input += 4) {
        UNROLL
        for (int r = 0; r < rows; r++) {
            vi activations = quad_at(x[r], input);
            UNROLL
            for (int v = 0; v < TILE_VECTORS; v++)
                partial[r][v] = dot_step(f, partial[r][v], quads[input / 4][v], activations);
        }
    }
}

/* The group that starts `group` inputs into the block, which starts `first` into the panel. */
MOE_INLINE void tile_group(int8_format f, int rows, const int8_panel *panel, size_t first,
                           int group, const int8_unit *const *x, float *out, int64_t out_stride) {
    const int length = dot_run(f);
    const vi(*quads)[TILE_VECTORS] = panel->quads + first / 4;
    __asm__("" : "+r"(quads)); /* one base register, and not an address computed for each load */
    tile_sums total, partial;
    UNROLL
    for (int run = group; run < group + f.group; run += length) {
        tile_run(f, rows, partial, quads, x, run);
        UNROLL
        for (int r = 0; r < rows; r++) {
            UNROLL
            for (int v = 0; v < TILE_VECTORS; v++) {
                vi sum = dot_end(f, partial[r][v]);
                total[r][v] = run == group ? sum : total[r][v] + sum;
            }
        }
    }
    size_t index = (first + (size_t)group) / (size_t)f.group;
    UNROLL
    for (int r = 0; r < rows; r++) {
        UNROLL
        for (int v = 0; v < TILE_VECTORS; v++) {
            float *sum = out + r * out_stride + v * LANES;
            vf offset = f.has_offset ? panel->offsets[index][v] : (vf){0};
            vf_store(sum, add_group(f, vf_load(sum), total[r][v], panel->scales[index][v], offset,
                                    x[r]));
        }
    }
}

MOE_INLINE void tile(int8_format f, int rows, const int8_panel *panel, moe_range inputs,
                     const void *const *encoded, float *out, int64_t out_stride) {
    const int block = block_of(f);
    const int8_unit *x[TILE_ROWS];
    UNROLL
    for (int r = 0; r < rows; r++)
        x[r] = (const int8_unit *)encoded[r] + inputs.begin / MOE_UNIT;
    for (size_t first = 0; first < (size_t)(inputs.end - inputs.begin); first += (size_t)block) {
        UNROLL
        for (int group = 0; group < block; group += f.group)
            tile_group(f, rows, panel, first, group, x, out, out_stride);
        UNROLL
        for (int r = 0; r < rows; r++)
            x[r] += block / MOE_UNIT;
    }
}

/* Adds a panel, which holds those inputs of the job's columns from `column` on, to every row. */
MOE_INLINE void multiply_panel(int8_format f, const moe_matmul_job *job, const int8_panel *panel,
                               moe_range inputs, int64_t column) {
    for (int64_t row = 0; row < job->row_count;) {
        int64_t count = next_tile_rows(job->row_count - row, TILE_ROWS);
        UNROLL
        for (int rows = 1; rows <= TILE_ROWS; rows++)
            if (rows == count)
                tile(f, rows, panel, inputs, job->rows + row,
                     job->out + row * job->out_stride + column, job->out_stride);
        row += count;
    }
}

#endif
