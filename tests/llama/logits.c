/* logits [--in-place] [--lora FILE] [--threads N] MODEL...
 * Loads each model in turn, and writes its f32 logits for some fixed tokens to stdout. */
#include <llama.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The first batch asks for no logits, which leaves its last layer with no tokens. */
enum {
    BATCH = 40,
    SINGLES = 8
};

static void require(bool condition, const char *what) {
    if (!condition) {
        fprintf(stderr, "cannot %s\n", what);
        exit(EXIT_FAILURE);
    }
}

static void decode(struct llama_context *ctx, int vocabulary, int first, int count, bool wanted) {
    llama_batch batch = llama_batch_init(count, 0, 1);
    batch.n_tokens = count;
    for (int i = 0; i < count; i++) {
        batch.token[i] = (first + i) * 37 % vocabulary;
        batch.pos[i] = first + i;
        batch.n_seq_id[i] = 1;
        batch.seq_id[i][0] = 0;
        batch.logits[i] = (int8_t)wanted;
    }
    require(llama_decode(ctx, batch) == 0, "decode");
    for (int i = 0; wanted && i < count; i++)
        fwrite(llama_get_logits_ith(ctx, i), sizeof(float), (size_t)vocabulary, stdout);
    llama_batch_free(batch);
}

static void run(const char *path, bool repack, const char *lora, int threads) {
    struct llama_model_params loading = llama_model_default_params();
    loading.use_extra_bufts = repack;
    struct llama_model *model = llama_model_load_from_file(path, loading);
    require(model, "load the model");
    struct llama_context_params running = llama_context_default_params();
    running.n_threads = running.n_threads_batch = threads;
    running.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    running.type_k = running.type_v = GGML_TYPE_F32;
    struct llama_context *ctx = llama_init_from_model(model, running);
    require(ctx, "make a context");
    if (lora) {
        struct llama_adapter_lora *adapter = llama_adapter_lora_init(model, lora);
        require(adapter && llama_set_adapters_lora(ctx, &adapter, 1, &(float){1}) == 0, "adapt");
    }
    int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(model));
    decode(ctx, vocabulary, 0, BATCH, false);
    decode(ctx, vocabulary, BATCH, BATCH, true);
    for (int i = 0; i < SINGLES; i++)
        decode(ctx, vocabulary, 2 * BATCH + i, 1, true);
    llama_free(ctx);
    llama_model_free(model);
}

int main(int argc, char **argv) {
    bool repack = true;
    const char *lora = NULL;
    int threads = 2;
    llama_backend_init();
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--in-place") == 0)
            repack = false;
        else if (strcmp(argv[i], "--lora") == 0 && i + 1 < argc)
            lora = argv[++i];
        else if (strcmp(argv[i], "--threads") == 0 && i + 1 < argc)
            threads = (int)strtol(argv[++i], NULL, 10);
        else
            run(argv[i], repack, lora, threads);
    }
    return EXIT_SUCCESS;
}
