/* The libFuzzer target for the example's checkpoint reader.
 *
 * Each input is read as a whole file. Few mutations keep a file's lengths right, so it is also read
 * as the header of a file whose other parts are supplied here. A line after it is config.json. */
#include <stdlib.h>
#include <string.h>

#include "checkpoint/model.h"

#define LENGTH_BYTES 8
#define MAX_DATA_BYTES (1 << 16)

static void require(bool condition, const char *fault) {
    if (condition)
        return;
    fprintf(stderr, "%s\n", fault);
    abort();
}

/* Returns the result, and clears the message for the next call. */
static bool explained(bool result, problem *why) {
    require(result || why->text[0], "a failure has no message");
    why->text[0] = '\0';
    return result;
}

/* Reads in steps that skip no red zone: the sanitizer knows the bounds of the file and of copies.
 */
static void check_inside(const moe_tensor *t) {
    if (t->dtype == MOE_NONE)
        return;
    size_t size = moe_dtype_size(t->dtype);
    require(size > 0 && (uintptr_t)t->data % size == 0, "a tensor is misaligned");
    for (int axis = 0; axis < t->ndim; axis++)
        if (t->shape[axis] == 0)
            return;
    int64_t last = 0;
    for (int axis = 0; axis < t->ndim; axis++)
        last += (t->shape[axis] - 1) * t->strides[axis];
    const volatile char *data = t->data;
    for (size_t i = 0; i < (size_t)(last + 1) * size; i += 16)
        (void)data[i];
    (void)data[(size_t)(last + 1) * size - 1];
}

static void check_layer(checkpoint *model, int32_t index) {
    model_layer layer;
    problem why = {""};
    if (!explained(model_find_layer(model, index, &layer, &why), &why))
        return;
    require(index == FIRST_LAYER || layer.names.index == index,
            "the layer is not the one asked for");
    for (const moe_expert_bank *bank = layer.banks; bank < layer.banks + layer.experts; bank++) {
        const moe_weight *weights[] = {&bank->gate_up, &bank->gate, &bank->up, &bank->down};
        for (size_t i = 0; i < 4; i++) {
            check_inside(&weights[i]->data);
            check_inside(&weights[i]->scales);
            check_inside(&weights[i]->zeros);
            check_inside(&weights[i]->input_groups);
            check_inside(&weights[i]->bias);
        }
    }
    moe_context *ctx;
    moe_experts *experts;
    require(moe_context_create(NULL, &ctx) == MOE_OK, "there is no context");
    moe_status status = moe_experts_create(ctx, &layer.desc, &experts);
    require(status == MOE_OK, moe_last_error(ctx));
    moe_experts_destroy(experts);
    moe_context_destroy(ctx);
    free(layer.banks);
}

static void check_file(const uint8_t *bytes, size_t size, json_t *config) {
    checkpoint model = {.config = json_incref(config)};
    problem why = {""};
    if (explained(checkpoint_add_bytes(&model, bytes, size, &why), &why)) {
        const safetensors *file = &model.shards[0].file;
        require(file->data + file->data_bytes == (const char *)bytes + size,
                "the data is misplaced");
        const char *name;
        json_t *entry;
        json_object_foreach(file->header, name, entry) {
            stored_tensor t;
            if (explained(checkpoint_get(&model, name, &t, &why), &why))
                check_inside(&t.view);
        }
        check_layer(&model, FIRST_LAYER);
        check_layer(&model, 1);
    }
    checkpoint_close(&model);
}

/* Gives a tensor that has no data_offsets the next bytes, so that a mutation may change its shape
 * or dtype. Returns where the tensor ends. */
static json_int_t place(json_t *entry, json_int_t begin) {
    const json_t *offsets = json_object_get(entry, "data_offsets");
    const char *dtype = json_string_value(json_object_get(entry, "dtype"));
    if (offsets || !dtype)
        return json_integer_value(json_array_get(offsets, 1));
    const json_t *shape = json_object_get(entry, "shape");
    uint64_t bits = strtoull(dtype + strcspn(dtype, "123468"), NULL, 10);
    for (size_t axis = 0; axis < json_array_size(shape); axis++)
        bits *= (uint64_t)json_integer_value(json_array_get(shape, axis));
    json_int_t end = begin + (json_int_t)(bits / 8);
    json_object_set_new(entry, "data_offsets", json_pack("[II]", begin, end));
    return end;
}

static void check_header(json_t *header, json_t *config) {
    json_int_t data_bytes = 0;
    const char *name;
    json_t *entry;
    json_object_foreach(header, name, entry) {
        json_int_t end = place(entry, data_bytes);
        if (end > data_bytes && end <= MAX_DATA_BYTES)
            data_bytes = end;
    }
    size_t length = json_dumpb(header, NULL, 0, JSON_COMPACT);
    size_t total = LENGTH_BYTES + length + (size_t)data_bytes;
    uint8_t *file = calloc(total, 1);
    require(file, "there is no memory");
    for (int i = 0; i < LENGTH_BYTES; i++)
        file[i] = (uint8_t)((uint64_t)length >> 8 * i);
    json_dumpb(header, (char *)file + LENGTH_BYTES, length, JSON_COMPACT);
    check_file(file, total, config);
    free(file);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    check_file(bytes, size, NULL);

    const char *text = (const char *)bytes, *newline = memchr(text, '\n', size);
    size_t length = newline ? (size_t)(newline - text) : size;
    json_t *header = json_loadb(text, length, JSON_ALLOW_NUL, NULL);
    json_t *config = json_loadb(text + length, size - length, JSON_DECODE_INT_AS_REAL, NULL);
    if (header)
        check_header(header, config);
    json_decref(header);
    json_decref(config);
    return 0;
}
