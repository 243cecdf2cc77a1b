#include <stdatomic.h>

#include "kernels/packing.h"

_Alignas(MOE_CACHE_LINE) uint8_t moe_iq2_xxs_planes[2 * 256], moe_iq2_xs_planes[2 * 512],
    moe_iq2_s_planes[2 * 1024], moe_iq3_xxs_planes[2 * 256], moe_iq3_s_planes[2 * 512];

static void fill_grid(const moe_grid *g) {
    const int points = 256 << g->high_bits, half = g->inputs / 2;
    uint8_t *planes = (uint8_t *)g->planes;
    for (int point = 0; point < points; point++)
        for (int i = 0; i < g->inputs; i++) {
            const uint32_t code = g->points[point] >> (i % 4 * 8 + i / 4 * 4) & 15;
            planes[i / half * points + point] |= (uint8_t)(code << i % half * 8 / half);
        }
}

/* A thread that comes second waits a few microseconds. */
void moe_fill_planes(void) {
    static atomic_bool begun, done;
    if (!atomic_exchange(&begun, true)) {
        for (int id = 0; id < MOE_PACKING_COUNT; id++)
            if (moe_packings[id].grid.planes)
                fill_grid(&moe_packings[id].grid);
        done = true;
    }
    while (!done) {
    }
}
