/* A place in a packed chunk, and the lines that belong to it. */
#ifndef MOE_KERNELS_SIMD_PACKED_CURSOR_H
#define MOE_KERNELS_SIMD_PACKED_CURSOR_H

#include "kernels/simd/packed/walk.h"

/* A whole band, at the inputs that share a step of the activations. */
typedef struct packed_cursor {
    const uint8_t *chunk;
    moe_chunk_lines lines;
    size_t input;         /* in the chunk */
    const uint8_t *words; /* of those inputs */
    const band_state *state;
    int64_t vector;                     /* of the band */
    const struct band_indices *indices; /* of a grid, if they are wider than a byte */
} packed_cursor;

/* At the start of a chunk of so many inputs. */
MOE_INLINE packed_cursor cursor_at(const moe_packing *p, const uint8_t *chunk, int64_t inputs,
                                   const band_state *state) {
    const moe_chunk_lines lines = moe_lines_of(p, p->block == MOE_CHUNK ? MOE_CHUNK : inputs);
    return (packed_cursor){chunk, lines, 0, chunk + lines.words * MOE_BAND, state, 0, NULL};
}

MOE_INLINE void step_cursor(const moe_packing *p, packed_cursor *at) {
    const int length = step_inputs(format_of(p));
    at->input += (size_t)length;
    at->words += moe_code_bytes(p, length) * MOE_BAND;
}

MOE_INLINE const uint8_t *line_at(packed_cursor at, int64_t start, size_t line, int64_t size) {
    return at.chunk + (start + (int64_t)line * size) * MOE_BAND + at.vector * LANES * size;
}

MOE_INLINE const uint8_t *word_at(packed_cursor at, int64_t word) {
    return at.words + (word * MOE_BAND + at.vector * LANES) * 4;
}

#endif
