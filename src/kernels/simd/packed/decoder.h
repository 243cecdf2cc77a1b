/* From the lines of a packed chunk to quads and their scales. Called with a constant packing, each
 * of these comes to a few instructions. */
#ifndef MOE_KERNELS_SIMD_PACKED_DECODER_H
#define MOE_KERNELS_SIMD_PACKED_DECODER_H

#include "kernels/simd/packed/grid.h"

/* A packing, and for WINT2 what is known of its codes. */
typedef struct packed_kind {
    const moe_packing *p;
    code_kind codes;
} packed_kind;

MOE_INLINE vf load_factor(const moe_packing *p, packed_cursor at, int term, size_t input) {
    if (p->factor == MOE_FACTOR_COLUMN)
        return at.state->scale[at.vector];
    size_t block = p->block == MOE_CHUNK ? 0 : input / (size_t)p->block;
    const uint8_t *line = line_at(at, at.lines.factors[term], block, moe_factor_bytes(p));
    if (p->factor == MOE_FACTOR_E4M3)
        return vf_half_e4m3((vu)vi_load_u8(line));
    return p->factor == MOE_FACTOR_F16 ? vf_load_f16(line) : vf_power_of_two((vu)vi_load_u8(line));
}

/* Of the group that starts so many inputs after the cursor. */
MOE_INLINE vi load_multiplier(const moe_packing *p, packed_cursor at, int term, int input) {
    const size_t group = (at.input + (size_t)input) / (size_t)moe_group_of(p);
    if (p->multiplier_bits == 8)
        return vi_load_i8(line_at(at, at.lines.multipliers[term], group, 1));
    if (has_pairs(p)) {
        vi pair = vi_load_u8(line_at(at, at.lines.multipliers[term], at.input / MOE_UNIT, 1));
        return input ? pair >> 4 : pair & 15;
    }
    vi pair = vi_load_u8(line_at(at, at.lines.multipliers[term], group / 2, 1));
    static const int32_t shifts[2][16] = {{0}, {4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4, 4}};
    return pair >> vi_load(shifts[group % 2]) & 15;
}

/* Of the group that starts so many inputs after the cursor. */
MOE_INLINE group_terms decode_terms(const moe_packing *p, packed_cursor at, int group) {
    if (p->factor == MOE_FACTOR_TENSOR)
        return (group_terms){.scale = at.state->scale[at.vector],
                             .offset = p->has_minimum ? at.state->offset[at.vector] : (vf){0}};
    const size_t input = at.input + (size_t)group;
    vf factor = load_factor(p, at, MOE_SCALE, input);
    if (p->times_column)
        factor *= at.state->scale[at.vector];
    vf offset = p->has_minimum ? -load_factor(p, at, MOE_MINIMUM, input) : (vf){0};
    if (p->multiplier_bits == 0)
        return (group_terms){.scale = factor, .offset = offset};
    if (p->kind == MOE_CODE_GRID) {
        const int first = moe_extras_of(p).multipliers + group / 16 * p->multiplier_bits;
        return grid_terms(p, factor, load_extras(p, at, first, p->multiplier_bits));
    }
    if (p->has_minimum)
        offset *= vf_from_int(load_multiplier(p, at, MOE_MINIMUM, group));
    return multiplied_terms(format_of(p), factor, load_multiplier(p, at, MOE_SCALE, group), offset);
}

MOE_INLINE vi decode_quad(const moe_packing *p, packed_cursor at, int quad) {
    const int quads = moe_period_quads(p->bits), words = moe_period_words(p->bits);
    vu codes = {0};
    UNROLL
    for (int word = 0; word < words; word++) {
        moe_quad_bits bits = moe_bits_of(p->bits, quad % quads, word);
        codes |=
            (vu)vi_load(word_at(at, quad / quads * words + word)) >> (bits.shift - bits.place) &
            bits.mask;
    }
    return (vi)(p->kind == MOE_CODE_TABLE ? vu8_look_up(p->table, codes) : codes);
}

/* The way from a WINT2 byte to its weights is a long chain, and a CPU cannot look far enough ahead
 * to overlap such chains. So it is cut into stages, and several pairs of quads are on it at once.
 */
MOE_INLINE int stages_of(packed_kind kind) {
    return kind.p->kind == MOE_CODE_WINT2 ? 3 : 1;
}

/* A pair is a word's even bytes, or its odd ones. Loading from one byte further back or on does the
 * work of a shift; a line always has something before it and after it. */
MOE_INLINE void wint2_stage(code_kind kind, packed_cursor at, int pair, int stage, vf scale,
                            vi values[2]) {
    const uint8_t *word = word_at(at, pair / 2) + pair % 2;
    const vf bias = at.state->code_bias[at.vector];
    if (stage == 0 && kind == CODES_IN_INTEGERS) {
        values[0] = integer_codes((vi)((vu16)vi_load(word - 1) & 0xff00), scale, bias);
    } else if (stage == 0 && kind == CODES_ON_LINES) {
        const vu16 t = ((vu16)vi_load(word) & 0xff) + at.state->skipped[at.vector];
        values[0] = (vi)(t * at.state->whole[at.vector] + (vu16)integer_codes((vi)t, scale, bias));
    } else if (stage == 0) {
        values[0] = (vi)vf_fma(vf_from_int(vi_load(word) & 0xff), scale, bias);
        values[1] = (vi)vf_fma(vf_from_int(vi_load(word) >> 16 & 0xff), scale, bias);
        COMPUTE_HERE(values[1]);
    } else if (stage == 1 && !are_integers(kind)) {
        round_codes(kind, values);
    } else if (stage == 1 || !are_integers(kind)) {
        cut_windows(kind, (vi[]){values[0], values[1]}, values);
        COMPUTE_HERE(values[1]);
    }
    COMPUTE_HERE(values[0]);
}

/* The pairs of quads at a cursor are taken in order, one vector of the band after the other. */
typedef struct band_pairs {
    vi values[BAND_VECTORS * 64 / 8][2];
    vf code_scale;
    grid_unit grid;
} band_pairs;

/* Takes each pair that is under way one stage further, which finishes pair `done`. That counts from
 * 1 - stages_of(kind). */
MOE_INLINE void advance_pairs(packed_kind kind, packed_cursor at, band_pairs *pairs, int done) {
    const int per_vector = step_inputs(format_of(kind.p)) / 8, stages = stages_of(kind);
    UNROLL
    for (int stage = 0; stage < stages; stage++) {
        const int pair = done + stages - 1 - stage;
        if (pair < 0 || pair >= BAND_VECTORS * per_vector)
            continue;
        at.vector = pair / per_vector;
        if (kind.p->kind == MOE_CODE_WINT2) {
            if (stage == 0 && pair % per_vector == 0)
                pairs->code_scale = at.state->code_scale[at.vector];
            /* The biases are to be operands in memory: there are no registers to keep them in. */
            if (stage == 0 && kind.codes != CODES_IN_INTEGERS && VECTOR_BYTES == 32)
                __asm__ volatile("" ::: "memory");
            wint2_stage(kind.codes, at, pair % per_vector, stage, pairs->code_scale,
                        pairs->values[pair]);
        } else if (kind.p->kind == MOE_CODE_GRID) {
            if (pair % per_vector == 0)
                pairs->grid = load_grid_unit(kind.p, at);
            grid_pair(kind.p, &pairs->grid, pair % per_vector, (vu *)pairs->values[pair]);
        } else {
            pairs->values[pair][0] = decode_quad(kind.p, at, pair % per_vector * 2);
            pairs->values[pair][1] = decode_quad(kind.p, at, pair % per_vector * 2 + 1);
        }
    }
}

MOE_INLINE void start_pairs(packed_kind kind, packed_cursor at, band_pairs *pairs) {
    UNROLL
    for (int done = 1 - stages_of(kind); done < 0; done++)
        advance_pairs(kind, at, pairs, done);
}

/* The `decode` of packed_kernels. */
MOE_INLINE void decode_band(packed_kind kind, const uint8_t *chunk, int64_t inputs,
                            const band_state *state, panel_unit *units, int64_t vector) {
    const int8_format f = format_of(kind.p);
    const int length = step_inputs(f);
    packed_cursor at = cursor_at(kind.p, chunk, inputs, state);
    band_indices indices[MOE_CHUNK / MOE_UNIT];
    for (packed_cursor ahead = at; has_wide_indices(kind.p) && ahead.input < MOE_CHUNK;
         step_cursor(kind.p, &ahead))
        write_indices(kind.p, ahead, &indices[ahead.input / MOE_UNIT]);
    for (; at.input < (size_t)inputs; step_cursor(kind.p, &at), units += length / MOE_UNIT) {
        band_pairs pairs;
        at.indices = &indices[at.input / MOE_UNIT];
        start_pairs(kind, at, &pairs);
        UNROLL
        for (int pair = 0; pair < BAND_VECTORS * length / 8; pair++) {
            const int v = pair * 8 / length, input = pair * 8 % length;
            advance_pairs(kind, at, &pairs, pair);
            put_quad(f, units, input, vector + v, pairs.values[pair][0]);
            put_quad(f, units, input + 4, vector + v, pairs.values[pair][1]);
            at.vector = v;
            if (input % f.group == 0 && kind.p->factor != MOE_FACTOR_TENSOR)
                put_terms(f, units, input, vector + v, decode_terms(kind.p, at, input));
        }
    }
}

#endif
