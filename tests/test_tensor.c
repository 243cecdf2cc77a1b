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
        TEST_BACKENDS(an_input_may_repeat_its_rows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
