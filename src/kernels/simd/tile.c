/* Runs int8 rows over a panel, a register tile at a time. */
#include "kernels/simd/panel.h"

/* It defines `prepare_panel`, which may rearrange a panel, and `tile`, which is told how many bytes
 * on the next tile's first row lies. */
#include TILE_HEADER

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

MOE_INLINE bool needs_tile(const moe_packing *p, moe_encoding encoding, int kind) {
    return p->encoding == encoding &&
           KIND_OF(p->has_minimum, joins_pairs((int8_format){.has_pairs = has_pairs(p)})) == kind;
}

#define OR_NEEDS(name, ...) || needs_tile(MOE_PACKING(name), encoding, kind)

/* There is a tile for each that some packing needs. */
MOE_INLINE void multiply_if(moe_encoding encoding, int kind, int8_format f,
                            const moe_matmul_job *job, int8_panel *panel,
                            const panel_place *place) {
    int8_format known = format_for(encoding, kind % 2, f.zero_shift);
    known.has_pairs = kind / 2;
    if ((false MOE_PACKINGS(OR_NEEDS)) && encoding == f.encoding &&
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

void ISA_NAME(install_tile)(moe_kernels *kernels) {
    kernels->multiply_panel = multiply_panel;
}
