#include <stdio.h>

#include "support/support.h"

static char current_case[256];
static bool completed;

void describe_case(const char *format, ...) {
    va_list values;
    va_start(values, format);
    vsnprintf(current_case, sizeof current_case, format, values);
    va_end(values);
}

bool succeeded(const moe_context *ctx, moe_status status) {
    if (status != MOE_OK)
        print_error("%s, %s\n", moe_status_name(status), moe_last_error(ctx));
    return status == MOE_OK;
}

static void run_on_backends(const test_body *body) {
    FOR_EACH_BACKEND(ctx) {
        size_t mark = memory_mark();
        seed_random(body->name);
        body->on_backend(ctx);
        memory_release(mark);
    }
}

void run_body(void **state) {
    const test_body *body = *state;
    completed = false;
    current_case[0] = '\0';
    seed_random(body->name);
    open_backends();
    if (body->once)
        body->once();
    else if (body->with_data)
        body->with_data(body->data);
    else
        run_on_backends(body);
    completed = true;
}

int clean_up(void **state) {
    (void)state;
    set_unusual_fp_mode(false);
    if (!completed)
        print_error("Stopped at backend \"%s\", case \"%s\"\n", current_backend(), current_case);
    memory_release(0);
    close_backends();
    return 0;
}
