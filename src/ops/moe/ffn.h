/* The experts' FFN, under moe_layer and moe_expert_ffn.
 *
 * A long batch is worked through in pieces. For each, the caller lists the rows expert by expert,
 * and then runs the stages: encode the inputs; activate, which runs gate and up into encoded hidden
 * rows; and project those down. */
#ifndef MOE_OPS_MOE_FFN_H
#define MOE_OPS_MOE_FFN_H

#include "core/call.h"
#include "ops/matmul/projector.h"
#include "plans/experts.h"

typedef struct moe_ffn {
    const moe_experts *experts;
    moe_projector projector;
    moe_encoded inputs, hidden;
} moe_ffn;

/* Works out the strides, from which the caller sizes its pieces. */
void moe_ffn_plan(moe_ffn *ffn, const moe_context *ctx, const moe_experts *experts,
                  moe_precision precision);

/* Offsets in the workspace, and its size. */
typedef struct moe_ffn_memory {
    int64_t inputs, hidden, extra, total;
} moe_ffn_memory;

/* For pieces of so many inputs and rows, with `extra_bytes` for the caller. */
moe_ffn_memory moe_ffn_lay_out(const moe_ffn *ffn, int64_t inputs, int64_t rows,
                               int64_t extra_bytes);

/* Takes the workspace. Returns the caller's part of it, or NULL. */
void *moe_ffn_allocate(moe_ffn *ffn, moe_call *call, moe_ffn_memory at);

/* Gives the next rows to an expert. */
void moe_ffn_add(moe_ffn *ffn, int64_t expert, int64_t rows);

/* The last two are those of a moe_product. */
void moe_ffn_activate(moe_ffn *ffn, const int32_t *input_of, const float *row_weights);

static inline moe_product moe_ffn_down(const moe_ffn *ffn) {
    return (moe_product){.projection = MOE_DOWN, .inputs = &ffn->hidden};
}

#endif
