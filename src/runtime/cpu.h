/* What this CPU and OS can run. */
#ifndef MOE_RUNTIME_CPU_H
#define MOE_RUNTIME_CPU_H

#include <stdint.h>

typedef uint32_t moe_cpu_features;

enum {
    MOE_CPU_AVX2 = 1 << 0,        /* with FMA and F16C */
    MOE_CPU_AVX512 = 1 << 1,      /* AVX512F's and VNNI */
    MOE_CPU_AVX512_VBMI = 1 << 2, /* with VBMI2 */
    MOE_CPU_AVX512_BF16 =
        1 << 3, /* on AMD alone: Intel's vdpbf16ps is reported to lose to f32 FMA */
    MOE_CPU_NEON_DOT = 1 << 4,
    MOE_CPU_NEON_I8MM = 1 << 5,
    MOE_CPU_AVXVNNI = 1 << 6,
    /* Most CPUs read memory fastest in several streams at once. Zen 5 reads one twice as fast. */
    MOE_CPU_ONE_STREAM = 1 << 7,
    MOE_CPU_AVX512F = 1 << 8, /* with BW, VL and DQ */
};

moe_cpu_features moe_cpu_detect(void);

/* The x86 registers that decide it, apart so that any CPU's answers can be tested. */
typedef struct moe_x86_id {
    uint32_t leaf1_ecx, leaf7_ebx, leaf7_ecx, leaf7_1_eax;
    uint32_t xcr0;      /* the registers that the OS saves */
    uint32_t leaf0_ebx; /* the first four letters of the vendor */
    uint32_t leaf1_eax; /* the family and the model */
} moe_x86_id;

moe_cpu_features moe_x86_features(moe_x86_id id);

#endif
