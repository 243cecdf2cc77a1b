#include "kernels/kernels.h"

/* Written by isas.cmake: for each ISA of this build, MOE_WITH_NAME and moe_install_name. */
#include "isas.h"

static const moe_backend backends[] = {
    /* The reference has no formula for searches such as moe_quantize, and borrows kernels there. */
    {"reference", NULL, 0, moe_install_portable},
    {"portable", NULL, 0, moe_install_portable},
#ifdef MOE_WITH_AVX2
    {"avx2", "portable", MOE_CPU_AVX2, moe_install_avx2},
#endif
#ifdef MOE_WITH_AVXVNNI
    {"avxvnni", "avx2", MOE_CPU_AVX2 | MOE_CPU_AVXVNNI, moe_install_avxvnni},
#endif
#ifdef MOE_WITH_AVX512
    {"avx512f", "avx2", MOE_CPU_AVX2 | MOE_CPU_AVX512F, moe_install_avx512f},
    {"avx512", "avx512f", MOE_CPU_AVX2 | MOE_CPU_AVX512F | MOE_CPU_AVX512, moe_install_avx512},
#endif
#ifdef MOE_WITH_NEON
    {"neon", "portable", MOE_CPU_NEON_DOT, moe_install_neon},
#endif
};

/* Layers that go on top of their base wherever the CPU has them. */
static const moe_backend extensions[] = {
#ifdef MOE_WITH_AVX512
    {"bf16", "avx512", MOE_CPU_AVX512_BF16, moe_install_avx512_bf16},
    {"vbmi", "avx512", MOE_CPU_AVX512_VBMI, moe_install_avx512_vbmi},
#endif
#ifdef MOE_WITH_NEON_I8MM
    {"i8mm", "neon", MOE_CPU_NEON_I8MM, moe_install_neon_i8mm},
#endif
    {0},
};

const moe_backend *moe_backend_at(int index) {
    return index >= 0 && index < MOE_COUNT_OF(backends) ? &backends[index] : NULL;
}

static const moe_backend *base_of(const moe_backend *backend) {
    for (const moe_backend *base = backends; backend->base && base < backend; base++)
        if (strcmp(base->name, backend->base) == 0)
            return base;
    return NULL;
}

void moe_kernels_init(moe_kernels *kernels, const moe_backend *backend, moe_cpu_features cpu) {
    const moe_backend *layers[MOE_COUNT_OF(backends)];
    int count = 0;
    for (; backend; backend = base_of(backend))
        layers[count++] = backend;
    memset(kernels, 0, sizeof *kernels);
    while (count-- > 0) {
        layers[count]->install(kernels);
        for (const moe_backend *e = extensions; e->name; e++)
            if (strcmp(e->base, layers[count]->name) == 0 && (e->needs & cpu) == e->needs)
                e->install(kernels);
    }
}
