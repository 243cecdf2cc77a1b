/* Paddle's weight_only_int4 for arch 75 and up: nibbles, each plus 8, and a scale for each column.
 * docs/formats.md has the layout. */
#include "formats/format.h"

enum {
    GROUP = 64,
    GROUP_BYTES = GROUP / 2,
    COLUMNS = 4
};

/* 16-bit word j holds inputs j, j + 8, j + 16 and j + 24, from its lowest nibble up. */
MOE_INLINE void map_group(moe_way way, uint8_t *bytes, uint8_t *codes) {
    uint8_t apart[2][GROUP_BYTES / 2]; /* the words' low bytes, and their high ones */
    for (int64_t i = 0; way == MOE_UNPACK && i < GROUP_BYTES / 2; i++) {
        apart[0][i] = bytes[2 * i];
        apart[1][i] = bytes[2 * i + 1];
    }
    UNROLL
    for (int64_t i = 0; i < 4; i++)
        moe_map_nibbles(way, &apart[i % 2][i / 2 * 8], codes + 16 * i, 8);
    for (int64_t i = 0; way == MOE_WRITE && i < GROUP_BYTES / 2; i++) {
        bytes[2 * i] = apart[0][i];
        bytes[2 * i + 1] = apart[1][i];
    }
}

static void map(moe_way way, const moe_matrix *matrix, moe_range columns, moe_range inputs,
                moe_unpacked *pieces) {
    for (int64_t n = columns.begin; n < columns.end; n++, pieces++) {
        uint8_t *bytes =
            moe_interleaved_block(matrix, COLUMNS, GROUP, GROUP_BYTES, n, inputs.begin);
        for (int64_t i = 0; i < inputs.end - inputs.begin; i += GROUP) {
            uint8_t *group = bytes + i / GROUP * COLUMNS * GROUP_BYTES;
            moe_prefetch(group,
                         (int64_t)MOE_CHUNK / GROUP * COLUMNS * GROUP_BYTES); /* the next chunk */
            if (way == MOE_UNPACK)
                map_group(MOE_UNPACK, group, pieces->codes + i);
            else
                map_group(MOE_WRITE, group, pieces->codes + i);
        }
    }
}

const moe_format_info moe_wint4_format = {
    .name = "WINT4",
    .data_dtypes = MOE_ONLY(MOE_I8) | MOE_ONLY(MOE_U8),
    .block_inputs = GROUP,
    .block_length = GROUP,
    .scales = {[MOE_PART_SUPER_SCALE] = {MOE_FLOATS, 0}},
    .interleaved_columns = COLUMNS,
    .element_columns = 2,
    .packing = MOE_PACKING_LINEAR4_BY_COLUMN,
    .map = map,
};
