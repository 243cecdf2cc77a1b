#include "plans/kv.h"
#include "api/api.h"
#include "api/cache.h"

static bool has_caches(const kv_rmsnorm_rope_cache_args *args) {
    return moe_present(&args->k_cache) || moe_present(&args->v_cache);
}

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
           (has_caches(args)
                ? moe_check_input(call, "index", &args->index, MOE_INDICES)
                : moe_check_absent(call, "index", &args->index, "there are no caches")) &&
           moe_check_input(call, "v", &args->v, MOE_FLOATS | MOE_OPTIONAL) &&
           moe_check_ndim(call, "v", &args->v, 4, 4, "[B, N, S, Dv]");
}

static void describe(moe_kv_plan *plan, const kv_rmsnorm_rope_cache_args *args) {
    moe_cache_mode mode = has_caches(args) ? args->cache_mode : MOE_CACHE_CONTIGUOUS;
    bool has_v = moe_present(&args->v);
    plan->latent = !has_v && (has_caches(args) || moe_present(&args->v_out));
    plan->args = args;
    plan->batch = args->kv.shape[0];
    plan->heads = args->kv.shape[1];
    plan->steps = args->kv.shape[2];
    plan->rope_length = moe_saturating_mul(args->cos.shape[args->cos.ndim - 1],
                                           moe_present(&args->positions) ? 2 : 1);
    plan->gamma = moe_present(&args->gamma) ? moe_merge_axes(&args->gamma) : (moe_tensor){0};
    plan->norm_length = moe_present(&args->gamma)
                            ? plan->gamma.shape[0]
                            : args->kv.shape[3] - (plan->latent ? plan->rope_length : 0);
    plan->paged = mode != MOE_CACHE_CONTIGUOUS;
    plan->by_block = mode == MOE_CACHE_PAGED_BLOCK || mode == MOE_CACHE_PAGED_BLOCK_NZ;
    plan->tiled = mode == MOE_CACHE_PAGED_NZ || mode == MOE_CACHE_PAGED_BLOCK_NZ;
    plan->page_rows = has_caches(args) ? args->k_cache.shape[plan->paged ? 1 : 2] : 0;
    plan->k = (moe_kv_side){plan->latent ? plan->rope_length : plan->norm_length, &args->k_cache,
                            &args->k_out, args->k_scale, args->k_offset};
    plan->v = (moe_kv_side){has_v          ? args->v.shape[3]
                            : plan->latent ? plan->norm_length
                                           : 0,
                            &args->v_cache, &args->v_out, args->v_scale, args->v_offset};
}

/* That t is absent, or has a row of that length for every head of every token. */
static bool check_rows(moe_call *call, const moe_kv_plan *plan, const char *name,
                       const moe_tensor *t, int64_t length) {
    return moe_check_shape(call, name, t, MOE_SHAPE(plan->batch, plan->heads, plan->steps, length));
}

static bool check_lengths(moe_call *call, const moe_kv_plan *plan) {
    const kv_rmsnorm_rope_cache_args *args = plan->args;
    int64_t width = args->kv.shape[3], norm = plan->norm_length, rope = plan->rope_length;
    const bool latent = plan->latent;
    const char *form = latent ? "without v" : moe_present(&args->v) ? "with v" : "for k_out alone";
    if (!moe_present(&args->gamma) && (norm < 1 || (!latent && norm < rope)))
        return MOE_FAIL(call, MOE_ERR_SHAPE,
                        "kv has D = %" PRId64 " and cos Dr = %" PRId64 ", but %s, %s must hold",
                        width, rope, form, latent ? "D > Dr" : "D >= Dr and D > 0");
    if (norm == 0)
        return MOE_FAIL(call, MOE_ERR_SHAPE, "gamma has shape %s, but G must be at least 1",
                        moe_shape_text(&args->gamma).chars);
    if (rope % 2 != 0)
        return MOE_FAIL(call, MOE_ERR_SHAPE, "cos has shape %s, but Dr must be even",
                        moe_shape_text(&args->cos).chars);
    if (latent ? width != norm + rope : width != norm || norm < rope)
        return MOE_FAIL(call, MOE_ERR_SHAPE,
                        "kv has D = %" PRId64 ", gamma G = %" PRId64 " and cos Dr = %" PRId64
                        ", but %s, %s must hold",
                        width, norm, rope, form, latent ? "D = G + Dr" : "D = G >= Dr");
    return check_rows(call, plan, "v", &args->v, plan->v.length);
}

static bool broadcast_angles(moe_call *call, const moe_kv_plan *plan, const char *name,
                             const moe_tensor *t, moe_tensor *view) {
    const int64_t shape[] = {plan->batch, plan->heads, plan->steps, plan->rope_length};
    if (t->ndim == 3 && t->shape[0] > 1 && t->shape[0] == plan->batch && plan->batch == plan->heads)
        return MOE_FAIL(call, MOE_ERR_SHAPE,
                        "%s has shape %s, but B = N, so it must be [B, 1, S, Dr] or [1, N, S, Dr]",
                        name, moe_shape_text(t).chars);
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

/* A table narrower than the head is for a partial rotation, or else lists each angle once. */
static bool check_doubled(moe_call *call, const moe_kv_plan *plan, const char *name,
                          const moe_tensor *t) {
    const int64_t length = plan->rope_length;
    if (plan->latent || moe_present(&plan->args->positions) || length == 0 ||
        length == plan->norm_length)
        return true;
    const bool pairs = plan->args->rope_style == MOE_ROPE_PAIRS;
    const int64_t distance = pairs ? 1 : length / 2, stride = t->strides[t->ndim - 1];
    for (int64_t first = 0, count = moe_element_count(t); first < count; first += length) {
        const void *row = moe_address(t, moe_offset(t, first));
        for (int64_t angle = 0; angle < length / 2; angle++) {
            const int64_t i = pairs ? 2 * angle : angle;
            /* A library may round the same angle differently in two lanes. */
            if (fabsf(moe_load_float(t->dtype, row, i * stride) -
                      moe_load_float(t->dtype, row, (i + distance) * stride)) > 1e-6F)
                return MOE_FAIL(call, MOE_ERR_ARGUMENT,
                                "%s%s differs from %s%s, but each angle must appear twice; a table "
                                "that has each once needs positions",
                                name, moe_position_text(t, first + i).chars, name,
                                moe_position_text(t, first + i + distance).chars);
        }
    }
    return true;
}

/* k_cache, which is checked first, sets the number of pages and their size. */
static bool check_cache(moe_call *call, const moe_kv_plan *plan, const char *name,
                        const moe_kv_side *side) {
    const moe_tensor *cache = side->cache;
    if (!moe_check_output(call, name, cache, MOE_CACHE_DTYPES) ||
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
           (!plan->tiled || moe_check_cache_tiles(call, name, cache));
}

/* From [N, length] to [B, N, S, length]. */
static void spread_factors(const moe_kv_plan *plan, moe_tensor *t) {
    if (moe_present(t))
        *t = (moe_tensor){t->data,
                          MOE_F32,
                          4,
                          {plan->batch, plan->heads, plan->steps, t->shape[1]},
                          {0, t->strides[0], 0, t->strides[1]}};
}

static bool check_side(moe_call *call, const moe_kv_plan *plan, moe_cache_fields fields,
                       const char *out_name, moe_kv_side *side) {
    if ((has_caches(plan->args) && !check_cache(call, plan, fields.cache_name, side)) ||
        !moe_check_cache_factors(call, &fields, plan->heads, side->length, &side->scale,
                                 &side->offset))
        return false;
    spread_factors(plan, &side->scale);
    spread_factors(plan, &side->offset);
    return moe_check_output(call, out_name, side->out, MOE_FLOATS | MOE_OPTIONAL) &&
           check_rows(call, plan, out_name, side->out, side->length);
}

static bool check_sides(moe_call *call, moe_kv_plan *plan) {
    const kv_rmsnorm_rope_cache_args *args = plan->args;
    const moe_cache_fields k = {&args->k_cache, &args->k_scale, &args->k_offset,
                                "k_cache",      "k_scale",      "k_offset"};
    const moe_cache_fields v = {&args->v_cache, &args->v_scale, &args->v_offset,
                                "v_cache",      "v_scale",      "v_offset"};
    if (!has_caches(args) && !moe_present(&args->k_out) && !moe_present(&args->v_out))
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "k_cache and v_cache, or k_out, are required");
    return check_side(call, plan, k, "k_out", &plan->k) &&
           check_side(call, plan, v, "v_out", &plan->v);
}

static bool check_index(moe_call *call, const moe_kv_plan *plan) {
    const moe_tensor *index = &plan->args->index; /* absent without caches */
    if (!plan->paged)
        return moe_check_shape(call, "index", index, MOE_SHAPE(plan->batch, plan->steps));
    int64_t each = plan->by_block ? moe_ceil_div(plan->steps, plan->page_rows) : plan->steps;
    return moe_check_shape(call, "index", index, MOE_SHAPE(plan->batch * each));
}

static bool make_plan(moe_call *call, const kv_rmsnorm_rope_cache_args *args, moe_kv_plan *plan) {
    describe(plan, args);
    if (!check_lengths(call, plan) ||
        !broadcast_angles(call, plan, "cos", &args->cos, &plan->cos) ||
        !broadcast_angles(call, plan, "sin", &args->sin, &plan->sin) || !check_sides(call, plan) ||
        !check_index(call, plan) || !moe_check_overlap(call, NULL, NULL) ||
        !check_doubled(call, plan, "cos", &args->cos) ||
        !check_doubled(call, plan, "sin", &args->sin))
        return false;
    plan->index = plan->positions = NULL;
    if (has_caches(args)) {
        int64_t slots = plan->page_rows * (plan->paged ? args->k_cache.shape[0] : 1);
        plan->index = moe_read_indices64(call, "index", &args->index,
                                         moe_ids_into("the cache", slots, "slots"));
        if (!plan->index)
            return false;
    }
    if (!moe_present(&args->positions))
        return true;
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
