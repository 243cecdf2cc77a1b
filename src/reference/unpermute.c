#include "reference/elements.h"
#include "reference/reference.h"

bool moe_reference_unpermute(moe_call *call, const moe_token_unpermute_args *args,
                             const moe_slots *slots) {
    (void)call;
    int64_t hidden = args->out.shape[1];
    for (int64_t token = 0; token < args->out.shape[0]; token++)
        for (int64_t h = 0; h < hidden; h++) {
            double sum = 0;
            for (int64_t slot = token * slots->top_k; slot < (token + 1) * slots->top_k; slot++) {
                if (slots->ids[slot] == -1)
                    continue;
                double weight =
                    moe_present(&args->weights) ? moe_get_real(&args->weights, slot) : 1;
                sum += weight * moe_get_real(&args->permuted, slots->ids[slot] * hidden + h);
            }
            moe_set_real(&args->out, token * hidden + h, sum);
        }
    return true;
}
