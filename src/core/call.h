/* One call of the public API: its status, its message and its scratch.
 * A function here that returns false or NULL has recorded the failure, so checks chain with &&. */
#ifndef MOE_CORE_CALL_H
#define MOE_CORE_CALL_H

#include <inttypes.h>

#include "core/span.h"
#include "runtime/context.h"
#include "runtime/fp_mode.h"

#define MOE_MAX_OPERANDS 24

/* A checked tensor, remembered for the overlap check. */
typedef struct moe_operand {
    const char *scope, *name;
    const moe_tensor *tensor;
    moe_span span;
    bool written;
} moe_operand;

typedef struct moe_call {
    moe_context *ctx;
    const char *op;
    const char *scope; /* what a message puts before a field's name, such as "down." */
    moe_status status;
    moe_fp_mode host_mode;
    bool (*interrupt)(void *user); /* optional */
    void *user;
    int operand_count;
    moe_operand operands[MOE_MAX_OPERANDS];
} moe_call;

/* Starts a call that needs no context. Either way of starting is closed by moe_call_end. */
void moe_call_open(moe_call *call, moe_context *ctx, const char *op);

/* Starts a call, and checks that it has a context and arguments. */
bool moe_call_begin(moe_call *call, moe_context *ctx, const char *op, const void *args);

moe_status moe_call_end(moe_call *call);

/* Records the status and "op: message". */
MOE_PRINTF(3, 4)
__attribute__((cold)) void moe_record(moe_call *call, moe_status status, const char *format, ...);

/* moe_record, as an expression that is false. */
#define MOE_FAIL(call, ...) (moe_record(call, __VA_ARGS__), false)

/* False if the call has failed, or its caller wants it stopped. */
bool moe_goes_on(moe_call *call);

/* Memory until the call ends. An op takes all that it needs before its first write. */
void *moe_scratch(moe_call *call, int64_t count, int64_t size);

/* The same for an op's one large buffer; at most once a call. */
void *moe_workspace(moe_call *call, int64_t count, int64_t size);

#endif
