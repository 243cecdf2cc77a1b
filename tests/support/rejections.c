#include <stdio.h>

#include "support/support.h"

/* A star stands for any text. */
static bool matches(const char *pattern, const char *text) {
    const char *after_star = NULL, *star_end = NULL;
    while (*text) {
        if (*pattern == '*')
            after_star = ++pattern, star_end = text;
        else if (*pattern == *text)
            pattern++, text++;
        else if (after_star)
            pattern = after_star, text = ++star_end;
        else
            return false;
    }
    return pattern[strspn(pattern, "*")] == '\0';
}

bool says(const moe_context *ctx, const char *op, const char *message) {
    char pattern[2 * MOE_MESSAGE_SIZE];
    snprintf(pattern, sizeof pattern, "%s: %s", op, message);
    bool matched = matches(pattern, moe_last_error(ctx));
    if (!matched)
        print_error("The message is \"%s\", not \"%s\"\n", moe_last_error(ctx), message);
    return matched;
}

static void check_row(const test_op *op, const void *args, const rejection *row) {
    char saved[MOST_EDITS][sizeof(moe_weight)];
    int count = 0;
    for (; count < MOST_EDITS && row->edits[count].place; count++) {
        const edit *change = &row->edits[count];
        assert_true(change->size <= sizeof saved[count]);
        memcpy(saved[count], change->place, change->size);
        memcpy(change->place, change->value, change->size);
    }
    describe_case("%s", row->message);
    uint64_t digest = memory_digest();
    FOR_EACH_BACKEND(ctx) {
        moe_status status = op->call(ctx, args);
        assert_true(says(ctx, op->name, row->message));
        assert_string_equal(moe_status_name(status), moe_status_name(row->status));
    }
    assert_true(memory_digest() == digest);
    while (count-- > 0)
        memcpy(row->edits[count].place, saved[count], row->edits[count].size);
}

void check_rejections(const test_op *op, const void *args, const rejection *rows, int count) {
    for (int i = 0; i < count; i++)
        check_row(op, args, &rows[i]);
    describe_case("the unspoilt arguments");
    FOR_EACH_BACKEND(ctx) {
        assert_ok(ctx, op->call(ctx, args));
        assert_string_equal(moe_last_error(ctx), "");
    }
}

/* A view of the tensor's first element as [2, 2]. */
static moe_tensor square(const moe_tensor *t, int64_t row_stride, int64_t stride) {
    return (moe_tensor){t->data, t->dtype, 2, {2, 2}, {row_stride, stride}};
}

static void check_field(const test_op *op, const void *args, const field *f) {
    moe_tensor *t = f->tensor;
    bool output = f->use & OUTPUT;
    /* Each message follows the name of the field. One about dtypes goes on to list them. */
    const struct {
        bool applies;
        rejection row;
    } faults[] = {
        {!(f->use & OPTIONAL), {{SET(*t, ABSENT)}, MOE_ERR_ARGUMENT, " is required"}},
        {true,
         {{SET(t->dtype, (moe_dtype)99)},
          MOE_ERR_DTYPE,
          " has the unknown dtype 99, but must be "}},
        {!strstr(f->dtypes, "I16"),
         {{SET(t->dtype, MOE_I16)}, MOE_ERR_DTYPE, " is I16, but must be "}},
        {true, {{SET(t->ndim, 9)}, MOE_ERR_SHAPE, ".ndim is 9, but must be from 0 to 8"}},
        {true, {{SET(t->ndim, -1)}, MOE_ERR_SHAPE, ".ndim is -1, but must be from 0 to 8"}},
        {true,
         {{SET(t->shape[0], -2)}, MOE_ERR_SHAPE, ".shape[0] is -2, but must not be negative"}},
        {true,
         {{SET(t->strides[0], -1)}, MOE_ERR_SHAPE, ".strides[0] is -1, but must not be negative"}},
        {true,
         {{SET(t->shape[0], INT64_MAX)},
          MOE_ERR_SHAPE,
          " has shape [9223372036854775807*, whose size in bytes overflows"}},
        {true,
         {{SET(*t, square(t, INT64_MAX, 1))},
          MOE_ERR_SHAPE,
          " has shape [2, 2] and strides [9223372036854775807, 1], whose size in bytes overflows"}},
        {true, {{SET(t->data, NULL)}, MOE_ERR_ARGUMENT, ".data is NULL, but its shape is [*]"}},
        {moe_dtype_size(t->dtype) > 1,
         {{SET(t->data, (char *)t->data + 1)},
          MOE_ERR_ARGUMENT,
          ".data is 0x*, but * must be aligned to * bytes"}},
        {true,
         {{SET(*t, square(t, 0, 0))},
          MOE_ERR_SHAPE,
          " has shape [2, 2], but all its strides are zero; moe_tensor_view fills them in"}},
        {output,
         {{SET(*t, square(t, 0, 4))},
          MOE_ERR_ALIAS,
          " overlaps itself: shape [2, 2] with strides [0, 4]"}},
        {output,
         {{SET(*t, square(t, 1, 1))},
          MOE_ERR_ALIAS,
          " overlaps itself: shape [2, 2] with strides [1, 1]"}},
    };
    for (int i = 0; i < MOE_COUNT_OF(faults); i++) {
        char message[MOE_MESSAGE_SIZE];
        rejection row = faults[i].row;
        snprintf(message, sizeof message, "%s%s%s", f->name, row.message,
                 row.status == MOE_ERR_DTYPE ? f->dtypes : "");
        row.message = message;
        if (faults[i].applies)
            check_row(op, args, &row);
    }
}

void check_fields(const test_op *op, const void *args, const field *fields, int count) {
    for (int i = 0; i < count; i++)
        check_field(op, args, &fields[i]);
    check_row(op, NULL, &(rejection){.status = MOE_ERR_ARGUMENT, .message = "* is NULL"});
    assert_int_equal(op->call(NULL, args), MOE_ERR_ARGUMENT);
    assert_true(says(NULL, op->name, "ctx is NULL"));
}
