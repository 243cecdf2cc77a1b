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
    bool experts_only, in_place, has_our_delta_rule;
    gg_tensor custom; /* a node that calls run_step on all threads */
    gg_tensor none;   /* a node that does nothing */

    /* What each number has turned out to mean, or 0 before it is first seen. See names.c. */
    _Atomic int32_t ops[MAX_NUMBERS], types[MAX_NUMBERS];
} host;

/* The ggml that the code at this address was linked with. Never NULL. */
host *host_of(void *caller);

/* For dlsym, or NULL. It is never closed, so no other library can take an address that we keep. */
void *open_library_at(const void *address);

static inline bool is_served(const host *h) {
    return h->verdict == SERVED;
}

/* Whether this is the CPU of a ggml that we understand. The first refusal says why. */
bool serves(host *h, gg_device *device);
bool serves_backend(host *h, gg_backend *backend);

/* The hooks through which ggml must call itself say that they were reached. */
enum {
    REACHED_COMPUTE = 1,
    REACHED_SUPPORTS = 2
};
void note_reached(int hook);

/* One line on stderr. */
__attribute__((format(printf, 1, 2))) void say(const char *format, ...);

#endif
