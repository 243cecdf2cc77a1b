/* A checked moe_experts_desc. */
#ifndef MOE_PLANS_EXPERTS_H
#define MOE_PLANS_EXPERTS_H

#include "core/span.h"
#include "formats/projection.h"
#include "runtime/scratch.h"

typedef enum moe_role {
    MOE_GATE,
    MOE_UP,
    MOE_DOWN,
    MOE_ROLE_COUNT,
} moe_role;

/* A moe_expert_bank. The halves of a fused gate_up are two projections with different outputs. */
typedef struct moe_bank {
    moe_projection projections[MOE_ROLE_COUNT]; /* the gate is unset if there is none */
    bool fused;
    int64_t first_expert;
} moe_bank;

struct moe_experts {
    const moe_bank *banks;
    int64_t bank_count, count;
    int64_t hidden, max_width;
    moe_activation_params activation;
    moe_layout_set input_layouts, down_layouts;
    int64_t widest_down_rotation; /* of those that are applied ahead */
    const moe_span *spans;        /* where the weights lie, for the overlap check */
    int64_t span_count;
    void *packed; /* the weights, if they are its own */
    moe_allocator allocator;
};

static inline bool moe_is_gated(const moe_experts *experts) {
    return experts->activation.kind != MOE_ACT_RELU2;
}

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
