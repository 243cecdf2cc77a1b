/* What config.json says of a layer's experts. Zero and NULL mean that it does not say. */
#ifndef EXAMPLES_CONFIG_H
#define EXAMPLES_CONFIG_H

#include <jansson.h>
#include <stdint.h>

#include "checkpoint/problem.h"

typedef struct quantization {
    const char *method;
    const char *variant; /* such as gptq_v2, gemv or pack-quantized */
    int32_t bits, group_inputs, group_outputs;
    bool has_zeros, has_order; /* which INT4 and GPTQ may otherwise lack */
    bool symmetric;            /* in all of a GPTQ model */
    bool rotated;
} quantization;

typedef struct model_config {
    bool names_model;
    int32_t experts, top_k;
    const char *activation;
    float alpha, limit, up_offset;
    bool limit_after, weigh_inputs;
    bool alternating; /* the rows of a fused gate and up */
    bool transposed;  /* [K, N] matrices, in a model whose shapes cannot show it */
    quantization quantization;
} model_config;

/* `json` may be NULL. The strings are borrowed from it. */
bool config_read(json_t *json, int32_t layer, model_config *config, problem *why);

/* Sets what GPT-OSS's code fixes, and keeps an alpha or a limit that is already there. */
void config_assume_gpt_oss(model_config *config);

#endif
