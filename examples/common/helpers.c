#include "common/helpers.h"

#include <inttypes.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "common/huge_pages.h"

#ifndef DIE_PREFIX
#define DIE_PREFIX "error"
#endif

#define PAGE 4096

void die(const char *format, ...) {
    va_list values;
    va_start(values, format);
    fflush(stdout);
    fputs(DIE_PREFIX ": ", stderr);
    vfprintf(stderr, format, values);
    fputs("\n", stderr);
    va_end(values);
    exit(EXIT_FAILURE);
}

void must(const moe_context *ctx, moe_status status) {
    if (status != MOE_OK)
        die("%s", moe_last_error(ctx));
}

static void *page_aligned(size_t bytes) {
#ifdef _WIN32 /* where free() takes no aligned memory */
    return malloc(bytes);
#else
    void *memory;
    return posix_memalign(&memory, PAGE, bytes ? bytes : 1) == 0 ? memory : NULL;
#endif
}

void *allocate(int64_t count, size_t size) {
    size_t bytes;
    void *memory = __builtin_mul_overflow(count, size, &bytes) ? NULL : page_aligned(bytes);
    if (!memory)
        die("no memory for %" PRId64 " elements of %zu bytes", count, size);
    advise_huge_pages(memory, bytes);
    return memset(memory, 0, bytes);
}

double now_ms(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec * 1e3 + (double)time.tv_nsec / 1e6;
}

static int ascending(const void *left, const void *right) {
    double a = *(const double *)left, b = *(const double *)right;
    return (a > b) - (a < b);
}

double median(double *values, int count) {
    qsort(values, (size_t)count, sizeof *values, ascending);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

/* Linear congruential. The low bits have short periods, so the high ones are mixed in. */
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

/* In (0, 1]. */
static float random_fraction(void) {
    return (float)(random_below(1 << 24) + 1) * 0x1p-24F;
}

float random_gaussian(void) {
    float radius = sqrtf(-2 * logf(random_fraction()));
    return radius * cosf(6.2831853F * random_fraction());
}

void fill_gaussian(float *values, int64_t count, float deviation) {
    for (int64_t i = 0; i < count; i++)
        values[i] = deviation * random_gaussian();
}

void error_add(error_sum *sum, const float *found, const float *wanted, int64_t count) {
    for (int64_t i = 0; i < count; i++) {
        double difference = (double)found[i] - wanted[i];
        sum->difference += difference * difference;
        sum->signal += (double)wanted[i] * wanted[i];
    }
}

double error_value(error_sum sum) {
    return sum.difference == 0 ? 0 : sqrt(sum.difference / sum.signal);
}

double relative_error(const float *found, const float *wanted, int64_t count) {
    error_sum sum = {0};
    error_add(&sum, found, wanted, count);
    return error_value(sum);
}
