/* A ggml in this process. There may be several, each with numbers of its own for ops and types. */
#ifndef MOE_LLAMA_HOST_HOST_H
#define MOE_LLAMA_HOST_HOST_H

#include <moeops/moeops.h>
#include <stdatomic.h>

#include "llama/host/abi.h"

enum {
    MAX_NUMBERS = 256
};

typedef enum verdict {
    UNCHECKED,
    SERVED,
    REFUSED
} verdict;

typedef struct host {
    gg_functions gg;
    const char *missing; /* a function that it lacks */
    void *library;
    struct host *next;

    /* check.c sets the verdict last. */
    _Atomic verdict verdict;
    _Atomic int reached; /* 0 until try_hooks */
    bool experts_only, in_place, has_our_delta_rule;
    gg_tensor custom; /* a node that calls run_step on all threads */
    gg_tensor none;   /* a node that does nothing */

    /* What each number has turned out to mean, or 0 before it is first seen. See names.c. */
    _Atomic int32_t ops[MAX_NUMBERS], types[MAX_NUMBERS];
} host;

/* Where a hook is called from. */
typedef struct call_site {
    host *host; /* never NULL */
    void *original,
        *library; /* the function that the caller meant, or NULL; and a handle for dlsym */
} call_site;

call_site site_of(void *caller, const char *hook);
bool has_met_a_host(void);

static inline bool is_served(const host *h) {
    return h->verdict == SERVED;
}

/* Whether this is a ggml that we understand. The first refusal says why. */
bool serves(host *h);

/* The hooks through which ggml must call itself say that they were reached. */
enum {
    REACHED_COMPUTE = 1,
    REACHED_SUPPORTS = 2,
    HOOKS_TRIED = 4
};
void note_reached(int hook);

/* Sets `reached`, and refuses a ggml that computes without us. It frees the backend. */
void try_hooks(host *h, gg_backend *cpu);

/* Whether weights reach us as they load, and the scheduler's questions about them do too. */
static inline bool packs(const host *h) {
    return is_served(h) && h->reached == (HOOKS_TRIED | REACHED_COMPUTE | REACHED_SUPPORTS);
}

static inline bool is_gpu(const host *h, gg_device *device) {
    return device && h->gg.backend_dev_type(device) != GG_DEVICE_CPU &&
           h->gg.backend_dev_type(device) != GG_DEVICE_ACCELERATOR;
}

#define STOCK ", so llama.cpp runs without moeops"

/* One line on stderr. */
__attribute__((format(printf, 1, 2))) void say(const char *format, ...);

#endif
