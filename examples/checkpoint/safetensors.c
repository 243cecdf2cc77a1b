#include "checkpoint/safetensors.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define LENGTH_BYTES 8

/* The specification's limit. */
#define MAX_HEADER_BYTES 100000000

typedef struct stored_dtype {
    const char *name;
    unsigned bits;
    moe_dtype view;
} stored_dtype;

static const stored_dtype dtypes[] = {
    {"BOOL", 8, MOE_BOOL},       {"F4", 4, MOE_U8},           {"F6_E2M3", 6, MOE_NONE},
    {"F6_E3M2", 6, MOE_NONE},    {"U8", 8, MOE_U8},           {"I8", 8, MOE_I8},
    {"F8_E5M2", 8, MOE_F8_E5M2}, {"F8_E4M3", 8, MOE_F8_E4M3}, {"F8_E8M0", 8, MOE_U8},
    {"F8_E4M3FNUZ", 8, MOE_U8},  {"F8_E5M2FNUZ", 8, MOE_U8},  {"I16", 16, MOE_I16},
    {"U16", 16, MOE_I16},        {"F16", 16, MOE_F16},        {"BF16", 16, MOE_BF16},
    {"I32", 32, MOE_I32},        {"U32", 32, MOE_I32},        {"F32", 32, MOE_F32},
    {"C64", 64, MOE_I64},        {"F64", 64, MOE_F64},        {"I64", 64, MOE_I64},
    {"U64", 64, MOE_I64},
};

typedef struct safetensors_entry {
    const char *name;
    const stored_dtype *dtype;
    json_t *shape;
    json_int_t begin, end;
    void *aligned_copy;
} entry;

static const stored_dtype *find_dtype(const char *name) {
    for (size_t i = 0; i < sizeof dtypes / sizeof *dtypes; i++)
        if (strcmp(name, dtypes[i].name) == 0)
            return &dtypes[i];
    return NULL;
}

static bool check_size(const entry *e, problem *why) {
    if (!json_is_array(e->shape))
        return FAIL(why, "%.200s needs a shape that is a list", e->name);
    uint64_t bits = e->dtype->bits;
    for (size_t axis = 0; axis < json_array_size(e->shape); axis++) {
        const json_t *length = json_array_get(e->shape, axis);
        if (!json_is_integer(length) || json_integer_value(length) < 0)
            return FAIL(why, "%.200s has a shape[%zu] that is negative or no integer", e->name,
                        axis);
        if (__builtin_mul_overflow(bits, (uint64_t)json_integer_value(length), &bits))
            return FAIL(why, "%.200s has a shape whose size in bytes overflows", e->name);
    }
    if (bits % 8)
        return FAIL(why, "%.200s takes %" PRIu64 " bits, which is no whole number of bytes",
                    e->name, bits);
    return bits / 8 == (uint64_t)(e->end - e->begin) ||
           FAIL(why,
                "%.200s takes %" PRIu64 " bytes by its shape and dtype, but %lld by data_offsets",
                e->name, bits / 8, e->end - e->begin);
}

static bool read_entry(const safetensors *file, const char *name, json_t *json, entry *e,
                       problem *why) {
    json_error_t error;
    const char *dtype;
    e->name = name;
    if (json_unpack_ex(json, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &dtype, "shape", &e->shape,
                       "data_offsets", &e->begin, &e->end) != 0)
        return FAIL(why, "%.200s needs a dtype, a shape and two data_offsets: %s", name,
                    error.text);
    if (e->begin < 0 || e->end < e->begin)
        return FAIL(why, "%.200s has data_offsets [%lld, %lld], which are negative or out of order",
                    name, e->begin, e->end);
    if ((uint64_t)e->end > file->data_bytes)
        return FAIL(why,
                    "%.200s has data_offsets [%lld, %lld], past the end of the %zu bytes of data: "
                    "the file is truncated, or its header is damaged",
                    name, e->begin, e->end, file->data_bytes);
    e->dtype = find_dtype(dtype);
    if (!e->dtype)
        return FAIL(why, "%.200s has the unknown dtype \"%.32s\"", name, dtype);
    return check_size(e, why);
}

static int by_offsets(const void *left, const void *right) {
    const entry *a = left, *b = right;
    if (a->begin != b->begin)
        return a->begin < b->begin ? -1 : 1;
    return (a->end > b->end) - (a->end < b->end);
}

static int by_name(const void *left, const void *right) {
    return strcmp(((const entry *)left)->name, ((const entry *)right)->name);
}

static bool check_coverage(const safetensors *file, problem *why) {
    qsort(file->entries, file->entry_count, sizeof(entry), by_offsets);
    json_int_t covered = 0;
    for (const entry *e = file->entries; e < file->entries + file->entry_count; e++) {
        if (e->begin < covered)
            return FAIL(why, "%.200s overlaps %.200s", e->name, e[-1].name);
        if (e->begin > covered)
            return FAIL(why, "the data has a hole of %lld bytes before %.200s", e->begin - covered,
                        e->name);
        covered = e->end;
    }
    return (size_t)covered == file->data_bytes ||
           FAIL(why, "the file has %zu trailing bytes that belong to no tensor",
                file->data_bytes - (size_t)covered);
}

static bool drop_metadata(json_t *header, problem *why) {
    json_t *metadata = json_object_get(header, "__metadata__"), *value;
    const char *key;
    if (metadata && !json_is_null(metadata) && !json_is_object(metadata))
        return FAIL(why, "__metadata__ is not a JSON object");
    json_object_foreach(metadata, key, value) {
        if (!json_is_string(value))
            return FAIL(why, "\"%.200s\" in __metadata__ is not a string", key);
    }
    json_object_del(header, "__metadata__");
    return true;
}

static bool read_entries(safetensors *file, problem *why) {
    if (!json_is_object(file->header))
        return FAIL(why, "the header is not a JSON object");
    if (!drop_metadata(file->header, why))
        return false;
    file->entries = calloc(json_object_size(file->header) + 1, sizeof(entry));
    if (!file->entries)
        return FAIL(why, "no memory for the header");
    const char *name;
    json_t *json;
    json_object_foreach(file->header, name, json) {
        if (!read_entry(file, name, json, &file->entries[file->entry_count++], why))
            return false;
    }
    if (!check_coverage(file, why))
        return false;
    qsort(file->entries, file->entry_count, sizeof(entry), by_name);
    return true;
}

/* Any string may hold \u0000, but jansson takes none in a key. So it becomes U+FFFD. */
static bool load_header(safetensors *file, const char *original, size_t length, problem *why) {
    char *text = malloc(length + 1);
    if (!text)
        return FAIL(why, "no memory for the header");
    memcpy(text, original, length);
    for (size_t i = 0; i + 6 <= length; i += text[i] == '\\' ? 2 : 1)
        if (memcmp(text + i, "\\u0000", 6) == 0)
            memcpy(text + i + 2, (const char[]){'f', 'f', 'f', 'd'}, 4);
    json_error_t error;
    file->header = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error);
    free(text);
    return file->header ||
           FAIL(why, "the header's JSON is bad at byte %d: %s", error.position, error.text);
}

bool safetensors_parse(safetensors *file, const void *bytes, size_t size, problem *why) {
    *file = (safetensors){0};
    if (size < LENGTH_BYTES)
        return FAIL(why, "the file is truncated: it has %zu bytes, too few for a header", size);
    uint64_t length = 0;
    for (int i = 0; i < LENGTH_BYTES; i++)
        length |= (uint64_t)((const uint8_t *)bytes)[i] << 8 * i;
    if (length > MAX_HEADER_BYTES)
        return FAIL(why, "not a safetensors file: it does not start with the length of a header");
    if (length > size - LENGTH_BYTES)
        return FAIL(why,
                    "the file is truncated: its header takes %" PRIu64 " bytes, but %zu are there",
                    length, size - LENGTH_BYTES);

    const char *text = (const char *)bytes + LENGTH_BYTES;
    *file = (safetensors){.data = text + length, .data_bytes = size - LENGTH_BYTES - length};
    if (load_header(file, text, length, why) && read_entries(file, why))
        return true;
    safetensors_close(file);
    return false;
}

void safetensors_close(safetensors *file) {
    for (size_t i = 0; i < file->entry_count; i++)
        free(file->entries[i].aligned_copy);
    free(file->entries);
    json_decref(file->header);
    *file = (safetensors){0};
}

static bool view_shape(const entry *e, int64_t *shape, problem *why) {
    size_t ndim = json_array_size(e->shape);
    if (ndim > MOE_MAX_DIMS)
        return FAIL(why, "%.200s needs a shape of at most %d lengths", e->name, MOE_MAX_DIMS);
    /* The file's size does not bound the strides of an empty tensor. */
    int64_t bits = e->dtype->bits;
    for (size_t axis = 0; axis < ndim; axis++) {
        shape[axis] = json_integer_value(json_array_get(e->shape, axis));
        if (shape[axis] && __builtin_mul_overflow(bits, shape[axis], &bits))
            return FAIL(why, "%.200s has a shape whose size in bytes overflows", e->name);
    }
    bool pairs = e->dtype->bits == 4;
    if (e->dtype->view == MOE_NONE || (pairs && (ndim == 0 || shape[ndim - 1] % 2)))
        return FAIL(why, "%.200s is %s, which libmoeops does not read", e->name, e->dtype->name);
    if (pairs)
        shape[ndim - 1] /= 2;
    return true;
}

bool safetensors_get(safetensors *file, const char *name, stored_tensor *tensor, problem *why) {
    entry *e =
        bsearch(&(entry){.name = name}, file->entries, file->entry_count, sizeof *e, by_name);
    if (!e)
        return FAIL(why, "the tensor %.400s is missing", name);
    int64_t shape[MOE_MAX_DIMS];
    if (!view_shape(e, shape, why))
        return false;
    const char *data = file->data + e->begin;
    if ((uintptr_t)data % moe_dtype_size(e->dtype->view) != 0 && !e->aligned_copy) {
        size_t bytes = (size_t)(e->end - e->begin);
        e->aligned_copy = malloc(bytes + 1);
        if (!e->aligned_copy)
            return FAIL(why, "no memory for an aligned copy of %.200s", name);
        memcpy(e->aligned_copy, data, bytes);
    }
    tensor->view = moe_tensor_view(e->aligned_copy ? e->aligned_copy : data, e->dtype->view,
                                   (int32_t)json_array_size(e->shape), shape, NULL);
    tensor->dtype = e->dtype->name;
    return true;
}
