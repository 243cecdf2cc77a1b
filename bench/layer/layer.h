/* Times whole layers. */
#ifndef BENCH_LAYER_H
#define BENCH_LAYER_H

#include "common/helpers.h"

/* The lists are separated by commas. */
typedef struct layer_options {
    const char *shapes, *tokens, *contenders;
    bool skewed;
    int rounds;
} layer_options;

/* Copies the next item of a list into `item`, and moves past it. */
bool next_item(const char **list, char item[64]);
int32_t parse_tokens(const char *item);

void bench_layers(moe_context *ctx, const layer_options *options);

#endif
