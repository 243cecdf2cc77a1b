/* Describing a weight, and placing it in one block. */
#include "support/support.h"

typedef struct describe_args {
    moe_format format;
    int64_t experts, n, k;
    moe_weight *weight;
} describe_args;

static moe_status call_describe(moe_context *ctx, const void *args) {
    const describe_args *a = args;
    return moe_weight_describe(ctx, a->format, a->experts, a->n, a->k, a->weight);
}

static const test_op describe = {"moe_weight_describe", call_describe};

static void assert_described(moe_tensor t, moe_dtype dtype, const char *shape) {
    assert_null(t.data);
    assert_int_equal(t.dtype, dtype);
    assert_string_equal(moe_shape_text(&t).chars, shape);
    assert_true(moe_is_row_major(&t));
}

static void describes_the_tensors_of_a_format(void) {
    moe_weight w;
    assert_ok(NULL, moe_weight_describe(NULL, MOE_FORMAT_WINT2, 3, 5, 192, &w));
    assert_int_equal(w.format, MOE_FORMAT_WINT2);
    assert_described(w.data, MOE_U8, "[3, 48, 5]");
    assert_described(w.local_scale, MOE_U8, "[3, 2, 5]");
    assert_described(w.super_scale, MOE_F32, "[3, 5]");
    assert_described(w.code_scale, MOE_F32, "[3, 5]");
    assert_described(w.code_zp, MOE_F32, "[3, 5]");
    assert_described(w.bias, MOE_NONE, "[]");

    assert_ok(NULL, moe_weight_describe(NULL, MOE_FORMAT_DENSE, 3, 5, 7, &w));
    assert_described(w.data, MOE_F32, "[3, 5, 7]");
    assert_described(w.code_zp, MOE_NONE, "[]");
}

/* 720 bytes of data take 12 cache lines, and 30 or 60 bytes of scales take one. */
static void places_each_tensor_on_its_own_cache_lines(void) {
    moe_weight w;
    assert_ok(NULL, moe_weight_describe(NULL, MOE_FORMAT_WINT2, 3, 5, 192, &w));
    assert_int_equal(moe_weight_bytes(&w), 1024);
    char block[1024];
    moe_weight_place(&w, block);
    assert_ptr_equal(w.data.data, block);
    assert_ptr_equal(w.local_scale.data, block + 768);
    assert_ptr_equal(w.super_scale.data, block + 832);
    assert_ptr_equal(w.code_scale.data, block + 896);
    assert_ptr_equal(w.code_zp.data, block + 960);
    assert_null(w.bias.data);
}

static void names_every_format_and_tests_it(void) {
    assert_string_equal(moe_format_name(MOE_FORMAT_WINT2), "WINT2");
    assert_null(moe_format_name((moe_format)-1));
    for (moe_format format = MOE_FORMAT_DENSE; moe_format_name(format); format++)
        assert_true(format == MOE_FORMAT_PACKED || kind_of(format)->format == format);
}

static void rejects_bad_arguments(void) {
    describe_args a = {MOE_FORMAT_WINT2, 2, 3, 64, test_memory(sizeof(moe_weight))};
    const rejection rows[] = {
        {{SET(a.weight, NULL)}, MOE_ERR_ARGUMENT, "weight is NULL"},
        {{SET(a.format, (moe_format)99)},
         MOE_ERR_ARGUMENT,
         "format is 99, but a moe_format is from 0 to *"},
        {{SET(a.n, -1)}, MOE_ERR_SHAPE, "(experts, n, k) is [2, -1, 64], but none may be negative"},
        {{SET(a.k, 96)}, MOE_ERR_SHAPE, "k is 96, but WINT2 needs a multiple of 64"},
        {{SET(a.format, MOE_FORMAT_WINT2_CUTLASS), SET(a.n, 12)},
         MOE_ERR_SHAPE,
         "the weight has 12 outputs, but WINT2_CUTLASS needs a multiple of 8"},
        {{SET(a.format, MOE_FORMAT_WINT4), SET(a.n, 6)},
         MOE_ERR_SHAPE,
         "the weight has 6 outputs, but WINT4 needs a multiple of 4"},
        {{SET(a.n, 1 << 30), SET(a.k, 1 << 30)},
         MOE_ERR_SHAPE,
         "(experts, n, k) is [2, 1073741824, 1073741824], whose size in bytes overflows"},
        {{SET(a.experts, MOE_MAX_EXPERTS + 1)},
         MOE_ERR_SHAPE,
         "the weight has 1048577 experts, but the limit is 1048576"},
        {{SET(a.n, 1LL << 31)},
         MOE_ERR_SHAPE,
         "the weight has 2147483648 outputs, but the limit is 2147483647"},
        {{SET(a.k, 1LL << 31)},
         MOE_ERR_SHAPE,
         "the weight has 2147483648 inputs, but the limit is 2147483647"},
    };
    assert_rejections(describe, &a, rows);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(describes_the_tensors_of_a_format),
        TEST(places_each_tensor_on_its_own_cache_lines),
        TEST(names_every_format_and_tests_it),
        TEST(rejects_bad_arguments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
