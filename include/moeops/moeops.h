/* libmoeops: Mixture-of-Experts inference on the CPU.
 *
 * Every op is `moe_status OP(moe_context *ctx, const OP_args *args)`. A field left zero is absent
 * or takes its default. A call that fails has written nothing, unless it was interrupted, and
 * moe_last_error() says why.
 *
 * In the comments, T is the number of tokens, k the experts per token, E the number of experts,
 * H the hidden size and I the intermediate size. "float" means F32, F16 or BF16, and "index" means
 * I32 or I64, or for expert ids I16 too; each tensor picks its own. Arithmetic is f32 or wider, and
 * rounds to nearest even once, on store. */
#ifndef MOEOPS_MOEOPS_H
#define MOEOPS_MOEOPS_H

#include <moeops/attention.h>
#include <moeops/context.h>
#include <moeops/convert.h>
#include <moeops/delta_net.h>
#include <moeops/dispatch.h>
#include <moeops/experts.h>
#include <moeops/kv_cache.h>
#include <moeops/masked_scatter.h>
#include <moeops/pack.h>
#include <moeops/route.h>
#include <moeops/tensor.h>
#include <moeops/weights.h>

#endif
