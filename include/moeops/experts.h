/* The experts' feed-forward networks, the fused layer, and a projection by itself.
 *
 * An expert computes down(act(gate(x), up(x))), each projection adding its bias. A NaN that reaches
 * an expert makes that token's result NaN, an infinity makes it unspecified, and neither disturbs
 * another token. */
#ifndef MOEOPS_EXPERTS_H
#define MOEOPS_EXPERTS_H

#include <moeops/context.h>
#include <moeops/tensor.h>
#include <moeops/weights.h>

typedef enum moe_precision {
    /* May round activations to int8, with a scale per block of at most 64, against quantized
     * weights, and to bf16 against bf16 weights. A row with an outlier is not rounded to int8.
     * Relative L2 error: at most 2e-2 on Gaussian tokens. With outliers of any size, in at most a
     * tenth of a token's values, it is 5e-2 over many tokens, and about 7e-2 for the worst one. */
    MOE_PRECISION_FAST = 0,
    /* Activations stay f32. Relative L2 error: at most 1e-5. */
    MOE_PRECISION_EXACT = 1,
} moe_precision;

/* With g = min(gate, limit) and u = clamp(up, -limit, limit) + up_offset: */
typedef enum moe_activation {
    MOE_ACT_SWIGLU = 0, /* g * sigmoid(alpha * g) * u */
    MOE_ACT_GEGLU = 1,  /* gelu_tanh(g) * u */
    MOE_ACT_RELU2 = 2,  /* max(up, 0)^2, for banks with `up` alone */
    MOE_ACT_REGLU = 3,  /* max(g, 0) * u */
} moe_activation;

/* Experts of one format and width. Set `down`, and gate_up, or gate and up, or up alone. */
typedef struct moe_expert_bank {
    moe_weight gate_up;  /* K = H, N = 2I, the gate half first */
    moe_weight gate, up; /* K = H, N = I */
    moe_weight down;     /* K = I, N = H */
    /* Optional: float [E]. Each expert's product is multiplied by its scale, before the bias. The
     * first two go with the halves of gate_up too. */
    moe_tensor gate_scale, up_scale, down_scale;
} moe_expert_bank;

/* Banks share H, and may differ in format and in I. So a file that stores each expert apart needs
 * no stacking, and a shared expert is one more bank that every token names. */
typedef struct moe_experts_desc {
    const moe_expert_bank *banks; /* experts are numbered through the banks in order */
    int32_t bank_count;
    moe_activation activation;
    float alpha;     /* 0: 1 */
    float limit;     /* 0: none */
    float up_offset; /* GPT-OSS is alpha 1.702, limit 7, up_offset 1 */
    /* The moe_experts owns packed copies of every tensor, which are faster (see pack.h), and the
     * originals may be freed as soon as it is made. */
    bool pack;
    /* `limit` caps the gate after its activation, and not before, as in Step-3.5 and Ling. */
    bool limit_after;
} moe_experts_desc;

/* A validated, immutable copy of a description. Without `pack`, it borrows the weights' memory. It
 * may be shared between contexts and outlive the one that made it, though not that context's
 * allocator. */
typedef struct moe_experts moe_experts;

/* On failure *experts is NULL. */
MOE_API moe_status moe_experts_create(moe_context *ctx, const moe_experts_desc *desc,
                                      moe_experts **experts);

/* Does nothing for NULL. */
MOE_API void moe_experts_destroy(moe_experts *experts);

/* Permute, expert FFN and weighted unpermute in one call:
 * out[t] = the sum over j of weights[t, j] * expert[expert_ids[t, j]](x[t]), skipping id -1. */
typedef struct moe_layer_args {
    const moe_experts *experts;
    moe_tensor x;          /* float [T, H] */
    moe_tensor expert_ids; /* index [T, k] */
    moe_tensor weights;    /* optional: float [T, k]; absent: ones */
    /* Optional: index [all experts]. The ids then index this map, whose entry is the local expert,
     * or -1 for one that is held elsewhere and adds nothing here. */
    moe_tensor expert_map;
    bool accumulate; /* add the sum to what `out` holds */
    moe_precision precision;
    moe_tensor out; /* out: float [T, H]; may be x itself */
    /* The weights multiply each expert's input, and not its output, as in Llama 4. */
    bool weigh_inputs;
} moe_layer_args;

MOE_API moe_status moe_layer(moe_context *ctx, const moe_layer_args *args);
MOE_CXX_OVERLOAD(moe_layer)

/* What to give moe_context_reserve so that moe_layer allocates nothing, for up to so many tokens of
 * top_k slots, at either precision and the context's present number of threads. */
MOE_API moe_status moe_layer_scratch_bytes(moe_context *ctx, const moe_experts *experts,
                                           int64_t tokens, int64_t top_k, size_t *bytes);

/* Runs rows that are already grouped by expert. Give cum_count or counts. Rows that belong to no
 * expert are never read, and are zero in `out`. */
typedef struct moe_expert_ffn_args {
    const moe_experts *experts;
    moe_tensor x;         /* float [R, H] with cum_count; float [E, capacity, H] with counts */
    moe_tensor cum_count; /* index [E], not decreasing, ending at R or less */
    moe_tensor counts;    /* index [E], each from 0 to capacity */
    moe_precision precision;
    moe_tensor out; /* out: float, shaped like x */
} moe_expert_ffn_args;

MOE_API moe_status moe_expert_ffn(moe_context *ctx, const moe_expert_ffn_args *args);
MOE_CXX_OVERLOAD(moe_expert_ffn)

/* moe_expert_ffn with SwiGLU on one bank of WINT2 weights, packed or not, without a moe_experts. */
typedef struct wint2_expert_ffn_args {
    moe_weight gate_up, down;
    moe_tensor x, cum_count, counts;
    moe_precision precision;
    moe_tensor out;
} wint2_expert_ffn_args;

MOE_API moe_status wint2_expert_ffn(moe_context *ctx, const wint2_expert_ffn_args *args);
MOE_CXX_OVERLOAD(wint2_expert_ffn)

/* One projection, with its bias: out[t, j] = weight[expert_ids[t, j]] applied to x[t], or to
 * x[t, j]. Id -1 gives zeros. A weight of one expert needs no ids; x is then [T, K], and out is
 * [T, N]. */
typedef struct moe_project_args {
    moe_weight weight;
    moe_tensor x;          /* float [T, K] or [T, k, K] */
    moe_tensor expert_ids; /* optional: index [T, k] */
    moe_precision precision;
    moe_tensor out; /* out: float [T, k, N] */
} moe_project_args;

MOE_API moe_status moe_project(moe_context *ctx, const moe_project_args *args);
MOE_CXX_OVERLOAD(moe_project)

/* Several projections of one x, such as Q, K and V: outs[i] is what moe_project gives for
 * weights[i], and bit for bit unless their rotations differ. x is encoded once, and the threads
 * share one stage. */
typedef struct moe_project_each_args {
    const moe_weight *weights; /* each of one expert, with K inputs */
    int32_t count;             /* from 1 to MOE_MAX_PROJECTIONS */
    moe_tensor x;              /* float [T, K] */
    moe_precision precision;
    const moe_tensor *outs; /* out: each float [T, its weight's N] */
} moe_project_each_args;

#define MOE_MAX_PROJECTIONS 8

MOE_API moe_status moe_project_each(moe_context *ctx, const moe_project_each_args *args);
MOE_CXX_OVERLOAD(moe_project_each)

#endif
