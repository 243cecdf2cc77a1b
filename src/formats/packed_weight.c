#include "formats/packed_weight.h"

#define MAGIC "moe-pack"

/* The number goes up whenever a packing changes. */
#define VERSION MOE_VERSION "/1"

_Static_assert(sizeof(moe_packed_header) == MOE_CACHE_LINE, "the bands must start on a line");

/* FNV-1a */
static uint64_t checksum_of(const moe_packed_header *header) {
    uint64_t sum = 0xcbf29ce484222325;
    for (size_t i = 0; i < offsetof(moe_packed_header, checksum); i++)
        sum = (sum ^ ((const uint8_t *)header)[i]) * 0x100000001b3;
    return sum;
}

moe_packed_header moe_packed_header_of(const moe_projection *weight) {
    moe_packed_header header = {.magic = MAGIC,
                                .version = VERSION,
                                .experts = (int32_t)weight->experts,
                                .n = (int32_t)weight->first.n,
                                .k = (int32_t)weight->first.k,
                                .format = (uint8_t)weight->plain_format};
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

int64_t moe_place_packed(const moe_projection *weight, void *memory, moe_projection *packed) {
    const moe_format_info *format = moe_format_at(weight->plain_format);
    const bool in_bands = moe_packs_to_bands(format);
    const moe_dtype dtype = in_bands ? MOE_U8 : weight->plain_dtypes[MOE_PART_DATA];
    const int64_t n = weight->first.n, k = weight->first.k;
    moe_projection placed = *weight;
    placed.first.format = in_bands ? moe_format_at(MOE_FORMAT_PACKED) : format;
    placed.layout =
        in_bands ? (moe_layout)(MOE_LAYOUT_PACKED + format->packing) : format->layouts[dtype];

    int64_t total = sizeof(moe_packed_header);
    for (int part = 0; part < MOE_PART_COUNT; part++) {
        moe_plane plane = {.stride = 1};
        if (part == MOE_PART_DATA) {
            plane.dtype = dtype;
            plane.row_stride = in_bands ? moe_column_bytes(&moe_packings[format->packing], k)
                                        : moe_length_of(format, k);
        } else if (part == MOE_PART_BIAS) {
            plane.dtype = weight->first.parts[part].dtype;
        } else if (format->scales[part].inputs_per_row == 0) { /* the others are in the bands */
            plane.dtype = weight->plain_dtypes[part];
        }
        int64_t size = moe_element_size(plane.dtype);
        if (size > 0)
            total = moe_saturating_mul(moe_ceil_div(total, size), size);
        if (memory)
            plane.data = (char *)memory + total;
        placed.first.parts[part] = plane;
        placed.expert_bytes[part] =
            moe_saturating_mul(n * size, part == MOE_PART_DATA ? plane.row_stride : 1);
        total = moe_saturating_add(total,
                                   moe_saturating_mul(weight->experts, placed.expert_bytes[part]));
    }
    if (memory)
        *packed = placed;
    return total;
}
