/* moeops-checkpoint FILE.safetensors [GATE_UP DOWN]
 *
 * Maps a checkpoint, quantizes one layer's experts to WINT2, and runs them beside the originals.
 * The two tensors are floats, [E, 2I, H] and [E, H, I]: by default, those of Granite's layer 0.
 * examples/run.sh MODEL takes other layouts, shards and GGUF. */
#include <errno.h>
#include <fcntl.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/demo.h"

#define GRANITE "model.layers.0.block_sparse_moe."
#define TOKENS 32

typedef struct checkpoint {
    json_t *header;
    const char *data;
    int64_t data_bytes;
} checkpoint;

/* The file is the length of its header, that header in JSON, and the tensors' bytes. */
static checkpoint map_checkpoint(const char *path) {
    struct stat status;
    const int file = open(path, O_RDONLY | O_NONBLOCK);
    if (file < 0 || fstat(file, &status) != 0)
        die("%s: %s", path, strerror(errno));
    const int64_t size = status.st_size;
    const char *bytes = mmap(NULL, (size_t)size, PROT_READ, MAP_SHARED, file, 0);
    close(file);
    int64_t length = -1;
    if (bytes != MAP_FAILED && size >= 8)
        memcpy(&length, bytes, sizeof length);
    if (length < 0 || length > size - 8)
        die("%s is truncated, or not a safetensors file; examples/run.sh takes folders", path);
    json_error_t error;
    json_t *header = json_loadb(bytes + 8, (size_t)length, JSON_ALLOW_NUL, &error);
    if (!header)
        die("%s has a bad header: %s", path, error.text);
    return (checkpoint){header, bytes + 8 + length, size - 8 - length};
}

static moe_tensor find_tensor(const checkpoint *model, const char *name) {
    const char *type;
    json_int_t e, n, k, begin, end;
    if (json_unpack(model->header, "{s:{s:s, s:[III!], s:[II!]}}", name, "dtype", &type, "shape",
                    &e, &n, &k, "data_offsets", &begin, &end) != 0)
        die("the file has no tensor %s of three axes", name);
    moe_dtype dtype = MOE_F32;
    while (strcmp(type, moe_dtype_name(dtype)) != 0)
        if (++dtype > MOE_BF16)
            die("%s is %s, but must be F32, F16 or BF16", name, type);
    /* The library cannot know how much memory lies behind a tensor, so that is checked here. */
    if (begin < 0 || end < begin || end > model->data_bytes)
        die("%s lies outside the file, which may be truncated", name);
    if (e < 1 || n < 1 || k < 1 ||
        (double)e * (double)n * (double)k * (double)moe_dtype_size(dtype) != (double)(end - begin))
        die("%s has a shape that does not fit its data_offsets", name);
    return moe_tensor_view(model->data + begin, dtype, 3, (int64_t[]){e, n, k}, NULL);
}

static moe_weight quantize(moe_context *ctx, moe_tensor source) {
    moe_weight weight = allocate_wint2(ctx, source.shape[0], source.shape[1], source.shape[2]);
    must(ctx, moe_quantize(ctx, &(moe_quantize_args){.source = source, .weight = weight}));
    return weight;
}

int main(int argc, char **argv) {
    if (argc != 2 && argc != 4)
        die("usage: moeops-checkpoint FILE.safetensors [GATE_UP DOWN]");
    const checkpoint model = map_checkpoint(argv[1]);
    const moe_expert_bank floats = {
        .gate_up.data = find_tensor(&model, argc == 4 ? argv[2] : GRANITE "input_linear.weight"),
        .down.data = find_tensor(&model, argc == 4 ? argv[3] : GRANITE "output_linear.weight")};
    moe_context *ctx = create_context(NULL);
    moe_experts *original = create_swiglu(ctx, &floats, 1);

    const moe_expert_bank two_bits = {.gate_up = quantize(ctx, floats.gate_up.data),
                                      .down = quantize(ctx, floats.down.data)};
    moe_experts *packed = pack_swiglu(ctx, &two_bits, 1);
    const int64_t *shape = floats.down.data.shape, experts = shape[0], hidden = shape[1];
    const double bytes =
        (double)(moe_weight_bytes(&two_bits.gate_up) + moe_weight_bytes(&two_bits.down));
    printf("%d experts take %.2f MB in WINT2, or %.2f bits a weight\n", (int)experts, bytes / 1e6,
           8 * bytes / (3.0 * (double)(experts * hidden * shape[2])));
    free(two_bits.gate_up.data.data); /* `packed` has its own copies */
    free(two_bits.down.data.data);

    token_batch batch = batch_create(TOKENS, hidden, experts < 8 ? experts : 8);
    batch_route(ctx, &batch, (int32_t)experts);
    const int64_t count = TOKENS * hidden;
    float *wanted = allocate(2 * count, sizeof(float)), *found = wanted + count;
    const double before = batch_run(ctx, original, &batch, MOE_PRECISION_FAST, wanted);
    const double after = batch_run(ctx, packed, &batch, MOE_PRECISION_FAST, found);
    printf("%d random tokens take %.2f ms in place of %.2f, with a relative error of %.3f\n",
           TOKENS, after, before, relative_error(found, wanted, count));

    free(wanted);
    batch_destroy(&batch);
    moe_experts_destroy(packed);
    moe_experts_destroy(original);
    moe_context_destroy(ctx);
    json_decref(model.header);
    return EXIT_SUCCESS;
}
