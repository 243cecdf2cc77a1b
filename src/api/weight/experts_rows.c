/* Settles the form in which each projection of a moe_experts gets its rows. */
#include "api/weight/experts.h"

/* Tokens are encoded once for all the banks, so that can include a rotation only if all have it. */
static bool share_a_rotation(const moe_experts *experts, const moe_bank *banks) {
    const moe_projection *model = &banks[0].projections[MOE_UP];
    const moe_rotation wanted = moe_rotation_of(&model->first);
    bool shared = wanted.block <= MOE_MOST_ROTATED_AHEAD;
    for (int64_t b = 0; shared && b < experts->bank_count; b++)
        for (int role = moe_is_gated(experts) ? MOE_GATE : MOE_UP; role < MOE_DOWN; role++) {
            const moe_rotation own = moe_rotation_of(&banks[b].projections[role].first);
            shared = shared && moe_same_rotation(&own, &wanted, experts->hidden);
        }
    return shared;
}

void moe_plan_rows(moe_experts *experts, moe_bank *banks) {
    const bool shared = share_a_rotation(experts, banks);
    experts->input_layouts = experts->down_layouts = (moe_layout_set){0};
    experts->widest_down_rotation = 0;
    for (moe_bank *bank = banks; bank < banks + experts->bank_count; bank++) {
        for (int role = moe_is_gated(experts) ? MOE_GATE : MOE_UP; role < MOE_DOWN; role++) {
            bank->projections[role].rotated_ahead = shared;
            experts->input_layouts.has[moe_row_layout(&bank->projections[role])] = true;
        }
        const moe_projection *down = &bank->projections[MOE_DOWN];
        experts->down_layouts.has[moe_row_layout(down)] = true;
        experts->widest_down_rotation =
            moe_max(experts->widest_down_rotation, moe_rotation_ahead(down).block);
    }
}
