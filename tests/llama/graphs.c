/* Graphs that llama.cpp seldom or never builds. Run it under moeops-llama. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "../../src/llama/host/abi.h"
#include "layers.h"

#define SAME_PLACE(ours, theirs) (offsetof(gg_tensor, ours) == offsetof(tensor, theirs))
_Static_assert(sizeof(gg_tensor) == sizeof(tensor) && SAME_PLACE(buffer, buffer) &&
                   SAME_PLACE(params, op_params) && SAME_PLACE(extra, extra),
               "ggml's tensor has changed");
_Static_assert(GG_DEVICE_ACCELERATOR == (int)GGML_BACKEND_DEVICE_TYPE_ACCEL &&
                   GG_USAGE_ANY == (int)GGML_BACKEND_BUFFER_USAGE_ANY &&
                   GG_DEVICE_CPU == (int)GGML_BACKEND_DEVICE_TYPE_CPU &&
                   GG_USAGE_WEIGHTS == (int)GGML_BACKEND_BUFFER_USAGE_WEIGHTS &&
                   GG_FLAG_INPUT == (int)GGML_TENSOR_FLAG_INPUT &&
                   GG_FAILED == (int)GGML_STATUS_FAILED &&
                   GG_ALLOC_FAILED == (int)GGML_STATUS_ALLOC_FAILED &&
                   GG_ALL_THREADS == GGML_N_TASKS_MAX,
               "ggml's constants have changed");

/* Only newer versions have it. */
// NOLINTNEXTLINE(readability-redundant-declaration)
__attribute__((weak)) tensor *ggml_swiglu_clamp(struct ggml_context *, tensor *, tensor *, float);

/* ggml's GELU goes through f16, and both sides round activations for quantized weights. */
static void expect(scene_fn *build, bool fused) {
    outcome exact = compare(GGML_TYPE_F32, build), rounded = compare(GGML_TYPE_Q4_0, build);
    assert_true(exact.error < 1e-3 && rounded.error < 3e-2);
    assert_int_equal(exact.fused, fused);
    assert_int_equal(rounded.fused, fused);
}

static activation_fn *chosen;

static tensor *with_chosen(scene *s) {
    return add_layer(s, chosen);
}

static tensor *oai(struct ggml_context *arena, tensor *gate, tensor *up) {
    return ggml_swiglu_oai(arena, gate, up, 1.5F, 0.5F);
}

static tensor *clamped(struct ggml_context *arena, tensor *gate, tensor *up) {
    return ggml_swiglu_clamp(arena, gate, up, 0.5F);
}

static tensor *relu2(struct ggml_context *arena, tensor *gate, tensor *up) {
    (void)gate;
    return ggml_sqr(arena, ggml_relu(arena, up));
}

static tensor *unequal_limits(struct ggml_context *arena, tensor *gate, tensor *up) {
    return ggml_mul(arena, ggml_clamp(arena, ggml_silu(arena, gate), -__builtin_inff(), 1),
                    ggml_clamp(arena, up, -2, 2));
}

static void only_known_activations_fuse(void **state) {
    (void)state;
    activation_fn *known[] = {
        ggml_swiglu_split, ggml_geglu_split, ggml_reglu_split, oai, relu2, clamped};
    activation_fn *unknown[] = {ggml_geglu_quick_split, ggml_mul, unequal_limits};
    for (int i = 0; i < (ggml_swiglu_clamp ? 6 : 5); i++) {
        chosen = known[i];
        expect(with_chosen, true);
    }
    for (int i = 0; i < 3; i++) {
        chosen = unknown[i];
        expect(with_chosen, false);
    }
}

static tensor *plain(scene *s) {
    return add_layer(s, ggml_swiglu_split);
}

static void every_type_fuses(void **state) {
    (void)state;
    const enum ggml_type types[] = {
        GGML_TYPE_F16,   GGML_TYPE_BF16,   GGML_TYPE_Q4_1,   GGML_TYPE_Q8_0,
        GGML_TYPE_Q2_K,  GGML_TYPE_Q3_K,   GGML_TYPE_Q4_K,   GGML_TYPE_Q5_K,
        GGML_TYPE_Q6_K,  GGML_TYPE_IQ4_NL, GGML_TYPE_IQ4_XS, GGML_TYPE_IQ3_XXS,
        GGML_TYPE_TQ1_0, GGML_TYPE_TQ2_0,  GGML_TYPE_NVFP4,  GGML_TYPE_Q1_0};
    for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
        outcome o = compare(types[i], plain);
        if (!o.fused || !(o.error < 4e-2))
            fail_msg("%s: fused %d, error %g", ggml_type_name(types[i]), o.fused, o.error);
    }
}

static tensor *fewer_slots(scene *s) {
    return add_sum(s, add_experts(s, ggml_swiglu_split), TOP_K - 1);
}

static tensor *on_its_inputs(scene *s) {
    tensor *result = plain(s);
    float *memory = ggml_new_tensor_2d(s->arena, GGML_TYPE_F32, HIDDEN, TOKENS + 1)->data;
    result->data = s->ids->data = memory;
    s->shares->data = memory + HIDDEN / 2;
    s->x->data = memory + HIDDEN;
    return result;
}

static void a_layer_may_sum_fewer_slots_and_overwrite_its_inputs(void **state) {
    (void)state;
    expect(fewer_slots, true);
    expect(on_its_inputs, true);
}

/* As in Ollama, where the weights' own nodes may get the memory of x. */
static tensor *shares_come_late(scene *s) {
    tensor *shares = s->shares;
    s->shares = ggml_scale(s->arena, shares, 2);
    s->shares->data = s->x->data;
    tensor *result = plain(s);
    s->shares = shares;
    return result;
}

static void inputs_are_saved_from_work_after_the_last_product(void **state) {
    (void)state;
    expect(shares_come_late, true);
}

static tensor *inner_is_read(scene *s) {
    tensor *result = plain(s);
    return ggml_add(s->arena, result, ggml_mean(s->arena, ggml_view_1d(s->arena, s->inner, 4, 0)));
}

static tensor *inner_is_an_output(scene *s) {
    tensor *result = plain(s);
    ggml_set_output(s->inner);
    return result;
}

/* An allocator may give x away once gate and up have read it. */
static tensor *x_is_overwritten_midway(scene *s) {
    tensor *slots = add_experts(s, ggml_swiglu_split);
    ggml_build_forward_expand(s->graph, slots);
    ggml_build_forward_expand(s->graph, ggml_scale_inplace(s->arena, s->x, 0));
    return add_sum(s, slots, TOP_K);
}

static tensor *a_slot_is_repeated(scene *s) {
    tensor *first_two = add_sum(s, add_experts(s, ggml_swiglu_split), 2);
    return ggml_add(s->arena, first_two, first_two->src[1]);
}

static tensor *layers_cross(scene *s) {
    tensor *first = add_experts(s, ggml_swiglu_split), *inner = s->inner;
    tensor *second = add_experts(s, ggml_reglu_split);
    s->inner = inner;
    ggml_build_forward_expand(s->graph, first->src[0]);
    ggml_build_forward_expand(s->graph, second->src[0]);
    return ggml_sub(s->arena, add_sum(s, first, TOP_K), add_sum(s, second, TOP_K));
}

/* As on an RPC server, where the scheduler's copy of a bias passes for a weight. */
static tensor *the_result_lies_on_a_bias(scene *s) {
    static _Alignas(64) float memory[TOKENS * HIDDEN];
    static ggml_backend_buffer_t buffer;
    tensor *bias = random_tensor(s, GGML_TYPE_F32, HIDDEN, EXPERTS, 1, 1);
    bias->data = memcpy(memory, bias->data, ggml_nbytes(bias));
    bias->buffer = buffer =
        buffer ? buffer : ggml_backend_cpu_buffer_from_ptr(memory, sizeof memory);
    tensor *slots = add_experts(s, ggml_swiglu_split);
    slots->src[0] = ggml_add_id(s->arena, slots->src[0], bias, s->ids);
    tensor *result = add_sum(s, slots, TOP_K);
    result->data = memory;
    return ggml_dup(s->arena, result);
}

static void what_fusing_would_change_is_not_fused(void **state) {
    (void)state;
    expect(inner_is_read, false);
    expect(inner_is_an_output, false);
    expect(x_is_overwritten_midway, false);
    expect(a_slot_is_repeated, false);
    expect(layers_cross, false);
    expect(the_result_lies_on_a_bias, false);
}

static tensor *uneven_rows(scene *s) {
    tensor *x = ggml_view_3d(s->arena, s->x, HIDDEN, 2, 2, s->x->nb[2], 3 * s->x->nb[2], 0);
    return ggml_mul_mat(s->arena, s->w->dense, x);
}

static tensor *rows_of_a_weight(scene *s) {
    tensor *rows = ggml_get_rows(s->arena, s->w->dense, ggml_view_1d(s->arena, s->ids, TOKENS, 0));
    return ggml_mul_mat(s->arena, s->w->dense, rows);
}

static tensor *view_of_a_weight(scene *s) {
    tensor *gate = s->w->gate;
    tensor *one = ggml_view_2d(s->arena, gate, HIDDEN, WIDTH, gate->nb[1], gate->nb[2]);
    return ggml_mul_mat(s->arena, one, plain(s));
}

/* ggml plans less memory for its repacked kernel than its plain one needs. */
static tensor *view_with_gaps(scene *s) {
    tensor *gate = s->w->gate;
    tensor *half =
        ggml_view_3d(s->arena, gate, HIDDEN, WIDTH / 2, EXPERTS, gate->nb[1], gate->nb[2], 0);
    ggml_backend_view_init(half);
    return ggml_mul_mat_id(s->arena, half, s->x, s->ids);
}

static void weights_serve_any_op(void **state) {
    (void)state;
    expect(uneven_rows, false);
    expect(rows_of_a_weight, false);
    expect(view_of_a_weight, true);
    expect(view_with_gaps, false);
}

static void packed_weights_can_be_read_and_written(void **state) {
    (void)state;
    weights ours = load_weights(GGML_TYPE_Q4_K, true), stock = load_weights(GGML_TYPE_Q4_K, false);
    size_t size = ggml_nbytes(ours.gate);
    char *bytes = malloc(size);
    ggml_backend_tensor_get(ours.gate, bytes, 0, size);
    assert_memory_equal(bytes, stock.gate->data, size);
    ggml_backend_tensor_get(ours.up, bytes, 7, 300);
    assert_memory_equal(bytes, (char *)stock.up->data + 7, 300);

    ggml_backend_tensor_set(ours.down, stock.up->data, 0, size);
    ggml_backend_tensor_set(ours.down, "abc", 9, 3);
    ggml_backend_tensor_set(stock.up, "abc", 9, 3);
    ggml_backend_tensor_get(ours.down, bytes, 0, size);
    assert_memory_equal(bytes, stock.up->data, size);
    free(bytes);
    free_weights(&ours);
    free_weights(&stock);
}

static const char *amx_name(ggml_backend_buffer_type_t type) {
    (void)type;
    return "AMX";
}

/* To need no AMX, this renames the CPU's buffers. Their type begins with that function. */
static void matrices_for_amx_are_left_to_ggml(void **state) {
    (void)state;
    void **name = (void **)ggml_backend_cpu_buffer_type(), *usual = *name;
    *name = (void *)amx_name;
    const outcome left = compare(GGML_TYPE_F16, uneven_rows);
    *name = usual;
    assert_true(left.error == 0 && compare(GGML_TYPE_F16, uneven_rows).error > 0);
}

static tensor *with_a_bad_id(scene *s) {
    s->bad_id = EXPERTS;
    return plain(s);
}

static void a_bad_id_fails_the_graph(void **state) {
    (void)state;
    assert_int_equal(compare(GGML_TYPE_Q4_0, with_a_bad_id).status, GGML_STATUS_FAILED);
    expect(plain, true);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_known_activations_fuse),
        cmocka_unit_test(every_type_fuses),
        cmocka_unit_test(a_layer_may_sum_fewer_slots_and_overwrite_its_inputs),
        cmocka_unit_test(inputs_are_saved_from_work_after_the_last_product),
        cmocka_unit_test(what_fusing_would_change_is_not_fused),
        cmocka_unit_test(weights_serve_any_op),
        cmocka_unit_test(packed_weights_can_be_read_and_written),
        cmocka_unit_test(matrices_for_amx_are_left_to_ggml),
        cmocka_unit_test(a_bad_id_fails_the_graph),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
