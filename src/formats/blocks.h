/* What the GGUF formats share: each row of `data` is a run of self-contained blocks. */
#ifndef MOE_FORMATS_BLOCKS_H
#define MOE_FORMATS_BLOCKS_H

#include "core/tensor.h"
#include "formats/format.h"

/* No format takes more for a chunk of a column. */
#define MOE_MAX_CHUNK_BYTES (2 * MOE_CHUNK)

/* Maps a block, which is the index-th of its chunk. */
typedef void moe_block_map(moe_way way, uint8_t *block, moe_unpacked *pieces, int64_t index);

MOE_INLINE void moe_map_blocks(moe_block_map *map_block, moe_way way, const moe_matrix *matrix,
                               moe_range columns, moe_range inputs, moe_unpacked *pieces) {
    const moe_plane *data = &matrix->parts[MOE_PART_DATA];
    int64_t length = matrix->format->block_length, step = matrix->format->block_inputs;
    int64_t skipped = inputs.begin / step * length, count = (inputs.end - inputs.begin) / step;
    for (int64_t n = columns.begin; n < columns.end; n++, pieces++) {
        uint8_t copy[MOE_MAX_CHUNK_BYTES], *row = moe_plane_byte(data, n, skipped);
        uint8_t *blocks = data->stride == 1 ? row : copy;
        if (way == MOE_UNPACK) {
            for (int64_t byte = 0; byte < count * length; byte += MOE_CACHE_LINE)
                moe_prefetch(row, count * length + MOE_CACHE_LINE + byte); /* the next chunk */
            if (blocks == copy)
                moe_copy_strided(copy, 1, row, data->stride, count * length, 1);
            for (int64_t i = 0; i < count; i++)
                map_block(MOE_UNPACK, blocks + i * length, pieces, i);
        } else {
            for (int64_t i = 0; i < count; i++)
                map_block(MOE_WRITE, blocks + i * length, pieces, i);
            if (blocks == copy)
                moe_copy_strided(row, data->stride, copy, 1, count * length, 1);
        }
    }
}

/* A format's `map`, from that of one block, which is inlined into it. */
#define MOE_DEFINE_MAP(name, map_block)                                                            \
    static void name(moe_way way, const moe_matrix *matrix, moe_range columns, moe_range inputs,   \
                     moe_unpacked *pieces) {                                                       \
        moe_map_blocks(map_block, way, matrix, columns, inputs, pieces);                           \
    }

/* The first 16 bytes of a Q4_K or Q5_K block. */
MOE_INLINE void moe_map_k_terms(moe_way way, uint8_t *block, moe_unpacked *pieces) {
    /* Four bytes hold the first four groups' scales, and four their minima. A later group has its
     * low bits in a nibble of its own, and its top two above those of the group four before it. */
    UNROLL
    for (int64_t term = 0; term < MOE_TERMS; term++) {
        uint8_t *multipliers = pieces->multipliers[term], *six = block + 4 + 4 * term;
        moe_map_bytes(way, block + 2 * term, pieces->factors[term], 2);
        moe_map_bits(way, six, 0, 6, multipliers, 0, 4);
        moe_map_bits(way, block + 12, 4 * (int)term, 4, multipliers + 4, 0, 4);
        moe_map_bits(way, six, 6, 2, multipliers + 4, 4, 4);
    }
}

/* The word of a unit of IQ2_XXS or IQ3_XXS: seven signs for each eight inputs, and a multiplier. */
MOE_INLINE void moe_map_xxs_word(moe_way way, uint8_t *word, moe_unpacked *pieces, int64_t unit) {
    moe_map_string(way, word, 0, 7, &pieces->signs[4 * unit], 4);
    moe_map_string(way, word, 28, 4, &pieces->multipliers[MOE_SCALE][unit], 1);
}

#endif
