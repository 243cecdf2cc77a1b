/* The gated delta net. A state's columns lie in the lanes, so it is worked on where it lies. */
#include "kernels/simd/vector/vector.h"

/* For a state that comes from memory. */
#define PREFETCH_BYTES 6144

MOE_INLINE void convolve_vector(float *out, const float *const *taps, const float *const *inputs,
                                int64_t width, bool silu, int64_t i, int64_t lanes) {
    vf sum = {0};
    for (int64_t w = 0; w < width; w++)
        sum = vf_fma(vf_load_some(MOE_F32, taps[w], i, lanes),
                     vf_load_some(MOE_F32, inputs[w], i, lanes), sum);
    if (silu) /* Below e^-80 the sum with 1 is the same, and subnormals would be slow. */
        sum /= vf_exp(vf_max(vf_set(-80), -sum)) + 1;
    vf_store_some(MOE_F32, out, i, lanes, sum);
}

static void convolve(float *out, const float *const *taps, const float *const *inputs,
                     int64_t width, bool silu, int64_t n) {
    int64_t i = 0;
    for (; i + LANES <= n; i += LANES)
        convolve_vector(out, taps, inputs, width, silu, i, LANES);
    if (i < n)
        convolve_vector(out, taps, inputs, width, silu, i, n - i);
}

/* What the decayed rows give for the key. */
MOE_INLINE void recall(bool cold, const moe_delta_step *s, int64_t row, float *out) {
    const float *from = s->from + row * s->columns;
    vf sums[MOE_STATE_ROWS] = {0};
    for (int64_t i = 0; i < s->columns; i += LANES) {
        const vf key = vf_load(s->k + i) * vf_load(s->decay + i);
        UNROLL
        for (int64_t byte = 0; cold && byte < (int64_t)sizeof sums; byte += MOE_CACHE_LINE)
            moe_prefetch(from + i * MOE_STATE_ROWS, PREFETCH_BYTES + byte);
        UNROLL
        for (int r = 0; r < MOE_STATE_ROWS; r++)
            sums[r] = vf_fma(vf_load(from + r * s->columns + i), key, sums[r]);
    }
    vf_store_sums(out, sums);
}

MOE_INLINE void update(const moe_delta_step *s, int64_t row, float *out) {
    const int64_t first = row * s->columns;
    vf sums[MOE_STATE_ROWS] = {0}, deltas[MOE_STATE_ROWS];
    UNROLL
    for (int r = 0; r < MOE_STATE_ROWS; r++)
        deltas[r] = vf_set(out[r]);
    for (int64_t i = 0; i < s->columns; i += LANES) {
        const vf key = vf_load(s->k + i), query = vf_load(s->q + i), decay = vf_load(s->decay + i);
        UNROLL
        for (int r = 0; r < MOE_STATE_ROWS; r++) {
            const int64_t at = first + r * s->columns + i;
            const vf next = vf_fma(deltas[r], key, vf_load(s->from + at) * decay);
            vf_store(s->to + at, next);
            sums[r] = vf_fma(next, query, sums[r]);
        }
    }
    vf_store_sums(out, sums);
}

/* `out` first holds what the rows recall, and then their corrections. */
static void step(const moe_delta_step *token) {
    const moe_delta_step s = *token;
    for (int64_t row = 0; row < s.rows; row += MOE_STATE_ROWS)
        if (s.cold)
            recall(true, &s, row, s.out + row);
        else
            recall(false, &s, row, s.out + row);
    for (int64_t row = 0; row < s.rows; row += LANES) {
        const int64_t n = s.rows - row;
        const vf missing =
            vf_load_some(MOE_F32, s.v, row, n) - vf_load_some(MOE_F32, s.out, row, n);
        vf_store_some(MOE_F32, s.out, row, n, missing * s.beta);
    }
    for (int64_t row = 0; row < s.rows; row += MOE_STATE_ROWS)
        update(&s, row, s.out + row);
    for (int64_t row = 0; row < s.rows; row += LANES)
        vf_store_some(MOE_F32, s.out, row, s.rows - row,
                      vf_load_some(MOE_F32, s.out, row, s.rows - row) * s.scale);
}

void INSTALL(moe_kernels *kernels) {
    kernels->delta_net = (moe_delta_net_kernels){convolve, step};
}
