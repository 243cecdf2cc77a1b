#include "llama/graph/readers.h"

#include <stdlib.h>

/* An arena's tensors are evenly spaced, so this walks the table in their order. */
static reader_count *slot_of(const readers *r, const gg_tensor *t) {
    size_t i = (uintptr_t)t / (sizeof *t / 2) & r->mask;
    while (r->slots[i].tensor && r->slots[i].tensor != t)
        i = (i + 1) & r->mask;
    return &r->slots[i];
}

bool count_readers(readers *r, gg_tensor *const *nodes, int count) {
    size_t size = 1;
    while (size <= 2 * (size_t)count)
        size *= 2;
    *r = (readers){calloc(size, sizeof *r->slots), size - 1};
    for (int n = 0; r->slots && n < count; n++) {
        /* A node comes before its readers. Leaves never enter the table. */
        for (int i = 0; i < GG_SOURCES; i++) {
            reader_count *slot =
                nodes[n]->src[i] && nodes[n]->src[i]->src[0] ? slot_of(r, nodes[n]->src[i]) : NULL;
            if (slot && slot->tensor)
                slot->count++;
        }
        slot_of(r, nodes[n])->tensor = nodes[n];
    }
    return r->slots;
}

int readers_of(const readers *r, const gg_tensor *t) {
    return slot_of(r, t)->count;
}

void free_readers(readers *r) {
    free(r->slots);
}
