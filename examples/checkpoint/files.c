#include "checkpoint/files.h"

#include <dirent.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static bool ends_with(const char *text, const char *end) {
    return strlen(text) >= strlen(end) && strcmp(text + strlen(text) - strlen(end), end) == 0;
}

static bool join(char path[PATH_MAX], const char *folder, const char *name, problem *why) {
    const char *slash = !*folder || ends_with(folder, "/") ? "" : "/";
    return snprintf(path, PATH_MAX, "%s%s%s", folder, slash, name) < PATH_MAX ||
           FAIL(why, "the path of %.200s is too long", name);
}

/* A broken link counts, so that it is reported. */
static bool exists(const char *path) {
    struct stat status;
    return lstat(path, &status) == 0;
}

/* Python writes these where JSON has no way to. As a limit, 0 means none too. */
static void zero_word(char *text, const char *word) {
    for (char *found = text; (found = strstr(found, word));) {
        memset(found, ' ', strlen(word));
        *found = '0';
    }
}

static bool load_json(const char *path, bool is_config, json_t **json, problem *why) {
    mapping file;
    if (!mapping_open(&file, path, why))
        return blame(why, path);
    char *text = strndup(file.bytes, file.size);
    mapping_close(&file);
    if (!text)
        return FAIL(why, "no memory for %.1000s", path);
    if (is_config) {
        zero_word(text, "Infinity");
        zero_word(text, "NaN");
    }
    json_error_t error;
    *json = json_loads(text, JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &error);
    free(text);
    if (!*json)
        return FAIL(why, "%.1000s: the JSON is bad on line %d: %s", path, error.line, error.text);
    return json_is_object(*json) || FAIL(why, "%.1000s: not a JSON object", path);
}

static shard *new_shard(checkpoint *model, const char *path, problem *why) {
    if (!model->tensors)
        model->tensors = json_object();
    shard *shards = realloc(model->shards, (model->shard_count + 1) * sizeof *shards);
    if (shards)
        model->shards = shards;
    char *copy = shards ? strdup(path) : NULL;
    if (!copy) {
        (void)FAIL(why, "no memory for another shard");
        return NULL;
    }
    shards[model->shard_count] = (shard){.path = copy};
    return &shards[model->shard_count++];
}

static bool open_shard(shard *s, problem *why) {
    if (s->file.header)
        return true;
    if (mapping_open(&s->mapping, s->path, why) &&
        safetensors_parse(&s->file, s->mapping.bytes, s->mapping.size, why))
        return true;
    mapping_close(&s->mapping);
    return blame(why, s->path);
}

/* The first shard to have a name keeps it. */
static bool list_tensor(checkpoint *model, const char *name, const shard *s, problem *why) {
    return checkpoint_has(model, name) ||
           json_object_set_new(model->tensors, name, json_integer(s - model->shards)) == 0 ||
           FAIL(why, "no memory for the tensors' names");
}

static bool list_tensors(checkpoint *model, const shard *s, problem *why) {
    const char *name;
    json_t *entry;
    json_object_foreach(s->file.header, name, entry) {
        if (!list_tensor(model, name, s, why))
            return false;
    }
    return true;
}

static bool add_shard(checkpoint *model, const char *path, problem *why) {
    shard *s = new_shard(model, path, why);
    return s && open_shard(s, why) && list_tensors(model, s, why);
}

bool checkpoint_add_bytes(checkpoint *model, const void *bytes, size_t size, problem *why) {
    shard *s = new_shard(model, "memory", why);
    return s && safetensors_parse(&s->file, bytes, size, why) && list_tensors(model, s, why);
}

static shard *shard_at(checkpoint *model, const char *path, problem *why) {
    for (size_t i = model->shard_count; i-- > 0;)
        if (strcmp(model->shards[i].path, path) == 0)
            return &model->shards[i];
    return new_shard(model, path, why);
}

static bool add_weight_map(checkpoint *model, const char *folder, json_t *map, problem *why) {
    if (!json_is_object(map))
        return FAIL(why, "it has no weight_map; name the model's folder, its "
                         "model.safetensors.index.json, or its .safetensors files");
    const char *name;
    json_t *value;
    json_object_foreach(map, name, value) {
        const char *file = json_string_value(value);
        if (!file || *file == '/' || strstr(file, "../"))
            return FAIL(why, "the shard of %.200s must be a file in the index's folder", name);
        char path[PATH_MAX];
        const shard *s = join(path, folder, file, why) ? shard_at(model, path, why) : NULL;
        if (!s || !list_tensor(model, name, s, why))
            return false;
    }
    return true;
}

static bool add_file(checkpoint *model, const char *folder, const char *path, problem *why) {
    if (!ends_with(path, ".json"))
        return add_shard(model, path, why);
    json_t *index = NULL;
    bool added = load_json(path, false, &index, why) &&
                 (add_weight_map(model, folder, json_object_get(index, "weight_map"), why) ||
                  blame(why, path));
    json_decref(index);
    return added;
}

static int is_shard(const struct dirent *entry) {
    return entry->d_name[0] != '.' && ends_with(entry->d_name, ".safetensors");
}

static bool add_every_shard(checkpoint *model, const char *folder, problem *why) {
    struct dirent **entries;
    int count = scandir(folder, &entries, is_shard, alphasort);
    if (count < 0)
        return FAIL(why, "%.1000s: cannot list the folder: %s", folder, strerror(errno));
    bool added = count > 0 || FAIL(why, "%.1000s: the folder has no .safetensors file", folder);
    for (int i = 0; i < count; i++) {
        char path[PATH_MAX];
        added = added && join(path, folder, entries[i]->d_name, why) && add_shard(model, path, why);
        free(entries[i]);
    }
    free(entries);
    return added;
}

/* In transformers' order. A folder may hold the same weights again, under other names. */
static bool add_folder(checkpoint *model, const char *folder, problem *why) {
    static const char *const usual[] = {"model.safetensors", "model.safetensors.index.json"};
    for (size_t i = 0; i < sizeof usual / sizeof *usual; i++) {
        char path[PATH_MAX];
        if (!join(path, folder, usual[i], why))
            return false;
        if (exists(path))
            return add_file(model, folder, path, why);
    }
    return add_every_shard(model, folder, why);
}

/* Older GPTQ models have their quantization_config in a file of its own. */
static bool load_config(checkpoint *model, const char *folder, problem *why) {
    char path[PATH_MAX];
    if (!join(path, folder, "config.json", why) ||
        (exists(path) && !load_json(path, true, &model->config, why)) ||
        !join(path, folder, "quantize_config.json", why))
        return false;
    if (!model->config || json_object_get(model->config, "quantization_config") || !exists(path))
        return true;
    json_t *settings = NULL;
    const bool loaded = load_json(path, true, &settings, why);
    json_object_set_new(model->config, "quantization_config", settings);
    return loaded;
}

bool checkpoint_add(checkpoint *model, const char *path, problem *why) {
    /* Links are not resolved: in Hugging Face's cache they lead away from the other files. */
    char folder[PATH_MAX];
    if (!join(folder, "", path, why))
        return false;
    struct stat status;
    bool is_folder = stat(path, &status) == 0 && S_ISDIR(status.st_mode);
    if (!is_folder) {
        char *slash = strrchr(folder, '/');
        *(slash ? slash + 1 : folder) = '\0';
    }
    return (is_folder ? add_folder(model, folder, why) : add_file(model, folder, path, why)) &&
           (model->config || load_config(model, folder, why));
}

bool checkpoint_has(const checkpoint *model, const char *name) {
    return json_object_get(model->tensors, name) != NULL;
}

bool checkpoint_get(checkpoint *model, const char *name, stored_tensor *tensor, problem *why) {
    const json_t *number = json_object_get(model->tensors, name);
    if (!number)
        return FAIL(why, "the tensor %.400s is missing; " NAME_ALL_SHARDS, name);
    shard *s = &model->shards[json_integer_value(number)];
    return open_shard(s, why) &&
           (safetensors_get(&s->file, name, tensor, why) || blame(why, s->path));
}

void checkpoint_close(checkpoint *model) {
    for (size_t i = 0; i < model->shard_count; i++) {
        safetensors_close(&model->shards[i].file);
        mapping_close(&model->shards[i].mapping);
        free(model->shards[i].path);
    }
    free(model->shards);
    json_decref(model->tensors);
    json_decref(model->config);
    *model = (checkpoint){0};
}
