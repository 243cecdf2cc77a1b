/* The kernel table. The portable kernels fill it, and each ISA overrides entries in layers.
 *
 * A kernel neither allocates nor threads, takes contiguous arrays with their element's alignment,
 * and touches nothing past their ends. An element's result does not depend on its place in the
 * array, so work may be cut anywhere. */
#ifndef MOE_KERNELS_KERNELS_H
#define MOE_KERNELS_KERNELS_H

#include <moeops/experts.h>

#include "kernels/attention.h"
#include "kernels/codebook.h"
#include "kernels/delta_net.h"
#include "kernels/kv.h"
#include "kernels/matmul.h"
#include "kernels/route.h"
#include "kernels/scatter.h"
#include "runtime/cpu.h"

#define MOE_PRECISION_COUNT 2

/* With the defaults filled in: no limit is an infinite one. */
typedef struct moe_activation_params {
    moe_activation kind;
    float alpha, limit, up_offset;
    bool limit_after;
} moe_activation_params;

/* gelu_tanh(g) = g * sigmoid(g * (LINEAR + CUBIC * g^2)) */
#define MOE_GELU_LINEAR 1.5957691216F
#define MOE_GELU_CUBIC 0.0713548163F

#define MOE_MAX_ADDED_ROWS 16

typedef struct moe_weighted_rows {
    const void *rows[MOE_MAX_ADDED_ROWS], *upcoming[MOE_MAX_ADDED_ROWS];
    float weights[MOE_MAX_ADDED_ROWS];
    int64_t count;
    bool streams; /* The sum will not be read soon. */
} moe_weighted_rows;

typedef struct moe_kernels {
    /* To and from f32, for the floats and the fp8 types. */
    void (*load[MOE_DTYPE_COUNT])(float *to, const void *from, int64_t n);
    void (*store[MOE_DTYPE_COUNT])(void *to, const float *from, int64_t n);

    /* sum += weight * row, for a float row. */
    void (*add[MOE_DTYPE_COUNT])(float *sum, const void *row, float weight, int64_t n);

    /* Optional: `add` of each row in order onto zeros, and then `store` to the rows' own dtype, in
     * one pass. It prefetches the `upcoming` rows meanwhile. */
    void (*combine[MOE_DTYPE_COUNT])(void *to, const moe_weighted_rows *rows, int64_t n);

    /* up = act(gate, up), keeping NaN. MOE_ACT_RELU2 does not read gate. */
    void (*activate)(const moe_activation_params *params, const float *gate, float *up, int64_t n);

    /* Copies a row to several places that will not be read soon, past the cache if the ISA can. */
    void (*stream)(void *const *to, int64_t count, const void *from, int64_t bytes);

    moe_codebook_kernels codebook;
    moe_route_kernels route;
    moe_scatter_kernels scatter;
    moe_kv_kernels kv;
    moe_attention_kernels attention;
    moe_delta_net_kernels delta_net;

    moe_encoder encoders[MOE_ENCODING_COUNT];

    /* A backend with int8 encodings has this. n is a whole number of units. */
    void (*measure_units)(moe_unit_level *to, const float *from, int64_t n);

    /* And this, which its quantized kernels share for many rows. */
    moe_panel_multiplier *multiply_panel;

    /* An entry without `run` is served by its format's decoder and the F32 entry. */
    moe_matmul matmul[MOE_PRECISION_COUNT][MOE_LAYOUT_COUNT];
} moe_kernels;

typedef struct moe_backend {
    const char *name;
    const char *base; /* the backend whose kernels it starts from, or NULL */
    moe_cpu_features needs;
    void (*install)(moe_kernels *kernels);
} moe_backend;

/* The backends of this build, worst first, starting with the reference; NULL past the last. */
const moe_backend *moe_backend_at(int index);

/* Installs the backend on top of its base, with those of its extensions that the CPU has. */
void moe_kernels_init(moe_kernels *kernels, const moe_backend *backend, moe_cpu_features cpu);

void moe_install_portable(moe_kernels *kernels);

#endif
