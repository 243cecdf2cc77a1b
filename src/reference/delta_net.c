#include "reference/elements.h"
#include "reference/reference.h"

static void convolve_channel(const moe_causal_conv_args *args, int64_t b, int64_t c) {
    const int64_t steps = args->x.shape[1], channels = args->x.shape[2];
    const int64_t past = args->weight.shape[1] - 1, state = (b * channels + c) * past;
    double window[MOE_MAX_CONV_WIDTH] = {0};
    for (int64_t i = 0; moe_present(&args->state) && i < past; i++)
        window[i] = moe_get_real(&args->state, state + i);
    for (int64_t s = 0; s < steps; s++) {
        const int64_t position = (b * steps + s) * channels + c;
        double sum = 0;
        window[past] = moe_get_real(&args->x, position);
        for (int64_t i = 0; i <= past; i++)
            sum += moe_get_real(&args->weight, c * (past + 1) + i) * window[i];
        moe_set_real(&args->out, position, args->silu ? sum / (1 + exp(-sum)) : sum);
        memmove(window, window + 1, (size_t)past * sizeof *window);
    }
    for (int64_t i = 0; moe_present(&args->state_out) && i < past; i++)
        moe_set_real(&args->state_out, state + i, window[i]);
}

bool moe_reference_causal_conv(moe_call *call, const moe_causal_conv_args *args) {
    (void)call;
    for (int64_t b = 0; b < args->x.shape[0]; b++)
        for (int64_t c = 0; c < args->x.shape[2]; c++)
            convolve_channel(args, b, c);
    return true;
}

/* One row of a head's state, through all the tokens. The rows do not meet. */
static void follow_row(const moe_delta_rule_args *args, int64_t b, int64_t h, int64_t row) {
    const int64_t steps = args->v.shape[1], heads = args->v.shape[2], rows = args->v.shape[3];
    const int64_t key_heads = args->q.shape[2], columns = args->q.shape[3];
    const int64_t key_head = args->tiled_heads ? h % key_heads : h / (heads / key_heads);
    const int64_t state = ((b * heads + h) * rows + row) * columns;
    double m[MOE_MAX_HEAD_SIZE] = {0};
    for (int64_t i = 0; moe_present(&args->state) && i < columns; i++)
        m[i] = moe_get_real(&args->state, state + i);
    for (int64_t token = b * steps; token < (b + 1) * steps; token++) {
        const int64_t head = token * heads + h, key = (token * key_heads + key_head) * columns;
        double recalled = 0, out = 0;
        for (int64_t i = 0; i < columns; i++) {
            m[i] *=
                exp(moe_get_real(&args->gate, args->gate.ndim == 4 ? head * columns + i : head));
            recalled += m[i] * moe_get_real(&args->k, key + i);
        }
        const double delta = moe_get_real(&args->beta, head) *
                             (moe_get_real(&args->v, head * rows + row) - recalled);
        for (int64_t i = 0; i < columns; i++) {
            m[i] += delta * moe_get_real(&args->k, key + i);
            out += m[i] * moe_get_real(&args->q, key + i);
        }
        moe_set_real(&args->out, head * rows + row, args->scale * out);
    }
    for (int64_t i = 0; moe_present(&args->state_out) && i < columns; i++)
        moe_set_real(&args->state_out, state + i, m[i]);
}

bool moe_reference_delta_rule(moe_call *call, const moe_delta_rule_args *args) {
    (void)call;
    for (int64_t b = 0; b < args->v.shape[0]; b++)
        for (int64_t h = 0; h < args->v.shape[2]; h++)
            for (int64_t row = 0; row < args->v.shape[3]; row++)
                follow_row(args, b, h, row);
    return true;
}
