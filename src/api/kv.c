#include "plans/kv.h"
#include "api/api.h"

#define CACHE_DTYPES (MOE_FLOATS | MOE_FP8S | MOE_ONLY(MOE_I8))

/* The fields of K or of V, for messages. */
typedef struct side_names {
    const char *cache, *scale, *offset, *out;
} side_names;

static const side_names k_names = {"k_cache", "k_scale", "k_offset", "k_out"};
static const side_names v_names = {"v_cache", "v_scale", "v_offset", "v_out"};

static bool check_settings(moe_call *call, const kv_rmsnorm_rope_cache_args *args) {
    if (moe_present(&args->gamma) && !(args->epsilon > 0 && isfinite(args->epsilon)))
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "epsilon is %g, but must be finite and above 0",
                        (double)args->epsilon);
    return moe_check_enum(call, "cache_mode", (int)args->cache_mode, MOE_CACHE_PAGED_BLOCK_NZ + 1,
                          "moe_cache_mode") &&
           moe_check_enum(call, "rope_style", (int)args->rope_style, MOE_ROPE_PAIRS + 1,
                          "moe_rope_style");
}

static bool check_angles(moe_call *call, const kv_rmsnorm_rope_cache_args *args, const char *name,
                         const moe_tensor *t) {
    if (!moe_check_input(call, name, t, MOE_FLOATS))
        return false;
    if (!moe_present(&args->positions))
        return moe_check_ndim(call, name, t, 1, 4, "[B, N, S, Dr], or broadcast to it");
    return moe_check_ndim(call, name, t, 2, 2, "[rows, Dr/2] with positions") &&
           moe_check_shape(call, name, t, 2, args->cos.shape);
}

static bool check_inputs(moe_call *call, const kv_rmsnorm_rope_cache_args *args) {
    return moe_check_input(call, "kv", &args->kv, MOE_FLOATS) &&
           moe_check_ndim(call, "kv", &args->kv, 4, 4, "[B, N, S, D]") &&
           moe_check_limit(call, "kv", args->kv.shape[0] * args->kv.shape[2], MOE_MAX_SLOTS,
                           "tokens") &&
           moe_check_input(call, "gamma", &args->gamma, MOE_FLOATS | MOE_OPTIONAL) &&
           (moe_is_vector(&args->gamma) ||
            moe_check_ndim(call, "gamma", &args->gamma, 1, 1, "[G]")) &&
           moe_check_input(call, "positions", &args->positions, MOE_INDICES | MOE_OPTIONAL) &&
           moe_check_shape(call, "positions", &args->positions,
                           MOE_SHAPE(args->kv.shape[0], args->kv.shape[2])) &&
           check_angles(call, args, "cos", &args->cos) &&
           check_angles(call, args, "sin", &args->sin) &&
           moe_check_input(call, "index", &args->index, MOE_INDICES) &&
           moe_check_input(call, "v", &args->v, MOE_FLOATS | MOE_OPTIONAL) &&
           moe_check_ndim(call, "v", &args->v, 4, 4, "[B, N, S, Dv]");
}

static void describe(moe_kv_plan *plan, const kv_rmsnorm_rope_cache_args *args) {
    moe_cache_mode mode = args->cache_mode;
    bool has_v = moe_present(&args->v);
    plan->args = args;
    plan->batch = args->kv.shape[0];
    plan->heads = args->kv.shape[1];
    plan->steps = args->kv.shape[2];
    plan->rope_length = moe_saturating_mul(args->cos.shape[args->cos.ndim - 1],
                                           moe_present(&args->positions) ? 2 : 1);
    plan->gamma = moe_present(&args->gamma) ? moe_merge_axes(&args->gamma) : (moe_tensor){0};
    plan->norm_length = moe_present(&args->gamma)
                            ? plan->gamma.shape[0]
                            : args->kv.shape[3] - (has_v ? 0 : plan->rope_length);
    plan->paged = mode != MOE_CACHE_CONTIGUOUS;
    plan->by_block = mode == MOE_CACHE_PAGED_BLOCK || mode == MOE_CACHE_PAGED_BLOCK_NZ;
    plan->tiled = mode == MOE_CACHE_PAGED_NZ || mode == MOE_CACHE_PAGED_BLOCK_NZ;
    plan->page_rows = args->k_cache.shape[plan->paged ? 1 : 2];
    plan->k = (moe_kv_side){has_v ? plan->norm_length : plan->rope_length, &args->k_cache,
                            &args->k_out, args->k_scale, args->k_offset};
    plan->v = (moe_kv_side){has_v ? args->v.shape[3] : plan->norm_length, &args->v_cache,
                            &args->v_out, args->v_scale, args->v_offset};
}

/* That t is absent, or has a row of that length for every head of every token. */
static bool check_rows(moe_call *call, const moe_kv_plan *plan, const char *name,
                       const moe_tensor *t, int64_t length) {
    return moe_check_shape(call, name, t, MOE_SHAPE(plan->batch, plan->heads, plan->steps, length));
}

static bool check_lengths(moe_call *call, const moe_kv_plan *plan) {
    const kv_rmsnorm_rope_cache_args *args = plan->args;
    int64_t width = args->kv.shape[3], norm = plan->norm_length, rope = plan->rope_length;
    bool has_v = moe_present(&args->v);
    if (!moe_present(&args->gamma) && (norm < 1 || (has_v && norm < rope)))
        return MOE_FAIL(
            call, MOE_ERR_SHAPE, "kv has D = %" PRId64 " and cos Dr = %" PRId64 ", but %s", width,
            rope, has_v ? "with v, D >= Dr and D > 0 must hold" : "without v, D > Dr must hold");
    if (norm == 0)
        return MOE_FAIL(call, MOE_ERR_SHAPE, "gamma has shape %s, but G must be at least 1",
                        moe_shape_text(&args->gamma).chars);
    if (rope % 2 != 0)
        return MOE_FAIL(call, MOE_ERR_SHAPE, "cos has shape %s, but Dr must be even",
                        moe_shape_text(&args->cos).chars);
    if (has_v ? width != norm || norm < rope : width != norm + rope)
        return MOE_FAIL(
            call, MOE_ERR_SHAPE,
            "kv has D = %" PRId64 ", gamma G = %" PRId64 " and cos Dr = %" PRId64 ", but %s", width,
            norm, rope,
            has_v ? "with v, D = G >= Dr must hold" : "without v, D = G + Dr must hold");
    return check_rows(call, plan, "v", &args->v, plan->v.length);
}

static bool broadcast_angles(moe_call *call, const moe_kv_plan *plan, const char *name,
                             const moe_tensor *t, moe_tensor *view) {
    const int64_t shape[] = {plan->batch, plan->heads, plan->steps, plan->rope_length};
    *view = moe_expand_dims(t, 4);
    for (int axis = 0; axis < 4 && !moe_present(&plan->args->positions); axis++) {
        if (view->shape[axis] == shape[axis])
            continue;
        if (view->shape[axis] != 1 || axis == 3)
            return MOE_FAIL(call, MOE_ERR_SHAPE,
                            "%s has shape %s, but must broadcast to %s and keep the last axis",
                            name, moe_shape_text(t).chars, moe_list_text(4, shape).chars);
        view->shape[axis] = shape[axis];
        view->strides[axis] = 0;
    }
    return true;
}

/* Checks a scale or an offset, and sets the view of it if there is one. */
static bool broadcast_factors(moe_call *call, const moe_kv_plan *plan, const char *name,
                              const moe_tensor *t, int64_t length, moe_tensor *view) {
    if (!moe_present(t))
        return true;
    if (!moe_check_input(call, name, t, MOE_ONLY(MOE_F32)))
        return false;
    bool single = moe_element_count(t) == 1;
    bool per_column = t->ndim > 0 && t->shape[t->ndim - 1] == length && moe_is_vector(t) &&
                      moe_element_count(t) == length;
    bool per_head = t->ndim == 2 && t->shape[0] == plan->heads && t->shape[1] == length;
    if (!single && !per_column && !per_head)
        return MOE_FAIL(call, MOE_ERR_SHAPE,
                        "%s has shape %s, but must be [1], [%" PRId64 "] or [%" PRId64 ", %" PRId64
                        "]",
                        name, moe_shape_text(t).chars, length, plan->heads, length);
    *view =
        (moe_tensor){t->data,
                     MOE_F32,
                     4,
                     {plan->batch, plan->heads, plan->steps, length},
                     {0, per_head ? t->strides[0] : 0, 0, single ? 0 : t->strides[t->ndim - 1]}};
    return true;
}

static bool check_quantization(moe_call *call, const moe_kv_plan *plan, const side_names *names,
                               const moe_tensor *scale, const moe_tensor *offset,
                               moe_kv_side *side) {
    if (moe_element_size(side->cache->dtype) > 1)
        return moe_check_absent(call, names->scale, scale, "its cache is not 8-bit") &&
               moe_check_absent(call, names->offset, offset, "its cache is not 8-bit");
    if (!moe_present(scale))
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "%s is required, because %s is %s", names->scale,
                        names->cache, moe_dtype_name(side->cache->dtype));
    return broadcast_factors(call, plan, names->scale, scale, side->length, &side->scale) &&
           broadcast_factors(call, plan, names->offset, offset, side->length, &side->offset);
}

static bool check_tiles(moe_call *call, const char *name, const moe_tensor *cache) {
    int64_t tile = MOE_KV_TILE_BYTES / moe_element_size(cache->dtype);
    if (!moe_is_row_major(cache))
        return MOE_FAIL(call, MOE_ERR_SHAPE,
                        "%s has shape %s and strides %s, but an NZ cache must be contiguous", name,
                        moe_shape_text(cache).chars, moe_list_text(4, cache->strides).chars);
    return cache->shape[3] % tile == 0 ||
           MOE_FAIL(call, MOE_ERR_SHAPE,
                    "%s has rows of %" PRId64
                    ", but an NZ cache of %s needs a multiple of %" PRId64,
                    name, cache->shape[3], moe_dtype_name(cache->dtype), tile);
}

/* k_cache, which is checked first, sets the number of pages and their size. */
static bool check_cache(moe_call *call, const moe_kv_plan *plan, const char *name,
                        const moe_kv_side *side) {
    const moe_tensor *cache = side->cache;
    if (!moe_check_output(call, name, cache, CACHE_DTYPES) ||
        !moe_check_ndim(call, name, cache, 4, 4,
                        plan->paged ? "[pages, P, N, d]" : "[>= B, N, L, d]"))
        return false;
    if (!plan->paged)
        return moe_check_shape(call, name, cache,
                               MOE_SHAPE(moe_max(cache->shape[0], plan->batch), plan->heads,
                                         plan->page_rows, side->length));
    if (plan->by_block && plan->page_rows == 0)
        return MOE_FAIL(call, MOE_ERR_SHAPE, "%s has shape %s, but P must be at least 1", name,
                        moe_shape_text(cache).chars);
    return moe_check_shape(
               call, name, cache,
               MOE_SHAPE(plan->k.cache->shape[0], plan->page_rows, plan->heads, side->length)) &&
           (!plan->tiled || check_tiles(call, name, cache));
}

static bool check_side(moe_call *call, const moe_kv_plan *plan, const side_names *names,
                       const moe_tensor *scale, const moe_tensor *offset, moe_kv_side *side) {
    return check_cache(call, plan, names->cache, side) &&
           check_quantization(call, plan, names, scale, offset, side) &&
           moe_check_output(call, names->out, side->out, MOE_FLOATS | MOE_OPTIONAL) &&
           check_rows(call, plan, names->out, side->out, side->length);
}

static bool check_index(moe_call *call, const moe_kv_plan *plan) {
    const moe_tensor *index = &plan->args->index;
    if (!plan->paged)
        return moe_check_shape(call, "index", index, MOE_SHAPE(plan->batch, plan->steps));
    int64_t each = plan->by_block ? moe_ceil_div(plan->steps, plan->page_rows) : plan->steps;
    return moe_check_shape(call, "index", index, MOE_SHAPE(plan->batch * each));
}

static bool make_plan(moe_call *call, const kv_rmsnorm_rope_cache_args *args, moe_kv_plan *plan) {
    describe(plan, args);
    if (!check_lengths(call, plan) ||
        !broadcast_angles(call, plan, "cos", &args->cos, &plan->cos) ||
        !broadcast_angles(call, plan, "sin", &args->sin, &plan->sin) ||
        !check_side(call, plan, &k_names, &args->k_scale, &args->k_offset, &plan->k) ||
        !check_side(call, plan, &v_names, &args->v_scale, &args->v_offset, &plan->v) ||
        !check_index(call, plan) || !moe_check_overlap(call, NULL, NULL))
        return false;
    int64_t slots = plan->page_rows * (plan->paged ? args->k_cache.shape[0] : 1);
    plan->index =
        moe_read_indices64(call, "index", &args->index, moe_ids_into("the cache", slots, "slots"));
    plan->positions = NULL;
    if (!plan->index || !moe_present(&args->positions))
        return plan->index != NULL;
    const int64_t rows = args->cos.shape[0];
    plan->positions = moe_read_indices64(call, "positions", &args->positions,
                                         (moe_index_rule){0, rows - 1, "cos", "rows", rows});
    return plan->positions != NULL;
}

moe_status kv_rmsnorm_rope_cache(moe_context *ctx, const kv_rmsnorm_rope_cache_args *args) {
    moe_call call;
    moe_kv_plan plan;
    if (moe_call_begin(&call, ctx, __func__, args) && check_inputs(&call, args) &&
        check_settings(&call, args) && make_plan(&call, args, &plan) &&
        moe_element_count(&args->kv) > 0)
        (ctx->reference ? moe_reference_kv : moe_run_kv)(&call, &plan);
    return moe_call_end(&call);
}
