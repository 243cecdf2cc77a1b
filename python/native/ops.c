#include "ops.h"

#include <string.h>
#include <time.h>

bool succeeded(const moe_context *ctx, moe_status status) {
    if (status == MOE_ERR_INTERRUPTED) /* A signal's handler has raised its exception. */
        return false;
    return status == MOE_OK || raise_error(status, "%s", moe_last_error(ctx));
}

/* Taking the GIL can mean a wait, so it is done only once in so many nanoseconds. */
#define SIGNAL_PERIOD 100000000

static bool has_signal(void *user) {
    long *period = user;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    const long before = *period;
    *period = (long)now.tv_sec * (1000000000 / SIGNAL_PERIOD) + now.tv_nsec / SIGNAL_PERIOD;
    if (*period == before || before == 0)
        return false;
    const PyGILState_STATE gil = PyGILState_Ensure();
    const bool raised = PyErr_CheckSignals() != 0;
    PyGILState_Release(gil);
    return raised;
}

static moe_status quantize_until_a_signal(moe_context *ctx, moe_quantize_args *args) {
    long period = 0;
    args->interrupt = has_signal;
    args->user = &period;
    return moe_quantize(ctx, args);
}

/* The arguments of moe_project_each, with room for its lists. */
typedef struct listed_args {
    moe_weight weights[MOE_MAX_PROJECTIONS];
    moe_tensor outs[MOE_MAX_PROJECTIONS], x;
    int32_t count;
    moe_precision precision;
} listed_args;

static moe_status project_listed(moe_context *ctx, const listed_args *a) {
    return moe_project_each(
        ctx, &(moe_project_each_args){a->weights, a->count, a->x, a->precision, a->outs});
}

/* One line for each op, with its fields. */
/* clang-format off */
#define OPS(OP)                                                                                    \
    OP(moe_expert_count, F(expert_ids), F(counts), F(cum_count))                                   \
    OP(moe_assign_pos, F(expert_ids), F(cum_count), F(pos))                                        \
    OP(moe_token_permute, F(tokens), F(expert_ids), F(num_out_tokens), F(permuted), F(row_map),    \
       F(cum_count), F(full_row_map))                                                               \
    OP(moe_token_unpermute, F(permuted), F(row_map), F(weights), F(out), F(full_row_map))          \
    OP(moe_route, F(logits), F(score), F(bias), F(groups), F(top_groups), F(group_top),            \
       F(normalize), F(scale), F(expert_ids), F(weights))                                          \
    OP(moe_limit_capacity, F(expert_ids), F(capacity), F(out), F(weights))                         \
    OP(masked_scatter, F(x), F(mask), F(values), F(out))                                           \
    OP(kv_rmsnorm_rope_cache, F(kv), F(gamma), F(cos), F(sin), F(index), F(epsilon), F(v),         \
       F(cache_mode), F(rope_style), F(k_scale), F(k_offset), F(v_scale), F(v_offset), F(k_cache), \
       F(v_cache), F(k_out), F(v_out), F(positions))                                               \
    OP(moe_attention, F(q), F(k), F(v), F(mask), F(causal), F(window), F(scale), F(softcap),       \
       F(sinks), F(precision), F(out), F(token_counts), F(key_counts), F(page_table),              \
       F(cache_mode), F(latent), F(k_scale), F(k_offset), F(v_scale), F(v_offset), F(k_format),    \
       F(v_format))                                                                                \
    OP(moe_causal_conv, F(x), F(weight), F(state), F(silu), F(out), F(state_out))                  \
    OP(moe_delta_rule, F(q), F(k), F(v), F(gate), F(beta), F(state), F(scale), F(tiled_heads),     \
       F(out), F(state_out))                                                                       \
    OP(moe_convert, F(in), F(out))                                                                 \
    OP(moe_quantize, F(source), F(importance), F(weight), F(hessian), F(damping))                  \
    OP(moe_dequantize, F(weight), F(out))                                                          \
    OP(moe_pack, F(weight), F(out))                                                                \
    OP(moe_unpack, F(packed), F(weight))                                                           \
    OP(moe_project, F(weight), F(x), F(expert_ids), F(precision), F(out))                          \
    OP(moe_layer, F(experts), F(x), F(expert_ids), F(weights), F(expert_map), F(accumulate),       \
       F(precision), F(out), F(weigh_inputs))                                                      \
    OP(moe_expert_ffn, F(experts), F(x), F(cum_count), F(counts), F(precision), F(out))            \
    OP(wint2_expert_ffn, F(gate_up), F(down), F(x), F(cum_count), F(counts), F(precision), F(out))
/* clang-format on */

/* Each op has its own type of arguments, and so needs a function of its own. */
#define F(name) FIELD(args_type, name)
#define DEFINE_RUNNER(op, ...) DEFINE_RUNNER_FOR(op, op##_args, __VA_ARGS__)
#define DEFINE_RUNNER_FOR(op, type, ...)                                                           \
    static bool run_##op(moe_context *ctx, PyObject *dict) {                                       \
        typedef type args_type;                                                                    \
        static const field fields[] = {__VA_ARGS__, {0}};                                          \
        args_type args = {0};                                                                      \
        if (!read_fields(#op, fields, dict, &args))                                                \
            return false;                                                                          \
        PyThreadState *thread = PyEval_SaveThread();                                               \
        moe_status status = _Generic(&args, moe_quantize_args *                                    \
                                     : quantize_until_a_signal, listed_args *                      \
                                     : project_listed, default                                     \
                                     : (op))(ctx, &args);                                          \
        PyEval_RestoreThread(thread);                                                              \
        return succeeded(ctx, status);                                                             \
    }
OPS(DEFINE_RUNNER)
#define PAIR(i) F(weights[i]), F(outs[i])
DEFINE_RUNNER_FOR(moe_project_each, listed_args, F(count), F(x), F(precision), PAIR(0), PAIR(1),
                  PAIR(2), PAIR(3), PAIR(4), PAIR(5), PAIR(6), PAIR(7))

#define TABLE_ROW(op, ...) {#op, run_##op},
static const struct {
    const char *name;
    bool (*run)(moe_context *ctx, PyObject *dict);
} ops[] = {OPS(TABLE_ROW) TABLE_ROW(moe_project_each, )};

bool run_op(moe_context *ctx, const char *name, PyObject *dict) {
    for (size_t i = 0; i < sizeof ops / sizeof *ops; i++)
        if (strcmp(ops[i].name, name) == 0)
            return ops[i].run(ctx, dict);
    return raise_error(MOE_ERR_ARGUMENT, "there is no op %s", name);
}
