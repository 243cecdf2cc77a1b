/* The bytes of a packed weight: a header, every expert's bands, and then each tensor that has a
 * value for each column or is described in kernels/groups.h. Floats have plain rows in place of
 * bands. */
#ifndef MOE_FORMATS_PACKED_WEIGHT_H
#define MOE_FORMATS_PACKED_WEIGHT_H

#include "formats/projection.h"

#define MOE_PACKED_ALIGNMENT 16

typedef struct moe_packed_header {
    char magic[8];
    char version[16];
    int32_t experts, n, k;
    int32_t group_inputs, group_outputs;
    uint8_t reordered, rotation; /* the second is 0, or 1 + its logarithm */
    uint8_t format, dtypes[9];   /* before packing; a dtype for each moe_part but the bias */
    uint64_t checksum;
} moe_packed_header;

moe_packed_header moe_packed_header_of(const moe_projection *weight);

/* What is wrong with it, as the end of a sentence; NULL if this version wrote it. The caller must
 * still check its values, which anyone could have made up. */
const char *moe_packed_header_fault(const moe_packed_header *header);

/* Returns the size of the weight when packed, with its bias if it has one. With `memory`, also
 * describes it as lying there. It goes by the weight's sizes and plain dtypes alone. */
int64_t moe_place_packed(const moe_projection *weight, void *memory, moe_projection *packed);

#endif
