/* Entries that are found by an address, and that live as long as one of ggml's buffers. */
#ifndef MOE_LLAMA_WEIGHTS_TABLE_H
#define MOE_LLAMA_WEIGHTS_TABLE_H

#include <pthread.h>

#include "llama/host/abi.h"

enum {
    TABLE_BUCKETS = 509
};

/* The first member of a larger struct. */
typedef struct entry {
    const void *address;
    const gg_buffer *buffer;
    struct entry *next;
} entry;

/* The caller holds the lock, except for table_forget. */
typedef struct table {
    pthread_mutex_t lock;
    entry *buckets[TABLE_BUCKETS];
} table;

static inline entry **table_bucket(table *t, const void *address) {
    return &t->buckets[(uintptr_t)address % TABLE_BUCKETS];
}

/* The link that points at the address's entry, or at NULL. */
static inline entry **table_find(table *t, const void *address) {
    entry **link = table_bucket(t, address);
    while (*link && (*link)->address != address)
        link = &(*link)->next;
    return link;
}

static inline void entry_push(entry **list, entry *e) {
    e->next = *list;
    *list = e;
}

static inline entry *entry_pop(entry **link) {
    entry *e = *link;
    *link = e->next;
    return e;
}

static inline void table_forget(table *t, const gg_buffer *buffer, void (*destroy)(entry *)) {
    pthread_mutex_lock(&t->lock);
    for (int i = 0; i < TABLE_BUCKETS; i++)
        for (entry **link = &t->buckets[i]; *link;)
            if ((*link)->buffer == buffer)
                destroy(entry_pop(link));
            else
                link = &(*link)->next;
    pthread_mutex_unlock(&t->lock);
}

#endif
