#include "runtime/paging.h"

#ifdef _WIN32

bool moe_is_paging(moe_paging *paging) {
    (void)paging;
    return false;
}

void moe_ask_for_pages(const void *start, int64_t bytes) {
    (void)start, (void)bytes;
}

bool moe_is_resident(const void *address) {
    (void)address;
    return true;
}

#else

#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

/* It stays alert for so many calls, and then looks once in so many. */
#define PATIENCE 8

/* Linux cuts a request down to the device's read-ahead, whose default is this. */
#define MOST_ASKED ((int64_t)128 << 10)

bool moe_is_paging(moe_paging *paging) {
    struct rusage usage;
    const bool alert = ++paging->quiet_calls <= PATIENCE;
    if ((alert || paging->quiet_calls % PATIENCE == 0) && getrusage(RUSAGE_SELF, &usage) == 0) {
        /* Asking prevents the faults, so other reads keep it alert. They do not rouse it. */
        const bool read =
            usage.ru_majflt != paging->faults || (alert && usage.ru_inblock != paging->blocks);
        *paging = (moe_paging){usage.ru_majflt, usage.ru_inblock, read ? 0 : paging->quiet_calls};
    }
    return paging->quiet_calls <= PATIENCE;
}

static int64_t within_page(const void *address) {
    return (int64_t)((uintptr_t)address % (uintptr_t)sysconf(_SC_PAGESIZE));
}

void moe_ask_for_pages(const void *start, int64_t bytes) {
    for (int64_t at = -within_page(start); at < bytes; at += MOST_ASKED)
        madvise((void *)moe_hint_address(start, at), (size_t)moe_min(MOST_ASKED, bytes - at),
                MADV_WILLNEED);
}

bool moe_is_resident(const void *address) {
    char flags = 1;
    mincore((void *)moe_hint_address(address, -within_page(address)), 1, (void *)&flags);
    return flags & 1;
}

#endif
