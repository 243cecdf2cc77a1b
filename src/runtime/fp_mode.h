/* Every thread computes in the default floating-point mode (round to nearest, subnormals kept,
 * no traps), whatever the host has set, and gets its own mode back afterwards. */
#ifndef MOE_RUNTIME_FP_MODE_H
#define MOE_RUNTIME_FP_MODE_H

#include <stdint.h>

#if defined(__x86_64__)

#include <xmmintrin.h>

typedef struct moe_fp_mode {
    uint32_t mxcsr;
    uint16_t x87;
} moe_fp_mode;

#define MOE_MXCSR_DEFAULT 0x1f80U
#define MOE_MXCSR_FLAGS 0x3fU
#define MOE_X87_DEFAULT 0x37f

/* MinGW's libm computes on the x87, whose precision differs between the threads of a process. */
static inline uint16_t moe_swap_x87(uint16_t wanted) {
    uint16_t found = wanted;
#ifdef _WIN32
    __asm__ volatile("fnstcw %0" : "=m"(found));
    if (found != wanted) /* A flag that was raised while masked would trap once it is unmasked. */
        __asm__ volatile("fnclex; fldcw %0" : : "m"(wanted) : "memory");
#endif
    return found;
}

static inline moe_fp_mode moe_fp_enter(void) {
    moe_fp_mode mode = {_mm_getcsr(), moe_swap_x87(MOE_X87_DEFAULT)};
    if ((mode.mxcsr & ~MOE_MXCSR_FLAGS) != MOE_MXCSR_DEFAULT)
        _mm_setcsr(MOE_MXCSR_DEFAULT);
    return mode;
}

static inline void moe_fp_leave(moe_fp_mode mode) {
    moe_swap_x87(mode.x87);
    if ((mode.mxcsr & ~MOE_MXCSR_FLAGS) != MOE_MXCSR_DEFAULT)
        _mm_setcsr(mode.mxcsr);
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
