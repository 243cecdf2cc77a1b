/* Mapped weights that are not in memory. A fault reads the pages around it, needed or not, and
 * waits for them, so it is better to ask for exactly what is needed, all at once. */
#ifndef MOE_RUNTIME_PAGING_H
#define MOE_RUNTIME_PAGING_H

#include "runtime/util.h"

typedef struct moe_paging {
    int64_t faults, blocks; /* that the process had read, at the last look */
    int64_t quiet_calls;    /* since they grew */
} moe_paging;

/* Whether the process has lately read from storage. Asking for pages that are there costs a fifth
 * as much as multiplying them, so it is only done then. */
bool moe_is_paging(moe_paging *paging);

/* Any address will do for these. */
void moe_ask_for_pages(const void *start, int64_t bytes);
bool moe_is_resident(const void *address);

#endif
