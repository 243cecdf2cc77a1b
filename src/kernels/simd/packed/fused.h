/* Packed weights against a few rows: each quad is decoded in a register and multiplied at once.
 * The bands of a set take turns, a step of the activations at a time. Where a band is several
 * vectors, all share the broadcasts of those, and take them as operands from memory. */
#ifndef MOE_KERNELS_SIMD_PACKED_FUSED_H
#define MOE_KERNELS_SIMD_PACKED_FUSED_H

#include "kernels/simd/packed/decoder.h"

/* The activations of one row that share a step, each word in every lane. */
typedef struct spread_row {
    vi quads[64 / 4], starts[64 / SHORTEST_RUN];
    vf step, totals[2];
} spread_row;

MOE_INLINE void spread(int8_format f, const int8_unit *x, spread_row *row) {
    UNROLL
    for (int input = 0; input < step_inputs(f); input += 4) {
        row->quads[input / 4] = quad_at(x, input);
        if (!f.has_offset && input % dot_run(f) == 0)
            row->starts[input / SHORTEST_RUN] = run_start(f, x, input);
        if (f.has_offset && input % f.group == 0)
            row->totals[input / 16] = terms_at(x, input).total;
    }
    row->step = terms_at(x, 0).step;
}

MOE_INLINE void multiply_quad(int8_format f, int rows, group_sums *sums, const spread_row *x,
                              int input, vi quads) {
    vi weights = dot_weights(f, quads);
    UNROLL
    for (int r = 0; r < rows; r++) {
        vi start =
            !f.has_offset && input % dot_run(f) == 0 ? x[r].starts[input / SHORTEST_RUN] : (vi){0};
        feed_row(f, sums, r, input, weights, x[r].quads[input / 4], start);
    }
}

MOE_INLINE void multiply_band(packed_kind kind, int rows, packed_cursor at,
                              const spread_row **spread, band_state *state) {
    const int8_format f = format_of(kind.p);
    band_pairs pairs;
    start_pairs(kind, at, &pairs);
    UNROLL
    for (int v = 0; v < BAND_VECTORS; v++) {
        /* Or the compiler would load the activations into registers, and run out of those. */
        if (BAND_VECTORS > 1)
            __asm__ volatile("" : "+r"(*spread));
        const spread_row *x = *spread;
        at.vector = v;
        group_sums sums;
        vf results[FUSED_ROWS];
        UNROLL
        for (int input = 0; input < step_inputs(f); input += 8) {
            const int pair = (v * step_inputs(f) + input) / 8, group = input - input % f.group;
            advance_pairs(kind, at, &pairs, pair);
            multiply_quad(f, rows, &sums, x, input, pairs.values[pair][0]);
            multiply_quad(f, rows, &sums, x, input + 4, pairs.values[pair][1]);
            if ((input + 8) % f.group != 0)
                continue;
            group_terms terms = decode_terms(kind.p, at, group);
            UNROLL
            for (int r = 0; r < rows; r++) {
                results[r] = add_group(
                    f, group == 0 ? state->sums[v][r] : results[r], &sums, r, group, terms,
                    (row_terms){x[r].step, f.has_offset ? x[r].totals[group / 16] : (vf){0}});
                if (input + 8 == step_inputs(f))
                    state->sums[v][r] = results[r];
            }
        }
    }
}

/* The bytes of a band for one step, on average. */
MOE_INLINE int64_t pace_of(const moe_packing *p) {
    return moe_lines_of(p, MOE_CHUNK).end * MOE_BAND * step_inputs(format_of(p)) / MOE_CHUNK;
}

MOE_INLINE packed_cursor moved_by(packed_cursor at, int64_t bytes) {
    at.chunk += bytes;
    at.words += bytes;
    return at;
}

MOE_INLINE void spread_rows(packed_kind kind, int rows, const int8_unit **units, spread_row *x) {
    UNROLL
    for (int r = 0; r < rows; r++) {
        if (BAND_VECTORS == 1) /* so that they are loaded as they are needed, for each band anew */
            __asm__ volatile("" : "+r"(units[r]));
        spread(format_of(kind.p), units[r], &x[r]);
    }
}

/* One step of each. `at` and `ahead`, which is to be prefetched, are in the first. */
MOE_INLINE void multiply_step(packed_kind kind, int rows, band_set *bands, packed_cursor at,
                              const void *ahead, const int8_unit **units) {
    const int64_t apart = bands->bytes_apart;
    spread_row own[FUSED_ROWS];
    const spread_row *x = own;
    if (BAND_VECTORS > 1)
        spread_rows(kind, rows, units, own);
    band_indices indices[MOST_STREAMS];
    for (int64_t b = 0; has_wide_indices(kind.p) && b < bands->count; b++)
        write_indices(kind.p, moved_by(at, b * apart), &indices[b]);
    at.indices = indices;
    for (band_state *state = bands->states, *last = state + bands->count - 1;; state++) {
        /* The CPU itself fetches the odd line that a few bytes more would need. */
        UNROLL
        for (int64_t byte = 0; byte + 8 < pace_of(kind.p); byte += MOE_CACHE_LINE)
            moe_prefetch(ahead, byte);
        at.state = state;
        if (BAND_VECTORS == 1)
            spread_rows(kind, rows, units, own);
        multiply_band(kind, rows, at, &x, state);
        if (state == last)
            return;
        ahead = moe_hint_address(ahead, apart);
        at = moved_by(at, apart);
        at.indices++;
    }
}

MOE_INLINE void load_group_as(moe_dtype dtype, const moe_packing *p, band_set *bands, int64_t at) {
    const void *scales = bands->scales.data;
    const uint8_t *zeros = bands->zeros.data;
    const int64_t apart = bands->terms_apart, size = moe_element_size(dtype);
    for (band_state *state = bands->states, *end = state + bands->count; state < end;
         state++, at += apart) {
        moe_prefetch(scales, at * size + PREFETCH_BYTES / 2);
        if (p->has_minimum)
            moe_prefetch(zeros, at + PREFETCH_BYTES / 4);
        UNROLL
        for (int64_t v = 0; v < BAND_VECTORS; v++) {
            const vf scale = vf_load_as(dtype, scales, at + v * LANES);
            state->scale[v] = scale;
            if (p->has_minimum)
                state->offset[v] = -scale * vf_from_int(vi_load_u8(zeros + at + v * LANES));
        }
    }
}

/* Gives each band the terms of that group. */
MOE_INLINE void load_group(const moe_packing *p, band_set *bands, int64_t group) {
    UNROLL
    for (moe_dtype dtype = MOE_F32; dtype <= MOE_BF16; dtype++)
        if (dtype == bands->scales.dtype)
            load_group_as(dtype, p, bands, group * MOE_BAND);
}

MOE_INLINE void multiply_bands(packed_kind kind, int rows, const moe_matmul_job *job,
                               band_set *bands) {
    const int8_format f = format_of(kind.p);
    const int8_unit *units[FUSED_ROWS];
    UNROLL
    for (int r = 0; r < rows; r++)
        units[r] = job->rows[r];
    const void *ahead = moe_hint_address(bands->first, bands->lead);
    int64_t group = 0, left_in_group = 0;
    for (int64_t first = 0, k = job->matrix->k; first < k; first += MOE_CHUNK) {
        const int64_t inputs = moe_min(k - first, MOE_CHUNK);
        const uint8_t *chunk =
            bands->first + moe_lines_of(kind.p, MOE_CHUNK).end * MOE_BAND * (first / MOE_CHUNK);
        for (packed_cursor at = cursor_at(kind.p, chunk, inputs, bands->states);
             at.input < (size_t)inputs; step_cursor(kind.p, &at)) {
            if (kind.p->factor == MOE_FACTOR_TENSOR && (left_in_group -= MOE_UNIT) < 0) {
                load_group(kind.p, bands, group++);
                left_in_group += job->matrix->groups.inputs;
            }
            multiply_step(kind, rows, bands, at, ahead, units);
            UNROLL
            for (int r = 0; r < rows; r++)
                units[r] += step_inputs(f) / MOE_UNIT;
            ahead = moe_hint_address(ahead, pace_of(kind.p));
        }
    }
}

/* The `multiply` of packed_kernels. As a loop it would be too large for clang to unroll. */
MOE_INLINE void multiply_rows(packed_kind kind, const moe_matmul_job *job, band_set *bands) {
    _Static_assert(FUSED_ROWS == 4, "each number of rows needs a case");
    if (job->row_count == 1)
        multiply_bands(kind, 1, job, bands);
    else if (job->row_count == 2)
        multiply_bands(kind, 2, job, bands);
    else if (job->row_count == 3)
        multiply_bands(kind, 3, job, bands);
    else
        multiply_bands(kind, 4, job, bands);
}

#endif
