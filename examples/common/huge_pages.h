/* Transparent huge pages. glibc declares madvise only with _DEFAULT_SOURCE. */
#ifndef EXAMPLES_HUGE_PAGES_H
#define EXAMPLES_HUGE_PAGES_H

#include <stddef.h>
#include <stdint.h>

#ifdef __linux__
#include <sys/mman.h>
#endif

#define HUGE_PAGE ((size_t)2 << 20)

/* Asks for those that lie wholly inside the memory. It takes effect at a page's first touch. */
static inline void advise_huge_pages(void *memory, size_t bytes) {
#ifdef MADV_HUGEPAGE
    size_t skipped = -(uintptr_t)memory % HUGE_PAGE;
    if (bytes >= skipped + HUGE_PAGE)
        madvise((char *)memory + skipped, (bytes - skipped) / HUGE_PAGE * HUGE_PAGE, MADV_HUGEPAGE);
#else
    (void)memory, (void)bytes;
#endif
}

#endif
