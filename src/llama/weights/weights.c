#include "llama/weights/weights.h"

#include <stdlib.h>
#include <string.h>

#include "llama/weights/packing.h"
#include "llama/weights/table.h"

/* Found by the address of the tensor's data. */
typedef struct packed_entry {
    entry entry;
    matrices packed;
} packed_entry;

static table packed = {.lock = PTHREAD_MUTEX_INITIALIZER};
/* Under the same lock: packed copies that are no longer needed, but that a graph may be reading. */
static entry *retired;
static int holders;

moe_weight weight_of(const matrices *m) {
    if (m->packed_bytes)
        return (moe_weight){MOE_FORMAT_PACKED,
                            .data = MOE_TENSOR((const unsigned char *)m->data, m->packed_bytes)};
    const int64_t shape[] = {m->experts, m->outputs, m->row_elements};
    return (moe_weight){m->type.format,
                        .data = moe_tensor_view(m->data, m->type.dtype, 3, shape, NULL)};
}

/* The tensor must be contiguous, and of a type that we read. */
static matrices in_place(host *h, const gg_tensor *t, const void *data) {
    tensor_type type = type_of(h, t);
    size_t row = h->gg.row_size(t->type, t->ne[0]) / moe_dtype_size(type.dtype);
    return (matrices){data, 0, t->ne[2], t->ne[1], (int64_t)row, type};
}

bool is_claimed(host *h, const gg_tensor *t) {
    t = root_of(t);
    return packs(h) && type_of(h, t).dtype == MOE_U8 && t->buffer && t->ne[3] == 1 &&
           !is_empty(t) && (t->ne[2] > 1 || !h->experts_only) &&
           strcmp(h->gg.backend_buffer_name(t->buffer), "CPU_REPACK") == 0 &&
           h->gg.is_contiguous(t);
}

/* An RPC server is not told which buffers hold weights. There a cache is in such a buffer too, but
 * it is read through views. Weights that are not ours are read in place, so they may be rewritten.
 */
bool is_weight(host *h, const gg_tensor *t) {
    const gg_tensor *root = root_of(t);
    const int usage = root->buffer ? h->gg.backend_buffer_get_usage(root->buffer) : -1;
    const bool whole = t == root || (op_of(h, t) == OP_RESHAPE && t->src[0] == root);
    return usage == GG_USAGE_WEIGHTS ||
           (usage == GG_USAGE_ANY && whole && op_of(h, root) == OP_NONE &&
            !(root->flags & GG_FLAG_INPUT));
}

bool is_for_amx(const host *h, const gg_tensor *t) {
    return root_of(t)->buffer && strcmp(h->gg.backend_buffer_name(root_of(t)->buffer), "AMX") == 0;
}

bool is_on_host(host *h, const gg_tensor *t) {
    return is_ours(h, t) || (is_weight(h, t) && h->gg.backend_buffer_is_host(root_of(t)->buffer) &&
                             !is_for_amx(h, t));
}

bool find_weight(host *h, const gg_tensor *t, matrices *found) {
    if (is_ours(h, t)) {
        pthread_mutex_lock(&packed.lock);
        const packed_entry *e = (const packed_entry *)*table_find(&packed, t->data);
        if (e)
            *found = e->packed;
        pthread_mutex_unlock(&packed.lock);
        if (e)
            return true;
    } else if (!is_on_host(h, t)) {
        return false;
    }
    if (type_of(h, t).dtype == MOE_NONE || t->ne[3] != 1 || !h->gg.is_contiguous(t))
        return false;
    *found = in_place(h, t, t->data);
    moe_weight weight = weight_of(found);
    int64_t shape[3];
    return moe_weight_shape(NULL, &weight, shape) == MOE_OK;
}

static void destroy(entry *e) {
    const matrices *m = &((packed_entry *)e)->packed;
    free_packed(m->data, (size_t)m->packed_bytes);
    free(e);
}

static void unlock_and_sweep(void) {
    while (holders == 0 && retired)
        destroy(entry_pop(&retired));
    pthread_mutex_unlock(&packed.lock);
}

void hold_weights(void) {
    pthread_mutex_lock(&packed.lock);
    holders++;
    pthread_mutex_unlock(&packed.lock);
}

void release_weights(void) {
    pthread_mutex_lock(&packed.lock);
    holders--;
    unlock_and_sweep();
}

/* False if the tensor is not packed. With `destination`, gives back its bytes there. */
static bool unpack(host *h, const gg_tensor *root, void *destination, bool retire) {
    pthread_mutex_lock(&packed.lock);
    entry **link = table_find(&packed, root->data);
    bool found = *link;
    if (found && destination) {
        matrices plain = in_place(h, root, destination);
        unpack_weight(weight_of(&((packed_entry *)*link)->packed), weight_of(&plain));
    }
    if (found && retire)
        entry_push(&retired, entry_pop(link));
    unlock_and_sweep();
    return found;
}

void restore_weight(host *h, gg_tensor *t) {
    gg_tensor *root = root_of(t);
    unpack(h, root, root->data, true);
    if (t->extra) /* only a view's is still set */
        t->extra = NULL;
}

static bool pack(host *h, const gg_tensor *root, const void *bytes) {
    matrices m = in_place(h, root, bytes);
    size_t size;
    packed_entry *e = malloc(sizeof *e);
    m.data = e ? pack_weight(weight_of(&m), &size) : NULL;
    if (!m.data) {
        free(e);
        return false;
    }
    m.packed_bytes = (int64_t)size;
    *e = (packed_entry){{root->data, root->buffer, NULL}, m};
    pthread_mutex_lock(&packed.lock);
    entry_push(table_bucket(&packed, root->data), &e->entry);
    pthread_mutex_unlock(&packed.lock);
    return true;
}

void store_weight(host *h, gg_tensor *t, const void *bytes, size_t offset, size_t size) {
    gg_tensor *root = root_of(t);
    bool whole = size == h->gg.nbytes(root);
    unpack(h, root, whole ? NULL : root->data, true);
    root->extra = NULL;
    if (!whole || !pack(h, root, bytes))
        memcpy((char *)t->data + offset, bytes, size);
    leave_mapped_pages(bytes, size);
}

void fetch_weight(host *h, const gg_tensor *t, void *bytes, size_t offset, size_t size) {
    gg_tensor *root = root_of(t);
    if (size == h->gg.nbytes(root) && unpack(h, root, bytes, false))
        return;
    restore_weight(h, root);
    memcpy(bytes, (const char *)t->data + offset, size);
}

void forget_weights(const gg_buffer *buffer) {
    table_forget(&packed, buffer, destroy);
}
