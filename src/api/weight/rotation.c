#include "api/weight/rotation.h"

bool moe_rotation_is_possible(int64_t block, int64_t k) {
    return block == 0 || (block > 0 && (block & (block - 1)) == 0 && k % block == 0);
}

bool moe_check_rotation(moe_call *call, const moe_weight *weight, bool read_signs,
                        moe_matrix *matrix) {
    if (!moe_rotation_is_possible(weight->rotation, matrix->k))
        return MOE_FAIL(call, MOE_ERR_ARGUMENT,
                        "%srotation is %d, but must be a power of two that divides the %" PRId64
                        " inputs",
                        call->scope, weight->rotation, matrix->k);
    matrix->rotation = weight->rotation;
    const moe_rotation rotation = moe_rotation_of(matrix);
    for (int64_t i = 0; read_signs && rotation.signs && i < matrix->k; i++) {
        const int sign = (int)rotation.signs[i * rotation.stride];
        if (sign != 1 && sign != -1)
            return MOE_FAIL(call, MOE_ERR_ARGUMENT,
                            "%sinput_signs[%" PRId64 "] is %d, but must be 1 or -1", call->scope, i,
                            sign);
    }
    return true;
}
