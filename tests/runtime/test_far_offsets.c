/* Elements more than 2^31 past a tensor's first, in memory that is mapped but hardly touched. Each
 * op runs on small tensors, and again with their two halves that far apart. The tests of
 * masked_scatter and of the KV cache have their own cases. */
#include "api/weight/weight.h"
#include "formats/packed_weight.h"
#include "support/support.h"

#define FAR (((int64_t)1 << 31) + 64)
#define ROOM ((int64_t)1 << 24)
#define MAPPED_BYTES ((size_t)(4 * FAR + 2 * ROOM))

static char *mapping;
static int64_t used;

static void unmap(void *memory) {
    unmap_pages(memory, MAPPED_BYTES);
    mapping = NULL;
}

/* A copy of a row-major tensor of at most 32-bit elements whose first axis has length 2. */
static moe_tensor far_apart(moe_tensor t) {
    if (!moe_present(&t))
        return t;
    if (!mapping) {
        mapping = map_pages(MAPPED_BYTES);
        assert_non_null(mapping);
        destroy_later(unmap, mapping);
        used = 0;
    }
    moe_tensor far = t;
    assert_int_equal(t.shape[0], 2);
    far.data = mapping + moe_reserve(&used, (int64_t)span_bytes(t), 1);
    far.strides[0] = FAR;
    moe_copy(&far, 0, &t, 0, moe_element_count(&t));
    return far;
}

/* The same for an output, which starts poisoned. */
static moe_tensor far_output(moe_tensor t) {
    return far_apart(new_tensor(t.dtype, t.ndim, t.shape));
}

static moe_weight far_weight(moe_weight w) {
    for (int part = 0; part < MOE_PART_COUNT; part++)
        *moe_part_of(&w, part) = far_apart(*moe_part_of(&w, part));
    return w;
}

static void dispatches(moe_context *ctx) {
    moe_tensor x = gaussian(TENSOR(MOE_F32, 2, 40), 1), ids = TENSOR(MOE_I32, 2, 1);
    moe_tensor logits = filled(TENSOR(MOE_F32, 2, 2), VALUES(0, 1, 1, 0));
    moe_route_args route = {.logits = far_apart(logits),
                            .normalize = true,
                            .expert_ids = far_output(ids),
                            .weights = far_output(TENSOR(MOE_F32, 2, 1))};
    assert_ok(ctx, moe_route(ctx, &route));
    moe_limit_capacity_args limit = {route.expert_ids,
                                     far_apart(filled(TENSOR(MOE_I32, 2), VALUES(1))),
                                     far_output(ids), route.weights};
    assert_ok(ctx, moe_limit_capacity(ctx, &limit));
    moe_tensor pair = TENSOR(MOE_I32, 2);
    moe_expert_count_args count = {limit.out, far_output(pair), far_output(pair)};
    assert_ok(ctx, moe_expert_count(ctx, &count));
    moe_assign_pos_args assign = {limit.out, count.cum_count, far_output(pair)};
    assert_ok(ctx, moe_assign_pos(ctx, &assign));
    assert_true(holds(assign.pos, VALUES(1, 0)));

    moe_token_permute_args permute = {far_apart(x), limit.out, 0, far_output(x),
                                      .row_map = far_output(pair)};
    assert_ok(ctx, moe_token_permute(ctx, &permute));
    moe_token_unpermute_args unpermute = {permute.permuted, permute.row_map, route.weights,
                                          .out = far_output(x)};
    assert_ok(ctx, moe_token_unpermute(ctx, &unpermute));
    moe_convert_args convert = {unpermute.out, far_output(x)};
    assert_ok(ctx, moe_convert(ctx, &convert));
    assert_true(same_bits(convert.out, x));
}

static void quantizes(moe_context *ctx) {
    moe_quantize_args near = {gaussian(TENSOR(MOE_F32, 2, 2, 64), 1), ABSENT,
                              .weight = blank_weight(kind_of(MOE_FORMAT_WINT2), PLAIN, 2, 2, 64)};
    moe_quantize_args far = {far_apart(near.source), .weight = far_weight(near.weight)};
    moe_dequantize_args back = {far.weight, far_output(near.source)};
    assert_ok(ctx, moe_quantize(ctx, &near));
    assert_ok(ctx, moe_quantize(ctx, &far));
    assert_ok(ctx, moe_dequantize(ctx, &back));
    assert_true(same_bits(back.out, dequantized(near.weight, 2, 2, 64)));
}

static void runs_experts(moe_context *ctx) {
    FOR_EACH_KIND(kind) {
        describe_case("%s", kind->name);
        moe_expert_bank bank = random_bank(kind, 2, 64, 64);
        moe_tensor x = gaussian(TENSOR(MOE_F32, 2, valid_k(kind, 64)), 1);
        moe_layer_args near = {.experts = swiglu_experts(bank),
                               .x = x,
                               .expert_ids = filled(TENSOR(MOE_I32, 2, 1), VALUES(0, 1)),
                               .out = copy_of(x)};
        assert_ok(ctx, moe_layer(ctx, &near));

        const moe_experts *experts = swiglu_experts(
            (moe_expert_bank){.gate_up = far_weight(bank.gate_up), .down = far_weight(bank.down)});
        moe_layer_args layer = {.experts = experts,
                                .x = far_apart(x),
                                .expert_ids = far_apart(near.expert_ids),
                                .out = far_output(x)};
        moe_expert_ffn_args ffn = {.experts = experts,
                                   .x = layer.x,
                                   .cum_count = far_apart(filled(TENSOR(MOE_I32, 2), VALUES(1, 2))),
                                   .out = far_output(x)};
        assert_ok(ctx, moe_layer(ctx, &layer));
        assert_ok(ctx, moe_expert_ffn(ctx, &ffn));
        assert_true(same_bits(layer.out, near.out) && same_bits(ffn.out, near.out));
    }
}

static void packs(moe_context *ctx) {
    FOR_EACH_KIND(kind) {
        describe_case("%s", kind->name);
        int64_t k = valid_k(kind, 64);
        moe_weight plain = random_weight(kind, PLAIN, 2, 8, k), near = packed(plain);
        moe_unpack_args unpack = {near, far_weight(room_to_unpack(near, PLAIN))};
        assert_ok(ctx, moe_unpack(ctx, &unpack));
        assert_true(same_bits(unpack.weight.data, plain.data));
        assert_true(same_bits(packed(unpack.weight).data, near.data));
    }
}

/* A packed weight is contiguous, so its two experts become the first and last of very many. Those
 * between are never touched. */
static moe_weight far_packed(moe_context *ctx, moe_weight weight, int64_t *last) {
    moe_call call;
    moe_projection near, far;
    moe_call_open(&call, ctx, __func__);
    assert_true(moe_check_weight(&call, "", &weight, MOE_WEIGHT_DECODED, &near));
    assert_ok(ctx, moe_call_end(&call));
    *last = moe_ceil_div(FAR * moe_element_size(near.first.parts[MOE_PART_DATA].dtype),
                         near.expert_bytes[MOE_PART_DATA]);
    moe_projection many = near;
    many.experts = *last + 1;
    int64_t bytes = moe_round_up(moe_place_packed(&many, NULL, NULL), MOE_PACKED_ALIGNMENT);
    uint8_t *memory = test_memory((size_t)bytes);
    *(moe_packed_header *)memory = moe_packed_header_of(&many);
    moe_place_packed(&many, memory, &far);
    for (int part = 0; part < MOE_PART_BIAS; part++) {
        int64_t size = near.expert_bytes[part];
        for (int64_t e = 0; size > 0 && e < 2; e++)
            memcpy((char *)far.first.parts[part].data + e * *last * size,
                   (char *)near.first.parts[part].data + e * size, (size_t)size);
    }
    return (moe_weight){MOE_FORMAT_PACKED, .data = MOE_TENSOR(memory, bytes)};
}

static void projects(moe_context *ctx) {
    FOR_EACH_KIND(kind) {
        describe_case("%s", kind->name);
        size_t mark = memory_mark();
        moe_weight plain = random_weight(kind, PLAIN, 2, 128, 256);
        moe_project_args near = {.weight = plain,
                                 .x = gaussian(TENSOR(MOE_F32, 2, 256), 1),
                                 .expert_ids = filled(TENSOR(MOE_I32, 2, 1), VALUES(0, 1)),
                                 .out = TENSOR(MOE_F32, 2, 1, 128)};
        moe_project_args far = {.weight = far_weight(plain),
                                .x = far_apart(near.x),
                                .expert_ids = far_apart(near.expert_ids),
                                .out = far_output(near.out)};
        assert_ok(ctx, moe_project(ctx, &near));
        assert_ok(ctx, moe_project(ctx, &far));
        assert_true(same_bits(far.out, near.out));

        int64_t last;
        near.weight = packed(plain);
        far.weight = far_packed(ctx, near.weight, &last);
        far.out = far_output(near.out);
        set(&far.expert_ids, 1, (double)last);
        assert_ok(ctx, moe_project(ctx, &near));
        assert_ok(ctx, moe_project(ctx, &far));
        assert_true(same_bits(far.out, near.out));
        memory_release(mark);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {TEST_BACKENDS(dispatches), TEST_BACKENDS(quantizes),
                                       TEST_BACKENDS(runs_experts), TEST_BACKENDS(packs),
                                       TEST_BACKENDS(projects)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
