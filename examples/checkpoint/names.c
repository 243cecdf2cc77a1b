#include "checkpoint/names.h"

#include <ctype.h>
#include <moeops/moeops.h>
#include <stdlib.h>
#include <string.h>

#include "checkpoint/words.h"

static const naming_scheme namings[] = {
    {"Qwen", {"gate_proj", "up_proj", NULL, "down_proj"}, .top_k = 8},
    {"fused", {NULL, NULL, "gate_up_proj", "down_proj"}, .top_k = 8},
    {"Nemotron", {NULL, "up_proj", NULL, "down_proj"}, .top_k = 8},
    {"Nemotron", {NULL, "gate_and_up_projs", NULL, "down_projs"}, .top_k = 8, .transposed = true},
    {"Mixtral", {"w1", "w3", NULL, "w2"}, .top_k = 2},
    {"DBRX", {"w1", "v1", NULL, "w2"}, .top_k = 4, .only_stacked = true, .flat = true},
    {"Inkling", {NULL, NULL, "w13", "w2"}, .top_k = 8, .alternating = true},
    {"Granite", {NULL, NULL, "input_linear", "output_linear"}, .top_k = 8},
    {"Aria", {NULL, NULL, "fc1", "fc2"}, .top_k = 8, .only_stacked = true},
    {"dots", {"fc1", "fc3", NULL, "fc2"}, .top_k = 8},
    {"NLLB", {NULL, "fc1", NULL, "fc2"}, .top_k = 2},
    {"Switch", {NULL, "wi", NULL, "wo"}, .top_k = 1},
};

#define NAMINGS (sizeof namings / sizeof *namings)

typedef struct parsed_name {
    char module[MODULE_BYTES];
    const char *word;
    int32_t layer, expert; /* -1 in a stack */
} parsed_name;

static bool has_any(const char *text, const char *const *words) {
    while (*words && !strstr(text, *words))
        words++;
    return *words != NULL;
}

static bool ends_with_any(const char *text, const char *const *words) {
    for (size_t length = strlen(text); *words; words++)
        if (length >= strlen(*words) && strcmp(text + length - strlen(*words), *words) == 0)
            return true;
    return false;
}

/* The number that runs up to a dot, or -1. */
static int32_t number_at(const char *text) {
    if (!isdigit((unsigned char)*text))
        return -1;
    char *rest;
    long value = strtol(text, &rest, 10);
    return *rest == '.' && value < MOE_MAX_EXPERTS ? (int32_t)value : -1;
}

static const char *word_at(const char *text) {
    for (const naming_scheme *row = namings; row < namings + NAMINGS; row++) {
        for (int p = 0; p < PROJECTIONS; p++) {
            const char *word = row->words[p];
            size_t length = word ? strlen(word) : 0;
            if (word && strncmp(text, word, length) == 0 &&
                (!text[length] || text[length] == '.' || text[length] == '_'))
                return word;
        }
    }
    return NULL;
}

static bool parse_name(const char *name, parsed_name *parsed) {
    const char *at = name;
    while ((parsed->layer = number_at(at)) < 0) {
        at = strchr(at, '.');
        if (!at)
            return false;
        at++;
    }
    const char *dot = strchr(at, '.');
    size_t path = (size_t)(dot - name);
    while (dot && !(parsed->word = word_at(dot + 1)))
        dot = strchr(dot + 1, '.');
    if (!dot || dot - name >= MODULE_BYTES)
        return false;
    const char *digits = dot;
    while (digits > name + path && isdigit((unsigned char)digits[-1]))
        digits--;
    parsed->expert = number_at(digits);
    snprintf(parsed->module, MODULE_BYTES, "%.*s", (int)(digits - name), name);

    /* Shared experts and dense layers have the same projections, and so has JetMoE's attention. */
    const char *inside = parsed->module + path;
    if (has_any(inside, WORDS("share", "attention", "attn")))
        return false;
    if (digits < dot)
        return parsed->expert >= 0 && strstr(inside, "expert");
    /* Ergo's stacks are named as a dense layer is, but with no ".weight". */
    if (ends_with_any(inside, WORDS(".feed_forward")))
        return strcmp(dot + 1, parsed->word) == 0;
    return ends_with_any(inside, WORDS(".experts", ".experts.mlp", ".moe", ".switch_mlp")) ||
           strstr(parsed->word, "put_linear");
}

/* The language model's own layers come first, and then the lowest. */
static bool comes_before(const parsed_name *a, const parsed_name *b) {
    const char *const *others = WORDS("mtp", "vision", "visual", "audio", "talker");
    bool a_other = has_any(a->module, others), b_other = has_any(b->module, others);
    if (a_other != b_other)
        return b_other;
    return a->layer != b->layer ? a->layer < b->layer : strcmp(a->module, b->module) < 0;
}

static bool choose_module(const checkpoint *model, int32_t wanted, parsed_name *best) {
    bool found = false;
    const char *name;
    json_t *value;
    json_object_foreach(model->tensors, name, value) {
        parsed_name parsed;
        if (!parse_name(name, &parsed) || (wanted != FIRST_LAYER && parsed.layer != wanted))
            continue;
        if (!found || comes_before(&parsed, best))
            *best = parsed;
        found = true;
    }
    return found;
}

static int words_seen(const naming_scheme *row, const json_t *seen, int *unseen) {
    int count = 0;
    *unseen = 0;
    for (int p = 0; p < PROJECTIONS; p++)
        if (row->words[p])
            ++*(json_object_get(seen, row->words[p]) ? &count : unseen);
    return count;
}

/* The naming with most of the words that were seen, and then with fewest others. */
static const naming_scheme *choose_naming(const json_t *seen, bool stacked) {
    const naming_scheme *best = namings;
    int best_score = -PROJECTIONS;
    for (const naming_scheme *row = namings; row < namings + NAMINGS; row++) {
        int unseen, score = PROJECTIONS * words_seen(row, seen, &unseen);
        score -= unseen > 0;
        if (score > best_score && (stacked || !row->only_stacked)) {
            best = row;
            best_score = score;
        }
    }
    return best;
}

static bool survey_module(const checkpoint *model, layer_names *layer) {
    json_t *words = json_object(), *experts = json_object(), *value;
    const char *name;
    int failures = 0;
    json_object_foreach(model->tensors, name, value) {
        parsed_name parsed;
        if (!parse_name(name, &parsed) || strcmp(parsed.module, layer->module) != 0)
            continue;
        char number[16];
        snprintf(number, sizeof number, "%d", parsed.expert);
        failures |= json_object_set_new(words, parsed.word, json_true()) |
                    json_object_set_new(experts, number, json_true());
        if (parsed.expert > layer->last_expert)
            layer->last_expert = parsed.expert;
    }
    layer->naming = choose_naming(words, layer->stacked);
    layer->named_experts = (int32_t)json_object_size(experts);
    json_decref(words);
    json_decref(experts);
    return failures == 0;
}

bool names_find_layer(const checkpoint *model, int32_t wanted, layer_names *layer, problem *why) {
    parsed_name best = {0};
    if (!choose_module(model, wanted, &best)) {
        char index[16] = "N";
        if (wanted != FIRST_LAYER)
            snprintf(index, sizeof index, "%d", wanted);
        return FAIL(why,
                    "found no experts under model.layers.%s or any other prefix, such as "
                    "mlp.experts.0.down_proj.weight or mlp.experts.down_proj; " NAME_ALL_SHARDS,
                    index);
    }
    *layer = (layer_names){.index = best.layer, .stacked = best.expert < 0};
    memcpy(layer->module, best.module, MODULE_BYTES);
    return survey_module(model, layer) || FAIL(why, "no memory for the tensors' names");
}

const naming_scheme *names_with_gate(const naming_scheme *ungated) {
    for (const naming_scheme *row = namings; row < namings + NAMINGS; row++)
        if (row->words[GATE] && strcmp(row->words[DOWN], ungated->words[DOWN]) == 0)
            return row;
    return ungated;
}

void names_projection(const layer_names *layer, int32_t expert, projection_kind which,
                      char name[NAME_BYTES]) {
    char number[16] = "";
    if (!layer->stacked)
        snprintf(number, sizeof number, "%d", expert);
    snprintf(name, NAME_BYTES, "%s%s.%s", layer->module, number, layer->naming->words[which]);
}

void names_neighbour(const layer_names *layer, const char *tensor, char name[NAME_BYTES]) {
    const char *experts = strstr(layer->module, ".experts");
    int length = experts ? (int)(experts - layer->module) : MODULE_BYTES;
    snprintf(name, NAME_BYTES, "%.*s.%s", length, layer->module, tensor);
}
