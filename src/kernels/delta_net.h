/* The steps of moe_causal_conv and moe_delta_rule. */
#ifndef MOE_KERNELS_DELTA_NET_H
#define MOE_KERNELS_DELTA_NET_H

#include "runtime/util.h"

/* A state is padded with zeros to multiples of these. */
#define MOE_STATE_ROWS 4
#define MOE_STATE_COLUMNS 16

/* One token, and some rows of a head's state. */
typedef struct moe_delta_step {
    const float *from; /* [rows][columns] */
    float *to;         /* the same; may be `from` */
    int64_t rows, columns;
    const float *q, *k, *decay; /* [columns] */
    const float *v;             /* [rows] */
    float beta, scale;
    float *out; /* [rows] */
    bool cold;  /* `from` is not in the cache */
} moe_delta_step;

typedef struct moe_delta_net_kernels {
    /* out = the sum of taps[i] * inputs[i], element by element, and then perhaps SiLU. */
    void (*convolve)(float *out, const float *const *taps, const float *const *inputs,
                     int64_t width, bool silu, int64_t n);
    void (*step)(const moe_delta_step *step);
} moe_delta_net_kernels;

#endif
