#include "checkpoint/layouts.h"

#include <string.h>
#include <strings.h>

#include "checkpoint/views.h"
#include "checkpoint/words.h"

typedef struct part {
    moe_tensor view;
    const char *word, *dtype; /* "" if it is absent */
    char name[NAME_BYTES];
} part;

/* Layouts that are not read, each with a part that gives it away. */
static const struct {
    const char *part, *layout;
} foreign[] = {
    {"weight_scale_2", "NVFP4"},
    {"weight_global_scale", "NVFP4"},
    {"weight_outer_scale_denominator", "NVFP4"},
    {"weight.absmax", "bitsandbytes' 4-bit layout"},
    {"SCB", "bitsandbytes' 8-bit layout"},
    {"quant_weight", "FastDeploy's layout"},
    {"W_q", "HQQ"},
    {"trellis", "EXL3"},
    {"codebooks", "AQLM"},
    {"biases", "MLX's layout"},
    {"B", "Marlin's layout"},
    {"meta", "a 2:4 sparse layout"},
};

static bool is_any(const char *text, const char *const *choices) {
    while (text && *choices && strcasecmp(text, *choices) != 0)
        choices++;
    return text && *choices;
}

/* A module's tensors follow a dot, and a bare parameter's companions an underscore. */
static bool name_part(const checkpoint *model, const char *projection, const char *word,
                      char name[NAME_BYTES]) {
    for (const char *separator = "._"; *separator; separator++) {
        snprintf(name, NAME_BYTES, "%.320s%.*s%s", projection, *word != '\0', separator, word);
        if (checkpoint_has(model, name))
            return true;
    }
    return false;
}

static bool find_part(checkpoint *model, const char *projection, const char *const *words,
                      part *found, problem *why) {
    *found = (part){.word = "", .dtype = ""};
    while (*words && !name_part(model, projection, *words, found->name))
        words++;
    if (!*words)
        return true;
    stored_tensor tensor;
    if (!checkpoint_get(model, found->name, &tensor, why))
        return false;
    found->view = tensor.view;
    found->dtype = tensor.dtype;
    found->word = *words;
    return true;
}

static bool refuse(const char *name, const char *layout, const quantization *config, problem *why) {
    char method[96] = "";
    if (config->method)
        snprintf(method, sizeof method, " (quant_method \"%.64s\")", config->method);
    return FAIL(why,
                "%.400s is in %.200s%s, but only floats, FP8 (E4M3), MXFP4, and the 4-bit layouts "
                "of compressed-tensors, GPTQ and AWQ (GEMM) are read",
                name, layout, method);
}

static bool missing(const char *projection, const char *word, problem *why) {
    return FAIL(why, "the tensor %.400s.%s is missing; " NAME_ALL_SHARDS, projection, word);
}

/* GPTQ packs along K, so that its scales are as wide as its data; AWQ packs along N. */
static moe_format packed_format(const part *data, const part *scales, const quantization *config) {
    if (strcmp(data->word, "weight_packed") == 0)
        return MOE_FORMAT_INT4;
    const moe_tensor *d = &data->view, *s = &scales->view;
    if (is_any(config->method, WORDS("gptq")) || !d->ndim || !s->ndim)
        return MOE_FORMAT_GPTQ;
    return d->shape[d->ndim - 1] == s->shape[s->ndim - 1] ? MOE_FORMAT_GPTQ : MOE_FORMAT_AWQ;
}

static bool check_variant(const stored_weight *stored, const quantization *config, problem *why) {
    const char *const *known =
        WORDS("gptq", "gptq_v2", "gemm", "pack-quantized", "mixed-precision");
    bool other_variant = config->variant && !is_any(config->variant, known);
    if (!other_variant && (config->bits == 0 || config->bits == 4))
        return true;
    char layout[128];
    if (other_variant)
        snprintf(layout, sizeof layout, "the layout \"%.64s\"", config->variant);
    else
        snprintf(layout, sizeof layout, "a layout of %d bits", config->bits);
    return refuse(stored->name, layout, config, why);
}

static bool check_optional(const char *projection, const moe_weight *weight,
                           const quantization *config, problem *why) {
    const bool is_int4 = weight->format == MOE_FORMAT_INT4;
    if (weight->zeros.dtype == MOE_NONE && (!is_int4 || config->has_zeros))
        return missing(projection, is_int4 ? "weight_zero_point" : "qzeros", why);
    return weight->format != MOE_FORMAT_GPTQ || !config->has_order ||
           weight->input_groups.dtype != MOE_NONE || missing(projection, "g_idx", why);
}

static bool choose_format(const char *projection, const part *data, const part *scales,
                          const quantization *config, stored_weight *stored, problem *why) {
    moe_weight *weight = &stored->weight;
    bool scaled = scales->view.dtype != MOE_NONE, zeros = weight->zeros.dtype != MOE_NONE;
    bool bytes = is_any(data->dtype, WORDS("U8", "I8", "F4"));
    if (is_any(data->dtype, WORDS("F32", "F16", "BF16")) && !scaled && !zeros) {
        weight->format = MOE_FORMAT_DENSE;
    } else if (data->view.dtype == MOE_F8_E4M3 && !zeros) {
        weight->format = MOE_FORMAT_FP8;
    } else if (bytes && !zeros &&
               (scaled ? is_any(scales->dtype, WORDS("U8", "F8_E8M0"))
                       : strcmp(data->word, "blocks") == 0)) {
        weight->format = MOE_FORMAT_FP4;
    } else if (data->view.dtype == MOE_I32 &&
               is_any(data->word, WORDS("weight_packed", "qweight"))) {
        weight->format = packed_format(data, scales, config);
        if (!check_variant(stored, config, why) || !check_optional(projection, weight, config, why))
            return false;
    } else {
        char layout[96];
        snprintf(layout, sizeof layout, "%s with %s scales%s",
                 data->view.dtype == MOE_I8 ? "INT8" : data->dtype, scaled ? scales->dtype : "no",
                 zeros ? " and zero points" : "");
        return refuse(stored->name, layout, config, why);
    }
    return scaled || weight->format == MOE_FORMAT_DENSE ||
           FAIL(why, "the scales of %s are missing; " NAME_ALL_SHARDS, stored->name);
}

bool layout_find(checkpoint *model, const char *projection, const quantization *config,
                 stored_weight *stored, problem *why) {
    *stored = (stored_weight){0};
    if (config->rotated)
        return refuse(projection, "a rotated basis", config, why);
    for (size_t i = 0; i < sizeof foreign / sizeof *foreign; i++)
        if (name_part(model, projection, foreign[i].part, stored->name))
            return refuse(projection, foreign[i].layout, config, why);
    part data, scales, zeros, groups, bias;
    if (!find_part(model, projection, WORDS("weight_packed", "qweight", "blocks", "weight", ""),
                   &data, why) ||
        !find_part(model, projection,
                   WORDS("weight_scale_inv", "weight_scale", "scale_inv", "scales", "scale",
                         "qscale_weight"),
                   &scales, why) ||
        !find_part(model, projection, WORDS("weight_zero_point", "qzeros"), &zeros, why) ||
        !find_part(model, projection, WORDS("weight_g_idx", "g_idx"), &groups, why) ||
        !find_part(model, projection, WORDS("bias"), &bias, why))
        return false;
    if (data.view.dtype == MOE_NONE) {
        const char *const *known = WORDS("fp8", "mxfp4", "compressed-tensors", "gptq", "awq");
        return config->method && !is_any(config->method, known)
                   ? refuse(projection, "another layout, or missing", config, why)
                   : missing(projection, "weight", why);
    }
    /* NumPy has no BF16, so some writers call it U16. */
    if (strcmp(scales.dtype, "U16") == 0)
        scales.view.dtype = MOE_BF16;
    stored->weight = (moe_weight){.data = data.view,
                                  .scales = scales.view,
                                  .zeros = zeros.view,
                                  .input_groups = groups.view,
                                  .bias = bias.view};
    memcpy(stored->name, data.name, NAME_BYTES);
    if (!choose_format(projection, &data, &scales, config, stored, why))
        return false;
    moe_format format = stored->weight.format;
    stored->gptq_v2 = format == MOE_FORMAT_GPTQ && is_any(config->variant, WORDS("gptq_v2"));
    stored->layout = format == MOE_FORMAT_DENSE ? data.dtype : moe_format_name(format);
    if (stored->gptq_v2)
        stored->layout = "GPTQ v2";
    /* A symmetric zero is 8, however it is stored. INT4 has that without a tensor. */
    if (format == MOE_FORMAT_GPTQ && config->symmetric) {
        uint32_t word = 0;
        if (zeros.view.dtype == MOE_I32 && element_count(&zeros.view) > 0)
            memcpy(&word, zeros.view.data, sizeof word);
        if (word == 0)
            stored->weight.zeros = (moe_tensor){0};
        if (word == 0 || word == 0x77777777 || word == 0x88888888)
            stored->gptq_v2 = word != 0x77777777;
    }
    return true;
}
