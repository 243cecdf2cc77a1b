#include "api/api.h"

/* That cum_count is what the ids give, and that pos can hold as many slots. The counts are
 * the sum of `parts` tables, `stride` apart. */
static bool check_counts(moe_call *call, const moe_assign_pos_args *args, const int32_t *counts,
                         int64_t parts, int64_t stride) {
    const moe_tensor *cum_count = &args->cum_count;
    int64_t total = 0;
    for (int64_t expert = 0; expert < cum_count->shape[0]; expert++) {
        int64_t given =
            moe_load_index(cum_count->dtype, cum_count->data, expert * cum_count->strides[0]);
        for (int64_t part = 0; part < parts; part++)
            total += counts[part * stride + expert];
        if (given != total)
            return MOE_FAIL(call, MOE_ERR_INDEX,
                            "cum_count[%" PRId64 "] is %" PRId64 ", but expert_ids gives %" PRId64,
                            expert, given, total);
    }
    return args->pos.shape[0] >= total ||
           MOE_FAIL(call, MOE_ERR_SHAPE,
                    "pos has %" PRId64 " entries, but cum_count ends at %" PRId64,
                    args->pos.shape[0], total);
}

static bool check(moe_call *call, const moe_assign_pos_args *args, moe_slots *slots) {
    return moe_check_input(call, "expert_ids", &args->expert_ids, MOE_EXPERT_IDS) &&
           moe_check_slots(call, "expert_ids", &args->expert_ids) &&
           moe_check_input(call, "cum_count", &args->cum_count, MOE_INDICES) &&
           moe_check_per_expert(call, "cum_count", &args->cum_count) &&
           moe_check_output(call, "pos", &args->pos, MOE_INDICES) &&
           moe_check_ndim(call, "pos", &args->pos, 1, 1, "[n]") &&
           moe_check_overlap(call, NULL, NULL) &&
           moe_read_slots(call, "expert_ids", &args->expert_ids,
                          moe_ids_into("cum_count", args->cum_count.shape[0], "experts"), slots);
}

static bool run_reference(moe_call *call, const moe_assign_pos_args *args, const moe_slots *slots) {
    int32_t *counts = moe_reference_count(call, slots, args->cum_count.shape[0]);
    return counts && check_counts(call, args, counts, 1, 0) &&
           moe_reference_assign_pos(args, slots, counts);
}

static bool run(moe_call *call, const moe_assign_pos_args *args, const moe_slots *slots) {
    moe_histogram histogram;
    return moe_count_parts(&histogram, call, slots, args->cum_count.shape[0]) &&
           check_counts(call, args, moe_counts_of_part(&histogram, 0), histogram.parts,
                        histogram.stride) &&
           moe_run_assign_pos(call, args, &histogram);
}

moe_status moe_assign_pos(moe_context *ctx, const moe_assign_pos_args *args) {
    moe_call call;
    moe_slots slots = {0};
    if (moe_call_begin(&call, ctx, __func__, args) && check(&call, args, &slots))
        (ctx->reference ? run_reference : run)(&call, args, &slots);
    return moe_call_end(&call);
}
