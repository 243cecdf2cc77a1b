#include "weights.h"

#include <math.h>
#include <string.h>

#include "common.h"

static moe_weight placed(moe_weight weight) {
    moe_weight_place(&weight, allocate(1, moe_weight_bytes(&weight)));
    return weight;
}

moe_weight copy_weight(const moe_weight *weight) {
    moe_weight copy = placed(*weight);
    memcpy(copy.data.data, weight->data.data, moe_weight_bytes(weight));
    return copy;
}

/* Every column has its own code parameters, any floats that keep the codes within 15 bits, as in a
 * checkpoint from elsewhere. On the grid, they are of the kind that moe_quantize chooses. */
static void fill_wint2(const moe_weight *weight, int64_t columns, int32_t k, bool on_grid) {
    for (int64_t i = 0; i < columns; i++) {
        float scale = random_uniform(100, 120), zp = random_uniform(0, 2000);
        ((float *)weight->code_scale.data)[i] = on_grid ? floorf(scale * 256) / 256 : scale;
        ((float *)weight->code_zp.data)[i] = on_grid ? floorf(zp) + 0.5F : zp;
        /* The root mean squares of a window and of a nibble are 18.5 and 8.8. */
        ((float *)weight->super_scale.data)[i] = 1 / (18.5F * 8.8F * sqrtf((float)k));
    }
}

moe_weight random_weight(moe_context *ctx, const char *format, int32_t experts, int32_t n,
                         int32_t k) {
    bool on_grid = strcmp(format, "wint2-grid") == 0;
    if (!on_grid && strcmp(format, "wint2") != 0)
        die("moeops has no format \"%s\"", format);
    moe_weight weight;
    must(ctx, moe_weight_describe(ctx, MOE_FORMAT_WINT2, experts, n, k, &weight));
    weight = placed(weight);
    uint64_t *words = weight.data.data;
    for (size_t i = 0, count = moe_weight_bytes(&weight) / sizeof *words; i < count; i++)
        words[i] = random_bits();
    fill_wint2(&weight, (int64_t)experts * n, k, on_grid);
    return weight;
}
