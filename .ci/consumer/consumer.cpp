// Prints what examples/minimal.c does, another way: 0.75 * (60, 0) + 0.25 * (0, 60).
#include <moeops/moeops.h>

#include <cstdio>

int main() {
    const float rows[] = {60, 0, 0, 60}, weights[] = {0.75F, 0.25F};
    const int32_t row_map[] = {0, 1};
    float out[2] = {};
    moe_context *ctx = nullptr;
    const bool failed =
        moe_context_create(nullptr, &ctx) != MOE_OK ||
        moe_token_unpermute(ctx, {MOE_TENSOR(rows, 2, 2), MOE_TENSOR(row_map, 2),
                                  MOE_TENSOR(weights, 1, 2), MOE_TENSOR(out, 1, 2)}) != MOE_OK;
    std::printf("%g %g\n", out[0], out[1]);
    moe_context_destroy(ctx);
    return failed ? 1 : 0;
}
