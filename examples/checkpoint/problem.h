/* The readers neither print nor exit: they return false and leave a message. */
#ifndef EXAMPLES_PROBLEM_H
#define EXAMPLES_PROBLEM_H

#include <stdbool.h>
#include <stdio.h>

typedef struct problem {
    char text[2048];
} problem;

#define FAIL(why, ...) (snprintf((why)->text, sizeof(why)->text, __VA_ARGS__), false)

/* Puts the file or tensor at fault before the message. */
static inline bool blame(problem *why, const char *culprit) {
    problem cause = *why;
    return FAIL(why, "%.1000s: %.1000s", culprit, cause.text);
}

#endif
