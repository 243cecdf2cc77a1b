#include "llama/weights/packing.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "llama/host/host.h"

#define HUGE_PAGE ((size_t)2 << 20)

/* More would only wait for memory. */
enum {
    MAX_THREADS = 16
};

/* One context serves all packing, and is kept. So unpacking, which allocates nothing, cannot fail.
 */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static moe_context *ctx;

static void create_context(void) {
    if (!moe_context_create(NULL, &ctx) && moe_context_threads(ctx) > MAX_THREADS)
        moe_context_set_threads(ctx, MAX_THREADS);
}

static size_t whole_pages(size_t bytes) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return (bytes + page - 1) / page * page;
}

/* It starts on a huge page, and malloc would not always give it back to the system. */
static void *allocate(size_t bytes) {
    bytes = whole_pages(bytes);
    size_t slack = bytes >= HUGE_PAGE ? HUGE_PAGE : 0;
    char *region =
        mmap(NULL, bytes + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (region == MAP_FAILED)
        return NULL;
    size_t skipped = slack ? -(uintptr_t)region % HUGE_PAGE : 0;
    if (skipped)
        munmap(region, skipped);
    if (slack)
        munmap(region + skipped + bytes, slack - skipped);
    madvise(region + skipped, bytes, MADV_HUGEPAGE);
    return region + skipped;
}

void free_packed(const void *memory, size_t bytes) {
    munmap((void *)memory, bytes);
}

void *pack_weight(moe_weight weight, size_t *bytes) {
    pthread_mutex_lock(&lock);
    if (!ctx)
        create_context();
    unsigned char *memory = !ctx || moe_pack_bytes(ctx, &weight, bytes) ? NULL : allocate(*bytes);
    if (memory &&
        moe_pack(ctx, &(moe_pack_args){weight, MOE_TENSOR(memory, (int64_t)*bytes), NULL})) {
        free_packed(memory, *bytes);
        memory = NULL;
    }
    moe_context_trim(ctx); /* so that no thread of ours competes with ggml's */
    pthread_mutex_unlock(&lock);
    return memory;
}

void unpack_weight(moe_weight packed, moe_weight plain) {
    pthread_mutex_lock(&lock);
    if (moe_unpack(ctx, &(moe_unpack_args){packed, plain}))
        say("cannot give a weight back to ggml: %s", moe_last_error(ctx));
    moe_context_trim(ctx);
    pthread_mutex_unlock(&lock);
}

/* Only a shared mapping keeps its contents through MADV_DONTNEED. */
static bool is_shared_mapping(uintptr_t first, uintptr_t end) {
    FILE *maps = fopen("/proc/self/maps", "re");
    if (!maps)
        return false;
    char *line = NULL;
    size_t capacity;
    bool shared = false;
    while (getline(&line, &capacity, maps) > 0) {
        char *rest;
        uintptr_t from = strtoul(line, &rest, 16), to = strtoul(rest + 1, &rest, 16);
        if (to > first) {
            shared = from <= first && end <= to && strncmp(rest, " r--s", 5) == 0;
            break;
        }
    }
    free(line);
    fclose(maps);
    return shared;
}

void leave_mapped_pages(const void *start, size_t bytes) {
    size_t within_page = (uintptr_t)start % (uintptr_t)sysconf(_SC_PAGESIZE);
    if (is_shared_mapping((uintptr_t)start, (uintptr_t)start + bytes))
        madvise((char *)start - within_page, bytes + within_page, MADV_DONTNEED);
}
