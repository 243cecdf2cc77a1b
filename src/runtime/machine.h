/* The cores and the memory nodes that the process may use. */
#ifndef MOE_RUNTIME_MACHINE_H
#define MOE_RUNTIME_MACHINE_H

#include "runtime/util.h"

#define MOE_MOST_HOMES 8
#define MOE_MOST_CPUS 1024

/* A home is one of the NUMA nodes that those CPUs belong to. */
typedef struct moe_machine {
    int32_t allowed;     /* logical CPUs */
    int32_t cpus, cores; /* neither is more than the cgroup's quota, rounded up */
    int32_t homes;       /* 1 if there are too many */
    int32_t nodes[MOE_MOST_HOMES];
    uint8_t home_of_cpu[MOE_MOST_CPUS];
} moe_machine;

/* Read once. */
const moe_machine *moe_this_machine(void);

/* Linux alone: for those CPUs, from /sys and /proc under `root`. */
void moe_read_machine(const char *root, const bool allowed[MOE_MOST_CPUS], moe_machine *machine);

/* Whether there are several homes, and the user has given this thread no memory policy. */
bool moe_may_place(void);

/* The machine's; or 1 if it may not place, or has since been confined to one. */
int32_t moe_usable_homes(void);

/* That of the CPU that runs this thread now. */
int32_t moe_current_home(int32_t worker);

/* Makes the pages that this thread touches first go to that home. -1: wherever they would. */
void moe_prefer_home(int32_t home);

/* For memory that is placed in pieces smaller than a huge page. */
void moe_refuse_huge_pages(void *memory, int64_t bytes);

#endif
