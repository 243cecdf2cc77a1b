#include "checkpoint/config.h"

#include <float.h>
#include <string.h>

#include "checkpoint/words.h"

/* The config and the parts that are nested in it, outermost first. */
typedef struct scopes {
    json_t *objects[6];
    int count;
    int32_t layer;
    problem *why;
} scopes;

static scopes find_scopes(json_t *json, int32_t layer, problem *why) {
    static const char *const nested[] = {"thinker_config", "llm_config", "language_config",
                                         "text_config", "ffn_config"};
    scopes found = {{json}, 1, layer, why};
    for (size_t i = 0; i < sizeof nested / sizeof *nested; i++) {
        json_t *inner = json_object_get(found.objects[found.count - 1], nested[i]);
        if (json_is_object(inner))
            found.objects[found.count++] = inner;
    }
    return found;
}

/* The innermost value under any of the keys. */
static json_t *look_up(const scopes *in, const char *const *keys, const char **found_key) {
    for (int i = in->count; i-- > 0;) {
        for (const char *const *key = keys; *key; key++) {
            json_t *value = json_object_get(in->objects[i], *key);
            if (!value || json_is_null(value))
                continue;
            if (found_key)
                *found_key = *key;
            return value;
        }
    }
    return NULL;
}

static const char *read_text(const scopes *in, const char *const *keys) {
    return json_string_value(look_up(in, keys, NULL));
}

/* A list has a value for each layer; or, in ERNIE-VL, for text and then for images. */
static json_t *look_up_for_layer(const scopes *in, const char *const *keys, const char **key) {
    json_t *value = look_up(in, keys, key);
    if (json_is_array(value))
        value = json_array_get(value,
                               (size_t)in->layer < json_array_size(value) ? (size_t)in->layer : 0);
    return json_is_null(value) ? NULL : value;
}

static bool to_count(const json_t *value, const char *key, int32_t *count, problem *why) {
    double number = json_number_value(value);
    if (value &&
        (!json_is_number(value) || number < 0 || number > INT32_MAX || number != (int32_t)number))
        return FAIL(why, "%s in config.json must be a whole number from 0 to %d", key, INT32_MAX);
    *count = (int32_t)number;
    return true;
}

static bool read_count(const scopes *in, const char *const *keys, int32_t *count) {
    const char *key = *keys;
    const json_t *value = look_up_for_layer(in, keys, &key);
    return to_count(value, key, count, in->why);
}

static bool read_real(const scopes *in, const char *const *keys, float *real) {
    const char *key = *keys;
    const json_t *value = look_up_for_layer(in, keys, &key);
    if (json_object_get(value,
                        "__float__")) /* how transformers writes infinity, which is no limit */
        value = NULL;
    double number = json_number_value(value);
    if (value && (!json_is_number(value) || number < 0 || number > FLT_MAX))
        return FAIL(in->why, "%s in config.json must be a number from 0 to %g", key, FLT_MAX);
    *real = (float)number;
    return true;
}

static bool is_model(const scopes *in, const char *prefix) {
    for (int i = 0; i < in->count; i++) {
        const char *type = json_string_value(json_object_get(in->objects[i], "model_type"));
        if (type && strncmp(type, prefix, strlen(prefix)) == 0)
            return true;
    }
    return false;
}

static void use_gpt_oss_activation(model_config *config) {
    config->activation = "silu";
    config->alpha = config->alpha > 0 ? config->alpha : 1.702F;
    config->limit = config->limit > 0 ? config->limit : 7;
    config->up_offset = 1;
}

void config_assume_gpt_oss(model_config *config) {
    use_gpt_oss_activation(config);
    config->alternating = true;
}

static bool read_activation(const scopes *in, model_config *config) {
    json_t *named = look_up(in,
                            WORDS("mlp_hidden_act", "hidden_activation", "hidden_act", "ffn_act_fn",
                                  "activation_function", "dense_act_fn"),
                            NULL);
    config->activation =
        json_string_value(json_is_object(named) ? json_object_get(named, "name") : named);
    if (look_up(in, WORDS("mlp_gate_softcap", "mlp_up_softcap"), NULL))
        config->activation = "soft-capped silu";

    float limit_after;
    if (!read_real(in, WORDS("swiglu_alpha"), &config->alpha) ||
        !read_real(in, WORDS("swiglu_limit"), &config->limit) ||
        !read_real(in, WORDS("swiglu_limits", "expert_swiglu_limit_list"), &limit_after))
        return false;
    config->limit_after = limit_after > 0;
    if (config->limit_after)
        config->limit = limit_after;
    if (is_model(in, "gpt_oss"))
        config_assume_gpt_oss(config);
    else if (config->alpha > 0 || is_model(in, "openai_privacy_filter") ||
             is_model(in, "minimax_m3"))
        use_gpt_oss_activation(config);
    return true;
}

/* compressed-tensors has a scheme for each set of modules. One that names the experts comes before
 * one for every Linear. */
static json_t *find_scheme(json_t *schemes) {
    json_t *found = NULL, *scheme, *target;
    const char *name;
    size_t i;
    json_object_foreach(schemes, name, scheme) {
        json_array_foreach(json_object_get(scheme, "targets"), i, target) {
            const char *text = json_is_string(target) ? json_string_value(target) : "";
            if ((strstr(text, "expert") || strstr(text, "Expert")) && !strstr(text, "share"))
                return scheme;
            if (strcmp(text, "Linear") == 0 || json_object_size(schemes) == 1)
                found = scheme;
        }
    }
    return found;
}

/* GPTQ has two keys, and plain "gptq" under one is only a default. Its `version` is the tool's. */
static const char *read_variant(const scopes *in, const char *method) {
    if (method && strcmp(method, "awq") == 0)
        return read_text(in, WORDS("version", "checkpoint_format", "format"));
    const char *first = read_text(in, WORDS("checkpoint_format"));
    const char *second = read_text(in, WORDS("format"));
    return first && (!second || strcmp(first, "gptq") != 0) ? first : second;
}

static bool read_quantization(const scopes *model, quantization *q) {
    json_t *json = look_up(model, WORDS("quantization_config", "compression_config"), NULL);
    json_t *scheme = find_scheme(json_object_get(json, "config_groups"));
    scopes in = {{json, scheme, json_object_get(scheme, "weights")}, 3, 0, model->why};
    q->method = read_text(&in, WORDS("quant_method"));
    q->variant = read_variant(&in, q->method);
    q->has_zeros = json_is_false(look_up(&in, WORDS("symmetric"), NULL));
    q->symmetric = json_is_true(look_up(&in, WORDS("sym"), NULL)) &&
                   json_object_size(look_up(&in, WORDS("dynamic"), NULL)) == 0;
    q->has_order = json_is_true(look_up(&in, WORDS("desc_act"), NULL));
    q->rotated = read_text(&in, WORDS("rotation")) ||
                 json_object_size(look_up(&in, WORDS("transform_config"), NULL)) > 0;
    if (!read_count(&in, WORDS("bits", "w_bit", "num_bits"), &q->bits))
        return false;
    const char *key = "";
    const json_t *block = look_up(&in, WORDS("weight_block_size", "block_structure"), &key);
    if (json_is_array(block))
        return to_count(json_array_get(block, 0), key, &q->group_outputs, in.why) &&
               to_count(json_array_get(block, 1), key, &q->group_inputs, in.why);
    const json_t *group = look_up(&in, WORDS("group_size", "q_group_size"), &key);
    bool whole_rows = json_number_value(group) == -1;
    return whole_rows || to_count(group, key, &q->group_inputs, in.why);
}

bool config_read(json_t *json, int32_t layer, model_config *config, problem *why) {
    scopes in = find_scopes(json, layer, why);
    *config = (model_config){.names_model = is_model(&in, ""),
                             .weigh_inputs = is_model(&in, "llama4"),
                             .transposed = is_model(&in, "ergo")};
    return read_count(
               &in,
               WORDS("n_routed_experts", "num_local_experts", "num_experts", "moe_num_experts"),
               &config->experts) &&
           read_count(&in,
                      WORDS("num_experts_per_tok", "num_experts_per_token", "experts_per_token",
                            "top_k_experts", "moe_top_k", "moe_topk", "moe_k",
                            "num_selected_experts"),
                      &config->top_k) &&
           read_activation(&in, config) && read_quantization(&in, &config->quantization);
}
