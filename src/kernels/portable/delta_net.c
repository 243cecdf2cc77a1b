/* The gated delta net. */
#include "kernels/portable/portable.h"

static void convolve(float *out, const float *const *taps, const float *const *inputs,
                     int64_t width, bool silu, int64_t n) {
    for (int64_t i = 0; i < n; i++) {
        float sum = 0;
        for (int64_t w = 0; w < width; w++)
            sum += taps[w][i] * inputs[w][i];
        out[i] = silu ? sum / (expf(-sum) + 1) : sum;
    }
}

static void step(const moe_delta_step *s) {
    for (int64_t row = 0; row < s->rows; row++) {
        const float *from = s->from + row * s->columns;
        float *to = s->to + row * s->columns, recalled = 0, sum = 0;
        for (int64_t i = 0; i < s->columns; i++)
            recalled += from[i] * s->decay[i] * s->k[i];
        const float delta = (s->v[row] - recalled) * s->beta;
        for (int64_t i = 0; i < s->columns; i++) {
            to[i] = from[i] * s->decay[i] + delta * s->k[i];
            sum += to[i] * s->q[i];
        }
        s->out[row] = sum * s->scale;
    }
}

void moe_portable_install_delta_net(moe_kernels *kernels) {
    kernels->delta_net = (moe_delta_net_kernels){convolve, step};
}
