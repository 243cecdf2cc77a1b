#include "common.h"

#include <math.h>
#include <omp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define PAGE 4096

void die(const char *format, ...) {
    va_list values;
    va_start(values, format);
    fputs("moeops-bench: ", stderr);
    vfprintf(stderr, format, values);
    fputs("\n", stderr);
    va_end(values);
    exit(1);
}

void must(const moe_context *ctx, moe_status status) {
    if (status != MOE_OK)
        die("%s", moe_last_error(ctx));
}

void *allocate(int64_t count, size_t size) {
    size_t bytes = ((size_t)count * size / PAGE + 1) * PAGE;
    void *memory = aligned_alloc(PAGE, bytes);
    if (!memory)
        die("cannot allocate %zu bytes", bytes);
    return memset(memory, 0, bytes);
}

double now_ms(void) {
    return omp_get_wtime() * 1e3;
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double median(double *values, int count) {
    qsort(values, (size_t)count, sizeof *values, ascending);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

uint64_t random_bits(void) {
    static uint64_t state = 1;
    state = state * 6364136223846793005U + 1442695040888963407U;
    return state ^ state >> 32;
}

int32_t random_below(int32_t bound) {
    return (int32_t)((random_bits() >> 32) * (uint64_t)bound >> 32);
}

float random_uniform(float low, float high) {
    return low + (high - low) * (float)(random_bits() >> 40) * 0x1p-24F;
}

void fill_gaussian(float *values, int64_t count, float deviation) {
    for (int64_t i = 0; i < count; i++)
        values[i] = deviation * sqrtf(-2 * logf(1 - random_uniform(0, 1))) *
                    cosf(random_uniform(0, 6.2831853F));
}

double relative_error(const float *found, const float *expected, int64_t count) {
    double misses = 0, squares = 0;
    for (int64_t i = 0; i < count; i++) {
        misses += pow((double)found[i] - expected[i], 2);
        squares += pow(expected[i], 2);
    }
    return sqrt(misses / squares);
}
