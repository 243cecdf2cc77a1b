#include "plans/attention.h"
#include "api/api.h"
#include "api/cache.h"
#include "api/weight/weight.h"

static bool is_paged(const moe_attention_args *args) {
    return args->cache_mode != MOE_CACHE_CONTIGUOUS;
}

static bool check_settings(moe_call *call, const moe_attention_args *args) {
    if (!isfinite(args->scale))
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "scale is %g, but must be finite", args->scale);
    if (!(args->softcap >= 0 && isfinite(args->softcap)))
        return MOE_FAIL(call, MOE_ERR_ARGUMENT,
                        "softcap is %g, but must be finite and not negative", args->softcap);
    if (args->window < 0 || (args->window > 0 && !args->causal))
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "window is %" PRId64 ", but %s", args->window,
                        args->window < 0 ? "must not be negative" : "causal is not set");
    return moe_check_precision(call, args->precision) &&
           moe_check_enum(call, "cache_mode", (int)args->cache_mode, MOE_CACHE_PAGED_BLOCK_NZ + 1,
                          "moe_cache_mode") &&
           (is_paged(args) ||
            moe_check_absent(call, "page_table", &args->page_table, "cache_mode is not paged"));
}

static bool check_tensors(moe_call *call, const moe_attention_args *args) {
    const moe_dtypes counts = MOE_INDICES | MOE_OPTIONAL;
    const moe_tensor *q = &args->q;
    return moe_check_input(call, "q", q, MOE_FLOATS) &&
           moe_check_ndim(call, "q", q, 3, 3, "[T, Hq, Dk]") &&
           moe_check_limit(call, "q", q->shape[0] * q->shape[1], MOE_MAX_SLOTS, "rows") &&
           moe_check_input(call, "mask", &args->mask, MOE_FLOATS | MOE_OPTIONAL) &&
           moe_check_ndim(call, "mask", &args->mask, 2, 2, "[T, L]") &&
           moe_check_input(call, "sinks", &args->sinks, MOE_ONLY(MOE_F32) | MOE_OPTIONAL) &&
           moe_check_shape(call, "sinks", &args->sinks, MOE_SHAPE(q->shape[1])) &&
           moe_check_input(call, "token_counts", &args->token_counts, counts) &&
           moe_check_ndim(call, "token_counts", &args->token_counts, 1, 1, "[B]") &&
           moe_check_input(call, "key_counts", &args->key_counts, counts) &&
           moe_check_ndim(call, "key_counts", &args->key_counts, 1, 1, "[B]") &&
           moe_check_input(call, "page_table", &args->page_table,
                           is_paged(args) ? MOE_INDICES : counts) &&
           moe_check_ndim(call, "page_table", &args->page_table, 2, 2, "[B, n]");
}

/* Sets the side's length. */
static bool check_blocks(moe_call *call, const moe_attention_plan *plan, const char *name,
                         moe_cache_side *side) {
    const moe_tensor *rows = &side->rows;
    side->length = rows->shape[3];
    if (side->format == MOE_FORMAT_DENSE)
        return rows->dtype != MOE_U8 ||
               MOE_FAIL(call, MOE_ERR_ARGUMENT, "%s_format is required, because %s is U8", name,
                        name);
    if (side->format != MOE_FORMAT_Q8_0 && side->format != MOE_FORMAT_Q4_0) {
        const char *format = moe_format_name(side->format);
        return MOE_FAIL(call, format ? MOE_ERR_UNSUPPORTED : MOE_ERR_ARGUMENT,
                        "%s_format is %s, but must be DENSE, Q8_0 or Q4_0", name,
                        format ? format : "unknown");
    }
    const moe_format_info *format = moe_format_at(side->format);
    if (rows->dtype != MOE_U8)
        return MOE_FAIL(call, MOE_ERR_DTYPE, "%s is %s, but must be U8 for %s", name,
                        moe_dtype_name(rows->dtype), format->name);
    if (plan->tiled)
        return MOE_FAIL(call, MOE_ERR_UNSUPPORTED, "%s is %s, but an NZ cache has no blocks", name,
                        format->name);
    side->length = rows->shape[3] / format->block_length * format->block_inputs;
    return (rows->shape[3] % format->block_length == 0 &&
            (rows->strides[3] == 1 || moe_element_count(rows) == 0)) ||
           MOE_FAIL(call, MOE_ERR_SHAPE,
                    "%s has rows of %" PRId64 " bytes at stride %" PRId64
                    ", but those of %s are contiguous blocks of %" PRId64,
                    name, rows->shape[3], rows->strides[3], format->name, format->block_length);
}

/* As [pages, P, Hkv, d]. */
static moe_tensor in_pages(const moe_attention_args *args, const moe_tensor *cache) {
    if (is_paged(args) || cache->ndim == 3)
        return moe_expand_dims(cache, 4);
    const int64_t *shape = cache->shape, *strides = cache->strides;
    return moe_tensor_view(cache->data, cache->dtype, 4,
                           (const int64_t[]){shape[0], shape[2], shape[1], shape[3]},
                           (const int64_t[]){strides[0], strides[2], strides[1], strides[3]});
}

/* k, which is checked first, sets all but the last axis. */
static bool check_side(moe_call *call, const moe_attention_plan *plan, moe_cache_fields fields,
                       moe_format format, moe_cache_side *side) {
    const moe_attention_args *args = plan->args;
    const moe_tensor *cache = fields.cache;
    const char *name = fields.cache_name;
    if (!moe_check_input(call, name, cache, MOE_CACHE_DTYPES | MOE_ONLY(MOE_U8)) ||
        !moe_check_ndim(call, name, cache, is_paged(args) ? 4 : 3, 4,
                        is_paged(args) ? "[pages, P, Hkv, d]" : "[L, Hkv, d] or [>= B, Hkv, L, d]"))
        return false;
    moe_tensor wanted = args->k;
    wanted.shape[wanted.ndim - 1] = cache->shape[cache->ndim - 1];
    *side = (moe_cache_side){.rows = in_pages(args, cache), .format = format};
    if (!moe_check_shape(call, name, cache, wanted.ndim, wanted.shape) ||
        !check_blocks(call, plan, name, side))
        return false;
    if (side->length < 1 || side->length > MOE_MAX_HEAD_SIZE)
        return MOE_FAIL(call, MOE_ERR_SHAPE,
                        "%s has heads of %" PRId64 ", but they are from 1 to %d", name,
                        side->length, MOE_MAX_HEAD_SIZE);
    return (!plan->tiled || moe_check_cache_tiles(call, name, cache)) &&
           moe_check_cache_factors(call, &fields, side->rows.shape[2], side->length, &side->scale,
                                   &side->offset);
}

static bool check_heads(moe_call *call, moe_attention_plan *plan) {
    const moe_attention_args *args = plan->args;
    const int64_t *q = args->q.shape, size = plan->k.length + (args->latent ? plan->v.length : 0);
    plan->heads = plan->k.rows.shape[2];
    if (plan->heads == 0 || q[1] % plan->heads != 0)
        return MOE_FAIL(call, MOE_ERR_SHAPE,
                        "q has %" PRId64 " heads, but k has %" PRId64 ", which must divide that",
                        q[1], plan->heads);
    if (q[2] != size)
        return MOE_FAIL(call, MOE_ERR_SHAPE, "q has heads of %" PRId64 ", but %s %" PRId64, q[2],
                        args->latent ? "v and k together have" : "k has", size);
    plan->group = q[1] / plan->heads;
    plan->scale = args->scale != 0 ? args->scale : 1 / sqrt((double)size);
    return moe_check_limit(call, "q", size, MOE_MAX_HEAD_SIZE, "elements in a head") &&
           moe_check_output(call, "out", &args->out, MOE_FLOATS) &&
           moe_check_shape(call, "out", &args->out, MOE_SHAPE(q[0], q[1], plan->v.length));
}

static bool count_sequences(moe_call *call, moe_attention_plan *plan) {
    const moe_attention_args *args = plan->args;
    const moe_tensor *table = &args->page_table;
    const int64_t pages = plan->k.rows.shape[0], tokens = args->q.shape[0];
    const int64_t count = moe_present(&args->token_counts) ? args->token_counts.shape[0]
                          : moe_present(&args->key_counts) ? args->key_counts.shape[0]
                          : is_paged(args)                 ? table->shape[0]
                                                           : pages;
    plan->sequence_count = count;
    if (!is_paged(args) && count > pages)
        return MOE_FAIL(call, MOE_ERR_SHAPE, "k has shape %s, but there are %" PRId64 " sequences",
                        moe_shape_text(&args->k).chars, count);
    if (!moe_present(&args->token_counts) && tokens > 0 && (count == 0 || tokens % count != 0))
        return MOE_FAIL(call, MOE_ERR_ARGUMENT,
                        "token_counts is required, since %" PRId64
                        " sequences cannot share %" PRId64 " tokens equally",
                        count, tokens);
    return moe_check_limit(call, "the call", count, MOE_MAX_SLOTS, "sequences") &&
           moe_check_limit(call, "k", pages, MOE_MAX_SLOTS, "pages") &&
           moe_check_shape(call, "key_counts", &args->key_counts, MOE_SHAPE(count)) &&
           moe_check_shape(call, "page_table", table, MOE_SHAPE(count, table->shape[1])) &&
           (!is_paged(args) || moe_check_slots(call, "page_table", table));
}

/* NULL is no failure if the tensor is absent. */
static bool read_if_any(moe_call *call, const char *name, const moe_tensor *t, moe_index_rule rule,
                        const int32_t **values) {
    *values = moe_present(t) ? moe_read_indices32(call, name, t, rule) : NULL;
    return *values || !moe_present(t);
}

static bool read_sequences(moe_call *call, moe_attention_plan *plan) {
    const moe_attention_args *args = plan->args;
    const int64_t tokens = args->q.shape[0], count = plan->sequence_count;
    const int64_t each = is_paged(args) ? args->page_table.shape[1] : 1;
    const int64_t room = moe_saturating_mul(each, plan->k.rows.shape[1]);
    const int32_t *token_counts, *key_counts, *pages;
    moe_sequence *sequences;
    if (!moe_check_limit(call, "a sequence", room, MOE_MAX_SLOTS, "keys") ||
        !read_if_any(call, "token_counts", &args->token_counts,
                     moe_counts_of("q", tokens, "tokens"), &token_counts) ||
        !read_if_any(call, "key_counts", &args->key_counts,
                     moe_counts_of("a sequence", room, "slots"), &key_counts) ||
        !read_if_any(call, "page_table", &args->page_table,
                     moe_ids_into("k", plan->k.rows.shape[0], "pages"), &pages) ||
        !(plan->sequences = sequences = moe_scratch(call, count, sizeof *sequences)))
        return false;
    int64_t first = 0, longest = key_counts ? 0 : room;
    for (int64_t b = 0; b < count; first += sequences[b++].tokens) {
        sequences[b] =
            (moe_sequence){first, token_counts ? token_counts[b] : tokens / count,
                           key_counts ? key_counts[b] : room, pages ? pages + b * each : NULL};
        longest = moe_max(longest, sequences[b].keys);
    }
    if (first != tokens)
        return MOE_FAIL(call, MOE_ERR_INDEX,
                        "token_counts has a sum of %" PRId64 ", but q has %" PRId64 " tokens",
                        first, tokens);
    const int64_t columns = key_counts ? moe_max(args->mask.shape[1], longest) : longest;
    return moe_check_shape(call, "mask", &args->mask, MOE_SHAPE(tokens, columns));
}

static bool make_plan(moe_call *call, const moe_attention_args *args, moe_attention_plan *plan) {
    const moe_cache_fields k = {&args->k, &args->k_scale, &args->k_offset,
                                "k",      "k_scale",      "k_offset"};
    const moe_cache_fields v = {&args->v, &args->v_scale, &args->v_offset,
                                "v",      "v_scale",      "v_offset"};
    plan->args = args;
    plan->tiled = args->cache_mode >= MOE_CACHE_PAGED_NZ;
    return check_side(call, plan, k, args->k_format, &plan->k) &&
           check_side(call, plan, v, args->v_format, &plan->v) && check_heads(call, plan) &&
           count_sequences(call, plan) && moe_check_overlap(call, NULL, NULL) &&
           read_sequences(call, plan);
}

moe_status moe_attention(moe_context *ctx, const moe_attention_args *args) {
    moe_call call;
    moe_attention_plan plan;
    if (moe_call_begin(&call, ctx, __func__, args) && check_settings(&call, args) &&
        check_tensors(&call, args) && make_plan(&call, args, &plan) &&
        moe_element_count(&args->out) > 0)
        (ctx->reference ? moe_reference_attention : moe_run_attention)(&call, &plan);
    return moe_call_end(&call);
}
