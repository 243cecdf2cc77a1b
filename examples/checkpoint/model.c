#include "checkpoint/model.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define LAYERS "model.layers."

/* The inputs of a WINT2 matrix come in groups of this many. */
#define GROUP 64

/* A tensor is LAYERS, the layer, `module`, the expert unless stacked, a dot and a projection. */
typedef struct model_family {
    const char *name, *module;
    const char *gate, *up, *down;
    bool stacked; /* [E, N, K] tensors, with gate and up in one */
    int32_t top_k;
} model_family;

static const model_family families[] = {
    {"Granite", ".block_sparse_moe", "input_linear.weight", "input_linear.weight",
     "output_linear.weight", true, 8},
    {"Mixtral", ".block_sparse_moe.experts.", "w1.weight", "w3.weight", "w2.weight", false, 2},
    {"Qwen", ".mlp.experts.", "gate_proj.weight", "up_proj.weight", "down_proj.weight", false, 8},
};

typedef struct layer_search {
    const safetensors *files;
    int file_count;
    const model_family *family;
    model_layer *layer;
    problem *why;
    char name[128]; /* of the tensor last asked for */
} layer_search;

/* These two return the rest of the text, or NULL if it does not match; and they pass NULL on. */
static const char *skip_text(const char *text, const char *prefix) {
    return text && strncmp(text, prefix, strlen(prefix)) == 0 ? text + strlen(prefix) : NULL;
}

static const char *skip_number(const char *text, int32_t *number) {
    if (!text || !isdigit((unsigned char)text[0]))
        return NULL;
    char *rest;
    long value = strtol(text, &rest, 10);
    *number = (int32_t)value;
    return value < MOE_MAX_EXPERTS ? rest : NULL;
}

static bool parse_name(const model_family *family, const char *name, int32_t *layer,
                       int32_t *expert) {
    const char *rest = skip_text(skip_number(skip_text(name, LAYERS), layer), family->module);
    rest = skip_text(family->stacked ? rest : skip_number(rest, expert), ".");
    return rest && (strcmp(rest, family->gate) == 0 || strcmp(rest, family->up) == 0 ||
                    strcmp(rest, family->down) == 0);
}

/* Keeps the wanted layer, or else the lowest, and counts up to its highest expert. */
static void consider_name(layer_search *search, const char *name, int32_t wanted) {
    model_layer *layer = search->layer;
    for (size_t f = 0; f < sizeof families / sizeof *families; f++) {
        int32_t index = 0, expert = 0;
        if (!parse_name(&families[f], name, &index, &expert) ||
            (wanted != FIRST_LAYER && index != wanted))
            continue;
        if (!search->family || index < layer->index) {
            search->family = &families[f];
            *layer = (model_layer){
                .family = families[f].name, .index = index, .top_k = families[f].top_k};
        }
        if (index == layer->index && expert >= layer->experts)
            layer->experts = expert + 1;
    }
}

static bool choose_layer(layer_search *search, int32_t wanted) {
    for (int i = 0; i < search->file_count; i++) {
        const char *name;
        json_t *entry;
        json_object_foreach(search->files[i].header, name, entry) {
            consider_name(search, name, wanted);
        }
    }
    if (search->family)
        return true;
    char index[16] = "N";
    if (wanted != FIRST_LAYER)
        snprintf(index, sizeof index, "%d", wanted);
    return FAIL(search->why,
                "found no experts under " LAYERS "%s: the tensor block_sparse_moe.input_linear."
                "weight (Granite), block_sparse_moe.experts.0.w1.weight (Mixtral) or "
                "mlp.experts.0.gate_proj.weight (Qwen) is missing",
                index);
}

/* A projection's tensor as [experts, N, K], from whichever shard has it. */
static bool get_tensor(layer_search *search, const char *projection, int32_t expert,
                       moe_tensor *t) {
    const model_family *family = search->family;
    char number[16] = "", *name = search->name;
    if (!family->stacked)
        snprintf(number, sizeof number, "%d", expert);
    snprintf(name, sizeof search->name, LAYERS "%d%s%s.%s", search->layer->index, family->module,
             number, projection);
    const safetensors *file = search->files, *end = file + search->file_count;
    while (file < end && !json_object_get(file->header, name))
        file++;
    if (file == end)
        return FAIL(search->why, "the tensor %s is missing; if the model has shards, name them all",
                    name);
    if (!safetensors_get(file, name, t, search->why))
        return false;
    if (t->dtype != MOE_F32 && t->dtype != MOE_F16 && t->dtype != MOE_BF16)
        return FAIL(search->why, "%s is %s, but must be F32, F16 or BF16", name,
                    moe_dtype_name(t->dtype));
    if (t->ndim != 2 + family->stacked)
        return FAIL(search->why, "%s has %d axes, but must be %s", name, t->ndim,
                    family->stacked ? "[E, N, K]" : "[N, K]");
    if (!family->stacked)
        *t = moe_tensor_view(t->data, t->dtype, 3, (int64_t[]){1, t->shape[0], t->shape[1]}, NULL);
    return true;
}

/* The sizes come from the first down projection, and every other tensor must fit them. */
static bool measure_layer(layer_search *search) {
    model_layer *layer = search->layer;
    moe_tensor down;
    if (!get_tensor(search, search->family->down, 0, &down))
        return false;
    layer->hidden = down.shape[1];
    layer->width = down.shape[2];
    if (down.shape[0] < 1 || down.shape[0] > MOE_MAX_EXPERTS)
        return FAIL(search->why, "%s has %" PRId64 " experts, but must have from 1 to %d",
                    search->name, down.shape[0], MOE_MAX_EXPERTS);
    if (search->family->stacked)
        layer->experts = (int32_t)down.shape[0];
    if (!layer->hidden || !layer->width || layer->hidden % GROUP || layer->width % GROUP)
        return FAIL(search->why,
                    "%s has hidden size %" PRId64 " and width %" PRId64
                    ", but WINT2 needs positive multiples of %d",
                    search->name, layer->hidden, layer->width, GROUP);
    return true;
}

/* Views an expert's [n, k] matrix, which is number `part` of the `parts` that share its tensor. */
static bool view_matrix(layer_search *search, const char *projection, int32_t expert, int64_t n,
                        int64_t k, int part, int parts, moe_weight *weight) {
    bool stacked = search->family->stacked;
    moe_tensor t;
    if (!get_tensor(search, projection, expert, &t))
        return false;
    const int64_t wanted[] = {stacked ? search->layer->experts : 1, parts * n, k};
    if (memcmp(t.shape, wanted, sizeof wanted) != 0)
        return FAIL(search->why,
                    "%s holds [E, N, K] = [%" PRId64 ", %" PRId64 ", %" PRId64
                    "], but the layer's %s calls for [%" PRId64 ", %" PRId64 ", %" PRId64 "]",
                    search->name, t.shape[0], t.shape[1], t.shape[2], search->family->down,
                    wanted[0], wanted[1], wanted[2]);
    int64_t first = stacked ? expert * t.strides[0] + part * n * k : 0;
    weight->data = moe_tensor_view((char *)t.data + (size_t)first * moe_dtype_size(t.dtype),
                                   t.dtype, 2, (int64_t[]){n, k}, NULL);
    return true;
}

static bool view_expert(layer_search *search, int32_t expert, moe_expert_bank *bank) {
    const model_family *family = search->family;
    int64_t hidden = search->layer->hidden, width = search->layer->width;
    int halves = family->stacked ? 2 : 1;
    return view_matrix(search, family->gate, expert, width, hidden, 0, halves, &bank->gate) &&
           view_matrix(search, family->up, expert, width, hidden, 1, halves, &bank->up) &&
           view_matrix(search, family->down, expert, hidden, width, 0, 1, &bank->down);
}

bool model_find_layer(const safetensors *files, int file_count, int32_t index, model_layer *layer,
                      problem *why) {
    layer_search search = {.files = files, .file_count = file_count, .layer = layer, .why = why};
    *layer = (model_layer){0};
    if (!choose_layer(&search, index) || !measure_layer(&search))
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
    return true;
}
