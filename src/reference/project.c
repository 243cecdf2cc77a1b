#include "reference/elements.h"
#include "reference/expert.h"
#include "reference/reference.h"

bool moe_reference_project(moe_call *call, const moe_project_args *args,
                           const moe_projection *weight, const moe_slots *slots) {
    int64_t n = weight->first.n, k = weight->first.k;
    double *input = moe_scratch(call, 2 * k, sizeof *input);
    float *column = input ? moe_scratch(call, k, sizeof *column) : NULL;
    if (!column)
        return false;
    for (int64_t slot = 0; slot < slots->count; slot++) {
        int64_t expert = slots->ids ? slots->ids[slot] : 0;
        int64_t row = args->x.ndim == 3 ? slot : slot / slots->top_k;
        for (int64_t i = 0; i < k; i++)
            input[i] = moe_get_real(&args->x, row * k + i);
        moe_reference_rotate(weight, input, input + k);
        for (int64_t c = 0; c < n; c++)
            moe_set_real(&args->out, slot * n + c,
                         expert < 0 ? 0
                                    : moe_reference_output(weight, expert, c, input + k, column));
    }
    return true;
}

bool moe_reference_project_each(moe_call *call, const moe_project_each_args *args,
                                const moe_projection *weights) {
    const moe_slots rows = {.count = args->x.shape[0], .top_k = 1};
    /* Each takes the same scratch, so only the first can fail. */
    for (int32_t i = 0; i < args->count; i++) {
        moe_scratch_reset(&call->ctx->scratch);
        if (!moe_reference_project(call, &(moe_project_args){.x = args->x, .out = args->outs[i]},
                                   &weights[i], &rows))
            return false;
    }
    return true;
}
