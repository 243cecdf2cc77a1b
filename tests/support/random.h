/* Random numbers that depend only on the test's name and MOEOPS_TEST_SEED. */
#ifndef MOE_TESTS_RANDOM_H
#define MOE_TESTS_RANDOM_H

#include <moeops/moeops.h>

uint64_t hash_bytes(uint64_t hash, const void *data, size_t bytes);

void seed_random(const char *name);
uint64_t random_bits(void);

/* Both ends included. */
int64_t random_int(int64_t least, int64_t most);
double random_real(double least, double most);
bool one_in(int64_t n);

/* Mean 0, variance 1. */
double random_gaussian(void);

moe_dtype random_float_dtype(void);
moe_dtype random_index_dtype(void);

#endif
