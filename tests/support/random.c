#include "support/random.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define GOLDEN_RATIO 0x9e3779b97f4a7c15U
#define GAUSSIANS 4096

static uint64_t counter;

static uint64_t scramble(uint64_t bits) {
    bits = (bits ^ bits >> 32) * GOLDEN_RATIO;
    bits = (bits ^ bits >> 29) * GOLDEN_RATIO;
    return bits ^ bits >> 32;
}

uint64_t hash_bytes(uint64_t hash, const void *data, size_t bytes) {
    for (size_t i = 0; i < bytes; i++)
        hash = (hash + ((const uint8_t *)data)[i] + 1) * GOLDEN_RATIO;
    return hash;
}

void seed_random(const char *name) {
    const char *seed = getenv("MOEOPS_TEST_SEED");
    counter = hash_bytes(seed ? strtoull(seed, NULL, 10) : 0, name, strlen(name));
}

uint64_t random_bits(void) {
    counter += GOLDEN_RATIO;
    return scramble(counter);
}

int64_t random_int(int64_t least, int64_t most) {
    return least + (int64_t)(random_bits() % (uint64_t)(most - least + 1));
}

static double fraction(uint64_t bits) {
    return (double)(bits >> 11) * 0x1p-53;
}

double random_real(double least, double most) {
    return least + (most - least) * fraction(random_bits());
}

bool one_in(int64_t n) {
    return random_int(1, n) == 1;
}

/* Drawn from a table, because logarithms would be much of the suite's time under an emulator. */
double random_gaussian(void) {
    static double table[GAUSSIANS];
    static bool filled;
    for (uint64_t i = 0; !filled && i < GAUSSIANS; i++) {
        double radius = sqrt(-2 * log(((double)i + 0.5) / GAUSSIANS));
        table[i] = radius * cos(M_PI * fraction(i * GOLDEN_RATIO));
    }
    filled = true;
    return table[random_bits() % GAUSSIANS];
}

moe_dtype random_float_dtype(void) {
    static const moe_dtype dtypes[] = {MOE_F32, MOE_F32, MOE_F16, MOE_BF16};
    return dtypes[random_int(0, 3)];
}

moe_dtype random_index_dtype(void) {
    return one_in(2) ? MOE_I32 : MOE_I64;
}
