/* Describes one layer's experts to the library, from a checkpoint's tensors and its config. */
#ifndef EXAMPLES_MODEL_H
#define EXAMPLES_MODEL_H

#include <moeops/moeops.h>

#include "checkpoint/names.h"

typedef struct model_layer {
    layer_names names;
    const char *layout; /* of the first down projection */
    bool quantized;     /* if not, every weight is DENSE, and gate and up are apart */
    int32_t experts;
    int32_t top_k; /* config.json's, or 0 */
    int64_t hidden, width;
    moe_expert_bank *banks;       /* one per expert, viewed in place */
    moe_experts_desc desc;        /* those banks, and the activation */
    const char *other_activation; /* the model's own, if the library has only one like it */
    bool weigh_inputs;
} model_layer;

/* After a success, free layer->banks. They last as long as the checkpoint is open. */
bool model_find_layer(checkpoint *model, int32_t index, model_layer *layer, problem *why);

#endif
