#include "machine.h"

#include <omp.h>
#include <stdio.h>
#include <string.h>

#include "common/helpers.h"

#define BUFFER_BYTES ((int64_t)1 << 30)
#define SAMPLE_BYTES ((int64_t)1 << 27)
#define LINE 64
#define PEAK_LOOPS 1000000

typedef struct pattern {
    int streams;      /* places that a thread reads from at once */
    int prefetch_gap; /* bytes; 0: none */
} pattern;

/* One word of each line brings all of it from memory, with any instruction set. */
static uint64_t read_lines(const char *memory, int64_t bytes, pattern way) {
    int64_t length = bytes / way.streams / LINE * LINE - way.prefetch_gap;
    uint64_t sum = 0;
    for (int64_t i = 0; i < length; i += LINE)
        for (int s = 0; s < way.streams; s++) {
            const char *line = memory + s * (bytes / way.streams / LINE * LINE) + i;
            if (way.prefetch_gap)
                __builtin_prefetch(line + way.prefetch_gap, 0, 2);
            sum += *(const volatile uint64_t *)line;
        }
    return sum;
}

static double read_bandwidth(int threads, pattern way) {
    static char *buffer;
    static int64_t next;
    if (!buffer)
        buffer = memset(allocate(BUFFER_BYTES, 1), 1, BUFFER_BYTES);
    next = (next + SAMPLE_BYTES) % BUFFER_BYTES;
    int64_t share = SAMPLE_BYTES / threads / LINE * LINE;
    double start = now_ms();
#pragma omp parallel for num_threads(threads)
    for (int thread = 0; thread < threads; thread++)
        read_lines(buffer + next + thread * share, share, way);
    return (double)SAMPLE_BYTES / (now_ms() - start) / 1e6;
}

double sample_read_bandwidth(int threads) {
    static const pattern ways[] = {{1, 0}, {1, 4096}, {2, 2048}, {4, 0}, {4, 1024}, {8, 0}};
    static const pattern *best;
    double fastest = 0;
    for (int i = 0; i < COUNT_OF(ways) && (!best || fastest > 0); i++) {
        double samples[5];
        for (int s = 0; s < COUNT_OF(samples); s++)
            samples[s] = read_bandwidth(threads, ways[i]);
        double rate = median(samples, COUNT_OF(samples));
        if (rate > fastest) {
            fastest = rate;
            best = &ways[i];
        }
    }
    return read_bandwidth(threads, best ? *best : ways[0]);
}

/* Each function issues its instruction PEAK_LOOPS * 12 times on independent registers of zeros, and
 * returns the operations in one instruction. */
#if defined(__x86_64__)

#define REPEAT(instruction)                                                                        \
    __asm__ volatile("vzeroall\n1:\n.irp r,0,1,2,3,4,5,6,7,8,9,10,11\n" instruction                \
                     "\n.endr\ndec %0\njnz 1b\nvzeroupper"                                         \
                     : "+r"(loops)                                                                 \
                     :                                                                             \
                     : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7",       \
                       "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15")

static int spin(const char *backend, bool bf16) {
    int64_t loops = PEAK_LOOPS;
    if (strncmp(backend, "avx", 3) != 0)
        return 0;
    bool avx512 = strcmp(backend, "avx512") == 0;
#ifdef MOEOPS_COMPILES_AVXVNNI
    if (strcmp(backend, "avxvnni") == 0 && !bf16) {
        REPEAT("%{vex%} vpdpbusd %%ymm14, %%ymm15, %%ymm\\r");
        return 64;
    }
#endif
    if (avx512 && !bf16) {
        REPEAT("vpdpbusd %%zmm14, %%zmm15, %%zmm\\r");
        return 128;
    }
    if (avx512 && __builtin_cpu_supports("avx512bf16")) {
        REPEAT("vdpbf16ps %%zmm14, %%zmm15, %%zmm\\r");
        return 64;
    }
    if (bf16 && strncmp(backend, "avx512", 6) == 0) {
        REPEAT("vfmadd231ps %%zmm14, %%zmm15, %%zmm\\r");
        return 32;
    }
    if (!bf16) {
        REPEAT("vpmaddubsw %%ymm14, %%ymm15, %%ymm\\r");
        return 64;
    }
    REPEAT("vfmadd231ps %%ymm14, %%ymm15, %%ymm\\r");
    return 16;
}

#else

static int spin(const char *backend, bool bf16) {
    (void)backend, (void)bf16;
    return 0;
}

#endif

double sample_peak(const char *backend, bool bf16, int threads) {
    double operations = 0, start = now_ms();
#pragma omp parallel for num_threads(threads) reduction(+ : operations)
    for (int thread = 0; thread < threads; thread++)
        operations += 12.0 * PEAK_LOOPS * spin(backend, bf16);
    return operations > 0 ? operations / (now_ms() - start) / 1e6 : 0;
}

const char *cpu_name(void) {
    static char name[128] = "unknown CPU";
    char line[256];
    FILE *file = fopen("/proc/cpuinfo", "r");
    if (!file)
        return name;
    while (fgets(line, sizeof line, file) && sscanf(line, "model name : %127[^\"\\\n]", name) != 1)
        continue;
    fclose(file);
    return name;
}
