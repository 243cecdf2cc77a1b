/* A weight that we refuse stays in the mapped file, where we read it in place. */
#include "offers.h"

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

#include "match.h"
#include "weights.h"

/* Of the model that this thread is loading. */
static _Thread_local struct {
    bool begun, has_gpu;
    double room; /* in bytes */
} offers;

void end_offers(void) {
    offers.begun = false;
}

bool is_offer(const host *h, const gg_tensor *weight) {
    return h->gg.backend_buffer_get_size(root_of(weight)->buffer) == 0 && !is_weight(h, weight);
}

/* Copies what follows the label on the first line that starts with it, or "". */
static void read_field(const char *path, const char *label, char value[256]) {
    FILE *file = fopen(path, "re");
    char line[256];
    *value = '\0';
    while (file && !*value && fgets(line, sizeof line, file))
        if (strncmp(line, label, strlen(label)) == 0)
            sscanf(line + strlen(label), "%255[^\n]", value);
    if (file)
        fclose(file);
}

static double read_limit(const char *path, const char *label) {
    char text[256], *end;
    read_field(path, label, text);
    double value = strtod(text, &end);
    return end > text ? value : INFINITY;
}

/* A mapped file's pages can be dropped, and packed weights cannot, so they leave a fifth free. */
static double room_for_packing(void) {
    char group[256], path[300];
    read_field("/proc/self/cgroup", "0::", group);
    snprintf(path, sizeof path, "/sys/fs/cgroup%s/memory.max", group);
    double room =
        0.8 * fmin(1024 * read_limit("/proc/meminfo", "MemAvailable:"), read_limit(path, ""));
    /* Against these, ggml's untouched buffer counts too, and so may the mapping. */
    struct rlimit data, space;
    if (getrlimit(RLIMIT_DATA, &data) || getrlimit(RLIMIT_AS, &space))
        return room;
    return fmin(room, fmin((double)data.rlim_cur, (double)space.rlim_cur) / 5);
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

bool accept_offer(host *h, gg_device *cpu, const gg_tensor *node, void *caller) {
    static atomic_flag said = ATOMIC_FLAG_INIT;
    if (h->in_place || !match_projection(h, node))
        return false;
    if (!offers.begun) {
        offers.begun = true;
        offers.has_gpu = has_gpu(h, caller);
        offers.room = room_for_packing();
    }
    /* What ggml would not repack, llama.cpp may send to a GPU for a large batch. */
    if (offers.has_gpu && !h->gg.backend_dev_supports_op(cpu, node))
        return false;
    offers.room -= (double)h->gg.nbytes(node->src[0]);
    if (offers.room < 0 && !atomic_flag_test_and_set(&said))
        say("memory is short, so not every weight is packed; with --in-place, none would be");
    return offers.room >= 0;
}
