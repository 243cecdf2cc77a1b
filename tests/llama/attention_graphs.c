/* The rest of the token, in graphs that the test models do not build. Run it under moeops-llama. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "layers.h"

/* Only newer versions have it. */
// NOLINTNEXTLINE(readability-redundant-declaration)
__attribute__((weak)) tensor *ggml_flash_attn_ext_rows(struct ggml_context *, tensor *, tensor *,
                                                       tensor *, tensor *, tensor *, float, float,
                                                       float);

static struct {
    enum ggml_type cache;
    int64_t tokens, mask_heads, mask_sequences;
    float scale, alibi, softcap;
    bool rows, sinks;
} asked;

static tensor *attention(scene *s) {
    enum {
        KEYS = 300
    };
    const int64_t caches = asked.rows ? 1 : 2;
    tensor *q = random_tensor(s, GGML_TYPE_F32, 64, asked.tokens, 8, 2);
    tensor *k = random_tensor(s, asked.cache, 64, KEYS, 2, caches);
    tensor *v = random_tensor(s, asked.cache, 64, KEYS, 2, caches);
    tensor *mask =
        random_tensor(s, GGML_TYPE_F16, KEYS, asked.tokens, asked.mask_heads, asked.mask_sequences);
    tensor *rows = ggml_new_tensor_2d(s->arena, GGML_TYPE_I32, KEYS, 2);
    for (int i = 0; i < 2 * KEYS; i++)
        ((int32_t *)rows->data)[i] = i % 5 ? i * 7 % 293 : -1;
    for (int64_t i = 0; i < ggml_nelements(mask); i += 5)
        ((ggml_fp16_t *)mask->data)[i] = ggml_fp32_to_fp16(-INFINITY);
    tensor *result = asked.rows ? ggml_flash_attn_ext_rows(s->arena, q, k, v, mask, rows,
                                                           asked.scale, asked.alibi, asked.softcap)
                                : ggml_flash_attn_ext(s->arena, q, k, v, mask, asked.scale,
                                                      asked.alibi, asked.softcap);
    if (asked.sinks)
        ggml_flash_attn_ext_add_sinks(
            result, ggml_scale(s->arena, random_tensor(s, GGML_TYPE_F32, 8, 1, 1, 1), 9));
    return result;
}

static void ask_plainly(int64_t tokens) {
    asked = (__typeof__(asked)){GGML_TYPE_F16, tokens, 1, 2, .scale = 0.5F};
}

/* ggml may round its queries to the type of the cache, and keep its sums in f16. */
static void expect_taken(void) {
    const double error = compare(GGML_TYPE_F32, attention).error;
    if (!(error > 0 && error < (asked.cache == GGML_TYPE_F16 ? 5e-3 : 1e-2)))
        fail_msg("%d tokens, %s: the error is %g", (int)asked.tokens, ggml_type_name(asked.cache),
                 error);
}

static void expect_left(void) {
    assert_true(compare(GGML_TYPE_F32, attention).error == 0);
}

static void attention_is_taken_with_all_its_options(void **state) {
    (void)state;
    for (int64_t tokens = 1; tokens < 10; tokens += 8) {
        ask_plainly(tokens);
        expect_taken();
        asked.softcap = 2;
        asked.sinks = true;
        expect_taken();
        asked.cache = GGML_TYPE_Q4_0;
        asked.mask_sequences = 1;
        expect_taken();
        ask_plainly(tokens);
        asked.rows = ggml_flash_attn_ext_rows != NULL;
        asked.cache = GGML_TYPE_Q8_0;
        expect_taken();
    }
}

static void other_attention_stays_with_ggml(void **state) {
    (void)state;
    ask_plainly(3);
    asked.alibi = 8;
    expect_left();
    ask_plainly(3);
    asked.mask_heads = 8;
    expect_left();
    ask_plainly(3);
    asked.scale = 0;
    expect_left();
    ask_plainly(3);
    asked.cache = GGML_TYPE_Q5_0;
    expect_left();
}

static tensor *matrix_of(scene *s, size_t expert) {
    tensor *gate = s->w->gate;
    return ggml_view_2d(s->arena, gate, HIDDEN, WIDTH, gate->nb[1], expert * gate->nb[2]);
}

/* The second product gets the memory of the first, which is read in between. */
static tensor *products_share_memory(scene *s) {
    tensor *first = ggml_mul_mat(s->arena, matrix_of(s, 0), s->x);
    tensor *kept = ggml_sqr(s->arena, first);
    tensor *second = ggml_mul_mat(s->arena, matrix_of(s, 1), s->x);
    second->data = first->data;
    return ggml_add(s->arena, kept, second);
}

static tensor *the_input_changes_between_products(scene *s) {
    tensor *first = ggml_mul_mat(s->arena, matrix_of(s, 0), s->x);
    ggml_build_forward_expand(s->graph, first);
    ggml_build_forward_expand(s->graph, ggml_scale_inplace(s->arena, s->x, -2));
    return ggml_add(s->arena, first, ggml_mul_mat(s->arena, matrix_of(s, 1), s->x));
}

static tensor *a_matrix_for_each_head(scene *s) {
    tensor *x = random_tensor(s, GGML_TYPE_F32, HIDDEN, EXPERTS, TOKENS, 1);
    return ggml_mul_mat(s->arena, s->w->gate, ggml_permute(s->arena, x, 0, 2, 1, 3));
}

static tensor *heads_share_matrices(scene *s) {
    return ggml_mul_mat(s->arena, s->w->gate,
                        random_tensor(s, GGML_TYPE_F32, HIDDEN, TOKENS, 2 * (int64_t)EXPERTS, 1));
}

static void products_are_joined_safely(void **state) {
    (void)state;
    scene_fn *scenes[] = {products_share_memory, the_input_changes_between_products,
                          a_matrix_for_each_head, heads_share_matrices};
    for (int i = 0; i < 4; i++)
        assert_true(compare(GGML_TYPE_F32, scenes[i]).error < 1e-5 &&
                    compare(GGML_TYPE_Q4_0, scenes[i]).error < 2e-2);
}

static tensor *pick(scene *s, tensor *scores, tensor *ids) {
    return ggml_get_rows(s->arena, ggml_reshape_3d(s->arena, scores, 1, HIDDEN, TOKENS), ids);
}

static tensor *the_top_few(scene *s) {
    tensor *scores = random_tensor(s, GGML_TYPE_F32, HIDDEN, TOKENS, 1, 1);
    return pick(s, scores, ggml_argsort_top_k(s->arena, scores, TOP_K));
}

static tensor *the_top_few_and_the_rest(scene *s) {
    tensor *top = the_top_few(s), *scores = top->src[0]->src[0];
    return ggml_concat(s->arena, top, pick(s, scores, top->src[1]->src[0]), 1);
}

static void a_sort_is_cut_short_only_if_the_rest_is_unread(void **state) {
    (void)state;
    assert_true(compare(GGML_TYPE_F32, the_top_few).error == 0);
    assert_true(compare(GGML_TYPE_F32, the_top_few_and_the_rest).error == 0);
}

/* Where the convolution's result lies in its input, in floats; -1: apart. */
static int64_t result_offset;
static bool window_is_read, cache_is_read;

/* Returns the result, and after it the cache. */
static tensor *convolution(scene *s) {
    const int64_t past = 3;
    tensor *memory = random_tensor(s, GGML_TYPE_F32, HIDDEN, 2 * TOKENS + 1, 1, 1);
    tensor *x =
        ggml_view_3d(s->arena, memory, HIDDEN, TOKENS, 2, memory->nb[1], TOKENS * memory->nb[1], 0);
    tensor *state = random_tensor(s, GGML_TYPE_F32, past, HIDDEN, 2, 1);
    tensor *cache = random_tensor(s, GGML_TYPE_F32, past * HIDDEN, 2, 1, 1);
    tensor *window = s->inner = ggml_concat(s->arena, state, ggml_transpose(s->arena, x), 0);
    tensor *last = ggml_view_3d(s->arena, window, past, HIDDEN, 2, window->nb[1], window->nb[2],
                                TOKENS * sizeof(float));
    tensor *old = ggml_sum(s->arena, cache);
    ggml_build_forward_expand(s->graph, window);
    if (cache_is_read)
        ggml_build_forward_expand(s->graph, old);
    ggml_build_forward_expand(s->graph, ggml_cpy(s->arena, last, cache));
    tensor *weight = ggml_view_2d(s->arena, s->w->dense, past + 1, HIDDEN, 4 * sizeof(float), 0);
    tensor *result = ggml_silu(s->arena, ggml_ssm_conv(s->arena, window, weight));
    if (result_offset >= 0)
        result->data = (float *)memory->data + result_offset;
    if (window_is_read || cache_is_read)
        result = ggml_add(s->arena, result, cache_is_read ? old : ggml_sum(s->arena, window));
    return ggml_concat(s->arena, result, ggml_reshape_3d(s->arena, cache, HIDDEN, past, 2), 1);
}

static void a_convolution_may_overwrite_its_input(void **state) {
    (void)state;
    static const int64_t offsets[] = {-1, 0, 40};
    for (int i = 0; i < 5; i++) {
        result_offset = offsets[i % 3];
        window_is_read = i == 3;
        cache_is_read = i == 4;
        const outcome o = compare(GGML_TYPE_F32, convolution);
        assert_true(o.error < 1e-5);
        assert_int_equal(o.fused, i < 3);
    }
}

/* What else a graph does with the states. */
static enum twist {
    NO_TWIST,
    GATE_PER_COLUMN,
    CACHE_READ_BEFORE_SAVING,
    CACHE_CHANGED_AFTER_FETCHING,
    NEW_STATE_READ,
    OLD_STATE_READ,
    ROWS_SWAPPED,
    SNAPSHOTS,
    TWISTS
} twist;

/* Older versions take the snapshots from the state's shape, and newer ones as a last argument. */
static tensor *delta_net(scene *s, tensor *const *in, tensor *rows, int64_t size) {
    typedef tensor *newer(struct ggml_context *, tensor *, tensor *, tensor *, tensor *, tensor *,
                          tensor *, int64_t);
    const int64_t snapshots = twist == SNAPSHOTS ? 2 : 1;
    const bool is_newer = _Generic(&ggml_gated_delta_net, newer * : true, default : false);
    tensor *state = is_newer ? ggml_reshape_4d(s->arena, rows, size, size, 2, 2)
                    : snapshots == 1
                        ? ggml_reshape_3d(s->arena, rows, rows->ne[0], 1, 2)
                        : random_tensor(s, GGML_TYPE_F32, rows->ne[0], snapshots, 2, 1);
    void (*volatile function)(void) = (void (*)(void))ggml_gated_delta_net;
    return ((newer *)function)(s->arena, in[0], in[1], in[2], in[3], in[4], state, snapshots);
}

/* Two sequences of two heads. Returns the results, and after them the cache. */
static tensor *delta_rule(scene *s) {
    const int64_t size = 8, length = 2 * size * size, results = 4 * size * TOKENS;
    tensor *in[5], *cache = random_tensor(s, GGML_TYPE_F32, length, 2, 1, 1), *extra = NULL;
    for (int i = 0; i < 5; i++)
        in[i] = random_tensor(s, GGML_TYPE_F32, i < 3 + (twist == GATE_PER_COLUMN) ? size : 1, 2,
                              TOKENS, 2);
    tensor *ids = ggml_new_tensor_1d(s->arena, GGML_TYPE_I32, 2);
    ggml_set_input(ids);
    for (int i = 0; i < 2; i++)
        ((int32_t *)ids->data)[i] = i ^ (twist == ROWS_SWAPPED);
    tensor *rows = s->inner = ggml_get_rows(s->arena, cache, ids);
    ggml_build_forward_expand(s->graph, rows);
    if (twist == CACHE_CHANGED_AFTER_FETCHING)
        ggml_build_forward_expand(s->graph, ggml_scale_inplace(s->arena, cache, 3));
    tensor *both = delta_net(s, in, rows, size);
    tensor *tail = ggml_view_2d(s->arena, both, length, 2, (size_t)length * sizeof(float),
                                (size_t)results * sizeof(float));
    ggml_build_forward_expand(s->graph, both);
    if (twist == CACHE_READ_BEFORE_SAVING)
        ggml_build_forward_expand(s->graph, extra = ggml_sum(s->arena, cache));
    ggml_build_forward_expand(s->graph, ggml_cpy(s->arena, tail, cache));
    if (twist == NEW_STATE_READ || twist == OLD_STATE_READ)
        extra = ggml_sum(s->arena, twist == NEW_STATE_READ ? tail : rows);
    tensor *all = ggml_concat(s->arena, ggml_view_1d(s->arena, both, results, 0),
                              ggml_view_1d(s->arena, cache, 2 * length, 0), 0);
    return extra ? ggml_add(s->arena, all, extra) : all;
}

static void a_state_stays_in_its_cache_only_if_nothing_can_tell(void **state) {
    (void)state;
    for (twist = NO_TWIST; twist < TWISTS; twist++) {
        const outcome o = compare(GGML_TYPE_F32, delta_rule);
        if (!(o.error < 1e-5) || o.fused != (twist <= GATE_PER_COLUMN))
            fail_msg("twist %d: the error is %g, and fused is %d", twist, o.error, o.fused);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(attention_is_taken_with_all_its_options),
        cmocka_unit_test(other_attention_stays_with_ggml),
        cmocka_unit_test(products_are_joined_safely),
        cmocka_unit_test(a_sort_is_cut_short_only_if_the_rest_is_unread),
        cmocka_unit_test(a_convolution_may_overwrite_its_input),
        cmocka_unit_test(a_state_stays_in_its_cache_only_if_nothing_can_tell),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
