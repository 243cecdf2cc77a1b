#include "reference/elements.h"
#include "reference/expert.h"
#include "reference/reference.h"

bool moe_reference_expert_ffn(moe_call *call, const moe_expert_ffn_args *args,
                              const moe_row_groups *groups) {
    const moe_experts *experts = args->experts;
    moe_expert_buffers buffers;
    if (!moe_expert_buffers_init(&buffers, call, experts))
        return false;
    for (int64_t i = 0; i < moe_element_count(&args->out); i++)
        moe_set_real(&args->out, i, 0);
    for (int64_t expert = 0; expert < experts->count; expert++) {
        moe_range rows = moe_rows_of(groups, expert);
        for (int64_t row = rows.begin; row < rows.end; row++) {
            moe_reference_expert(experts, expert, &args->x, row, 1, &buffers);
            for (int64_t h = 0; h < experts->hidden; h++)
                moe_set_real(&args->out, row * experts->hidden + h, buffers.y[h]);
        }
    }
    return true;
}
