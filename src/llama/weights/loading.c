/* A weight that we refuse stays in the mapped file, where we read it in place. */
#include "llama/weights/loading.h"

#include <dlfcn.h>

#include "llama/graph/match.h"
#include "llama/weights/memory.h"
#include "llama/weights/weights.h"

/* Of the model that this thread is loading. */
static _Thread_local struct {
    bool begun, has_gpu;
    double room; /* in bytes */
} loading;

void end_loading(void) {
    loading.begun = false;
}

bool is_buffer_probe(const host *h, const gg_tensor *weight) {
    return h->gg.backend_buffer_get_size(root_of(weight)->buffer) == 0 && !is_weight(h, weight);
}

/* A mapped file's pages can be dropped, and packed weights cannot, so they leave a fifth free.
 * They take address space twice, with ggml's untouched buffer, and the context's share of that is
 * not known yet. */
static double room_for_packing(void) {
    return is_address_space_limited("") ? 0 : 0.8 * free_memory("");
}

/* The list of devices is in libggml, which the caller links and our host does not. */
static bool has_gpu(const host *h, void *caller) {
    void *library = open_library_at(caller);
    if (!library)
        return false;
    size_t (*count)(void) = (size_t(*)(void))dlsym(library, "ggml_backend_dev_count");
    gg_device *(*get)(size_t) = (gg_device * (*)(size_t)) dlsym(library, "ggml_backend_dev_get");
    for (size_t i = 0; count && get && i < count(); i++) {
        int type = h->gg.backend_dev_type(get(i));
        if (type == GG_DEVICE_GPU || type == GG_DEVICE_IGPU)
            return true;
    }
    return false;
}

bool wants_to_pack(host *h, gg_device *cpu, const gg_tensor *node, void *caller) {
    static atomic_flag said = ATOMIC_FLAG_INIT;
    if (h->in_place || !match_projection(h, node))
        return false;
    if (!loading.begun) {
        loading.begun = true;
        loading.has_gpu = has_gpu(h, caller);
        loading.room = room_for_packing();
    }
    /* What ggml would not repack, llama.cpp may send to a GPU for a large batch. */
    if (loading.has_gpu && !h->gg.backend_dev_supports_op(cpu, node))
        return false;
    loading.room -= (double)h->gg.nbytes(node->src[0]);
    if (loading.room < 0 && !atomic_flag_test_and_set(&said))
        say(is_address_space_limited("")
                ? "the address space is limited, so weights are read in place"
                : "memory is short, so not every weight is packed; with --in-place, none would be");
    return loading.room >= 0;
}
