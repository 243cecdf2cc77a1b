/* One projection between two marks, for count_instructions.py to count what lies between them. */
#include <stdlib.h>
#include <string.h>

#include "common/helpers.h"
#include "layer/weights.h"

enum {
    COLUMNS = 768,
    INPUTS = 2048
};

__attribute__((noinline)) static void count_mark(void) {
    __asm__ volatile("");
}

static moe_weight packed(moe_context *ctx, moe_weight weight) {
    size_t bytes;
    must(ctx, moe_pack_bytes(ctx, &weight, &bytes));
    uint8_t *memory = allocate(1, bytes);
    moe_weight result;
    must(ctx, moe_pack(ctx, &(moe_pack_args){weight, MOE_TENSOR(memory, (int64_t)bytes), &result}));
    return result;
}

int main(int argc, char **argv) {
    const int64_t rows = argc == 4 ? strtoll(argv[2], NULL, 10) : 0;
    if (rows < 1 || rows > 4096 ||
        (strcmp(argv[3], "packed") != 0 && strcmp(argv[3], "in-place") != 0))
        die("usage: moeops-instructions FORMAT ROWS packed|in-place");
    moe_context *ctx;
    must(NULL, moe_context_create(&(moe_context_options){.threads = 1}, &ctx));
    const moe_weight weight = random_weight(ctx, argv[1], 1, COLUMNS, INPUTS);
    float *x = allocate(rows * INPUTS, sizeof *x), *out = allocate(rows * COLUMNS, sizeof *out);
    fill_gaussian(x, rows * INPUTS, 1);
    const moe_project_args args = {.weight =
                                       strcmp(argv[3], "packed") ? weight : packed(ctx, weight),
                                   .x = MOE_TENSOR(x, rows, INPUTS),
                                   .out = MOE_TENSOR(out, rows, COLUMNS)};
    count_mark();
    must(ctx, moe_project(ctx, &args));
    count_mark();
    moe_context_destroy(ctx);
    return 0;
}
