#include "reference/elements.h"
#include "reference/reference.h"
#include "reference/rotation.h"

static double unrotated(const moe_rotation *rotation, const float *column, int64_t input) {
    if (rotation->block == 0)
        return column[input];
    const moe_range block = moe_block_of(rotation, input);
    double sum = -0.0;
    for (int64_t j = block.begin; j < block.end; j++)
        sum += column[j] * moe_rotation_entry(rotation, j, input);
    return sum;
}

bool moe_reference_dequantize(moe_call *call, const moe_projection *weight, const moe_tensor *out) {
    int64_t n = weight->first.n, k = weight->first.k;
    float *column = moe_scratch(call, k, sizeof *column);
    if (!column)
        return false;
    const moe_rotation rotation = moe_rotation_of(&weight->first);
    for (int64_t expert = 0; expert < weight->experts; expert++) {
        moe_matrix matrix = moe_expert_matrix(weight, expert);
        for (int64_t c = 0; c < n; c++) {
            moe_decode(&matrix, (moe_range){c, c + 1}, (moe_range){0, k}, column, k);
            for (int64_t i = 0; i < k; i++)
                moe_set_real(out, (expert * n + c) * k + i, unrotated(&rotation, column, i));
        }
    }
    return true;
}
