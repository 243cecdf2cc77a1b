/* Turns a projection's stored tensors into one expert's weight, by views alone. */
#ifndef EXAMPLES_MATRICES_H
#define EXAMPLES_MATRICES_H

#include "checkpoint/layouts.h"

/* Narrows a stack to one expert. */
bool matrix_select(stored_weight *stored, int32_t expert, int32_t experts, problem *why);

/* Makes one expert's tensors a valid weight, and gives its E, N and K. */
bool matrix_finish(stored_weight *stored, const quantization *config, bool transposed,
                   int64_t shape[3], problem *why);

/* Views a finished weight of gate and up as two. If their rows do not alternate, only for DENSE. */
bool matrix_split(const stored_weight *fused, bool alternating, moe_weight *gate, moe_weight *up,
                  problem *why);

#endif
