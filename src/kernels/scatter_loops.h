/* The loops of the kernels in scatter.h. An ISA inlines them around its own steps. */
#ifndef MOE_KERNELS_SCATTER_LOOPS_H
#define MOE_KERNELS_SCATTER_LOOPS_H

#include "kernels/scatter.h"

#define PREFETCH_DISTANCE 4096

/* For what follows `bytes` that are about to be read. A hint, so it may pass the array's end. */
MOE_INLINE void prefetch_ahead(const void *data, int64_t bytes) {
    for (int64_t i = 0; i < bytes; i += MOE_CACHE_LINE)
        moe_prefetch(data, i + PREFETCH_DISTANCE);
}

/* The bits of MOE_MASK_WORD bytes. */
typedef uint64_t (*pack_step)(const uint8_t *mask);

MOE_INLINE int64_t pack_with(pack_step step, uint64_t *bits, const uint8_t *mask, int64_t n) {
    int64_t count = 0;
    for (; n >= MOE_MASK_WORD; n -= MOE_MASK_WORD, mask += MOE_MASK_WORD, bits++) {
        prefetch_ahead(mask, MOE_MASK_WORD);
        *bits = step(mask);
        count += __builtin_popcountll(*bits);
    }
    if (n > 0) {
        uint8_t padded[MOE_MASK_WORD] = {0};
        *bits = step(memcpy(padded, mask, (size_t)n));
        count += __builtin_popcountll(*bits);
    }
    return count;
}

/* Expands one vector, under as many bits as it has lanes. */
typedef void (*expand_step)(void *out, const void *x, const void *values, uint64_t bits);

/* Chooses by arithmetic, because a branch on a mask is as unpredictable as the mask. */
MOE_INLINE void expand_scalars(int64_t size, char *out, const char *x, const char *values,
                               uint64_t word, int64_t n) {
    for (int64_t i = 0; i < n; i++, word >>= 1) {
        uint64_t kept = 0, value = 0;
        memcpy(&kept, x + i * size, (size_t)size);
        memcpy(&value, values, (size_t)size);
        kept ^= (kept ^ value) & -(word & 1);
        memcpy(out + i * size, &kept, (size_t)size);
        values += (int64_t)(word & 1) * size;
    }
}

MOE_INLINE void expand_vectors(expand_step step, int lanes, int64_t size, char *out, const char *x,
                               const char *values, uint64_t word) {
    prefetch_ahead(x, MOE_MASK_WORD * size);
    prefetch_ahead(values, MOE_MASK_WORD * size);
#pragma GCC unroll 16
    for (int i = 0; i < MOE_MASK_WORD; i += lanes) {
        uint64_t bits = word >> i & UINT64_MAX >> (MOE_MASK_WORD - lanes);
        step(out + i * size, x + i * size, values, bits);
        values += __builtin_popcountll(bits) * size;
    }
}

/* `step` takes `lanes` elements of `size` bytes. If it is NULL, all go the way of the tail. */
MOE_INLINE void expand_with(expand_step step, int lanes, int64_t size, char *out, const char *x,
                            const char *values, const uint64_t *bits, int64_t n) {
    for (int64_t i = 0; i < n; i += MOE_MASK_WORD) {
        uint64_t word = *bits++;
        if (word == 0 && out == x)
            continue;
        if (step && n - i >= MOE_MASK_WORD)
            expand_vectors(step, lanes, size, out + i * size, x + i * size, values, word);
        else
            expand_scalars(size, out + i * size, x + i * size, values, word,
                           moe_min(n - i, MOE_MASK_WORD));
        values += __builtin_popcountll(word) * size;
    }
}

#endif
