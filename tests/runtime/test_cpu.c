/* Which x86 features count, given what CPUID and XGETBV say. A mistake is an illegal instruction.
 */
#if defined(__aarch64__) && defined(__linux__)
#include <sys/auxv.h>
#endif

#include "support/support.h"

#define BIT(n) ((uint32_t)1 << (n))

/* "Auth" and "Genu", lowest byte first. */
#define AMD 0x68747541U
#define INTEL 0x756e6547U

/* Family 15 + 11, model 2. */
#define ZEN5 0x00b00f21U

enum {
    NARROW = MOE_CPU_AVX2 | MOE_CPU_AVXVNNI | MOE_CPU_ONE_STREAM,
    ALL = NARROW | MOE_CPU_AVX512F | MOE_CPU_AVX512 | MOE_CPU_AVX512_VBMI | MOE_CPU_AVX512_BF16
};

static void needs_every_bit_of_a_level(void) {
    /* Each row takes bits away from a CPU that has them all. */
    static const struct {
        const char *lacks;
        moe_x86_id bits;
        moe_cpu_features left;
    } rows[] = {
        {"nothing", {0}, ALL},
        {"FMA", {.leaf1_ecx = BIT(12)}, 0},
        {"OSXSAVE", {.leaf1_ecx = BIT(27)}, 0},
        {"AVX", {.leaf1_ecx = BIT(28)}, 0},
        {"F16C", {.leaf1_ecx = BIT(29)}, 0},
        {"AVX2", {.leaf7_ebx = BIT(5)}, 0},
        {"an OS that saves XMM", {.xcr0 = BIT(1)}, 0},
        {"an OS that saves YMM", {.xcr0 = BIT(2)}, 0},
        {"an OS that saves the masks", {.xcr0 = BIT(5)}, NARROW},
        {"an OS that saves ZMM 0 to 15", {.xcr0 = BIT(6)}, NARROW},
        {"an OS that saves ZMM 16 to 31", {.xcr0 = BIT(7)}, NARROW},
        {"AVX512F", {.leaf7_ebx = BIT(16)}, NARROW},
        {"AVX512DQ", {.leaf7_ebx = BIT(17)}, NARROW},
        {"AVX512BW", {.leaf7_ebx = BIT(30)}, NARROW},
        {"AVX512VL", {.leaf7_ebx = BIT(31)}, NARROW},
        {"VNNI", {.leaf7_ecx = BIT(11)}, NARROW | MOE_CPU_AVX512F},
        {"AVX-VNNI", {.leaf7_1_eax = BIT(4)}, ALL & ~MOE_CPU_AVXVNNI},
        {"VBMI", {.leaf7_ecx = BIT(1)}, ALL & ~MOE_CPU_AVX512_VBMI},
        {"VBMI2", {.leaf7_ecx = BIT(6)}, ALL & ~MOE_CPU_AVX512_VBMI},
        {"BF16", {.leaf7_1_eax = BIT(5)}, ALL & ~MOE_CPU_AVX512_BF16},
        {"AMD's name",
         {.leaf0_ebx = AMD ^ INTEL},
         ALL & ~(MOE_CPU_AVX512_BF16 | MOE_CPU_ONE_STREAM)},
        {"a family past Zen 4's", {.leaf1_eax = BIT(20)}, ALL & ~MOE_CPU_ONE_STREAM},
    };
    for (int i = 0; i < MOE_COUNT_OF(rows); i++) {
        describe_case("without %s", rows[i].lacks);
        moe_x86_id bits = rows[i].bits;
        moe_x86_id id = {~bits.leaf1_ecx,      ~bits.leaf7_ebx, ~bits.leaf7_ecx,
                         ~bits.leaf7_1_eax,    ~bits.xcr0,      AMD ^ bits.leaf0_ebx,
                         ZEN5 ^ bits.leaf1_eax};
        assert_int_equal(moe_x86_features(id), rows[i].left);
    }
}

/* The best that the build has and the CPU can run, or NULL if that is not a vector backend. */
static const char *best_backend(void) {
    int32_t index = 2;
    while (moe_backend_name(index + 1))
        index++;
    return moe_backend_name(index);
}

#if defined(__x86_64__)

static bool is_built(const char *name) {
    int i = 0;
    while (moe_backend_at(i) && strcmp(moe_backend_at(i)->name, name) != 0)
        i++;
    return moe_backend_at(i) != NULL;
}

static void agrees_with_the_systems_detection(void) {
    const moe_cpu_features cpu = moe_cpu_detect();
    bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    bool avx512 = __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vnni");
    assert_int_equal((cpu & MOE_CPU_AVX2) != 0, avx2);
#ifdef __APPLE__ /* which saves AVX-512's registers only once they have been used */
    avx512 = cpu & MOE_CPU_AVX512;
#endif
    assert_int_equal((cpu & MOE_CPU_AVX512) != 0, avx512);
#if __GNUC__ >= 11
    assert_int_equal((cpu & MOE_CPU_AVXVNNI) != 0, __builtin_cpu_supports("avxvnni") != 0);
#endif
    if (avx512 && is_built("avx512"))
        assert_string_equal(best_backend(), "avx512");
    else if (cpu & MOE_CPU_AVX512F && is_built("avx512f"))
        assert_string_equal(best_backend(), "avx512f");
    else if (cpu & MOE_CPU_AVXVNNI && is_built("avxvnni"))
        assert_string_equal(best_backend(), "avxvnni");
    else if (avx2)
        assert_string_equal(best_backend(), "avx2");
    else
        assert_null(best_backend());
}

#else

static void agrees_with_the_systems_detection(void) {
#if defined(__aarch64__) && defined(__linux__)
    assert_int_equal(best_backend() != NULL, (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0);
#ifdef HWCAP2_I8MM
    assert_int_equal((moe_cpu_detect() & MOE_CPU_NEON_I8MM) != 0,
                     (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0);
#endif
#elif defined(__aarch64__) && defined(__APPLE__)
    assert_non_null(best_backend()); /* every one of Apple's Macs has the dot product */
#else
    assert_null(best_backend());
#endif
}

#endif

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(needs_every_bit_of_a_level),
        TEST(agrees_with_the_systems_detection),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
