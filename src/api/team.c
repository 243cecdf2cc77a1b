#include "core/check.h"

/* All the threads may be refused at once, so only one at a time writes the context's message. */
static moe_status refuse(moe_context *ctx, int32_t ith, int32_t nth, bool has_body) {
    if (ctx && atomic_exchange(&ctx->team->reporting, true))
        return MOE_ERR_ARGUMENT;
    moe_call call;
    moe_call_open(&call, ctx, "moe_team_run");
    if (!ctx || !has_body)
        moe_record(&call, MOE_ERR_ARGUMENT, "%s is NULL", ctx ? "body" : "ctx");
    else if (moe_check_range(&call, "nth", nth, 1, MOE_MAX_THREADS) &&
             moe_check_range(&call, "ith", ith, 0, nth - 1))
        moe_record(&call, MOE_ERR_ARGUMENT, "ctx is already running a body");
    if (ctx)
        ctx->team->reporting = false;
    return moe_call_end(&call);
}

moe_status moe_team_run(moe_context *ctx, int32_t ith, int32_t nth,
                        moe_status (*body)(moe_context *ctx, void *user), void *user) {
    if (!ctx || !body || ith < 0 || ith >= nth || nth > MOE_MAX_THREADS ||
        (ith == 0 && ctx->team->size != 0))
        return refuse(ctx, ith, nth, body != NULL);
    if (ith > 0)
        return moe_team_serve(ctx->team, ith, nth);

    int32_t own_threads = ctx->threads;
    ctx->threads = nth;
    moe_team_begin(ctx->team, nth);
    ctx->message[0] = '\0';
    moe_status status = body(ctx, user);
    ctx->threads = own_threads;
    moe_team_end(ctx->team, status);
    return status;
}
