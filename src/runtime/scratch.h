/* The memory that a context keeps between calls. */
#ifndef MOE_RUNTIME_SCRATCH_H
#define MOE_RUNTIME_SCRATCH_H

#include "runtime/util.h"

typedef struct moe_allocator {
    void *(*allocate)(void *state, size_t bytes, size_t alignment);
    void (*release)(void *state, void *memory);
    void *state;
} moe_allocator;

extern const moe_allocator moe_libc_allocator;

/* Aligned to a cache line; NULL on failure. */
void *moe_allocate(const moe_allocator *allocator, int64_t bytes);

/* The same for memory that is kept long and read whole. From libc, it is in huge pages if it is
 * large and the OS agrees. */
void *moe_allocate_huge(const moe_allocator *allocator, int64_t bytes);

void moe_release(const moe_allocator *allocator, void *memory);

#define MOE_SCRATCH_ARENA_BYTES (64 << 10)
#define MOE_SCRATCH_BUFFERS 16

/* A call's small requests come from the arena, so that it allocates nothing even the first time.
 * Larger ones come from what the host has reserved. Beyond that, its nth request gets buffer n,
 * which grows to fit. Buffer 0 is the workspace: all ops put their one large request there, so that
 * the context keeps only the largest. */
typedef struct moe_scratch_pool {
    struct {
        void *memory;
        int64_t bytes;
    } buffers[MOE_SCRATCH_BUFFERS], reserved;
    int requests;
    int64_t arena_used, reserved_used;
    _Alignas(MOE_CACHE_LINE) char arena[MOE_SCRATCH_ARENA_BYTES];
} moe_scratch_pool;

/* Takes back everything that was handed out. */
static inline void moe_scratch_reset(moe_scratch_pool *pool) {
    pool->requests = 0;
    pool->arena_used = pool->reserved_used = 0;
}

/* Aligned to a cache line; NULL on failure. */
void *moe_scratch_take(moe_scratch_pool *pool, const moe_allocator *allocator, int64_t bytes,
                       bool workspace);

/* False, with nothing changed, if the allocator refuses. */
bool moe_scratch_reserve(moe_scratch_pool *pool, const moe_allocator *allocator, int64_t bytes);

int64_t moe_scratch_held(const moe_scratch_pool *pool);

/* The pool can be used again. */
void moe_scratch_free(moe_scratch_pool *pool, const moe_allocator *allocator);

/* Lays buffers out in one allocation: adds one to *total, and returns its offset. */
static inline int64_t moe_reserve(int64_t *total, int64_t count, int64_t size) {
    int64_t offset = *total;
    int64_t lines = moe_ceil_div(moe_saturating_mul(count, size), MOE_CACHE_LINE);
    *total = moe_saturating_add(offset, moe_saturating_mul(lines, MOE_CACHE_LINE));
    return offset;
}

#endif
