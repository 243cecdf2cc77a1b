/* Tells a projection's layout from its tensors. */
#ifndef EXAMPLES_LAYOUTS_H
#define EXAMPLES_LAYOUTS_H

#include <moeops/moeops.h>

#include "checkpoint/config.h"
#include "checkpoint/names.h"

typedef struct stored_weight {
    moe_weight weight;
    char name[NAME_BYTES]; /* of its data */
    const char *layout;    /* the format, or a float's dtype */
    bool gptq_v2;
} stored_weight;

/* Finds the tensors whose names start with `projection`, and their format. They are as the file has
 * them, so may hold a stack of experts. */
bool layout_find(checkpoint *model, const char *projection, const quantization *config,
                 stored_weight *stored, problem *why);

#endif
