/* The libFuzzer target for the arguments of every op. */
#include "fuzz/trial.h"

void *begin_trial(trial *t, const test_op *op, size_t bytes) {
    *t = (trial){.op = op, .args = test_memory(bytes)};
    return t->args;
}

void add_operand(trial *t, moe_tensor *tensor, role use) {
    t->operands[t->operand_count++] = (operand){tensor, use, tensor->data, span_bytes(*tensor)};
}

void add_integer(trial *t, void *integer) {
    t->integers[t->integer_count++] = integer;
}

void add_float(trial *t, float *value) {
    t->floats[t->float_count++] = value;
}

void put(trial *t, moe_tensor *field, role use, moe_tensor value) {
    *field = value;
    add_operand(t, field, use);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static void (*const draws[])(trial *) = {
        draw_expert_count, draw_assign_pos, draw_limit_capacity, draw_permute,
        draw_unpermute,    draw_route,      draw_masked_scatter, draw_convert,
        draw_kv,           draw_dequantize, draw_quantize,       draw_wint2_ffn,
        draw_expert_ffn,   draw_layer,      draw_project,        draw_pack,
        draw_unpack,       draw_attention,  draw_causal_conv,    draw_delta_rule,
    };
    if (!reference_backend())
        open_backends();
    open_input(bytes, size);
    schedule plan = {.threads = pick(1, 5), .host_pool = true};
    plan.piece_bytes = pick_flag() ? (int64_t)1 << pick(8, 17) : 0;
    int spoils = pick_flag() ? pick(1, 3) : 0;

    trial t;
    PICK_FROM(draws)(&t);
    while (spoils-- > 0)
        spoil(&t);
    judge(&t, plan);
    memory_release(0);
    return 0;
}
