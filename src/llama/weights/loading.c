/* A weight that we refuse stays in the mapped file, where we read it in place. */
#include "llama/weights/loading.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "llama/graph/match.h"
#include "llama/weights/weights.h"
#include "runtime/limits.h"

/* Of the model that this thread is loading. */
static _Thread_local struct {
    bool begun, fits;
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

/* llama.cpp has all of a model's files open while it chooses buffers. */
static double bytes_of_open_models(void) {
    double bytes = 0;
    DIR *folder = opendir("/proc/self/fd");
    for (const struct dirent *e; folder && (e = readdir(folder));) {
        const int file = e->d_name[0] == '.' ? -1 : (int)strtol(e->d_name, NULL, 10);
        struct stat status;
        char magic[4];
        if (fstat(file, &status) == 0 && S_ISREG(status.st_mode) && pread(file, magic, 4, 0) == 4 &&
            memcmp(magic, "GGUF", 4) == 0)
            bytes += (double)status.st_size;
    }
    if (folder)
        closedir(folder);
    return bytes;
}

/* Packed weights take address space twice, with ggml's untouched buffer, and the context's share of
 * that is not known yet. */
static void begin_loading(void) {
    loading.begun = true;
    loading.room = moe_is_address_space_limited("") ? 0 : (double)moe_room_for_packing();
    loading.fits = bytes_of_open_models() <= loading.room;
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
    if (!loading.begun)
        begin_loading();
    /* What ggml would not repack, llama.cpp may send to a GPU for a large batch. */
    if (loading.gpu && h->gg.backend_dev_offload_op(loading.gpu, node) &&
        !h->gg.backend_dev_supports_op(cpu, node))
        return false;
    /* Packed experts would take the memory in which the kernel keeps the busiest ones. */
    const bool stays_mapped = !loading.fits && !loading.gpu && op_of(h, node) == OP_MUL_MAT_ID;
    loading.room -= stays_mapped ? 0 : (double)h->gg.nbytes(node->src[0]);
    const bool packs_it = !stays_mapped && loading.room >= 0;
    if (!packs_it && !atomic_flag_test_and_set(&said))
        say(moe_is_address_space_limited("")
                ? "the address space is limited, so weights are read in place"
                : "memory is short, so we pack only what every token reads, as far as that fits");
    return packs_it;
}
