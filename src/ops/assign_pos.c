#include "core/indices.h"
#include "ops/ops.h"
#include "ops/sort.h"

bool moe_run_assign_pos(moe_call *call, const moe_assign_pos_args *args, const moe_slots *slots) {
    moe_sorter sorter;
    if (!moe_sorter_init(&sorter, call, slots->count))
        return false;
    moe_order order =
        moe_sort_slots(&sorter, slots->ids, slots->count, args->cum_count.shape[0] - 1);
    moe_write_indices(call->ctx, &args->pos, order.slots, order.count);
    return true;
}
