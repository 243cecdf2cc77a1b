/* The threaded drivers. Each takes arguments that api/ has checked, and returns false, with nothing
 * written, only if it cannot get its scratch; or if it is interrupted. reference/reference.h has
 * their twins. */
#ifndef MOE_OPS_OPS_H
#define MOE_OPS_OPS_H

#include <moeops/moeops.h>

#include "core/call.h"
#include "ops/dispatch/histogram.h"
#include "plans/experts.h"
#include "plans/row_groups.h"
#include "plans/slots.h"

bool moe_run_convert(moe_call *call, const moe_convert_args *args);

/* counts[e] = the slots that name e, in scratch. */
int32_t *moe_run_count(moe_call *call, const moe_slots *slots, int64_t experts);
bool moe_run_assign_pos(moe_call *call, const moe_assign_pos_args *args,
                        const moe_histogram *histogram);
bool moe_run_permute(moe_call *call, const moe_token_permute_args *args, const moe_slots *slots);
/* Here the slots hold row_map. */
bool moe_run_unpermute(moe_call *call, const moe_token_unpermute_args *args,
                       const moe_slots *slots);

/* `group_top` and `scale` have their defaults filled in. */
bool moe_run_route(moe_call *call, const moe_route_args *args);
bool moe_run_limit_capacity(moe_call *call, const moe_limit_capacity_args *args,
                            const moe_slots *slots, int32_t *capacity);

struct moe_scatter_plan;
struct moe_kv_plan;
struct moe_attention_plan;
bool moe_run_masked_scatter(moe_call *call, const struct moe_scatter_plan *plan);
bool moe_run_kv(moe_call *call, const struct moe_kv_plan *plan);
bool moe_run_attention(moe_call *call, const struct moe_attention_plan *plan);

bool moe_run_causal_conv(moe_call *call, const moe_causal_conv_args *args);
/* `scale` has its default filled in. */
bool moe_run_delta_rule(moe_call *call, const moe_delta_rule_args *args);

bool moe_run_dequantize(moe_call *call, const moe_projection *weight, const moe_tensor *out);
/* In these two, `importance` and `hessian` have an axis of experts if they are set, and `damping`
 * has its default filled in. The second is for a `hessian`. */
bool moe_run_quantize(moe_call *call, const moe_quantize_args *args, const moe_projection *weight);
bool moe_run_quantize_with_feedback(moe_call *call, const moe_quantize_args *args,
                                    const moe_projection *weight);

/* Copies a weight into another of the same shape and packing: it packs, or unpacks. A part that
 * `to` lacks is left out. It moves bits and has no formula, so it serves the reference too. The
 * pages of `to` that are new are placed among so many homes. */
void moe_run_repack(const moe_context *ctx, const moe_projection *from, const moe_projection *to,
                    int32_t homes);

bool moe_run_expert_ffn(moe_call *call, const moe_expert_ffn_args *args,
                        const moe_row_groups *groups);
/* The ids have been through expert_map. */
bool moe_run_layer(moe_call *call, const moe_layer_args *args, const moe_slots *slots);
/* The most scratch that it takes for up to so many tokens. */
int64_t moe_layer_bytes(const moe_context *ctx, const moe_experts *experts, int64_t tokens,
                        int64_t top_k);
/* Without expert_ids there are no ids, and each token is one slot. */
bool moe_run_project(moe_call *call, const moe_project_args *args, const moe_projection *weight,
                     const moe_slots *slots);
/* The weights are those of `args`, and rotated ahead only if all alike. */
bool moe_run_project_each(moe_call *call, const moe_project_each_args *args,
                          const moe_projection *weights);

#endif
