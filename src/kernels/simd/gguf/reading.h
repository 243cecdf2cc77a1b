/* Reading the blocks of several columns at once. load_columns turns LANES rows on their side, so
 * that a lane is a column, as int8.h wants. */
#ifndef MOE_KERNELS_SIMD_GGUF_READING_H
#define MOE_KERNELS_SIMD_GGUF_READING_H

#include "kernels/simd/vector/vector.h"

/* One block of each of LANES columns. */
typedef struct column_blocks {
    const uint8_t *first;
    int64_t stride;
} column_blocks;

/* words[j] = bytes offset + 4j to offset + 4j + 3 of each column's block. */
MOE_INLINE void load_words(column_blocks from, int64_t offset, vu words[4]) {
    load_columns(from.first + offset, from.stride, words);
}

/* The same for a multiple of 16 bytes. */
MOE_INLINE void load_many_words(column_blocks from, int64_t offset, int64_t bytes, vu *words) {
    for (int64_t done = 0; done < bytes; done += 16)
        load_words(from, offset + done, words + done / 4);
}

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

MOE_INLINE void look_up_nibbles(const uint8_t table[16], const vu words[4], vu quads[8]) {
    split_nibbles(words, quads);
    UNROLL
    for (int i = 0; i < 8; i++)
        quads[i] = vu8_look_up(table, quads[i]);
}

/* The next bits of each byte, from the lowest up. */
MOE_INLINE vu take_bits(vu *words, int bits) {
    vu taken = *words & ((1U << bits) - 1) * 0x01010101;
    *words >>= bits;
    return taken;
}

/* The same for a whole word. */
MOE_INLINE vi take_field(vu *words, int bits) {
    vi taken = (vi)(*words & ((1U << bits) - 1));
    *words >>= bits;
    return taken;
}

/* A word with a bit for each of 32 inputs in order, as MOE_BITS_BY_QUAD has them. */
MOE_INLINE vu bits_by_quad(vu bits) {
    MOE_BITS_BY_QUAD(bits);
    return bits;
}

MOE_INLINE vf first_f16(column_blocks from) {
    uint16_t halves[LANES];
    gather_halves(from.first, from.stride, halves);
    return vf_load_f16(halves);
}

/* The six-bit multipliers in the first four words of a Q4_K or Q5_K block, four groups to a word.
 * The later four have their top two bits above those of the first. */
MOE_INLINE void k_multipliers(const vu words[4], vu scales[2], vu minima[2]) {
    scales[0] = words[1] & 0x3f3f3f3f;
    scales[1] = (words[3] & LOW_NIBBLES) | (words[1] >> 2 & 0x30303030);
    minima[0] = words[2] & 0x3f3f3f3f;
    minima[1] = (words[3] >> 4 & LOW_NIBBLES) | (words[2] >> 2 & 0x30303030);
}

#endif
