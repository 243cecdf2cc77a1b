#include "checkpoint/safetensors.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define LENGTH_BYTES 8

/* Far above any real header; it keeps a file of another kind from being parsed as JSON. */
#define MAX_HEADER_BYTES 100000000

typedef struct header_entry {
    const char *dtype;
    json_t *shape;
    json_int_t begin, end;
} header_entry;

static bool read_entry(const safetensors *file, const char *name, json_t *json, header_entry *entry,
                       problem *why) {
    json_error_t error;
    if (json_unpack_ex(json, &error, 0, "{s:s, s:o, s:[II!]}", "dtype", &entry->dtype, "shape",
                       &entry->shape, "data_offsets", &entry->begin, &entry->end) != 0)
        return FAIL(why, "%.200s needs a dtype, a shape and two data_offsets: %s", name,
                    error.text);
    if (entry->begin < 0 || entry->end < entry->begin)
        return FAIL(why, "%.200s has data_offsets [%lld, %lld], which are negative or out of order",
                    name, entry->begin, entry->end);
    if ((uint64_t)entry->end > file->data_bytes)
        return FAIL(why,
                    "%.200s has data_offsets [%lld, %lld], past the end of the %zu bytes of data: "
                    "the file is truncated, or its header is damaged",
                    name, entry->begin, entry->end, file->data_bytes);
    return true;
}

static bool check_entries(const safetensors *file, problem *why) {
    if (!json_is_object(file->header))
        return FAIL(why, "the header is not a JSON object");
    json_object_del(file->header, "__metadata__");
    const char *name;
    json_t *json;
    json_object_foreach(file->header, name, json) {
        header_entry entry;
        if (!read_entry(file, name, json, &entry, why))
            return false;
    }
    return true;
}

bool safetensors_parse(safetensors *file, const void *bytes, size_t size, problem *why) {
    *file = (safetensors){0};
    if (size < LENGTH_BYTES)
        return FAIL(why, "the file is truncated: it has %zu bytes, too few for a header", size);
    uint64_t length = 0;
    for (int i = 0; i < LENGTH_BYTES; i++)
        length |= (uint64_t)((const uint8_t *)bytes)[i] << 8 * i;
    if (length > MAX_HEADER_BYTES)
        return FAIL(why, "not a safetensors file: its header would take %" PRIu64 " bytes", length);
    if (length > size - LENGTH_BYTES)
        return FAIL(why,
                    "the file is truncated: its header takes %" PRIu64 " bytes, but %zu are there",
                    length, size - LENGTH_BYTES);

    const char *text = (const char *)bytes + LENGTH_BYTES;
    json_error_t error;
    json_t *header = json_loadb(text, length, JSON_REJECT_DUPLICATES, &error);
    if (!header)
        return FAIL(why, "the header's JSON is bad at byte %d: %s", error.position, error.text);
    *file = (safetensors){
        .header = header, .data = text + length, .data_bytes = size - LENGTH_BYTES - length};
    if (check_entries(file, why))
        return true;
    safetensors_close(file);
    return false;
}

static bool map_and_parse(safetensors *file, int descriptor, problem *why) {
    struct stat status;
    if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode))
        return FAIL(why, "not a regular file; name a .safetensors file");
    size_t size = (size_t)status.st_size;
    if (size == 0)
        return FAIL(why, "the file is empty");
    void *mapping = mmap(NULL, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (mapping == MAP_FAILED)
        return FAIL(why, "cannot map the file: %s", strerror(errno));
    if (!safetensors_parse(file, mapping, size, why)) {
        munmap(mapping, size);
        return false;
    }
    file->mapping = mapping;
    file->mapping_bytes = size;
    return true;
}

bool safetensors_open(safetensors *file, const char *path, problem *why) {
    *file = (safetensors){0};
    /* Without O_NONBLOCK, a named pipe would hang here before it could be refused. */
    int descriptor = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (descriptor < 0)
        return FAIL(why, "cannot open the file: %s", strerror(errno));
    bool opened = map_and_parse(file, descriptor, why);
    close(descriptor);
    return opened;
}

void safetensors_close(safetensors *file) {
    json_decref(file->header);
    if (file->mapping)
        munmap(file->mapping, file->mapping_bytes);
    *file = (safetensors){0};
}

/* The format and the library spell their dtypes alike. */
static moe_dtype find_dtype(const char *name) {
    for (moe_dtype dtype = MOE_F32; moe_dtype_size(dtype) > 0; dtype++)
        if (strcmp(name, moe_dtype_name(dtype)) == 0)
            return dtype;
    return MOE_NONE;
}

/* Reads the shape, which must account for exactly the entry's bytes. */
static bool read_shape(const header_entry *entry, const char *name, moe_dtype dtype, int64_t *shape,
                       problem *why) {
    if (!json_is_array(entry->shape) || json_array_size(entry->shape) > MOE_MAX_DIMS)
        return FAIL(why, "%s needs a shape that is a list of at most %d lengths", name,
                    MOE_MAX_DIMS);
    /* Empty axes count as 1, so that no stride can overflow either. */
    int64_t bytes = (int64_t)moe_dtype_size(dtype);
    bool empty = false;
    for (size_t axis = 0; axis < json_array_size(entry->shape); axis++) {
        const json_t *length = json_array_get(entry->shape, axis);
        shape[axis] = json_integer_value(length);
        if (!json_is_integer(length) || shape[axis] < 0)
            return FAIL(why, "%s has a shape[%zu] that is negative or no integer", name, axis);
        if (shape[axis] == 0)
            empty = true;
        else if (__builtin_mul_overflow(bytes, shape[axis], &bytes))
            return FAIL(why, "%s has a shape whose size in bytes overflows", name);
    }
    bytes = empty ? 0 : bytes;
    return bytes == entry->end - entry->begin ||
           FAIL(why, "%s takes %" PRId64 " bytes by its shape and dtype, but %lld by data_offsets",
                name, bytes, entry->end - entry->begin);
}

bool safetensors_get(const safetensors *file, const char *name, moe_tensor *tensor, problem *why) {
    json_t *json = json_object_get(file->header, name);
    header_entry entry;
    if (!json)
        return FAIL(why, "the tensor %s is missing", name);
    if (!read_entry(file, name, json, &entry, why))
        return false;
    moe_dtype dtype = find_dtype(entry.dtype);
    if (dtype == MOE_NONE)
        return FAIL(why, "%s has the unsupported dtype \"%.32s\"", name, entry.dtype);
    int64_t shape[MOE_MAX_DIMS];
    if (!read_shape(&entry, name, dtype, shape, why))
        return false;
    const char *data = file->data + entry.begin;
    if ((uintptr_t)data % moe_dtype_size(dtype) != 0)
        return FAIL(why,
                    "%s is misaligned: %s must start at a multiple of %zu bytes; save the file "
                    "again with a current safetensors",
                    name, entry.dtype, moe_dtype_size(dtype));
    *tensor = moe_tensor_view(data, dtype, (int32_t)json_array_size(entry.shape), shape, NULL);
    return true;
}
