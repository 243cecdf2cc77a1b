#ifndef EXAMPLES_WORDS_H
#define EXAMPLES_WORDS_H

#include <stddef.h>

/* A list of strings that ends with NULL. */
#define WORDS(...) ((const char *const[]){__VA_ARGS__, NULL})

#endif
