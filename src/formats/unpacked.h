/* The pieces of quantized weights, in the order of their inputs. Every format is unpacked to these
 * and written from them, so they are the way from any format to floats, to a packing, and back. */
#ifndef MOE_FORMATS_UNPACKED_H
#define MOE_FORMATS_UNPACKED_H

#include "kernels/matmul.h"

/* One chunk of one column. Its moe_packing says which of these are used, and what they mean. */
typedef struct moe_unpacked {
    union {
        uint8_t codes[MOE_CHUNK];
        struct {                                               /* of a grid */
            uint8_t lows[MOE_CHUNK / 4], highs[MOE_CHUNK / 4]; /* of each point's index */
            /* A byte for each eight inputs, or a bit if they share it, or a bit for each unit. */
            uint8_t signs[MOE_CHUNK / 8];
        };
    };
    uint8_t factors[MOE_TERMS][MOE_CHUNK / 16]; /* an f16 is little-endian */
    uint8_t multipliers[MOE_TERMS][MOE_CHUNK / 16];
} moe_unpacked;

/* A layout is described once, by a function that goes either way. */
typedef enum moe_way {
    MOE_UNPACK,
    MOE_WRITE,
} moe_way;

/* The `bits` bits from `shift` up of each of `count` stored bytes are the bits from `place` up of
 * as many values. Whichever is written, its lowest bits must be mapped before its others.
 * `count` is at most 8, or a multiple of 16. */
MOE_INLINE void moe_map_bits(moe_way way, uint8_t *restrict stored, int shift, int bits,
                             uint8_t *restrict values, int place, int count) {
    const int from_bit = way == MOE_UNPACK ? shift : place,
              to_bit = way == MOE_UNPACK ? place : shift;
    const uint8_t *from = way == MOE_UNPACK ? stored : values;
    uint8_t *to = way == MOE_UNPACK ? values : stored;
    const uint64_t mask = (((uint64_t)1 << bits) - 1) * 0x0101010101010101;
    if (count <= 8) {
        uint64_t source = 0, target = 0;
        memcpy(&source, from, (size_t)count);
        memcpy(&target, to, to_bit > 0 ? (size_t)count : 0);
        target |= (source >> from_bit & mask) << to_bit;
        memcpy(to, &target, (size_t)count);
    }
    UNROLL
    for (int i = 0; i + 16 <= count; i += 16) { /* any 64-bit CPU has such vectors */
        uint64_t __attribute__((vector_size(16))) source, target = {0};
        memcpy(&source, from + i, sizeof source);
        memcpy(&target, to + i, to_bit > 0 ? sizeof target : 0);
        target |= (source >> from_bit & mask) << to_bit;
        memcpy(to + i, &target, sizeof target);
    }
}

MOE_INLINE void moe_map_bytes(moe_way way, void *stored, void *values, size_t count) {
    memcpy(way == MOE_WRITE ? stored : values, way == MOE_WRITE ? values : stored, count);
}

/* Bytes that hold `count` values in their lowest `bits` bits, the next `count` above those, and so
 * on. */
MOE_INLINE void moe_map_planes(moe_way way, uint8_t *stored, int bits, uint8_t *values, int place,
                               int count) {
    UNROLL
    for (int shift = 0; shift < 8; shift += bits, values += count)
        moe_map_bits(way, stored, shift, bits, values, place, count);
}

MOE_INLINE void moe_map_nibbles(moe_way way, uint8_t *stored, uint8_t *values, int count) {
    moe_map_planes(way, stored, 4, values, 0, count);
}

/* Bytes that hold `bits` bits of each of `count` values in order, from their lowest bits up. */
MOE_INLINE void moe_map_fields(moe_way way, uint8_t *stored, int bits, uint8_t *values, int place,
                               int count) {
    for (int i = 0; i < count; stored++) {
        UNROLL
        for (int shift = 0; shift < 8; shift += bits, i++)
            moe_map_bits(way, stored, shift, bits, values + i, place, 1);
    }
}

/* Values of up to 8 bits that follow each other from bit `first` of `stored` on, across bytes. */
MOE_INLINE void moe_map_string(moe_way way, uint8_t *stored, int first, int bits, uint8_t *values,
                               int count) {
    UNROLL
    for (int i = 0; i < count; i++, first += bits) {
        const int low = (int)moe_min(bits, 8 - first % 8);
        moe_map_bits(way, stored + first / 8, first % 8, low, values + i, 0, 1);
        if (low < bits)
            moe_map_bits(way, stored + first / 8 + 1, 0, bits - low, values + i, low, 1);
    }
}

/* Each stored byte is its value plus `bias`, modulo 256. */
MOE_INLINE void moe_map_biased(moe_way way, uint8_t *restrict stored, int bias,
                               uint8_t *restrict values, int count) {
    for (int i = 0; way == MOE_UNPACK && i < count; i++)
        values[i] = (uint8_t)(stored[i] - bias);
    for (int i = 0; way == MOE_WRITE && i < count; i++)
        stored[i] = (uint8_t)(values[i] + bias);
}

MOE_INLINE void moe_map_negated_f16(moe_way way, uint8_t *stored, uint8_t *value) {
    moe_map_bytes(way, stored, value, 1);
    moe_map_biased(way, stored + 1, 128, value + 1, 1);
}

static inline float moe_f16_at(const uint8_t *bytes) {
    return moe_widen(MOE_MINIFLOAT_F16, bytes[0] | (uint32_t)bytes[1] << 8);
}

#endif
