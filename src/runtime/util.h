/* Integer helpers and attributes that every layer uses. */
#ifndef MOE_RUNTIME_UTIL_H
#define MOE_RUNTIME_UTIL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Kernels are specialised by inlining and unrolling, which changes no result. With a sanitizer's
 * checks in every copy they would take minutes to compile, and without optimisation gain nothing.
 */
#if defined(__has_feature)
#if __has_feature(address_sanitizer) || __has_feature(thread_sanitizer)
#define MOE_UNSPECIALISED
#endif
#endif
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__) || !defined(__OPTIMIZE__)
#define MOE_UNSPECIALISED
#endif

/* For a function that is specialised by being called with constant arguments. */
#ifdef MOE_UNSPECIALISED
#define MOE_INLINE __attribute__((unused)) static inline
#else
#define MOE_INLINE static inline __attribute__((always_inline))
#endif

/* For loops of constant length over registers, which must not become loops over memory. */
#if defined(MOE_UNSPECIALISED)
#define UNROLL
#elif defined(__clang__)
#define UNROLL _Pragma("clang loop unroll(full)")
#else
#define UNROLL _Pragma("GCC unroll 32")
#endif

/* To MinGW's gcc, `printf` means Microsoft's old dialect, which a C11 program does not get. */
#if defined(__MINGW32__) && !defined(__clang__)
#define MOE_PRINTF(pattern, first) __attribute__((format(gnu_printf, pattern, first)))
#else
#define MOE_PRINTF(pattern, first) __attribute__((format(printf, pattern, first)))
#endif

#define MOE_COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

#define MOE_CACHE_LINE 64

static inline int64_t moe_min(int64_t a, int64_t b) {
    return a < b ? a : b;
}

static inline int64_t moe_max(int64_t a, int64_t b) {
    return a > b ? a : b;
}

static inline int64_t moe_clamp(int64_t value, int64_t low, int64_t high) {
    return moe_min(moe_max(value, low), high);
}

static inline int64_t moe_ceil_div(int64_t a, int64_t b) {
    return a / b + (a % b != 0);
}

static inline int64_t moe_round_up(int64_t a, int64_t multiple) {
    return moe_ceil_div(a, multiple) * multiple;
}

/* Sizes and costs stop at INT64_MAX, which no allocation can serve. */
static inline int64_t moe_saturating_mul(int64_t a, int64_t b) {
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

static inline int64_t moe_saturating_add(int64_t a, int64_t b) {
    int64_t sum;
    return __builtin_add_overflow(a, b, &sum) ? INT64_MAX : sum;
}

/* Hints that the line `bytes` past `base` will be used. It need not exist, and pointer arithmetic
 * may not leave an array, so the address is worked out as an integer. */
MOE_INLINE const void *moe_hint_address(const void *base, int64_t bytes) {
    return (const void *)((uintptr_t)base + (uintptr_t)bytes); // NOLINT(performance-no-int-to-ptr)
}

MOE_INLINE void moe_prefetch(const void *base, int64_t bytes) {
    __builtin_prefetch(moe_hint_address(base, bytes), 0, 2);
}

typedef struct moe_range {
    int64_t begin, end;
} moe_range;

/* The first `count` of [begin, end), or all of it. */
static inline moe_range moe_first_of(int64_t begin, int64_t count, int64_t end) {
    return (moe_range){begin, moe_min(begin + count, end)};
}

/* Part `part` of [0, count) cut into `parts` pieces, whose lengths differ by at most one. */
static inline moe_range moe_split(int64_t count, int64_t parts, int64_t part) {
    int64_t each = count / parts, longer = count % parts;
    int64_t begin = part * each + moe_min(part, longer);
    return (moe_range){begin, begin + each + (part < longer)};
}

/* The same, cutting only at multiples of `unit`. */
static inline moe_range moe_split_units(int64_t count, int64_t unit, int64_t parts, int64_t part) {
    moe_range units = moe_split(moe_ceil_div(count, unit), parts, part);
    return (moe_range){moe_min(units.begin * unit, count), moe_min(units.end * unit, count)};
}

#endif
