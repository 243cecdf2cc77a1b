#include "layer/batches.h"

#include <stdlib.h>
#include <string.h>

#include "common/helpers.h"

#define HOT_EXPERTS 4

static const layer_shape shapes[] = {
    {"qwen3", 2048, 768, 128, 8},      {"ernie-21b", 2560, 1536, 64, 6},
    {"ernie-300b", 8192, 3584, 16, 8}, {"deepseek", 7168, 2048, 32, 8},
    {"tiny", 256, 256, 16, 4},
};

const layer_shape *shape_named(const char *name) {
    for (int i = 0; i < COUNT_OF(shapes); i++)
        if (strcmp(shapes[i].name, name) == 0)
            return &shapes[i];
    die("there is no shape \"%s\"; see --help", name);
}

int draw_experts(const layer_shape *shape, bool skewed, const batch *input) {
    bool *touched = allocate(shape->experts, sizeof *touched);
    int32_t first_hot = random_below(shape->experts), count = 0;
    for (int64_t slot = 0; slot < (int64_t)input->tokens * shape->top_k; slot++) {
        int32_t j = (int32_t)(slot % shape->top_k), *id = &input->ids[slot];
        for (bool taken = true; taken;) {
            int32_t rank = !skewed ? random_below(shape->experts)
                           : j < shape->top_k / 2
                               ? random_below(HOT_EXPERTS)
                               : HOT_EXPERTS + random_below(shape->experts - HOT_EXPERTS);
            *id = (first_hot + rank) % shape->experts;
            taken = false;
            for (int32_t earlier = 1; earlier <= j; earlier++)
                taken |= id[-earlier] == *id;
        }
        count += !touched[*id];
        touched[*id] = true;
    }
    free(touched);
    return count;
}

batch new_batch(const layer_shape *shape, int32_t tokens) {
    int64_t slots = (int64_t)tokens * shape->top_k, values = (int64_t)tokens * shape->hidden;
    batch input = {tokens, allocate(values, sizeof(float)), allocate(slots, sizeof(int32_t)),
                   allocate(slots, sizeof(float))};
    fill_gaussian(input.x, values, 1);
    for (int64_t slot = 0; slot < slots; slot++)
        input.weights[slot] = random_uniform(0.5F, 1.5F) / (float)shape->top_k;
    draw_experts(shape, false, &input);
    return input;
}

void free_batch(const batch *input) {
    free(input->x);
    free(input->ids);
    free(input->weights);
}
