#include "runtime/machine.h"

#include <math.h>
#include <pthread.h>

#include "runtime/limits.h"

static moe_machine machine;

#ifdef __linux__

#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "runtime/files.h"

enum {
    POLICY_DEFAULT = 0,
    POLICY_PREFERRED = 1,
    WORD_BITS = 8 * sizeof(long)
};

/* A list such as "0-3,8". Returns whether there is one. */
static bool read_list(const char *root, const char *name, bool listed[MOE_MOST_CPUS]) {
    lines l = open_lines(root, name);
    const bool found = next_line(&l);
    memset(listed, 0, MOE_MOST_CPUS * sizeof *listed);
    for (char *at = l.text; found && *at >= '0' && *at <= '9'; at += *at == ',') {
        const long first = strtol(at, &at, 10), last = *at == '-' ? strtol(at + 1, &at, 10) : first;
        for (long i = first; i <= last && i < MOE_MOST_CPUS; i++)
            listed[i] = true;
    }
    close_lines(&l);
    return found;
}

static void count_cores(const char *root, const bool *allowed, moe_machine *m) {
    bool counted[MOE_MOST_CPUS] = {0}, siblings[MOE_MOST_CPUS];
    for (int cpu = 0; cpu < MOE_MOST_CPUS; cpu++) {
        m->cpus += allowed[cpu];
        if (!allowed[cpu] || counted[cpu])
            continue;
        char name[80];
        snprintf(name, sizeof name, "sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
                 cpu);
        read_list(root, name, siblings);
        for (int i = 0; i < MOE_MOST_CPUS; i++)
            counted[i] |= siblings[i];
        m->cores++;
    }
}

static void find_homes(const char *root, const bool *allowed, moe_machine *m) {
    bool nodes[MOE_MOST_CPUS], cpus[MOE_MOST_CPUS];
    read_list(root, "sys/devices/system/node/has_memory", nodes);
    for (int node = 0; node < MOE_MOST_CPUS && m->homes <= MOE_MOST_HOMES; node++) {
        if (!nodes[node])
            continue;
        char name[80];
        snprintf(name, sizeof name, "sys/devices/system/node/node%d/cpulist", node);
        read_list(root, name, cpus);
        bool ours = false;
        for (int cpu = 0; cpu < MOE_MOST_CPUS; cpu++)
            if (cpus[cpu] && allowed[cpu]) {
                m->home_of_cpu[cpu] = (uint8_t)m->homes;
                ours = true;
            }
        if (ours)
            m->nodes[m->homes++ % MOE_MOST_HOMES] = node;
    }
    if (m->homes < 1 || m->homes > MOE_MOST_HOMES)
        m->homes = 1;
}

void moe_read_machine(const char *root, const bool allowed[MOE_MOST_CPUS], moe_machine *m) {
    *m = (moe_machine){0};
    count_cores(root, allowed, m);
    find_homes(root, allowed, m);
    m->allowed = m->cpus;
    const double quota = ceil(moe_cpu_quota(root));
    m->cpus = (int32_t)fmax(fmin(m->cpus, quota), 1);
    m->cores = (int32_t)fmax(fmin(m->cores, quota), 1);
}

/* Taken at once, since a host may later pin this thread. */
static cpu_set_t mask_at_start;

__attribute__((constructor)) static void note_mask(void) {
    if (CPU_COUNT(&mask_at_start) == 0)
        sched_getaffinity(0, sizeof mask_at_start, &mask_at_start);
}

/* An OpenMP that binds its threads may have pinned this one before that. It need not be there. */
__attribute__((weak)) int omp_get_num_places(void);
__attribute__((weak)) int omp_get_place_num_procs(int place);
__attribute__((weak)) void omp_get_place_proc_ids(int place, int *ids);

static int count_places(void) {
    return omp_get_num_places ? omp_get_num_places() : 0;
}

static void read_this_machine(void) {
    bool allowed[MOE_MOST_CPUS] = {0};
    note_mask();
    if (CPU_COUNT(&mask_at_start) == 0)
        read_list("", "sys/devices/system/cpu/online", allowed);
    for (size_t cpu = 0; cpu < MOE_MOST_CPUS; cpu++)
        allowed[cpu] |= CPU_ISSET(cpu, &mask_at_start) != 0;
    for (int place = 0; place < count_places(); place++) {
        int ids[MOE_MOST_CPUS];
        const int count = omp_get_place_num_procs(place);
        if (count > MOE_MOST_CPUS)
            continue;
        omp_get_place_proc_ids(place, ids);
        for (int i = 0; i < count; i++)
            allowed[(unsigned)ids[i] % MOE_MOST_CPUS] = true;
    }
    moe_read_machine("", allowed, &machine);
}

bool moe_may_place(void) {
    int policy = -1; /* Containers often forbid the call. */
    if (moe_this_machine()->homes > 1)
        syscall(SYS_get_mempolicy, &policy, NULL, 0UL, NULL, 0UL);
    return policy == POLICY_DEFAULT;
}

int32_t moe_usable_homes(void) {
    cpu_set_t now;
    if (!moe_may_place() || sched_getaffinity(0, sizeof now, &now) != 0)
        return 1;
    unsigned reached = 0;
    for (size_t cpu = 0; cpu < MOE_MOST_CPUS; cpu++)
        reached |= CPU_ISSET(cpu, &now) ? 1U << machine.home_of_cpu[cpu] : 0;
    /* A single CPU is more likely a host's pinned thread than the whole process. */
    const bool confined = __builtin_popcount(reached) == 1 && CPU_COUNT(&now) > 1;
    return confined && count_places() == 0 ? 1 : machine.homes;
}

int32_t moe_current_home(int32_t worker) {
    (void)worker;
    return machine.home_of_cpu[(unsigned)sched_getcpu() % MOE_MOST_CPUS];
}

void moe_prefer_home(int32_t home) {
    unsigned long mask[MOE_MOST_CPUS / WORD_BITS] = {0};
    if (home >= 0)
        mask[machine.nodes[home] / WORD_BITS] = 1UL << machine.nodes[home] % WORD_BITS;
    syscall(SYS_set_mempolicy, home < 0 ? POLICY_DEFAULT : POLICY_PREFERRED, mask,
            (unsigned long)MOE_MOST_CPUS);
}

void moe_refuse_huge_pages(void *memory, int64_t bytes) {
    const int64_t page = sysconf(_SC_PAGESIZE),
                  skipped = (int64_t)(-(uintptr_t)memory % (size_t)page);
    if (bytes > skipped)
        madvise((char *)memory + skipped, (size_t)((bytes - skipped) / page * page),
                MADV_NOHUGEPAGE);
}

#else

#if defined(_WIN32)
#define WIN32_LEAN_AND_MEAN
#include <windows.h>

static void count_cores(void) {
    SYSTEM_LOGICAL_PROCESSOR_INFORMATION parts[512];
    DWORD bytes = sizeof parts;
    DWORD_PTR allowed = 0, all;
    GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
    if (!GetLogicalProcessorInformation(parts, &bytes))
        return;
    for (size_t i = 0; i < bytes / sizeof *parts; i++)
        machine.cores +=
            parts[i].Relationship == RelationProcessorCore && parts[i].ProcessorMask & allowed;
    machine.cpus = __builtin_popcountll(allowed);
}
#elif defined(__APPLE__)
#include <sys/sysctl.h>

static void count_cores(void) {
    size_t size = sizeof machine.cores;
    sysctlbyname("hw.physicalcpu", &machine.cores, &size, NULL, 0);
    sysctlbyname("hw.logicalcpu", &machine.cpus, &size, NULL, 0);
}
#else
#include <unistd.h>

static void count_cores(void) {
    machine.cores = (int32_t)sysconf(_SC_NPROCESSORS_ONLN);
}
#endif

static void read_this_machine(void) {
    count_cores();
    machine.cores = (int32_t)moe_max(machine.cores, 1);
    machine.cpus = (int32_t)moe_max(machine.cpus, machine.cores);
    machine.allowed = machine.cpus;
    machine.homes = 1;
}

bool moe_may_place(void) {
    return false;
}

int32_t moe_usable_homes(void) {
    return 1;
}

int32_t moe_current_home(int32_t worker) {
    (void)worker;
    return 0;
}

void moe_prefer_home(int32_t home) {
    (void)home;
}

void moe_refuse_huge_pages(void *memory, int64_t bytes) {
    (void)memory, (void)bytes;
}

#endif

const moe_machine *moe_this_machine(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_this_machine);
    return &machine;
}
