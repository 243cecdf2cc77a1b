/* Tables of calls that must fail. Each row spoils arguments that are otherwise valid. On every
 * backend it must give its status and message, and leave all of test_memory as it was. */
#ifndef MOE_TESTS_REJECTIONS_H
#define MOE_TESTS_REJECTIONS_H

#include "runtime/util.h"
#include "support/harness.h"

typedef struct edit {
    void *place;
    const void *value;
    size_t size;
} edit;

/* clang-format off */
#define SET(place, ...) {&(place), (__typeof__(place)[]){__VA_ARGS__}, sizeof(__typeof__(place))}
/* clang-format on */

#define ABSENT ((moe_tensor){0})

/* A row-major view with no memory of its own, for shapes that are refused before any is read. */
#define RESHAPED(t, ...) moe_tensor_view((t).data, (t).dtype, MOE_SHAPE(__VA_ARGS__), NULL)

#define MOST_EDITS 3

typedef struct rejection {
    edit edits[MOST_EDITS];
    moe_status status;
    const char *message; /* all that follows "op: "; a * stands for any text */
} rejection;

/* Whether the latest error is "op: message"; prints it if not. */
bool says(const moe_context *ctx, const char *op, const char *message);

void check_rejections(const test_op *op, const void *args, const rejection *rows, int count);
#define assert_rejections(op, args, rows) check_rejections(&(op), args, rows, MOE_COUNT_OF(rows))

enum {
    INPUT = 0,
    OUTPUT = 1,
    OPTIONAL = 2
};

/* A tensor in the arguments, with several elements. */
typedef struct field {
    moe_tensor *tensor;
    const char *name;
    const char *dtypes; /* as messages list them */
    int use;            /* INPUT or OUTPUT, and perhaps OPTIONAL */
} field;

#define FLOATS "F32, F16 or BF16"
#define INDICES "I32 or I64"
#define IDS "I16, I32 or I64"

/* The rejections that all ops share: each field malformed in every way, and no ctx or args. */
void check_fields(const test_op *op, const void *args, const field *fields, int count);
#define assert_fields_checked(op, args, fields)                                                    \
    check_fields(&(op), args, fields, MOE_COUNT_OF(fields))

#endif
