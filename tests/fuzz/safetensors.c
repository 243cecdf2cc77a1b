/* The libFuzzer target for the example's checkpoint reader.
 *
 * Each input is read as a whole file. Few mutations keep a file's lengths right, so it is also read
 * as the header of a file whose other parts are supplied here. */
#include <stdlib.h>
#include <string.h>

#include "checkpoint/model.h"

#define LENGTH_BYTES 8
#define DATA_BYTES (1 << 16)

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

static void check_inside(const safetensors *file, const moe_tensor *t) {
    size_t size = moe_dtype_size(t->dtype), offset = (uintptr_t)t->data - (uintptr_t)file->data;
    require(size > 0 && (uintptr_t)t->data % size == 0, "a tensor is misaligned");
    int64_t last = 0;
    for (int axis = 0; axis < t->ndim; axis++) {
        if (t->shape[axis] == 0)
            return;
        last += (t->shape[axis] - 1) * t->strides[axis];
    }
    require(offset <= file->data_bytes && (size_t)last < (file->data_bytes - offset) / size,
            "a tensor reaches outside the file");
}

static void check_layer(const safetensors *file, int32_t index) {
    model_layer layer;
    problem why = {""};
    if (!explained(model_find_layer(file, 1, index, &layer, &why), &why))
        return;
    require(index == FIRST_LAYER || layer.index == index, "the layer is not the one asked for");
    for (int32_t e = 0; e < layer.experts; e++) {
        check_inside(file, &layer.banks[e].gate.data);
        check_inside(file, &layer.banks[e].up.data);
        check_inside(file, &layer.banks[e].down.data);
    }
    moe_context *ctx;
    moe_experts *experts;
    moe_experts_desc desc = {.banks = layer.banks, .bank_count = layer.experts};
    require(moe_context_create(NULL, &ctx) == MOE_OK, "there is no context");
    moe_status status = moe_experts_create(ctx, &desc, &experts);
    require(status == MOE_OK, moe_last_error(ctx));
    moe_experts_destroy(experts);
    moe_context_destroy(ctx);
    free(layer.banks);
}

static void check_file(const uint8_t *bytes, size_t size) {
    safetensors file;
    problem why = {""};
    if (!explained(safetensors_parse(&file, bytes, size, &why), &why))
        return;
    require(file.data + file.data_bytes == (const char *)bytes + size, "the data is misplaced");
    const char *name;
    json_t *entry;
    json_object_foreach(file.header, name, entry) {
        moe_tensor t;
        if (explained(safetensors_get(&file, name, &t, &why), &why))
            check_inside(&file, &t);
    }
    check_layer(&file, FIRST_LAYER);
    check_layer(&file, 1);
    safetensors_close(&file);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    check_file(bytes, size);

    size_t header = (size + 7) / 8 * 8, total = LENGTH_BYTES + header + DATA_BYTES;
    uint8_t *file = calloc(total, 1);
    require(file, "there is no memory");
    for (int i = 0; i < LENGTH_BYTES; i++)
        file[i] = (uint8_t)((uint64_t)header >> 8 * i);
    memset(file + LENGTH_BYTES, ' ', header);
    memcpy(file + LENGTH_BYTES, bytes, size);
    check_file(file, total);
    free(file);
    return 0;
}
