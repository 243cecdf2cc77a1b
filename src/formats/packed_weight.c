#include "formats/packed_weight.h"

#define MAGIC "moe-pack"

/* The number goes up whenever a packing changes. */
#define VERSION MOE_VERSION "/3"

_Static_assert(sizeof(moe_packed_header) == MOE_CACHE_LINE, "the bands must start on a line");

/* FNV-1a */
static uint64_t checksum_of(const moe_packed_header *header) {
    uint64_t sum = 0xcbf29ce484222325;
    for (size_t i = 0; i < offsetof(moe_packed_header, checksum); i++)
        sum = (sum ^ ((const uint8_t *)header)[i]) * 0x100000001b3;
    return sum;
}

moe_packed_header moe_packed_header_of(const moe_projection *weight) {
    moe_packed_header header = {.version = VERSION,
                                .experts = (int32_t)weight->experts,
                                .n = (int32_t)weight->first.n,
                                .k = (int32_t)weight->first.k,
                                .group_inputs = (int32_t)weight->first.groups.inputs,
                                .group_outputs = (int32_t)weight->first.groups.outputs,
                                .reordered = weight->first.groups.reordered,
                                .format = (uint8_t)weight->plain_format};
    memcpy(header.magic, MAGIC, sizeof header.magic);
    if (weight->first.rotation > 0)
        header.rotation = (uint8_t)(1 + __builtin_ctzll((uint64_t)weight->first.rotation));
    for (int part = 0; part < MOE_PART_BIAS; part++)
        header.dtypes[part] = (uint8_t)weight->plain_dtypes[part];
    header.checksum = checksum_of(&header);
    return header;
}

const char *moe_packed_header_fault(const moe_packed_header *header) {
    if (memcmp(header->magic, MAGIC, sizeof header->magic) != 0)
        return "was not written by moe_pack";
    if (strncmp(header->version, VERSION, sizeof header->version) != 0)
        return "was packed by another version of libmoeops: pack the original again";
    return header->checksum == checksum_of(header) ? NULL : "has a damaged header";
}

/* How an expert's share of a tensor is packed. It has no dtype if it is absent or in the bands. */
typedef struct packed_part {
    moe_dtype dtype;
    int64_t rows, length;
} packed_part;

static packed_part packed_part_of(const moe_projection *weight, int part) {
    const moe_format_info *format = moe_format_at(weight->plain_format);
    const moe_matrix *matrix = &weight->first;
    const int64_t n = matrix->n, k = matrix->k;
    const moe_dtype dtype =
        part == MOE_PART_BIAS ? matrix->parts[part].dtype : weight->plain_dtypes[part];
    if (dtype == MOE_NONE || format->scales[part].inputs_per_row > 0)
        return (packed_part){0};
    switch (part) {
    case MOE_PART_DATA:
        if (!moe_packs_to_bands(format))
            return (packed_part){dtype, n, moe_length_of(format, k)};
        return (packed_part){
            MOE_U8, n, moe_column_bytes(&moe_packings[matrix->packing], moe_round_up(k, MOE_UNIT))};
    case MOE_PART_CODE_SCALE:
    case MOE_PART_CODE_ZP:
        return (packed_part){dtype, 2, n}; /* with the columns' lines */
    case MOE_PART_SCALES:
        return (packed_part){dtype, moe_ceil_div(n, matrix->groups.outputs), matrix->groups.count};
    case MOE_PART_ZEROS:
        return (packed_part){MOE_U8, moe_round_up(n, MOE_WORD_NIBBLES), matrix->groups.count};
    case MOE_PART_INPUT_GROUPS:
        return (packed_part){MOE_I32, 1, k};
    case MOE_PART_INPUT_SIGNS:
        return (packed_part){dtype, 1, k};
    default:
        return (packed_part){dtype, 1, n};
    }
}

int64_t moe_place_packed(const moe_projection *weight, void *memory, moe_projection *packed) {
    const moe_format_info *format = moe_format_at(weight->plain_format);
    const bool in_bands = moe_packs_to_bands(format);
    moe_projection placed = *weight;
    placed.first.format = in_bands ? moe_format_at(MOE_FORMAT_PACKED) : format;
    placed.first.groups.banded = in_bands;
    placed.layout = moe_layout_with_groups(
        &placed.first, in_bands ? MOE_PACKED_LAYOUT(weight->first.packing)
                                : format->layouts[weight->plain_dtypes[MOE_PART_DATA]]);

    int64_t total = sizeof(moe_packed_header);
    for (int part = 0; part < MOE_PART_COUNT; part++) {
        const packed_part own = packed_part_of(weight, part);
        const int64_t size = moe_element_size(own.dtype);
        if (size > 0)
            total = moe_saturating_mul(moe_ceil_div(total, size), size);
        placed.first.parts[part] =
            (moe_plane){memory ? (char *)memory + total : NULL, own.dtype, own.length, 1};
        const int64_t bytes = moe_saturating_mul(own.rows * size, own.length);
        const bool shared = part == MOE_PART_INPUT_SIGNS;
        placed.expert_span[part] = 0;
        placed.expert_bytes[part] = shared ? 0 : bytes;
        total = moe_saturating_add(total, moe_saturating_mul(shared ? 1 : weight->experts, bytes));
    }
    if (memory)
        *packed = placed;
    return total;
}
