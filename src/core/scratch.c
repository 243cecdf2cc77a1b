#include "core/scratch.h"

#include <stdlib.h>

static void *libc_allocate(void *state, size_t bytes, size_t alignment) {
    (void)state;
    return aligned_alloc(alignment, bytes);
}

static void libc_release(void *state, void *memory) {
    (void)state;
    free(memory);
}

const moe_allocator moe_libc_allocator = {libc_allocate, libc_release, NULL};

void *moe_allocate(const moe_allocator *allocator, int64_t bytes) {
    if (bytes > PTRDIFF_MAX - MOE_CACHE_LINE)
        return NULL;
    return allocator->allocate(allocator->state, (size_t)moe_round_up(bytes, MOE_CACHE_LINE),
                               MOE_CACHE_LINE);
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
    if (index >= MOE_SCRATCH_BLOCKS)
        return NULL;
    if (pool->blocks[index].bytes < bytes) {
        moe_release(allocator, pool->blocks[index].memory);
        pool->blocks[index].memory = moe_allocate(allocator, bytes);
        pool->blocks[index].bytes = pool->blocks[index].memory ? bytes : 0;
    }
    return pool->blocks[index].memory;
}

void moe_scratch_free(moe_scratch_pool *pool, const moe_allocator *allocator) {
    for (int i = 0; i < MOE_SCRATCH_BLOCKS; i++)
        moe_release(allocator, pool->blocks[i].memory);
}
