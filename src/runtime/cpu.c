#include "runtime/cpu.h"

#include <stdbool.h>

#define BIT(n) ((uint32_t)1 << (n))

#define LEAF0_AMD 0x68747541U /* "Auth" */
#define ZEN5_FAMILY 0x1a
#define LEAF1_OSXSAVE BIT(27)
#define LEAF1_AVX (BIT(12) | BIT(23) | BIT(28) | BIT(29)) /* FMA, POPCNT, AVX, F16C */
#define LEAF7_EBX_AVX2 BIT(5)
#define LEAF7_EBX_AVX512 (BIT(16) | BIT(17) | BIT(30) | BIT(31)) /* F, DQ, BW, VL */
#define LEAF7_ECX_VNNI BIT(11)
#define LEAF7_ECX_VBMI (BIT(1) | BIT(6)) /* VBMI, VBMI2 */
#define LEAF7_1_AVXVNNI BIT(4)
#define LEAF7_1_BF16 BIT(5)
#define XCR0_YMM 0x06U
#define XCR0_ZMM 0xe0U

static bool has(uint32_t bits, uint32_t wanted) {
    return (bits & wanted) == wanted;
}

moe_cpu_features moe_x86_features(moe_x86_id id) {
    if (!has(id.leaf1_ecx, LEAF1_OSXSAVE | LEAF1_AVX) || !has(id.leaf7_ebx, LEAF7_EBX_AVX2) ||
        !has(id.xcr0, XCR0_YMM))
        return 0;
    const uint32_t family = (id.leaf1_eax >> 8 & 15) + (id.leaf1_eax >> 20 & 255);
    const moe_cpu_features avx2 =
        MOE_CPU_AVX2 |
        (id.leaf0_ebx == LEAF0_AMD && family >= ZEN5_FAMILY ? MOE_CPU_ONE_STREAM : 0U) |
        (has(id.leaf7_1_eax, LEAF7_1_AVXVNNI) ? MOE_CPU_AVXVNNI : 0U);
    if (!has(id.leaf7_ebx, LEAF7_EBX_AVX512) || !has(id.xcr0, XCR0_ZMM))
        return avx2;
    if (!has(id.leaf7_ecx, LEAF7_ECX_VNNI))
        return avx2 | MOE_CPU_AVX512F;
    return avx2 | MOE_CPU_AVX512F | MOE_CPU_AVX512 |
           (has(id.leaf7_ecx, LEAF7_ECX_VBMI) ? MOE_CPU_AVX512_VBMI : 0U) |
           (has(id.leaf7_1_eax, LEAF7_1_BF16) && id.leaf0_ebx == LEAF0_AMD ? MOE_CPU_AVX512_BF16
                                                                           : 0U);
}

#if defined(__x86_64__)

#include <cpuid.h>

moe_cpu_features moe_cpu_detect(void) {
    moe_x86_id id = {0};
    uint32_t last_subleaf = 0, a, b, c, d;
    __get_cpuid(0, &a, &id.leaf0_ebx, &c, &d);
    __get_cpuid(1, &id.leaf1_eax, &b, &id.leaf1_ecx, &d);
    __get_cpuid_count(7, 0, &last_subleaf, &id.leaf7_ebx, &id.leaf7_ecx, &d);
    if (last_subleaf >= 1)
        __get_cpuid_count(7, 1, &id.leaf7_1_eax, &b, &c, &d);
    if (has(id.leaf1_ecx, LEAF1_OSXSAVE))
        __asm__ volatile("xgetbv" : "=a"(id.xcr0), "=d"(d) : "c"(0));
    return moe_x86_features(id);
}

#elif defined(__aarch64__) && defined(__linux__)

#include <sys/auxv.h>

/* Older C libraries have no name for it. */
#define LINUX_HWCAP2_I8MM BIT(13)

moe_cpu_features moe_cpu_detect(void) {
    return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP ? MOE_CPU_NEON_DOT : 0U) |
           (getauxval(AT_HWCAP2) & LINUX_HWCAP2_I8MM ? MOE_CPU_NEON_I8MM : 0U);
}

#elif defined(__aarch64__) && defined(__APPLE__)

#include <stddef.h>
#include <sys/sysctl.h>

static bool reports(const char *feature) {
    int value = 0;
    size_t size = sizeof value;
    return sysctlbyname(feature, &value, &size, NULL, 0) == 0 && value != 0;
}

/* These names came with macOS 12. */
moe_cpu_features moe_cpu_detect(void) {
    return (reports("hw.optional.arm.FEAT_DotProd") ? MOE_CPU_NEON_DOT : 0U) |
           (reports("hw.optional.arm.FEAT_I8MM") ? MOE_CPU_NEON_I8MM : 0U);
}

#else

moe_cpu_features moe_cpu_detect(void) {
    return 0;
}

#endif
