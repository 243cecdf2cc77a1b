/* Choosing each token's experts. */
#ifndef MOEOPS_ROUTE_H
#define MOEOPS_ROUTE_H

#include <moeops/context.h>
#include <moeops/tensor.h>

typedef enum moe_score {
    MOE_SCORE_SOFTMAX = 0,
    MOE_SCORE_SIGMOID = 1,
    MOE_SCORE_SQRTSOFTPLUS = 2, /* sqrt(log(1 + e^logit)), as in DeepSeek-V4 */
} moe_score;

/* With s = score(logits) and c = s + bias, takes the k experts of largest c, largest first, from
 * the groups that are kept. Without bias and groups it ranks the logits themselves. Ties go to the
 * lower index. A NaN logit counts as minus infinity, and a NaN c ranks last. The weights are the
 * chosen s, and are never NaN. docs/ops.md has the settings of each model family.
 *
 * A NaN c still ranks before the experts of dropped groups. Logits of plus infinity share the mass
 * under softmax, and count as the largest f32 under sqrtsoftplus. */
typedef struct moe_route_args {
    moe_tensor logits; /* float [T, E] */
    moe_score score;
    moe_tensor bias; /* optional: float [E] or [1, E]; it sways the choice, and not the weights */
    int32_t groups;  /* above 1: the experts form so many equal, contiguous groups */
    int32_t top_groups;    /* with groups: how many to keep, holding k experts or more */
    int32_t group_top;     /* a group ranks by the sum of so many of its largest c; 0: 1 */
    bool normalize;        /* divide the weights by their sum; a zero sum gives zeros */
    float scale;           /* then multiply them by this, which is finite; 0: 1 */
    moe_tensor expert_ids; /* out: index [T, k] */
    moe_tensor weights;    /* out: float [T, k] */
} moe_route_args;

MOE_API moe_status moe_route(moe_context *ctx, const moe_route_args *args);
MOE_CXX_OVERLOAD(moe_route)

/* Expert e keeps capacity[e] of its slots, and the others become -1. It keeps the first, or with
 * `weights` the heaviest, as Megatron does. Ties go to the earlier slot, and a NaN ranks last. */
typedef struct moe_limit_capacity_args {
    moe_tensor expert_ids; /* index, any shape */
    moe_tensor capacity;   /* index [E], not negative */
    moe_tensor out;        /* out: index, the shape of expert_ids; may be expert_ids itself */
    moe_tensor weights;    /* optional: float, the shape of expert_ids */
} moe_limit_capacity_args;

MOE_API moe_status moe_limit_capacity(moe_context *ctx, const moe_limit_capacity_args *args);
MOE_CXX_OVERLOAD(moe_limit_capacity)

#endif
