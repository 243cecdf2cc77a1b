/* f32 rows over a panel, for MOE_PRECISION_EXACT. Few rows meet the weights as they are widened,
 * and more share a float_panel. The sums are those of multiply_floats either way. */
#include "kernels/simd/tile/float_tile.h"
#include "kernels/simd/tile/panel.h"

#define FEW_ROWS 3

typedef vf exact_sums[FEW_ROWS][PANEL_VECTORS];

/* Byte i of a panel's quads as q - zero. A panel's bytes are q plus `added`. */
MOE_INLINE vf widen_byte(int8_format f, int rows, vi quads, int i) {
    const uint8_t added = ((vu8)panel_weights(f, (vi){0}))[0];
    const int zero = f.zero << f.zero_shift;
    if (f.has_offset || rows == 0) /* fewer shifts, which are scarce, but more steps */
        return vf_from_int((vi)((vu)((vu8)quads - added) >> 8 * i & 255) - zero);
    return vf_from_int((vi)((vu)((vu8)quads - (uint8_t)(zero + added)) << (24 - 8 * i)) >> 24);
}

/* The unit that starts `first` inputs into the panel, from that vector on. With rows, adds their
 * products to `sums`; with none, fills `floats`. */
MOE_INLINE void widen_unit(int8_format f, int rows, const int8_panel *panel, int64_t first,
                           int64_t vector, const float *const *x, exact_sums sums,
                           float_panel *restrict floats) {
    /* NOLINTNEXTLINE(bugprone-branch-clone): they are equal on some ISAs */
    const int vectors = rows ? PANEL_VECTORS : FLOAT_VECTORS;
    const panel_unit *unit = &panel->units[first / MOE_UNIT];
    for (size_t half = 0; half < MOE_UNIT; half += 16) {
        size_t group = ((size_t)first + half) & -(size_t)f.group;
        const panel_unit *owner = &panel->units[group / MOE_UNIT];
        for (size_t quad = half / 4; quad < half / 4 + 4; quad++) {
            UNROLL
            for (int j = 0; j < 4 * vectors; j++) {
                const int v = j / 4, i = j % 4;
                group_terms terms = panel_terms(f, owner, (int)(group % MOE_UNIT), vector + v);
                vf q = widen_byte(f, rows, unit->quads[quad][vector + v], i);
                vf weights = f.has_offset ? vf_fma(q, terms.scale, terms.offset) : q * terms.scale;
                UNROLL
                for (int r = 0; r < rows; r++)
                    sums[r][v] = vf_fma(weights, vf_set(x[r][4 * quad + (size_t)i]), sums[r][v]);
                if (rows == 0)
                    floats->weights[4 * quad + (size_t)i][v] = weights;
            }
        }
    }
}

MOE_INLINE void multiply_few(int8_format f, int rows, const moe_matmul_job *job,
                             const int8_panel *panel, int64_t first, const panel_place *place) {
    exact_sums sums = {{{0}}};
    const float *x[FEW_ROWS];
    UNROLL
    for (int r = 0; r < rows; r++)
        x[r] = (const float *)job->rows[r] + place->inputs.begin + first;
    widen_unit(f, rows, panel, first, 0, x, sums, NULL);
    UNROLL
    for (int i = 0; i < rows * PANEL_VECTORS; i++) {
        const int r = i / PANEL_VECTORS, v = i % PANEL_VECTORS;
        float *sum = job->out + r * job->out_stride + place->column + v * LANES;
        vf_store(sum, vf_load(sum) + sums[r][v]);
    }
}

MOE_INLINE void multiply_unit(int8_format f, const moe_matmul_job *job, const int8_panel *panel,
                              int64_t first, const panel_place *place) {
    const int64_t count = job->row_count;
    UNROLL
    for (int rows = 1; rows <= FEW_ROWS; rows++)
        if (rows == count)
            multiply_few(f, rows, job, panel, first, place);
    for (int64_t v = 0; count > FEW_ROWS && v < PANEL_VECTORS; v += FLOAT_VECTORS) {
        float_panel floats;
        widen_unit(f, 0, panel, first, v, NULL, NULL, &floats);
        ISA_NAME(multiply_floats)
        (job, &floats, place->inputs.begin + first, place->column + v * LANES);
    }
}

/* Gives each group of a joined pair a scale of its own. */
static void separate_pairs(int8_panel *panel) {
    for (panel_unit *unit = panel->units; unit < panel->units + MOE_CHUNK / MOE_UNIT; unit++) {
        UNROLL
        for (int i = 0; i < 2 * PANEL_VECTORS; i++) {
            const int half = i / PANEL_VECTORS, v = i % PANEL_VECTORS;
            unit->scales[half][v] =
                unit->scales[1][v] * vf_from_int(unit->multipliers[half][v] >> 16);
        }
    }
}

void ISA_NAME(multiply_panel_exactly)(int8_format f, const moe_matmul_job *job, int8_panel *panel,
                                      const panel_place *place) {
    int64_t count = place->inputs.end - place->inputs.begin, prefetched = 0;
    int64_t share = place->upcoming_bytes * MOE_UNIT / count, due = 0;
    if (joins_pairs(f))
        separate_pairs(panel);
    for (int64_t first = 0; first < count; first += MOE_UNIT) {
        for (due += share; prefetched < due; prefetched += MOE_CACHE_LINE)
            moe_prefetch(place->upcoming, prefetched);
        if (f.has_offset)
            multiply_unit(format_for(f.encoding, true, 0), job, panel, first, place);
        else
            multiply_unit(format_for(f.encoding, false, f.zero_shift), job, panel, first, place);
    }
}
