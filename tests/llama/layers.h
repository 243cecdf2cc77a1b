/* Builds MoE layers from ggml's nodes, twice: to run on the CPU backend, where the plug-in sees
 * them, and on plain copies of the weights behind its back. */
#ifndef MOEOPS_TESTS_LLAMA_LAYERS_H
#define MOEOPS_TESTS_LLAMA_LAYERS_H

#include <ggml-backend.h>
#include <ggml.h>

enum {
    TOKENS = 5,
    TOP_K = 3,
    EXPERTS = 4,
    HIDDEN = 256,
    WIDTH = 256
};

typedef struct ggml_tensor tensor;

typedef struct weights {
    struct ggml_context *arena;
    ggml_backend_buffer_t buffer;
    tensor *gate, *up, *down, *dense;
} weights;

/* The same numbers every time. With `repack`, they are in the CPU_REPACK buffer. */
weights load_weights(enum ggml_type type, bool repack);
void free_weights(weights *w);

typedef struct scene {
    struct ggml_context *arena;
    struct ggml_cgraph *graph;
    const weights *w;
    tensor *x, *ids, *shares; /* [H, 1, T], [k, T] and [1, k, T] */
    tensor *inner;            /* set by add_layer: a node that fusing leaves unwritten */
    uint32_t seed;
    int32_t bad_id; /* if not 0, the first id */
} scene;

typedef tensor *activation_fn(struct ggml_context *arena, tensor *gate, tensor *up);
/* Returns the F32 result. */
typedef tensor *scene_fn(scene *s);

/* From -1 to 1. */
tensor *random_tensor(scene *s, enum ggml_type type, int64_t ne0, int64_t ne1, int64_t ne2,
                      int64_t ne3);

tensor *add_experts(scene *s, activation_fn *activation);
tensor *add_sum(scene *s, tensor *slots, int count);
tensor *add_layer(scene *s, activation_fn *activation);

typedef struct outcome {
    enum ggml_status status;
    double error; /* relative to stock's result */
    bool fused;   /* `inner` was never written */
} outcome;

outcome compare(enum ggml_type type, scene_fn *build);

#endif
