/* Every thread computes in the default floating-point mode (round to nearest, subnormals kept,
 * no traps), whatever the host has set, and gets its own mode back afterwards. */
#ifndef MOE_CORE_FP_MODE_H
#define MOE_CORE_FP_MODE_H

#include <stdint.h>

#if defined(__x86_64__)

#include <xmmintrin.h>

typedef uint32_t moe_fp_mode;

#define MOE_MXCSR_DEFAULT 0x1f80U
#define MOE_MXCSR_FLAGS 0x3fU

static inline moe_fp_mode moe_fp_enter(void) {
    moe_fp_mode mode = _mm_getcsr();
    if ((mode & ~MOE_MXCSR_FLAGS) != MOE_MXCSR_DEFAULT)
        _mm_setcsr(MOE_MXCSR_DEFAULT);
    return mode;
}

static inline void moe_fp_leave(moe_fp_mode mode) {
    if ((mode & ~MOE_MXCSR_FLAGS) != MOE_MXCSR_DEFAULT)
        _mm_setcsr(mode);
}

#elif defined(__aarch64__)

typedef uint64_t moe_fp_mode;

static inline moe_fp_mode moe_fp_enter(void) {
    moe_fp_mode mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    if (mode != 0)
        __asm__ volatile("msr fpcr, xzr" ::: "memory");
    return mode;
}

static inline void moe_fp_leave(moe_fp_mode mode) {
    if (mode != 0)
        __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
}

#else

#include <fenv.h>

typedef fenv_t moe_fp_mode;

static inline moe_fp_mode moe_fp_enter(void) {
    moe_fp_mode mode;
    fegetenv(&mode);
    fesetenv(FE_DFL_ENV);
    return mode;
}

static inline void moe_fp_leave(moe_fp_mode mode) {
    fesetenv(&mode);
}

#endif

#endif
