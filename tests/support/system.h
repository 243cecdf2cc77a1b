/* What the tests need of the operating system. */
#ifndef MOE_TESTS_SYSTEM_H
#define MOE_TESTS_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>

size_t page_size(void);

/* Zeros, which take no memory until they are touched. NULL if the system refuses. */
void *map_pages(size_t bytes);
void unmap_pages(void *pages, size_t bytes);

/* From now on a write to them faults, and so does a read unless they stay readable. */
bool protect_pages(void *pages, size_t bytes, bool readable);

/* NULL removes the variable. So does "" on Windows. */
void set_variable(const char *name, const char *value);

#endif
