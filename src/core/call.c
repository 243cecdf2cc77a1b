#include "core/call.h"

#include <stdarg.h>
#include <stdio.h>

static _Thread_local char message_without_context[MOE_MESSAGE_SIZE];

static char *message_of(moe_context *ctx) {
    return ctx ? ctx->message : message_without_context;
}

const char *moe_last_error(const moe_context *ctx) {
    return ctx ? ctx->message : message_without_context;
}

const char *moe_status_name(moe_status status) {
    static const char *const names[] = {
        "MOE_OK",
        "MOE_ERR_ARGUMENT",
        "MOE_ERR_DTYPE",
        "MOE_ERR_SHAPE",
        "MOE_ERR_INDEX",
        "MOE_ERR_ALIAS",
        "MOE_ERR_UNSUPPORTED",
        "MOE_ERR_MEMORY",
        "MOE_ERR_INTERRUPTED",
    };
    return (unsigned)status < MOE_COUNT_OF(names) ? names[status] : "unknown status";
}

void moe_call_open(moe_call *call, moe_context *ctx, const char *op) {
    call->ctx = ctx;
    call->op = op;
    call->scope = "";
    call->status = MOE_OK;
    call->host_mode = moe_fp_enter();
    call->interrupt = NULL;
    call->operand_count = 0;
    message_of(ctx)[0] = '\0';
}

bool moe_call_begin(moe_call *call, moe_context *ctx, const char *op, const void *args) {
    moe_call_open(call, ctx, op);
    if (!ctx)
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "ctx is NULL");
    moe_scratch_reset(&ctx->scratch);
    return args || MOE_FAIL(call, MOE_ERR_ARGUMENT, "args is NULL");
}

moe_status moe_call_end(moe_call *call) {
    moe_fp_leave(call->host_mode);
    return call->status;
}

void moe_record(moe_call *call, moe_status status, const char *format, ...) {
    char *message = message_of(call->ctx);
    size_t used = (size_t)snprintf(message, MOE_MESSAGE_SIZE, "%s: ", call->op);
    va_list values;
    va_start(values, format);
    vsnprintf(message + used, MOE_MESSAGE_SIZE - used, format, values);
    va_end(values);
    call->status = status;
}

bool moe_goes_on(moe_call *call) {
    if (call->status == MOE_OK && call->interrupt && call->interrupt(call->user))
        moe_record(call, MOE_ERR_INTERRUPTED, "interrupted");
    return call->status == MOE_OK;
}

static void *take(moe_call *call, int64_t count, int64_t size, bool workspace) {
    int64_t bytes = moe_saturating_mul(count, size);
    void *memory = moe_scratch_take(&call->ctx->scratch, &call->ctx->allocator, bytes, workspace);
    if (!memory)
        moe_record(call, MOE_ERR_MEMORY, "cannot allocate %" PRId64 " bytes of scratch", bytes);
    return memory;
}

void *moe_scratch(moe_call *call, int64_t count, int64_t size) {
    return take(call, count, size, false);
}

void *moe_workspace(moe_call *call, int64_t count, int64_t size) {
    return take(call, count, size, true);
}
