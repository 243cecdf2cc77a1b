/* Finds one layer's experts in a checkpoint, by the names that common models give them. */
#ifndef EXAMPLES_MODEL_H
#define EXAMPLES_MODEL_H

#include <moeops/moeops.h>

#include "checkpoint/safetensors.h"

#define FIRST_LAYER (-1)

typedef struct model_layer {
    const char *family;
    int32_t index, experts;
    int32_t top_k; /* usual in the family; the weights do not say */
    int64_t hidden, width;
    moe_expert_bank *banks; /* one per expert: DENSE gate, up and down, viewed in place */
} model_layer;

/* `files` are the checkpoint's shards. After a success, free layer->banks. */
bool model_find_layer(const safetensors *files, int file_count, int32_t index, model_layer *layer,
                      problem *why);

#endif
