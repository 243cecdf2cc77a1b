#include "runtime/scratch.h"

#include <stdlib.h>
#include <string.h>

#if defined(_WIN32)
#include <malloc.h>
#elif defined(__linux__)
#include <sys/mman.h>
#endif

#define HUGE_PAGE ((int64_t)2 << 20)

static void *libc_allocate(void *state, size_t bytes, size_t alignment) {
    (void)state;
#ifdef _WIN32
    return _aligned_malloc(bytes, alignment);
#else
    return aligned_alloc(alignment, bytes);
#endif
}

static void libc_release(void *state, void *memory) {
    (void)state;
#ifdef _WIN32
    _aligned_free(memory);
#else
    free(memory);
#endif
}

const moe_allocator moe_libc_allocator = {libc_allocate, libc_release, NULL};

void *moe_allocate(const moe_allocator *allocator, int64_t bytes) {
    if (bytes > PTRDIFF_MAX - MOE_CACHE_LINE)
        return NULL;
    return allocator->allocate(allocator->state, (size_t)moe_round_up(bytes, MOE_CACHE_LINE),
                               MOE_CACHE_LINE);
}

void *moe_allocate_huge(const moe_allocator *allocator, int64_t bytes) {
#ifdef MADV_HUGEPAGE
    if (allocator->allocate == libc_allocate && bytes >= HUGE_PAGE && bytes < PTRDIFF_MAX / 2) {
        void *memory = aligned_alloc(HUGE_PAGE, (size_t)moe_round_up(bytes, HUGE_PAGE));
        /* Not for the last part of a page, whose rest would become resident too. */
        if (memory)
            madvise(memory, (size_t)(bytes - bytes % HUGE_PAGE), MADV_HUGEPAGE);
        return memory;
    }
#endif
    return moe_allocate(allocator, bytes);
}

void moe_release(const moe_allocator *allocator, void *memory) {
    if (memory)
        allocator->release(allocator->state, memory);
}

void *moe_scratch_take(moe_scratch_pool *pool, const moe_allocator *allocator, int64_t bytes,
                       bool workspace) {
    int index = workspace ? 0 : ++pool->requests;
    if (bytes <= MOE_SCRATCH_ARENA_BYTES - pool->arena_used)
        return pool->arena + moe_reserve(&pool->arena_used, bytes, 1);
    if (bytes <= pool->reserved.bytes - pool->reserved_used)
        return (char *)pool->reserved.memory + moe_reserve(&pool->reserved_used, bytes, 1);
    if (index >= MOE_SCRATCH_BUFFERS)
        return NULL;
    if (pool->buffers[index].bytes < bytes) {
        moe_release(allocator, pool->buffers[index].memory);
        pool->buffers[index].memory = moe_allocate(allocator, bytes);
        pool->buffers[index].bytes = pool->buffers[index].memory ? bytes : 0;
    }
    return pool->buffers[index].memory;
}

bool moe_scratch_reserve(moe_scratch_pool *pool, const moe_allocator *allocator, int64_t bytes) {
    if (bytes <= pool->reserved.bytes)
        return true;
    void *memory = moe_allocate(allocator, bytes);
    if (!memory)
        return false;
    moe_scratch_free(pool, allocator);
    pool->reserved.bytes = moe_round_up(bytes, MOE_CACHE_LINE);
    /* Written, so that the system hands over the pages now. */
    pool->reserved.memory = memset(memory, 0xff, (size_t)pool->reserved.bytes);
    return true;
}

int64_t moe_scratch_held(const moe_scratch_pool *pool) {
    int64_t bytes = pool->reserved.bytes;
    for (int i = 0; i < MOE_SCRATCH_BUFFERS; i++)
        bytes += moe_round_up(pool->buffers[i].bytes, MOE_CACHE_LINE);
    return bytes;
}

void moe_scratch_free(moe_scratch_pool *pool, const moe_allocator *allocator) {
    for (int i = 0; i < MOE_SCRATCH_BUFFERS; i++)
        moe_release(allocator, pool->buffers[i].memory);
    moe_release(allocator, pool->reserved.memory);
    memset(pool->buffers, 0, sizeof pool->buffers);
    memset(&pool->reserved, 0, sizeof pool->reserved);
}
