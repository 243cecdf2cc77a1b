/* Choices that are read from the fuzzer's bytes. Past their end, every choice is the first. */
#ifndef MOE_FUZZ_INPUT_H
#define MOE_FUZZ_INPUT_H

#include "support/support.h"

/* Also seeds support/random.h, which supplies layouts and the bulk of the values. */
void open_input(const uint8_t *bytes, size_t size);

/* Both ends included, and at most 256 values. */
int pick(int least, int most);
bool pick_flag(void);
#define PICK_FROM(array) (array)[pick(0, MOE_COUNT_OF(array) - 1)]

/* From 0 to `most`; usually short, and seldom 0. */
int64_t pick_length(int most);
int pick_shape(int64_t *shape);

moe_dtype pick_dtype(void);

/* Small, or at the edge of some type or limit. */
int64_t pick_odd_integer(void);
float pick_odd_float(void);

#define FLOAT_TENSOR(...) STRIDED(random_float_dtype(), __VA_ARGS__)
#define INDEX_TENSOR(...) STRIDED(random_index_dtype(), __VA_ARGS__)
#define GAUSSIAN_TENSOR(...) gaussian(FLOAT_TENSOR(__VA_ARGS__), 1)

#endif
