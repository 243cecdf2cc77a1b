/* Runs int8 rows over a panel, a register tile at a time. An ISA's tile.c defines TILE_ROWS,
 * includes this, defines the two functions below, and installs multiply_panel. */
#ifndef MOE_KERNELS_SIMD_TILE_LOOP_H
#define MOE_KERNELS_SIMD_TILE_LOOP_H

#include "kernels/simd/tile/panel.h"

/* May rearrange the panel. */
MOE_INLINE void prepare_panel(int8_format f, int8_panel *panel, int64_t inputs);

/* Adds the units' products with the rows to `out`. The next tile's first row lies `distance` bytes
 * after this one's. */
MOE_INLINE void tile(int8_format f, int rows, const panel_unit *units, const panel_unit *end,
                     const int8_unit **first, int64_t distance, float *out, int64_t out_stride);

MOE_INLINE void multiply(int8_format f, const moe_matmul_job *job, int8_panel *panel,
                         panel_place place) {
    const int64_t inputs = place.inputs.end - place.inputs.begin;
    prepare_panel(f, panel, inputs);
    const int64_t row_count = job->row_count, stride = job->out_stride;
    const void *const *encoded = job->rows;
    float *out = job->out + place.column;
    int32_t share = (int32_t)place.upcoming_bytes / (int32_t)moe_ceil_div(row_count, TILE_ROWS);
    const int64_t wrap = (const char *)encoded[0] - (const char *)encoded[row_count - 1] +
                         MOE_CHUNK / MOE_UNIT * (int64_t)sizeof(int8_unit);
    int64_t due = 0, prefetched = 0;
    for (int64_t row = 0, count; row < row_count; row += count, out += count * stride) {
        for (due += share; prefetched < due; prefetched += (int64_t)2 * MOE_CACHE_LINE) {
            moe_prefetch(place.upcoming, prefetched);
            moe_prefetch(place.upcoming, prefetched + MOE_CACHE_LINE);
        }
        count = TILE_ROWS == 1 ? 1 : next_tile_rows(row_count - row, TILE_ROWS);
        /* After the last row comes the first, with the next panel. */
        int64_t distance = row + 1 < row_count
                               ? (const char *)encoded[row + 1] - (const char *)encoded[row]
                               : wrap;
        UNROLL
        for (int rows = 1; rows <= TILE_ROWS; rows++) {
            const int8_unit *x[TILE_ROWS];
            if (rows != count)
                continue;
            UNROLL
            for (int r = 0; r < rows; r++)
                x[r] = (const int8_unit *)encoded[row + r] + place.inputs.begin / MOE_UNIT;
            tile(f, rows, panel->units, panel->units + inputs / MOE_UNIT, x, distance, out, stride);
        }
    }
}

/* What tells the tiles of one encoding apart. */
#define KIND_OF(has_offset, joins) ((has_offset) + 2 * (joins))

MOE_INLINE bool is_needed(moe_encoding encoding, int kind) {
    bool needed = false;
    UNROLL
    for (int id = 0; id < MOE_PACKING_COUNT; id++) {
        const moe_packing *p = &moe_packings[id];
        needed |= p->encoding == encoding &&
                  KIND_OF(p->has_minimum, DOT_JOINS_PAIRS && has_pairs(p)) == kind;
    }
    return needed;
}

/* There is a tile for each that some packing needs. */
MOE_INLINE void multiply_if(moe_encoding encoding, int kind, int8_format f,
                            const moe_matmul_job *job, int8_panel *panel,
                            const panel_place *place) {
    int8_format known = format_for(encoding, kind % 2, f.zero_shift);
    known.has_pairs = kind / 2;
    if (is_needed(encoding, kind) && encoding == f.encoding &&
        kind == KIND_OF(f.has_offset, joins_pairs(f)))
        multiply(known, job, panel, *place);
}

MOE_INLINE void multiply_as(moe_encoding encoding, int8_format f, const moe_matmul_job *job,
                            int8_panel *panel, const panel_place *place) {
    multiply_if(encoding, KIND_OF(false, false), f, job, panel, place);
    multiply_if(encoding, KIND_OF(true, false), f, job, panel, place);
    multiply_if(encoding, KIND_OF(false, true), f, job, panel, place);
    multiply_if(encoding, KIND_OF(true, true), f, job, panel, place);
}

#define MULTIPLY_AS(name, ...) multiply_as(MOE_ENCODING_##name, f, job, panel, place);

static void multiply_panel(int8_format f, const moe_matmul_job *job, int8_panel *panel,
                           const panel_place *place) {
    MOE_INT8_ENCODINGS(MULTIPLY_AS)
    multiply_as(MOE_ENCODING_INT8_FOR_WINT2, f, job, panel, place);
}

#endif
