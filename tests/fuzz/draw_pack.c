/* Valid calls of moe_pack and moe_unpack. The queries that go with them get the same weights, and
 * must agree with any call that succeeds. */
#include "api/weight/parts.h"
#include "fuzz/weights.h"

static moe_status query_and_pack(moe_context *ctx, const void *args) {
    moe_pack_args a = *(const moe_pack_args *)args;
    moe_weight result;
    size_t bytes = SIZE_MAX;
    int64_t before[3] = {-1}, after[3];
    a.packed = &result;
    moe_pack_bytes(ctx, &a.weight, &bytes);
    moe_weight_shape(ctx, &a.weight, before);
    moe_status status = moe_pack(ctx, &a);
    if (status == MOE_OK) {
        assert_true(bytes <= (size_t)a.out.shape[0]);
        assert_ok(ctx, moe_weight_shape(ctx, &result, after));
        assert_memory_equal(before, after, sizeof before);
    }
    return status;
}

static moe_status query_and_unpack(moe_context *ctx, const void *args) {
    const moe_unpack_args *a = args;
    moe_weight described = {0};
    moe_unpack_describe(ctx, &a->packed, &described);
    moe_status status = moe_unpack(ctx, a);
    if (status == MOE_OK) {
        assert_int_equal(described.format, a->weight.format);
        for (int part = 0; part < MOE_PART_BIAS; part++)
            assert_int_equal(moe_part_of(&described, part)->dtype,
                             moe_part_of(&a->weight, part)->dtype);
    }
    return status;
}

static const test_op pack_op = {"moe_pack", query_and_pack};
static const test_op unpack_op = {"moe_unpack", query_and_unpack};

void draw_pack(trial *t) {
    moe_pack_args *a = begin_trial(t, &pack_op, sizeof *a);
    const weight_kind *kind = pick_kind();
    int64_t experts = pick_length(3), n = valid_n(kind, pick_length(70));
    put_weight(t, &a->weight, kind, experts, n, pick_inputs(kind));
    size_t bytes;
    assert_ok(NULL, moe_pack_bytes(NULL, &a->weight, &bytes));
    put(t, &a->out, MOVED,
        random_bytes(packed_room((int64_t)bytes + (pick_flag() ? pick(1, 80) : 0), 0)));
}

/* Shaped like the weight, at other strides if its format allows. */
static moe_weight blank_like(const moe_weight *weight) {
    moe_weight blank = {.format = weight->format,
                        .group_inputs = weight->group_inputs,
                        .group_outputs = weight->group_outputs,
                        .rotation = weight->rotation};
    bool strided = pick_flag() && !moe_format_at(weight->format)->interleaved_columns;
    for (int part = 0; part < MOE_PART_BIAS; part++) {
        const moe_tensor *t = moe_part_of(weight, part);
        if (moe_present(t))
            *moe_part_of(&blank, part) =
                (strided ? new_strided_tensor : new_tensor)(t->dtype, t->ndim, t->shape);
    }
    return blank;
}

/* All backends share the code that packs, so the judge alone would not see it lose a bit. */
static void assert_lossless(const moe_weight *original, const moe_weight *copy) {
    moe_unpack_args a = {*copy, blank_like(original)};
    assert_ok(reference_backend(), moe_unpack(reference_backend(), &a));
    for (int part = 0; part < MOE_PART_BIAS; part++)
        if (moe_present(moe_part_of(original, part)))
            assert_true(same_bits(*moe_part_of(&a.weight, part), *moe_part_of(original, part)));
}

void draw_unpack(trial *t) {
    moe_unpack_args *a = begin_trial(t, &unpack_op, sizeof *a);
    const weight_kind *kind = pick_kind();
    int64_t experts = pick_length(3), n = valid_n(kind, pick_length(70)), k = pick_inputs(kind);
    moe_weight original = blank_weight(kind, pick_flag() ? VARIED : PLAIN, experts, n, k);
    kind->fill(&original, k);
    if (kind->format == MOE_FORMAT_WINT2 && pick_flag())
        original.super_scale = ABSENT;
    /* The parts after these have their values checked. */
    for (int part = 0; part < MOE_PART_INPUT_GROUPS; part++)
        if (moe_present(moe_part_of(&original, part)))
            random_bytes(*moe_part_of(&original, part));
    a->packed = packed(original);
    assert_lossless(&original, &a->packed);
    a->weight = blank_like(&original);
    add_weight(t, &a->packed, READ);
    add_weight(t, &a->weight, MOVED);
}
