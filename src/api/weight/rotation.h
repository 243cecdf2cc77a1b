/* The checks of a weight's rotation and input_signs. */
#ifndef MOE_API_WEIGHT_ROTATION_H
#define MOE_API_WEIGHT_ROTATION_H

#include "api/weight/parts.h"

bool moe_rotation_is_possible(int64_t block, int64_t k);

/* The matrix has its K and its tensors. */
bool moe_check_rotation(moe_call *call, const moe_weight *weight, bool read_signs,
                        moe_matrix *matrix);

#endif
