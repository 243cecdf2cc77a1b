#include "reference/elements.h"
#include "reference/expert.h"
#include "reference/reference.h"

static void add_expert(const moe_layer_args *args, int64_t expert, int64_t token, double weight,
                       const moe_expert_buffers *buffers) {
    moe_reference_expert(args->experts, expert, &args->x, token, args->weigh_inputs ? weight : 1,
                         buffers);
    for (int64_t h = 0; h < args->experts->hidden; h++)
        buffers->sum[h] += (args->weigh_inputs ? 1 : weight) * buffers->y[h];
}

bool moe_reference_layer(moe_call *call, const moe_layer_args *args, const moe_slots *slots) {
    int64_t hidden = args->experts->hidden;
    moe_expert_buffers buffers;
    if (!moe_expert_buffers_init(&buffers, call, args->experts))
        return false;
    for (int64_t token = 0; token < args->x.shape[0]; token++) {
        for (int64_t h = 0; h < hidden; h++)
            buffers.sum[h] = args->accumulate ? moe_get_real(&args->out, token * hidden + h) : 0;
        for (int64_t slot = token * slots->top_k; slot < (token + 1) * slots->top_k; slot++) {
            if (slots->ids[slot] == -1)
                continue;
            double weight = moe_present(&args->weights) ? moe_get_real(&args->weights, slot) : 1;
            add_expert(args, slots->ids[slot], token, weight, &buffers);
        }
        for (int64_t h = 0; h < hidden; h++)
            moe_set_real(&args->out, token * hidden + h, buffers.sum[h]);
    }
    return true;
}
