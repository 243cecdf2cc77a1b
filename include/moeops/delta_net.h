/* The two steps of a gated delta net that carry a state from token to token, as in Qwen3-Next,
 * Qwen3.5 and Kimi Linear. B sequences bring S tokens each. With an F32 state, and on any backend
 * but `reference`, a sequence gets the same bits however it is cut into calls. docs/ops.md has
 * worked examples. */
#ifndef MOEOPS_DELTA_NET_H
#define MOEOPS_DELTA_NET_H

#include <moeops/context.h>
#include <moeops/tensor.h>

#define MOE_MAX_CONV_WIDTH 16

/* With the state's W - 1 inputs before those of x, the oldest first:
 *
 *   out[b, s, c] = the sum over i of weight[c, i] * x[b, s - (W - 1) + i, c] */
typedef struct moe_causal_conv_args {
    moe_tensor x;         /* float [B, S, C] */
    moe_tensor weight;    /* float [C, W], W from 1 to MOE_MAX_CONV_WIDTH */
    moe_tensor state;     /* optional: float [B, C, W - 1]; absent: zeros */
    bool silu;            /* then apply y * sigmoid(y) */
    moe_tensor out;       /* out: float [B, S, C]; may be x itself */
    moe_tensor state_out; /* out, optional: the last W - 1 inputs; may be state itself */
} moe_causal_conv_args;

MOE_API moe_status moe_causal_conv(moe_context *ctx, const moe_causal_conv_args *args);
MOE_CXX_OVERLOAD(moe_causal_conv)

/* Each of H heads has a state M of Dv rows and Dk columns, each at most 1024. For each token in
 * turn:
 *
 *   M = M * exp(gate)        M = M + beta * (v - M k) k^T        out = scale * M q
 *
 * Head h takes q and k from their head h / (H / Hk). Neither is normalized here. */
typedef struct moe_delta_rule_args {
    moe_tensor q, k;      /* float [B, S, Hk, Dk] */
    moe_tensor v;         /* float [B, S, H, Dv] */
    moe_tensor gate;      /* float [B, S, H], or [B, S, H, Dk] with a value for each column of M */
    moe_tensor beta;      /* float [B, S, H] */
    moe_tensor state;     /* optional: F32 [B, H, Dv, Dk]; absent: zeros */
    float scale;          /* 0: 1 / sqrt(Dk) */
    bool tiled_heads;     /* head h takes head h % Hk instead, as in ggml */
    moe_tensor out;       /* out: float [B, S, H, Dv] */
    moe_tensor state_out; /* out, optional: F32 [B, H, Dv, Dk]; may be state itself */
} moe_delta_rule_args;

MOE_API moe_status moe_delta_rule(moe_context *ctx, const moe_delta_rule_args *args);
MOE_CXX_OVERLOAD(moe_delta_rule)

#endif
