/* logits [--no-repack] [--lora FILE] [--threads N] [--contexts N] MODEL...
 * Loads each model in turn, and writes its f32 logits for some fixed tokens to stdout. */
#include <llama.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The first batch asks for no logits, which leaves its last layer with no tokens. */
enum {
    BATCH = 40,
    SINGLES = 8,
    MAX_CONTEXTS = 4
};

typedef struct job {
    struct llama_model *model;
    const char *lora;
    int threads;
    char *logits;
    size_t bytes;
} job;

static void require(bool condition, const char *what) {
    if (!condition) {
        fprintf(stderr, "cannot %s\n", what);
        exit(EXIT_FAILURE);
    }
}

static void decode(struct llama_context *ctx, int vocabulary, int first, int count, FILE *out) {
    llama_batch batch = llama_batch_init(count, 0, 1);
    batch.n_tokens = count;
    for (int i = 0; i < count; i++) {
        batch.token[i] = (first + i) * 37 % vocabulary;
        batch.pos[i] = first + i;
        batch.n_seq_id[i] = 1;
        batch.seq_id[i][0] = 0;
        batch.logits[i] = out ? 1 : 0;
    }
    require(llama_decode(ctx, batch) == 0, "decode");
    for (int i = 0; out && i < count; i++)
        fwrite(llama_get_logits_ith(ctx, i), sizeof(float), (size_t)vocabulary, out);
    llama_batch_free(batch);
}

static void *run_context(void *argument) {
    job *j = argument;
    struct llama_context_params running = llama_context_default_params();
    running.n_threads = running.n_threads_batch = j->threads;
    running.flash_attn_type = LLAMA_FLASH_ATTN_TYPE_DISABLED;
    running.type_k = running.type_v = GGML_TYPE_F32;
    struct llama_context *ctx = llama_init_from_model(j->model, running);
    require(ctx, "make a context");
    if (j->lora) {
        struct llama_adapter_lora *adapter = llama_adapter_lora_init(j->model, j->lora);
        require(adapter && llama_set_adapters_lora(ctx, &adapter, 1, &(float){1}) == 0, "adapt");
    }
    int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(j->model));
    FILE *out = open_memstream(&j->logits, &j->bytes);
    decode(ctx, vocabulary, 0, BATCH, NULL);
    decode(ctx, vocabulary, BATCH, BATCH, out);
    for (int i = 0; i < SINGLES; i++)
        decode(ctx, vocabulary, 2 * BATCH + i, 1, out);
    fclose(out);
    llama_free(ctx);
    return NULL;
}

static void run_at_once(job each, int contexts) {
    require(each.model, "load the model");
    require(contexts <= MAX_CONTEXTS, "have so many contexts");
    job jobs[MAX_CONTEXTS];
    pthread_t threads[MAX_CONTEXTS];
    for (int i = 0; i < contexts; i++) {
        jobs[i] = each;
        require(pthread_create(&threads[i], NULL, run_context, &jobs[i]) == 0, "start a thread");
    }
    for (int i = 0; i < contexts; i++) {
        pthread_join(threads[i], NULL);
        fwrite(jobs[i].logits, 1, jobs[i].bytes, stdout);
        free(jobs[i].logits);
    }
}

int main(int argc, char **argv) {
    llama_backend_init();
    struct llama_model_params loading = llama_model_default_params();
    job each = {.threads = 2};
    int contexts = 1;
    for (int i = 1; i < argc; i++) {
        if (strcmp(argv[i], "--no-repack") == 0) {
            loading.use_extra_bufts = false;
        } else if (strcmp(argv[i], "--lora") == 0 && i + 1 < argc) {
            each.lora = argv[++i];
        } else if (strcmp(argv[i], "--threads") == 0 && i + 1 < argc) {
            each.threads = (int)strtol(argv[++i], NULL, 10);
        } else if (strcmp(argv[i], "--contexts") == 0 && i + 1 < argc) {
            contexts = (int)strtol(argv[++i], NULL, 10);
        } else {
            each.model = llama_model_load_from_file(argv[i], loading);
            run_at_once(each, contexts);
            llama_model_free(each.model);
        }
    }
    return EXIT_SUCCESS;
}
