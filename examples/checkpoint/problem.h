/* The readers neither print nor exit: they return false and leave a message. */
#ifndef EXAMPLES_PROBLEM_H
#define EXAMPLES_PROBLEM_H

#include <stdbool.h>
#include <stdio.h>

typedef struct problem {
    char text[512];
} problem;

#define FAIL(why, ...) (snprintf((why)->text, sizeof(why)->text, __VA_ARGS__), false)

#endif
