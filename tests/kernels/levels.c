/* The levels, and that each has exactly the kernels that the tables say. */
#include "checks.h"

#define X86 (PORTABLE | AVX2 | AVX512F | AVX512)

static const level levels[] = {
    {"portable", "portable", 0, PORTABLE},
    {"neon", "neon", 0, PORTABLE | NEON},
#ifdef MOEOPS_COMPILES_I8MM
    {"neon+i8mm", "neon", MOE_CPU_NEON_I8MM, PORTABLE | NEON | WITH_I8MM},
#endif
    {"avx2", "avx2", 0, PORTABLE | AVX2},
    {"avxvnni", "avxvnni", 0, PORTABLE | AVX2 | AVXVNNI},
    {"avx512f", "avx512f", 0, PORTABLE | AVX2 | AVX512F},
    {"avx512", "avx512", 0, X86},
    {"avx512+vbmi", "avx512", MOE_CPU_AVX512_VBMI, X86 | WITH_VBMI},
    {"avx512+bf16", "avx512", MOE_CPU_AVX512_BF16, X86 | WITH_BF16},
    {"avx512+vbmi+bf16", "avx512", MOE_CPU_AVX512_VBMI | MOE_CPU_AVX512_BF16,
     X86 | WITH_VBMI | WITH_BF16},
};

/* NULL if this build does not have it. */
static const moe_backend *backend_named(const char *name) {
    const moe_backend *backend;
    for (int i = 0; (backend = moe_backend_at(i)); i++)
        if (strcmp(backend->name, name) == 0)
            break;
    return backend;
}

const level *level_at(int index) {
    moe_cpu_features cpu = moe_cpu_detect();
    for (const level *at = levels; at < levels + MOE_COUNT_OF(levels); at++) {
        const moe_backend *backend = backend_named(at->backend);
        if (backend && !((backend->needs | at->optional) & ~cpu) && index-- == 0)
            return at;
    }
    return NULL;
}

moe_kernels kernels_of(const level *at) {
    const moe_backend *backend = backend_named(at->backend);
    moe_kernels kernels;
    moe_kernels_init(&kernels, backend, backend->needs | at->optional);
    return kernels;
}

/* The layer whose kernel the level should have; 0: none. */
static int owner(const level *at, const kernel *entry) {
    int layers = at->layers & entry->layers;
    while (layers & (layers - 1))
        layers &= layers - 1;
    return layers;
}

bool introduces(const level *at, const kernel *entry) {
    for (int i = 0; level_at(i) != at; i++)
        if (owner(level_at(i), entry) == owner(at, entry))
            return false;
    return owner(at, entry) != 0;
}

static bool agree_on(const kernel *entry, const moe_kernels *a, const moe_kernels *b) {
    return !memcmp((const char *)a + entry->offset, (const char *)b + entry->offset, entry->bytes);
}

/* Two levels share a kernel if and only if they have it from the same layer. */
static void compare_levels(const level *at, const level *below) {
    moe_kernels ours = kernels_of(at), theirs = kernels_of(below);
    const kernel *entry;
    for (int i = 0; (entry = kernel_at(i)); i++) {
        bool inherits = owner(at, entry) == owner(below, entry);
        if (agree_on(entry, &ours, &theirs) != inherits)
            fail_msg("%s should %shave the same %s as %s", at->name, inherits ? "" : "not ",
                     entry->name, below->name);
    }
}

void each_level_has_its_kernels(void) {
    static const moe_kernels none;
    const level *at;
    for (int l = 0; (at = level_at(l)); l++) {
        moe_kernels kernels = kernels_of(at);
        const kernel *entry;
        for (int i = 0; (entry = kernel_at(i)); i++)
            if (agree_on(entry, &kernels, &none) != !owner(at, entry))
                fail_msg("%s should %shave %s", at->name, owner(at, entry) ? "" : "not ",
                         entry->name);
        for (int below = 0; below < l; below++)
            compare_levels(at, level_at(below));
    }
}

void no_kernel_is_unknown(void) {
    const level *at;
    for (int l = 0; (at = level_at(l)); l++) {
        moe_kernels kernels = kernels_of(at);
        char *bytes = (char *)&kernels;
        const kernel *entry;
        for (int i = 0; (entry = kernel_at(i)); i++)
            memset(bytes + entry->offset, 0, entry->bytes);
        for (size_t i = 0; i < sizeof kernels; i++)
            if (bytes[i])
                fail_msg("%s sets byte %zu of moe_kernels, which no row covers", at->name, i);
    }
}

/* What a context gets on this CPU is one of the levels. */
void no_level_is_unknown(void) {
    FOR_EACH_BACKEND(ctx) {
        bool known = false;
        for (int l = 0; level_at(l); l++) {
            moe_kernels kernels = kernels_of(level_at(l));
            known |= same_kernels(&kernels, ctx->kernels);
        }
        assert_true(known);
    }
}
