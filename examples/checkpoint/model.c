#include "checkpoint/model.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/matrices.h"

typedef struct layer_search {
    checkpoint *model;
    model_config config;
    model_layer *layer;
    bool transposed;
    moe_weight first; /* the first expert's down projection */
    problem *why;
} layer_search;

static bool find_weight(layer_search *search, int32_t expert, projection_kind which,
                        stored_weight *stored) {
    char name[NAME_BYTES];
    names_projection(&search->layer->names, expert, which, name);
    return layout_find(search->model, name, &search->config.quantization, stored, search->why);
}

/* How many experts the layer should have, or 0, and who says so. config.json comes first, since
 * some routers have rows for experts that have no weights. */
static bool count_wanted(layer_search *search, int64_t *count, char source[NAME_BYTES]) {
    static const char *const routers[] = {
        "gate.weight",        "gate.wg.weight",           "gate.linear.weight",
        "router.weight",      "router.layer.weight",      "router.gate.weight",
        "router.proj.weight", "router.classifier.weight",
    };
    *count = search->config.experts;
    snprintf(source, NAME_BYTES, "config.json");
    for (size_t i = 0; !*count && i < sizeof routers / sizeof *routers; i++) {
        names_neighbour(&search->layer->names, routers[i], source);
        stored_tensor router;
        if (!checkpoint_has(search->model, source))
            continue;
        if (!checkpoint_get(search->model, source, &router, search->why))
            return false;
        *count = router.view.ndim == 2 ? router.view.shape[0] : 0;
    }
    return true;
}

static bool count_stacked(layer_search *search, int64_t wanted, int64_t *count) {
    stored_weight down;
    if (!find_weight(search, 0, DOWN, &down))
        return false;
    const moe_tensor *data = &down.weight.data;
    bool flat = search->layer->names.naming->flat;
    if (flat && !wanted)
        return FAIL(search->why,
                    "%s does not show how many experts it has, and there is no config.json or "
                    "router to say",
                    down.name);
    if (!flat && data->ndim < 3)
        return FAIL(search->why, "%s has %d axes, but must be [E, N, K]", down.name, data->ndim);
    *count = flat ? wanted : data->shape[0];
    return (*count >= 1 && *count <= MOE_MAX_EXPERTS) ||
           FAIL(search->why, "%s has %" PRId64 " experts, but must have from 1 to %d", down.name,
                *count, MOE_MAX_EXPERTS);
}

static bool count_experts(layer_search *search) {
    const layer_names *names = &search->layer->names;
    char source[NAME_BYTES], image_router[NAME_BYTES];
    int64_t wanted, held = names->named_experts, count = names->last_expert + 1;
    if (!count_wanted(search, &wanted, source))
        return false;
    /* ERNIE-VL's experts for images follow those for text, and its routers are [H, E]. */
    names_neighbour(names, "gate.weight_1", image_router);
    if (names->stacked) {
        if (!count_stacked(search, wanted, &count))
            return false;
        held = count;
    } else if (checkpoint_has(search->model, image_router) && count > 1) {
        wanted = search->config.experts ? wanted : count / 2;
        count = count < wanted ? count : wanted;
    }
    if (held < wanted)
        return FAIL(search->why,
                    "layer %d has only %" PRId64 " of the %" PRId64
                    " experts that %s%s calls for; " NAME_ALL_SHARDS,
                    names->index, held, wanted, search->config.experts ? "" : "its router ",
                    source);
    if (wanted && count > wanted)
        return FAIL(search->why, "layer %d has %" PRId64 " experts, but %s calls for %" PRId64,
                    names->index, count, source, wanted);
    search->layer->experts = (int32_t)count;
    return true;
}

/* An expert's tensors, in the file's orientation. */
static bool select_weight(layer_search *search, int32_t expert, projection_kind which,
                          stored_weight *stored) {
    const model_layer *layer = search->layer;
    if (!find_weight(search, expert, which, stored))
        return false;
    moe_tensor *data = &stored->weight.data;
    if (layer->names.naming->flat) {
        if (data->ndim != 2 || data->shape[0] % layer->experts)
            return FAIL(search->why, "%s must be [E * I, H], with E = %d", stored->name,
                        layer->experts);
        int64_t shape[] = {layer->experts, data->shape[0] / layer->experts, data->shape[1]};
        *data = moe_tensor_view(data->data, data->dtype, 3, shape, NULL);
    }
    if (!layer->names.stacked)
        return true;
    if (data->ndim < 3)
        return FAIL(search->why, "%s has %d axes, but must be [E, N, K]", stored->name, data->ndim);
    return matrix_select(stored, expert, layer->experts, search->why);
}

static bool finish_weight(layer_search *search, projection_kind which, stored_weight *stored,
                          int64_t shape[3]) {
    moe_format format = stored->weight.format;
    bool transposed = search->transposed || (which == DOWN && search->layer->names.naming->flat);
    return matrix_finish(stored, &search->config.quantization,
                         transposed && (format == MOE_FORMAT_DENSE || format == MOE_FORMAT_FP8),
                         shape, search->why);
}

/* Fused shapes tell how they lie: [2I, H] goes with [H, I], and [H, 2I] with [I, H]. */
static bool inspect_fused(layer_search *search, const moe_weight *down) {
    stored_weight fused;
    if (!select_weight(search, 0, GATE_UP, &fused))
        return false;
    const int64_t *in = fused.weight.data.shape, *out = down->data.shape;
    search->transposed = in[0] == out[1] && in[1] == 2 * out[0];
    /* With no config to ask, a stack with biases or in MXFP4's blocks is GPT-OSS's. */
    if (!search->config.names_model && search->layer->names.stacked &&
        (fused.weight.bias.dtype != MOE_NONE || fused.weight.data.ndim == 3))
        config_assume_gpt_oss(&search->config);
    return true;
}

/* The sizes come from the first down projection, and every other tensor must fit them. */
static bool measure_layer(layer_search *search) {
    model_layer *layer = search->layer;
    const naming_scheme *naming = layer->names.naming;
    stored_weight down;
    int64_t shape[3];
    char ergo_router[NAME_BYTES];
    names_neighbour(&layer->names, "gate_kernel", ergo_router);
    bool ergo = search->config.transposed || checkpoint_has(search->model, ergo_router);
    search->transposed = naming->transposed || (ergo && layer->names.stacked);
    if (!select_weight(search, 0, DOWN, &down) ||
        (naming->words[GATE_UP] && !inspect_fused(search, &down.weight)) ||
        !finish_weight(search, DOWN, &down, shape))
        return false;
    search->first = down.weight;
    layer->layout = down.layout;
    layer->hidden = shape[1];
    layer->width = shape[2];
    return true;
}

/* An optional tensor that only some projections have is in a shard that was left out. */
static bool check_like_first(layer_search *search, const stored_weight *stored) {
    const moe_weight *own = &stored->weight, *first = &search->first;
    const bool alike = own->format == first->format;
    const char *odd = !own->bias.dtype != !first->bias.dtype              ? "a bias"
                      : alike && !own->zeros.dtype != !first->zeros.dtype ? "zero points"
                      : alike && !own->input_groups.dtype != !first->input_groups.dtype ? "g_idx"
                                                                                        : NULL;
    if (!alike)
        search->layer->layout = "mixed layouts";
    return !odd ||
           FAIL(search->why, "only one of %s and the layer's first %s has %s; " NAME_ALL_SHARDS,
                stored->name, search->layer->names.naming->words[DOWN], odd);
}

static bool view_projection(layer_search *search, int32_t expert, projection_kind which,
                            moe_expert_bank *bank) {
    model_layer *layer = search->layer;
    stored_weight stored;
    int64_t shape[3];
    if (!select_weight(search, expert, which, &stored) ||
        !finish_weight(search, which, &stored, shape) || !check_like_first(search, &stored))
        return false;
    int64_t n = which == DOWN ? layer->hidden : layer->width * (which == GATE_UP ? 2 : 1);
    int64_t k = which == DOWN ? layer->width : layer->hidden;
    if (shape[1] != n || shape[2] != k)
        return FAIL(search->why,
                    "%s holds [N, K] = [%" PRId64 ", %" PRId64 "] as %s, but the layer's %s calls "
                    "for [%" PRId64 ", %" PRId64 "]",
                    stored.name, shape[1], shape[2], stored.layout,
                    layer->names.naming->words[DOWN], n, k);
    bool dense = stored.weight.format == MOE_FORMAT_DENSE;
    bool alternating = layer->names.naming->alternating || search->config.alternating;
    layer->quantized |= !dense;
    if (which == GATE_UP && (dense || alternating))
        return matrix_split(&stored, alternating, &bank->gate, &bank->up, search->why);
    moe_weight *weights[] = {&bank->gate, &bank->up, &bank->gate_up, &bank->down};
    *weights[which] = stored.weight;
    return true;
}

static bool view_expert(layer_search *search, int32_t expert, moe_expert_bank *bank) {
    for (projection_kind which = GATE; which < PROJECTIONS; which++)
        if (search->layer->names.naming->words[which] &&
            !view_projection(search, expert, which, bank))
            return false;
    return true;
}

static void choose_activation(const model_config *config, model_layer *layer) {
    static const struct {
        const char *name;
        moe_activation activation;
    } known[] = {{"silu", MOE_ACT_SWIGLU},    {"swish", MOE_ACT_SWIGLU},
                 {"gelu_new", MOE_ACT_GEGLU}, {"gelu_pytorch_tanh", MOE_ACT_GEGLU},
                 {"relu", MOE_ACT_REGLU},     {"relu2", MOE_ACT_RELU2}};
    const naming_scheme *naming = layer->names.naming;
    bool gated = naming->words[GATE] || naming->words[GATE_UP];
    const char *name = config->activation;
    moe_activation chosen = name && strstr(name, "gelu") ? MOE_ACT_GEGLU : MOE_ACT_SWIGLU;
    layer->other_activation = name;
    for (size_t i = 0; name && i < sizeof known / sizeof *known; i++) {
        if (strcmp(name, known[i].name) == 0 && gated == (known[i].activation != MOE_ACT_RELU2)) {
            chosen = known[i].activation;
            layer->other_activation = NULL;
        }
    }
    layer->desc.activation = gated ? chosen : MOE_ACT_RELU2;
    if (layer->desc.activation != MOE_ACT_SWIGLU)
        return;
    layer->desc.alpha = config->alpha;
    layer->desc.limit = config->limit;
    layer->desc.up_offset = config->up_offset;
    layer->desc.limit_after = config->limit_after;
}

bool model_find_layer(checkpoint *model, int32_t index, model_layer *layer, problem *why) {
    layer_search search = {.model = model, .layer = layer, .why = why};
    layer_names *names = &layer->names;
    *layer = (model_layer){0};
    if (!names_find_layer(model, index, names, why) ||
        !config_read(model->config, names->index, &search.config, why))
        return false;
    const char *activation = search.config.activation;
    if (activation && strcmp(activation, "silu") == 0 && !names->naming->words[GATE] &&
        !names->naming->words[GATE_UP])
        names->naming = names_with_gate(names->naming);
    if (!count_experts(&search) || !measure_layer(&search))
        return false;
    /* One name can claim a million experts, so all must be found before any memory is taken. */
    moe_expert_bank unused;
    for (int32_t expert = 0; expert < layer->experts; expert++)
        if (!view_expert(&search, expert, &unused))
            return false;
    layer->banks = calloc((size_t)layer->experts, sizeof *layer->banks);
    if (!layer->banks)
        return FAIL(why, "no memory to describe %d experts", layer->experts);
    for (int32_t expert = 0; expert < layer->experts; expert++)
        view_expert(&search, expert, &layer->banks[expert]);
    layer->desc = (moe_experts_desc){.banks = layer->banks, .bank_count = layer->experts};
    choose_activation(&search.config, layer);
    layer->top_k = search.config.top_k;
    layer->weigh_inputs = search.config.weigh_inputs;
    return true;
}
