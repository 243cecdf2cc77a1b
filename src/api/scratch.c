#include "api/weight/experts.h"
#include "runtime/parallel.h"

moe_status moe_context_reserve(moe_context *ctx, size_t bytes) {
    moe_call call;
    if (moe_call_begin(&call, ctx, __func__, &bytes) &&
        (bytes > PTRDIFF_MAX ||
         !moe_scratch_reserve(&ctx->scratch, &ctx->allocator, (int64_t)bytes)))
        moe_record(&call, MOE_ERR_MEMORY, "cannot allocate %zu bytes", bytes);
    return moe_call_end(&call);
}

void moe_context_trim(moe_context *ctx) {
    if (!ctx)
        return;
    moe_scratch_free(&ctx->scratch, &ctx->allocator);
    moe_stop_threads(ctx->own);
}

size_t moe_context_scratch_bytes(const moe_context *ctx) {
    return ctx ? (size_t)moe_scratch_held(&ctx->scratch) : 0;
}

static bool check_batch(moe_call *call, const moe_experts *experts, int64_t tokens, int64_t top_k) {
    if (!experts)
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "experts is required");
    if (tokens < 0 || top_k < 0)
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "%s is %" PRId64 ", but must not be negative",
                        tokens < 0 ? "tokens" : "top_k", tokens < 0 ? tokens : top_k);
    return moe_check_limit(call, "the batch", moe_saturating_mul(tokens, top_k), MOE_MAX_SLOTS,
                           "slots");
}

moe_status moe_layer_scratch_bytes(moe_context *ctx, const moe_experts *experts, int64_t tokens,
                                   int64_t top_k, size_t *bytes) {
    moe_call call;
    if (moe_call_begin(&call, ctx, __func__, &tokens) &&
        (bytes || MOE_FAIL(&call, MOE_ERR_ARGUMENT, "bytes is NULL")) &&
        check_batch(&call, experts, tokens, top_k)) {
        int64_t total = moe_layer_bytes(ctx, experts, tokens, top_k);
        moe_reserve(&total, tokens * top_k, sizeof(int32_t)); /* the checked ids */
        *bytes = (size_t)total;
    }
    return moe_call_end(&call);
}
