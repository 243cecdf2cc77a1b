/* A weight that we refuse stays in the mapped file, where we read it in place. */
#include "llama/weights/loading.h"

#include "llama/graph/match.h"
#include "llama/weights/memory.h"
#include "llama/weights/weights.h"

/* Of the model that this thread is loading. */
static _Thread_local struct {
    bool begun;
    gg_device *gpu; /* one that a weight was offered to */
    double room;    /* in bytes */
} loading;

void end_loading(void) {
    loading.begun = false;
    loading.gpu = NULL;
}

bool is_buffer_probe(const host *h, const gg_tensor *weight) {
    return h->gg.backend_buffer_get_size(root_of(weight)->buffer) == 0 &&
           h->gg.backend_buffer_get_usage(root_of(weight)->buffer) != GG_USAGE_WEIGHTS;
}

/* A mapped file's pages can be dropped, and packed weights cannot, so they leave a fifth free.
 * They take address space twice, with ggml's untouched buffer, and the context's share of that is
 * not known yet. */
static double room_for_packing(void) {
    return is_address_space_limited("") ? 0 : 0.8 * free_memory("");
}

/* A GPU that the model does not use is never asked. */
void note_device(const host *h, gg_device *device, const gg_tensor *node) {
    const gg_tensor *weight = node->src[0];
    if (weight && root_of(weight)->buffer && is_gpu(h, device) && is_buffer_probe(h, weight) &&
        (!loading.gpu || h->gg.backend_dev_offload_op(device, node)))
        loading.gpu = device;
}

bool wants_to_pack(host *h, gg_device *cpu, const gg_tensor *node) {
    static atomic_flag said = ATOMIC_FLAG_INIT;
    if (h->in_place || !match_projection(h, node))
        return false;
    if (!loading.begun) {
        loading.begun = true;
        loading.room = room_for_packing();
    }
    /* What ggml would not repack, llama.cpp may send to a GPU for a large batch. */
    if (loading.gpu && h->gg.backend_dev_offload_op(loading.gpu, node) &&
        !h->gg.backend_dev_supports_op(cpu, node))
        return false;
    loading.room -= (double)h->gg.nbytes(node->src[0]);
    if (loading.room < 0 && !atomic_flag_test_and_set(&said))
        say(is_address_space_limited("")
                ? "the address space is limited, so weights are read in place"
                : "memory is short, so not every weight is packed; with --in-place, none would be");
    return loading.room >= 0;
}
