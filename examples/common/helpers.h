/* What the examples and moeops-bench share. */
#ifndef EXAMPLES_HELPERS_H
#define EXAMPLES_HELPERS_H

#include <moeops/moeops.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* Prints the message and exits. To MinGW's gcc, `printf` would mean a dialect without %zu. */
#ifndef __MINGW32__
__attribute__((format(printf, 1, 2)))
#endif
_Noreturn void
die(const char *format, ...);

/* Exits with the context's message unless the status is MOE_OK. */
void must(const moe_context *ctx, moe_status status);

/* Zeroed, for free(); exits on failure. Where the system allows, it is aligned to a page, and in
 * huge pages if large. */
void *allocate(int64_t count, size_t size);

double now_ms(void);

/* Sorts the values. */
double median(double *values, int count);

/* One seeded stream, so that runs are alike. */
uint64_t random_bits(void);
int32_t random_below(int32_t bound);
float random_uniform(float low, float high);
float random_gaussian(void);
void fill_gaussian(float *values, int64_t count, float deviation);

/* A relative L2 error, which may be gathered over several arrays. */
typedef struct error_sum {
    double difference, signal;
} error_sum;

void error_add(error_sum *sum, const float *found, const float *wanted, int64_t count);
double error_value(error_sum sum);
double relative_error(const float *found, const float *wanted, int64_t count);

#endif
