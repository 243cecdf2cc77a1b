/* What a contender is given, and what it must offer. Peers' modules include this too. */
#ifndef BENCH_WORKLOAD_H
#define BENCH_WORKLOAD_H

#include <stdbool.h>
#include <stdint.h>

typedef struct layer_shape {
    const char *name;
    int32_t hidden, width, experts, top_k;
} layer_shape;

typedef struct batch {
    int32_t tokens;
    float *x;       /* [tokens, hidden] */
    int32_t *ids;   /* [tokens, top_k] */
    float *weights; /* [tokens, top_k] */
} batch;

/* Calls go round as many copies of a layer as make up this size, so that none finds its weights in
 * the cache. */
#define COLD_BYTES 640e6

static inline int copies_of(double layer_bytes) {
    return layer_bytes > 1e7 ? (int)(COLD_BYTES / layer_bytes) + 1 : 1;
}

/* One library with one format. */
typedef struct contender contender;
struct contender {
    double expert_bytes;
    /* Not timed: takes the batch for the next run, and moves on to the next copy of the layer. */
    void (*prepare)(contender *self, const batch *input);
    /* Returns the output, [tokens, hidden]. */
    const float *(*run)(contender *self);
    void (*destroy)(contender *self);
};

/* A peer quantizes a pool of rows for each projection, and replaces them with what they decode to.
 * Column n of expert e is row (n + e) % POOL_ROWS; gate and up count as one projection. */
#define POOL_ROWS 251

typedef struct peer_request {
    const layer_shape *shape;
    const char *format;
    bool repacked;
    int threads;
    float *gate_up_pool, *down_pool;
} peer_request;

/* What a peer's module exports as `peer_create`. NULL if it has no such format on this CPU. */
typedef contender *peer_create_fn(const peer_request *request);

#endif
