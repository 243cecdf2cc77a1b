/* Validated weights, in the form that the drivers and the reference read. */
#ifndef MOE_FORMATS_PROJECTION_H
#define MOE_FORMATS_PROJECTION_H

#include "core/scratch.h"
#include "core/tensor.h"
#include "formats/format.h"

/* A moe_weight: the matrix of expert 0, and how far each part moves from one expert to the next. */
typedef struct moe_projection {
    moe_matrix first;
    int64_t expert_bytes[MOE_PART_COUNT];
    int64_t experts;
    moe_layout layout;
} moe_projection;

static inline moe_matrix moe_expert_matrix(const moe_projection *projection, int64_t expert) {
    moe_matrix matrix = projection->first;
    for (int part = 0; part < MOE_PART_COUNT; part++)
        if (projection->expert_bytes[part] != 0)
            matrix.parts[part].data =
                (char *)matrix.parts[part].data + expert * projection->expert_bytes[part];
    return matrix;
}

/* A moe_expert_bank. A fused gate_up stands as both `gate` and `up`. */
typedef struct moe_bank {
    moe_projection gate, up, down;
    bool gated;
    int64_t up_column; /* where the up half starts in `up` */
    int64_t width;     /* I */
    int64_t first_expert;
} moe_bank;

struct moe_experts {
    const moe_bank *banks;
    int64_t bank_count, count;
    int64_t hidden, max_width;
    moe_activation_params activation;
    uint32_t input_layouts, down_layouts; /* a bit for each moe_layout in use */
    const moe_span *spans;                /* where the weights lie, for the overlap check */
    int64_t span_count;
    moe_allocator allocator;
};

static inline const moe_bank *moe_bank_of(const moe_experts *experts, int64_t expert) {
    int64_t low = 0, high = experts->bank_count - 1;
    while (low < high) {
        int64_t middle = (low + high + 1) / 2;
        if (experts->banks[middle].first_expert <= expert)
            low = middle;
        else
            high = middle - 1;
    }
    return &experts->banks[low];
}

#endif
