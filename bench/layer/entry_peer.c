/* A peer as a contender. ggml and its fork export the same symbols, so each is behind a module of
 * its own, which CMake builds if it is given that peer's prefix. */
#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "layer/entries.h"

static peer_create_fn *load_peer(const char *library) {
    char path[sizeof PEER_DIRECTORY + 64];
    snprintf(path, sizeof path, "%s/peer-%s.so", PEER_DIRECTORY, library);
    void *module = dlopen(path, RTLD_LAZY | RTLD_LOCAL);
    void *symbol = module ? dlsym(module, "peer_create") : NULL;
    if (!symbol)
        die("cannot load the peer \"%s\" (the peers are ggml and ik; configure with "
            "-DMOEOPS_GGML_PREFIX or -DMOEOPS_IK_PREFIX): %s",
            library, dlerror());
    peer_create_fn *create;
    memcpy(&create, &symbol, sizeof create);
    return create;
}

/* Room for n + experts rows, of which the first are a pool. */
static float *new_pool(int32_t experts, int32_t n, int32_t k) {
    float *rows = allocate((int64_t)(POOL_ROWS + n + experts) * k, sizeof *rows);
    fill_gaussian(rows, (int64_t)POOL_ROWS * k, 1 / sqrtf((float)k));
    return rows;
}

/* The peer's weights as f32: with the pool repeated, each expert starts one row further on. */
static moe_weight unrolled(float *rows, int32_t experts, int32_t n, int32_t k) {
    for (int64_t i = 0; i < (int64_t)(n + experts) * k; i++)
        rows[(int64_t)POOL_ROWS * k + i] = rows[i];
    return (moe_weight){.data = moe_tensor_view(rows, MOE_F32, 3, (const int64_t[]){experts, n, k},
                                                (const int64_t[]){k, k, 1})};
}

bool set_up_peer(entry *e, const entry_setup *setup) {
    const layer_shape *shape = setup->shape;
    if (e->variant[0] && strcmp(e->variant, "repacked") != 0)
        die("%s has no variant \"%s\"; it has repacked", e->library, e->variant);
    peer_request request = {
        .shape = shape,
        .format = e->format,
        .repacked = e->variant[0] != '\0',
        .threads = moe_context_threads(setup->ctx),
        .gate_up_pool = new_pool(shape->experts, 2 * shape->width, shape->hidden),
        .down_pool = new_pool(shape->experts, shape->hidden, shape->width),
    };
    e->contender = load_peer(e->library)(&request);
    if (e->contender) {
        moe_expert_bank bank = {
            .gate_up =
                unrolled(request.gate_up_pool, shape->experts, 2 * shape->width, shape->hidden),
            .down = unrolled(request.down_pool, shape->experts, shape->hidden, shape->width),
        };
        e->expected = expected_output(setup, &bank);
        e->tolerance = 6e-2; /* their activation blocks are up to 256 long */
    }
    free(request.gate_up_pool);
    free(request.down_pool);
    return e->contender != NULL;
}
