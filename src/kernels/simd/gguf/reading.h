/* Reading the blocks of several columns at once. Words are turned on their side, so that a lane is
 * a column, as int8.h wants. Codes that are decoded byte by byte may instead stay upright, with a
 * column in each 16 bytes, and then only their products are turned. */
#ifndef MOE_KERNELS_SIMD_GGUF_READING_H
#define MOE_KERNELS_SIMD_GGUF_READING_H

#include "kernels/simd/vector/vector.h"

/* One block of each of LANES columns. */
typedef struct column_blocks {
    const uint8_t *first;
    int64_t apart[9]; /* from the first to each of the next */
    bool upright;
} column_blocks;

/* Hides where a number came from. Addresses are then a base, an index and a constant, and the
 * compiler keeps no others, for which it has no registers. */
#define OPAQUE(variable) __asm__("" : "+r"(variable))

MOE_INLINE column_blocks blocks_at(const uint8_t *first, int64_t stride, bool upright) {
    column_blocks blocks = {.first = first, .upright = upright};
    UNROLL
    for (int i = 1; i < 9; i++) {
        blocks.apart[i] = i * stride;
        OPAQUE(blocks.apart[i]);
    }
    return blocks;
}

MOE_INLINE void find_rows(column_blocks from, int64_t offset, const uint8_t *rows[LANES]) {
    const uint8_t *base = from.first + offset;
    UNROLL
    for (int i = 0; i < LANES; i++) {
        base += i == 8 ? from.apart[8] : 0;
        if (i % 8 == 0)
            OPAQUE(base);
        rows[i] = base + from.apart[i % 8];
    }
}

/* 16 bytes of each column's block, from that one on. */
MOE_INLINE void load_codes(column_blocks from, int64_t offset, vu words[4]) {
    const uint8_t *rows[LANES];
    find_rows(from, offset, rows);
    UNROLL
    for (int i = 0; i < 4; i++)
        words[i] = vu_load_parts(rows + i);
    if (!from.upright)
        turn_parts(words);
}

/* The same, always turned: words[j] = bytes offset + 4j to offset + 4j + 3. */
MOE_INLINE void load_words(column_blocks from, int64_t offset, vu words[4]) {
    from.upright = false;
    load_codes(from, offset, words);
}

MOE_INLINE void load_halves(column_blocks from, uint16_t halves[LANES]) {
    const uint8_t *rows[LANES];
    find_rows(from, 0, rows);
    gather_halves(rows, halves);
}

/* load_words for a multiple of 16 bytes. */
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

/* That field of so many bits, of those that fill the words. */
MOE_INLINE vi field_at(const vu *words, int bits, int field) {
    return (vi)FIELD_OF(words[field * bits / 32], 32 / bits, field % (32 / bits));
}

/* Those bits of each byte, alone, moved so that the lowest is bit `to`. The mask comes first, and
 * is hidden, so that the words can be an operand in memory. */
MOE_INLINE vu bits_from(vu words, int first, int count, int to) {
    vu mask = (vu)vi_set((int32_t)(((1U << count) - 1) * 0x01010101 << first));
#ifndef MOE_EMULATED
    __asm__("" : "+" VECTOR_REGISTER(mask));
#endif
    return shift_bits(words & mask, first, to);
}

/* A word with a bit for each of 32 inputs in order, as MOE_BITS_BY_QUAD has them. */
MOE_INLINE vu bits_by_quad(vu bits) {
    MOE_BITS_BY_QUAD(bits);
    return bits;
}

MOE_INLINE vf first_f16(column_blocks from) {
    uint16_t halves[LANES];
    load_halves(from, halves);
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
