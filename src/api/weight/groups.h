/* The checks of a weight's group_inputs, group_outputs and input_groups. */
#ifndef MOE_API_WEIGHT_GROUPS_H
#define MOE_API_WEIGHT_GROUPS_H

#include "api/weight/parts.h"

/* Works out the matrix's groups. Its N and K are known, and `scales` is well formed. */
bool moe_check_groups(moe_call *call, const moe_weight *weight, moe_matrix *matrix);

/* Whether a weight of that format could have such groups. */
bool moe_groups_are_possible(const moe_format_info *format, int64_t inputs, int64_t outputs);

/* Checks every value, and notes whether any input is out of its place. */
bool moe_check_input_groups(moe_call *call, const moe_tensor *t, moe_projection *projection);

#endif
