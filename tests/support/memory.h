/* Memory and objects that last until the test ends. */
#ifndef MOE_TESTS_MEMORY_H
#define MOE_TESTS_MEMORY_H

#include <stddef.h>
#include <stdint.h>

/* Zeros that end at a guard page. They are aligned as far as their size allows. */
void *test_memory(size_t bytes);
void *test_copy(const void *data, size_t bytes);

/* From now on, a write to this block of test_memory faults. */
void make_read_only(void *data, size_t bytes);

void destroy_later(void (*destroy)(void *object), void *object);

/* A loop can release early all that was made since a mark. */
size_t memory_mark(void);
void memory_release(size_t mark);

/* A hash of all the test's memory, to show that nothing was written. */
uint64_t memory_digest(void);

#endif
