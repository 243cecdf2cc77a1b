/* logits [--no-repack] [--lora FILE] [--threads N] [--contexts N] [--cache TYPE] [--server]
 *        [--unified] [--twenty] [--cpu-moe] [--no-op-offload] [--no-device] [--no-mmap]
 * [--moe-cache]
 *        [--rpc HOST:PORT]... MODEL...
 * Loads each model in turn, and writes its f32 logits for some fixed tokens to stdout. Without
 * --cache, the cache is f32 and there is no flash attention. */
#include <llama.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The first batch asks for no logits, which leaves its last layer with no tokens. */
enum {
    BATCH = 40,
    SINGLES = 8,
    SEQUENCES = 3,
    MAX_CONTEXTS = 4
};

typedef struct job {
    struct llama_model *model;
    const char *lora, *cache;
    bool server, unified, twenty, no_op_offload, moe_cache;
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

/* Each sequence goes on by so many tokens. */
static void decode(struct llama_context *ctx, const int counts[SEQUENCES], FILE *out) {
    const int vocabulary = llama_vocab_n_tokens(llama_model_get_vocab(llama_get_model(ctx)));
    llama_batch batch = llama_batch_init(counts[0] + counts[1] + counts[2], 0, 1);
    for (int sequence = 0; sequence < SEQUENCES; sequence++) {
        const int count = counts[sequence];
        const int first = count ? llama_memory_seq_pos_max(llama_get_memory(ctx), sequence) + 1 : 0;
        for (int position = first; position < first + count; position++) {
            const int i = batch.n_tokens++;
            batch.token[i] = (position * 37 + sequence * 101) % vocabulary;
            batch.pos[i] = position;
            batch.n_seq_id[i] = 1;
            batch.seq_id[i][0] = sequence;
            batch.logits[i] = out ? 1 : 0;
        }
    }
    require(llama_decode(ctx, batch) == 0, "decode");
    for (int i = 0; out && i < batch.n_tokens; i++)
        fwrite(llama_get_logits_ith(ctx, i), sizeof(float), (size_t)vocabulary, out);
    llama_batch_free(batch);
}

#define DECODE(ctx, out, ...) decode(ctx, (const int[SEQUENCES]){__VA_ARGS__}, out)

/* What a server does to its slots. */
static void serve(struct llama_context *ctx, FILE *out) {
    llama_memory_t memory = llama_get_memory(ctx);
    DECODE(ctx, out, 200, 70, 9);
    DECODE(ctx, out, 1, 1, 1);
    DECODE(ctx, out, 4, 4, 4);
    DECODE(ctx, out, 1, 0, 1);
    DECODE(ctx, out, 16, 1, 0);

    const size_t size = llama_state_seq_get_size(ctx, 1);
    uint8_t *saved = malloc(size);
    require(llama_state_seq_get_data(ctx, saved, size, 1) == size, "save a slot");
    llama_memory_seq_rm(memory, 1, -1, -1);
    llama_memory_seq_rm(memory, 2, -1, -1);
    DECODE(ctx, out, 1, 5, 0);
    require(llama_state_seq_set_data(ctx, saved, size, 2) == size, "restore a slot");
    free(saved);
    DECODE(ctx, out, 1, 1, 1);

    if (llama_memory_can_shift(memory) && llama_memory_seq_rm(memory, 0, 4, 100))
        llama_memory_seq_add(memory, 0, 100, -1, -96);
    DECODE(ctx, out, 1, 1, 1);

    llama_memory_seq_rm(memory, 1, -1, -1);
    llama_memory_seq_cp(memory, 0, 1, -1, -1);
    DECODE(ctx, out, 1, 1, 1);
    DECODE(ctx, out, 0, 30, 2);
}

static enum ggml_type type_named(const char *name) {
    int type = 0;
    while (strcmp(ggml_type_name((enum ggml_type)type), name) != 0)
        require(++type < GGML_TYPE_COUNT, "find the cache's type");
    return (enum ggml_type)type;
}

static void *run_context(void *argument) {
    job *j = argument;
    struct llama_context_params running = llama_context_default_params();
    running.n_threads = running.n_threads_batch = j->threads;
    running.flash_attn_type =
        j->cache ? LLAMA_FLASH_ATTN_TYPE_ENABLED : LLAMA_FLASH_ATTN_TYPE_DISABLED;
    running.type_k = running.type_v = type_named(j->cache ? j->cache : "f32");
    running.op_offload = !j->no_op_offload;
#ifdef GGML_1
    running.moe_cache_size = j->moe_cache ? 1 << 19 : 0;
    running.moe_cache_cpu_share = 0.5F;
#endif
    running.kv_unified = j->unified;
    running.n_seq_max = j->server ? SEQUENCES : 1;
    running.n_ctx = 512 * running.n_seq_max;
    struct llama_context *ctx = llama_init_from_model(j->model, running);
    require(ctx, "make a context");
    if (j->lora) {
        struct llama_adapter_lora *adapter = llama_adapter_lora_init(j->model, j->lora);
        require(adapter && llama_set_adapters_lora(ctx, &adapter, 1, &(float){1}) == 0, "adapt");
    }
    FILE *out = open_memstream(&j->logits, &j->bytes);
    DECODE(ctx, NULL, BATCH);
    DECODE(ctx, out, BATCH);
    for (int i = 0; i < SINGLES; i++)
        DECODE(ctx, out, 1);
    if (j->twenty) /* too few to offload a product, and enough for a bias */
        DECODE(ctx, out, 20);
    if (j->server)
        serve(ctx, out);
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

static bool take_device_option(const char *option, struct llama_model_params *loading, job *each) {
    static struct llama_model_tensor_buft_override experts[2] = {{"ffn_.*_exps", NULL}};
    static ggml_backend_dev_t none[] = {NULL};
    experts[0].buft = ggml_backend_cpu_buffer_type();
    if (strcmp(option, "--cpu-moe") == 0)
        loading->tensor_buft_overrides = experts;
    else if (strcmp(option, "--no-device") == 0)
        loading->devices = none;
    else if (strcmp(option, "--no-op-offload") == 0)
        each->no_op_offload = true;
    else if (strcmp(option, "--moe-cache") == 0)
        each->moe_cache = true;
    else if (strcmp(option, "--twenty") == 0)
        each->twenty = true;
#ifndef GGML_1
    else if (strcmp(option, "--no-mmap") == 0)
        loading->use_mmap = false;
#endif
    else
        return false;
    return true;
}

static void add_server(const char *endpoint) {
    typedef ggml_backend_reg_t add_fn(const char *);
    add_fn *add = (add_fn *)ggml_backend_reg_get_proc_address(ggml_backend_reg_by_name("RPC"),
                                                              "ggml_backend_rpc_add_server");
    ggml_backend_register(add(endpoint));
}

int main(int argc, char **argv) {
    llama_backend_init();
    struct llama_model_params loading = llama_model_default_params();
    job each = {.threads = 2};
    int contexts = 1;
    for (int i = 1; i < argc; i++) {
        if (take_device_option(argv[i], &loading, &each))
            continue;
        if (strcmp(argv[i], "--rpc") == 0 && i + 1 < argc) {
            add_server(argv[++i]);
        } else if (strcmp(argv[i], "--no-repack") == 0) {
            loading.use_extra_bufts = false;
        } else if (strcmp(argv[i], "--server") == 0) {
            each.server = true;
        } else if (strcmp(argv[i], "--unified") == 0) {
            each.unified = true;
        } else if (strcmp(argv[i], "--cache") == 0 && i + 1 < argc) {
            each.cache = argv[++i];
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
