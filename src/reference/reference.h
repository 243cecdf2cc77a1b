/* The formulas as plain serial loops, in double. They share no arithmetic with the drivers and the
 * kernels, so that they can judge them; only a format's scalar decoder, which defines the format,
 * is common. Arguments and results are those of the twins in ops/ops.h. */
#ifndef MOE_REFERENCE_REFERENCE_H
#define MOE_REFERENCE_REFERENCE_H

#include <moeops/moeops.h>

#include "core/call.h"
#include "plans/experts.h"
#include "plans/row_groups.h"
#include "plans/slots.h"

bool moe_reference_convert(moe_call *call, const moe_convert_args *args);

int32_t *moe_reference_count(moe_call *call, const moe_slots *slots, int64_t experts);
/* Overwrites `counts`, which are moe_reference_count's. */
bool moe_reference_assign_pos(const moe_assign_pos_args *args, const moe_slots *slots,
                              int32_t *counts);
bool moe_reference_permute(moe_call *call, const moe_token_permute_args *args,
                           const moe_slots *slots);
bool moe_reference_unpermute(moe_call *call, const moe_token_unpermute_args *args,
                             const moe_slots *slots);

bool moe_reference_route(moe_call *call, const moe_route_args *args);
bool moe_reference_limit_capacity(moe_call *call, const moe_limit_capacity_args *args,
                                  const moe_slots *slots, int32_t *capacity);

struct moe_scatter_plan;
struct moe_kv_plan;
struct moe_attention_plan;
bool moe_reference_masked_scatter(moe_call *call, const struct moe_scatter_plan *plan);
bool moe_reference_kv(moe_call *call, const struct moe_kv_plan *plan);
bool moe_reference_attention(moe_call *call, const struct moe_attention_plan *plan);

bool moe_reference_causal_conv(moe_call *call, const moe_causal_conv_args *args);
bool moe_reference_delta_rule(moe_call *call, const moe_delta_rule_args *args);

bool moe_reference_dequantize(moe_call *call, const moe_projection *weight, const moe_tensor *out);

bool moe_reference_expert_ffn(moe_call *call, const moe_expert_ffn_args *args,
                              const moe_row_groups *groups);
bool moe_reference_layer(moe_call *call, const moe_layer_args *args, const moe_slots *slots);
bool moe_reference_project(moe_call *call, const moe_project_args *args,
                           const moe_projection *weight, const moe_slots *slots);
bool moe_reference_project_each(moe_call *call, const moe_project_each_args *args,
                                const moe_projection *weights);

#endif
