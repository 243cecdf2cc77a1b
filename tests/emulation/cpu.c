/* Any CPU with AVX2 has all that is emulated. */
#include "runtime/cpu.h"

moe_cpu_features moe_real_cpu_detect(void);

moe_cpu_features moe_cpu_detect(void) {
    moe_cpu_features cpu = moe_real_cpu_detect();
    return cpu & MOE_CPU_AVX2 ? cpu | EMULATED_FEATURES : cpu;
}
