/* Making views, and which views an op takes. */
#include "support/support.h"

static void assert_view(moe_tensor t, const char *shape, const char *strides) {
    assert_string_equal(moe_shape_text(&t).chars, shape);
    assert_string_equal(moe_list_text(t.ndim, t.strides).chars, strides);
}

static void makes_row_major_or_strided_views(void) {
    const float data[24] = {0};
    assert_ptr_equal(MOE_TENSOR(data, 24).data, data);
    assert_view(MOE_TENSOR(data, 2, 3, 4), "[2, 3, 4]", "[12, 4, 1]");
    assert_view(moe_tensor_view(data, MOE_F32, MOE_SHAPE(3, 2), (int64_t[]){1, 5}), "[3, 2]",
                "[1, 5]");
    assert_view(moe_tensor_view(data, MOE_F32, 0, NULL, NULL), "[]", "[]");
}

#define DTYPE_ROW(type, name)                                                                      \
    { MOE_TENSOR((const type *)NULL, 0).dtype, sizeof(type), name }

static void takes_the_dtype_from_the_pointer(void) {
    const struct {
        moe_dtype dtype;
        size_t size;
        const char *name;
    } rows[] = {
        DTYPE_ROW(float, "F32"),           DTYPE_ROW(moe_f16, "F16"),
        DTYPE_ROW(moe_bf16, "BF16"),       DTYPE_ROW(double, "F64"),
        DTYPE_ROW(moe_f8_e4m3, "F8_E4M3"), DTYPE_ROW(moe_f8_e5m2, "F8_E5M2"),
        DTYPE_ROW(int8_t, "I8"),           DTYPE_ROW(uint8_t, "U8"),
        DTYPE_ROW(int16_t, "I16"),         DTYPE_ROW(int32_t, "I32"),
        DTYPE_ROW(int64_t, "I64"),         DTYPE_ROW(long long, "I64"),
        DTYPE_ROW(bool, "BOOL"),           {MOE_NONE, 0, "NONE"},
        {(moe_dtype)99, 0, "unknown"},
    };
    for (int i = 0; i < MOE_COUNT_OF(rows); i++) {
        assert_string_equal(moe_dtype_name(rows[i].dtype), rows[i].name);
        assert_int_equal(moe_dtype_size(rows[i].dtype), rows[i].size);
    }
}

/* Its other fields mean nothing. The larger logit is the second. */
static void an_absent_tensor_is_not_read(moe_context *ctx) {
    moe_route_args *args = test_memory(sizeof *args);
    *args = (moe_route_args){.logits = filled(TENSOR(MOE_F32, 1, 2), VALUES(0, 1)),
                             .bias.ndim = INT32_MAX,
                             .expert_ids = TENSOR(MOE_I32, 1, 1),
                             .weights = TENSOR(MOE_F32, 1, 1)};
    assert_ok(ctx, moe_route(ctx, args));
    assert_int_equal(*(int32_t *)args->expert_ids.data, 1);
    assert_false(moe_is_vector(&args->bias));
}

static void a_bad_view_is_refused_later(moe_context *ctx) {
    const int64_t shape[] = {1};
    const moe_tensor out = TENSOR(MOE_F32, 1);
    const moe_tensor views[] = {moe_tensor_view(shape, MOE_F32, 1000, shape, NULL),
                                moe_tensor_view(shape, MOE_F32, -1, shape, NULL),
                                moe_tensor_view(shape, MOE_F32, 1, NULL, NULL)};
    for (int i = 0; i < MOE_COUNT_OF(views); i++) {
        assert_int_equal(moe_convert(ctx, &(moe_convert_args){views[i], out}), MOE_ERR_SHAPE);
        assert_true(says(ctx, "moe_convert", "in.ndim is *, but must be from 0 to 8"));
    }
}

static void copy_within(moe_context *ctx, moe_tensor buffer, int64_t from, int64_t to,
                        const int64_t strides[2]) {
    moe_convert_args args = {
        moe_tensor_view(moe_address(&buffer, from), MOE_F32, MOE_SHAPE(2, 2), strides),
        moe_tensor_view(moe_address(&buffer, to), MOE_F32, MOE_SHAPE(2, 2), strides)};
    filled(buffer, VALUES(0, 1, 2, 3, 4, 5, 6, 7));
    assert_ok(ctx, moe_convert(ctx, &args));
}

static void disjoint_views_may_share_a_buffer(moe_context *ctx) {
    moe_tensor buffer = TENSOR(MOE_F32, 8);
    copy_within(ctx, buffer, 0, 4, (int64_t[]){2, 1});
    assert_true(holds(buffer, VALUES(0, 1, 2, 3, 0, 1, 2, 3)));
    copy_within(ctx, buffer, 2, 0, (int64_t[]){4, 1});
    assert_true(holds(buffer, VALUES(2, 3, 2, 3, 6, 7, 6, 7)));
    copy_within(ctx, buffer, 0, 1, (int64_t[]){4, 2});
    assert_true(holds(buffer, VALUES(0, 0, 2, 2, 4, 4, 6, 6)));
}

/* Row 1 of the buffer is in both. */
static void views_with_gaps_must_not_overlap(moe_context *ctx) {
    const moe_tensor buffer = filled(TENSOR(MOE_F32, 5001, 80), VALUES(1));
    moe_layer_args args = {squaring_experts(), buffer, filled(TENSOR(MOE_I32, 5000, 1), VALUES(0)),
                           .out = slice(buffer, 1, 5000)};
    args.x.shape[0] = 5000;
    args.x.shape[1] = args.out.shape[1] = 2;
    assert_int_equal(moe_layer(ctx, &args), MOE_ERR_ALIAS);
    assert_true(says(ctx, "moe_layer", "out overlaps x without being the same view"));
    assert_true(holds(buffer, VALUES(1)));
    args.out.data = moe_address(&args.out, 2);
    assert_ok(ctx, moe_layer(ctx, &args));
}

/* Counts how many of its elements hold each byte of the memory. */
static moe_span random_view(const char *memory, int holders[4096]) {
    static const moe_dtype dtypes[] = {MOE_U8, MOE_F16, MOE_F32};
    moe_tensor t = {.dtype = dtypes[random_int(0, 2)], .ndim = (int32_t)random_int(0, 4)};
    const int64_t size = moe_element_size(t.dtype), first = random_int(0, 30) * size;
    t.data = (char *)memory + first;
    for (int axis = 0; axis < t.ndim; axis++) {
        t.shape[axis] = random_int(1, 5);
        t.strides[axis] = random_int(0, one_in(2) ? 8 : 60);
    }
    for (int64_t i = 0; i < moe_element_count(&t) * size; i++)
        holders[first + moe_offset(&t, i / size) * size + i % size]++;
    moe_span span;
    moe_describe_span(&t, &span);
    return span;
}

static void overlap_agrees_with_a_list_of_the_bytes(void) {
    static const char memory[4096];
    for (int trial = 0; trial < 5000; trial++) {
        int first[4096] = {0}, second[4096] = {0};
        const moe_span a = random_view(memory, first), b = random_view(memory, second);
        bool repeats = false, shared = false;
        for (int i = 0; i < 4096; i++) {
            repeats |= first[i] > 1;
            shared |= first[i] && second[i];
        }
        assert_int_equal(moe_span_repeats(&a), repeats);
        assert_int_equal(moe_spans_collide(&a, &b), shared);
    }
}

/* Of rows of 80 bytes, a has the even ones and b the odd ones. c has the ends of them all. */
static void long_slices_are_told_apart(void) {
    static const char memory[256];
    const int64_t starts[] = {0, 80, 64}, steps[] = {6, 4, 1}, widths[] = {64, 64, 16};
    moe_span spans[3];
    for (int i = 0; i < 3; i++) {
        const moe_tensor t =
            moe_tensor_view(memory + starts[i], MOE_U8, MOE_SHAPE(1 << 20, widths[i]),
                            (int64_t[]){80 * steps[i], 1});
        moe_describe_span(&t, &spans[i]);
    }
    for (int i = 0; i < 9; i++)
        assert_int_equal(moe_spans_collide(&spans[i / 3], &spans[i % 3]), i / 3 == i % 3);
}

static void an_input_may_repeat_its_rows(moe_context *ctx) {
    const float row[] = {1, 2};
    moe_convert_args args = {moe_tensor_view(row, MOE_F32, MOE_SHAPE(3, 2), (int64_t[]){0, 1}),
                             TENSOR(MOE_F16, 3, 2)};
    assert_ok(ctx, moe_convert(ctx, &args));
    assert_true(holds(args.out, VALUES(1, 2)));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(makes_row_major_or_strided_views),
        TEST(takes_the_dtype_from_the_pointer),
        TEST_BACKENDS(an_absent_tensor_is_not_read),
        TEST_BACKENDS(a_bad_view_is_refused_later),
        TEST_BACKENDS(disjoint_views_may_share_a_buffer),
        TEST_BACKENDS(views_with_gaps_must_not_overlap),
        TEST(overlap_agrees_with_a_list_of_the_bytes),
        TEST(long_slices_are_told_apart),
        TEST_BACKENDS(an_input_may_repeat_its_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
