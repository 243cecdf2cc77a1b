#include "ops/tensor/mask.h"
#include "support/support.h"

DEFINE_OP(scatter, masked_scatter);

#define SCALAR(dtype) new_tensor(dtype, 0, NULL)

static const moe_dtype one_of_each_size[] = {MOE_U8, MOE_I16, MOE_I32, MOE_I64};

static moe_tensor scattered(moe_context *ctx, moe_tensor x, moe_tensor mask, moe_tensor values,
                            moe_tensor out) {
    assert_ok(ctx, masked_scatter(ctx, &(masked_scatter_args){x, mask, values, out}));
    return out;
}

/* The row [0, 1, 1] serves both rows of x, so four places take 1, 2, 3 and 4 in turn. */
static void takes_values_in_turn(moe_context *ctx) {
    const bool mask[] = {false, true, true};
    moe_tensor x = filled(TENSOR(MOE_F32, 2, 3), VALUES(0));
    moe_tensor values = filled(TENSOR(MOE_F32, 4), VALUES(1, 2, 3, 4));
    assert_true(holds(scattered(ctx, x, MOE_TENSOR(mask, 1, 3), values, TENSOR(MOE_F32, 2, 3)),
                      VALUES(0, 1, 2, 0, 3, 4)));
    assert_true(holds(x, VALUES(0)));
    assert_true(holds(scattered(ctx, x, MOE_TENSOR(mask, 3), values, x), VALUES(0, 1, 2, 0, 3, 4)));
}

/* x [[7], [8]] stretches to [[7, 7, 7], [8, 8, 8]], and the mask to two rows of true, false, true.
 * The fifth value is spare. */
static void broadcasts_both_ways(moe_context *ctx) {
    const int32_t x[] = {7, 8}, values[] = {1, 2, 3, 4, 5};
    const uint8_t mask[] = {0x80, 0, 2};
    assert_true(holds(scattered(ctx, MOE_TENSOR(x, 2, 1), MOE_TENSOR(mask, 3),
                                MOE_TENSOR(values, 5), TENSOR(MOE_I32, 2, 3)),
                      VALUES(1, 7, 2, 3, 8, 4)));
}

/* Transposed, `values` reads 1, 3, 2, 4. The result [[1, 3], [9, 2]] lies in memory by columns. */
static void follows_logical_order_not_memory(moe_context *ctx) {
    float values[] = {1, 2, 3, 4}, x[] = {9, 9, 9, 9};
    const bool mask[] = {true, true, false, true};
    moe_tensor out = {x, MOE_F32, 2, {2, 2}, {1, 2}};
    scattered(ctx, out, MOE_TENSOR(mask, 2, 2), (moe_tensor){values, MOE_F32, 2, {2, 2}, {1, 2}},
              out);
    assert_true(holds(MOE_TENSOR(x, 4), VALUES(1, 9, 3, 2)));
}

/* Rows 0, 2 and 3 take the three rows of values. */
static void fills_whole_rows(moe_context *ctx) {
    const bool mask[] = {true, false, true, true};
    const double wanted[] = {1, 9, 2, 3};
    for (int64_t width = MOE_MASK_LONG_ROW - 1; width <= MOE_MASK_LONG_ROW; width++) {
        moe_tensor x = filled(TENSOR(MOE_BF16, 4, width), VALUES(9));
        moe_tensor values = TENSOR(MOE_BF16, 3, width);
        for (int row = 0; row < 3; row++)
            filled(slice(values, row, 1), VALUES(row + 1));
        scattered(ctx, x, MOE_TENSOR(mask, 4, 1), values, x);
        for (int row = 0; row < 4; row++)
            assert_true(holds(slice(x, row, 1), VALUES(wanted[row])));
    }
}

static void takes_scalars_and_strides_of_zero(moe_context *ctx) {
    moe_tensor x = filled(SCALAR(MOE_F64), VALUES(7)), value = filled(SCALAR(MOE_F64), VALUES(5));
    moe_tensor yes = filled(SCALAR(MOE_U8), VALUES(1)), no = filled(SCALAR(MOE_U8), VALUES(0));
    assert_true(holds(scattered(ctx, x, yes, value, SCALAR(MOE_F64)), VALUES(5)));
    assert_true(holds(scattered(ctx, x, no, value, SCALAR(MOE_F64)), VALUES(7)));
    x = (moe_tensor){x.data, MOE_F64, 2, {3, 50}, {0}};
    value = (moe_tensor){value.data, MOE_F64, 1, {150}, {0}};
    yes = (moe_tensor){yes.data, MOE_U8, 1, {50}, {0}};
    assert_true(holds(scattered(ctx, x, yes, value, TENSOR(MOE_F64, 3, 50)), VALUES(5)));
    assert_true(holds(scattered(ctx, x, no, value, TENSOR(MOE_F64, 3, 50)), VALUES(7)));
}

static void takes_empty_tensors(moe_context *ctx) {
    moe_tensor none = TENSOR(MOE_F32, 0), empty = TENSOR(MOE_F32, 3, 0);
    scattered(ctx, empty, TENSOR(MOE_BOOL, 3, 0), none, empty);
    scattered(ctx, empty, filled(TENSOR(MOE_U8, 3, 1), VALUES(1)), none, empty);
    scattered(ctx, TENSOR(MOE_F32, 3, 1), TENSOR(MOE_BOOL, 0), none, empty);
    moe_tensor x = filled(TENSOR(MOE_F32, 2), VALUES(1, 2));
    moe_tensor mask = filled(TENSOR(MOE_U8, 2), VALUES(0));
    assert_true(holds(scattered(ctx, x, mask, none, TENSOR(MOE_F32, 2)), VALUES(1, 2)));
}

/* Signalling NaNs, which a trip through a float register or a conversion could change. */
static void moves_bits_unchanged(moe_context *ctx) {
    moe_tensor x = TENSOR(MOE_F32, 70), values = TENSOR(MOE_F32, 70);
    uint32_t *kept = x.data, *given = values.data;
    for (uint32_t i = 0; i < 70; i++) {
        kept[i] = 0x7f800001 + i;
        given[i] = 0xff800001 + i;
    }
    moe_tensor mask = filled(TENSOR(MOE_U8, 70), VALUES(0, 1));
    const uint32_t *out = scattered(ctx, x, mask, values, TENSOR(MOE_F32, 70)).data;
    for (int i = 0; i < 70; i++)
        assert_int_equal(out[i], i % 2 ? given[i / 2] : kept[i]);
}

/* Sparse, dense or even, in runs of any length. */
static moe_tensor random_mask(moe_tensor mask) {
    const int64_t percents[] = {1, 50, 50, 99};
    int64_t percent = percents[random_int(0, 3)], run = one_in(4) ? 1 << random_int(1, 12) : 1;
    bool selected = false;
    for (int64_t i = 0, n = moe_element_count(&mask); i < n; i++) {
        if (i % run == 0)
            selected = random_int(0, 99) < percent;
        set(&mask, i, selected ? 1 << random_int(0, 7) : 0);
    }
    return mask;
}

/* With no value to spare, so that `values` ends at a guard page, or with strided values. */
static test_call call_with(moe_tensor x, moe_tensor mask, moe_tensor out) {
    int64_t selected = 0, flags = moe_element_count(&mask);
    for (int64_t i = 0; i < flags; i++)
        selected += get(&mask, i) != 0 ? moe_element_count(&out) / flags : 0;
    int64_t width = random_int(1, 300);
    moe_tensor values = one_in(3) ? STRIDED(x.dtype, moe_ceil_div(selected, width), width)
                                  : TENSOR(x.dtype, selected);
    masked_scatter_args args = {random_bytes(x), mask, random_bytes(values), out};
    return (test_call){test_copy(&args, sizeof args), {out}, 0};
}

/* Each axis is broadcast in x, in the mask or in neither. */
static test_call random_scatter(bool large) {
    int ndim = (int)random_int(large ? 2 : 0, 4);
    bool in_place = one_in(2);
    int64_t shape[4], x_shape[4], mask_shape[4], room = large ? 12000 : 1500;
    for (int axis = ndim - 1; axis >= 0; axis--) {
        shape[axis] = large && axis == 0 ? room : random_int(1, moe_min(room, one_in(2) ? 6 : 150));
        room /= shape[axis];
        mask_shape[axis] = one_in(3) ? 1 : shape[axis];
        x_shape[axis] = !in_place && mask_shape[axis] > 1 && one_in(4) ? 1 : shape[axis];
    }
    moe_dtype dtype = (moe_dtype)random_int(MOE_NONE + 1, MOE_DTYPE_COUNT - 1);
    moe_tensor x = new_strided_tensor(dtype, ndim, x_shape);
    return call_with(x, random_mask(new_strided_tensor(MOE_U8, ndim, mask_shape)),
                     in_place ? x : new_strided_tensor(dtype, ndim, shape));
}

/* The mask counts from 0 to 255 in groups of eight bits, so it meets every entry of a table. */
static void expands_every_pattern_at_every_size(void) {
    const int64_t n = 256 * 8 + 71;
    moe_tensor mask = TENSOR(MOE_U8, n);
    for (int64_t i = 0; i < n; i++)
        set(&mask, i, (double)(i / 8 >> i % 8 & 1));
    for (int i = 0; i < MOE_COUNT_OF(one_of_each_size); i++) {
        moe_tensor x = TENSOR(one_of_each_size[i], n);
        assert_agrees(&scatter, call_with(x, mask, x));
        assert_agrees(&scatter, call_with(x, mask, TENSOR(x.dtype, n)));
    }
}

/* Rows of an odd length, long enough to be written past the cache when the work is shared. */
static void copies_long_rows_at_any_alignment(void) {
    moe_tensor mask = filled(TENSOR(MOE_U8, 12, 1), VALUES(1, 0, 1, 1, 0, 0));
    for (int round = 0; round < 8; round++) {
        moe_tensor x = STRIDED(one_of_each_size[round / 2], 12, 4099);
        assert_agrees(&scatter, call_with(x, mask, round % 2 ? x : STRIDED(x.dtype, 12, 4099)));
    }
}

static void broadcasts_the_same_on_every_run(void) {
    moe_tensor out = TENSOR(MOE_F32, 6, 8, 9, 18);
    const test_call calls[] = {
        call_with(TENSOR(MOE_F32, 120), random_mask(TENSOR(MOE_U8, 300, 120)),
                  TENSOR(MOE_F32, 300, 120)),
        call_with(TENSOR(MOE_F32, 300, 1), random_mask(TENSOR(MOE_U8, 300, 40)),
                  TENSOR(MOE_F32, 300, 40)),
        call_with(out, random_mask(TENSOR(MOE_U8, 6, 1, 9, 1)), out),
    };
    for (int i = 0; i < MOE_COUNT_OF(calls); i++)
        assert_agrees(&scatter, calls[i]);

    out = calls[0].outputs[0];
    assert_ok(reference_backend(), masked_scatter(reference_backend(), calls[0].args));
    moe_tensor wanted = copy_of(out);
    FOR_EACH_TUNED_BACKEND(ctx) {
        set_schedule(ctx, (schedule){.threads = 2});
        for (int run = 0; run < 1000; run++) {
            memset(out.data, 0, span_bytes(out));
            assert_ok(ctx, masked_scatter(ctx, calls[0].args));
            assert_true(same_bits(out, wanted));
        }
    }
}

/* The second half of the mask lies in the first half of `out`, and both have gaps. */
static void refuses_an_out_that_would_overwrite_the_mask(moe_context *ctx) {
    uint8_t *memory = test_memory(48);
    const masked_scatter_args args = {filled(TENSOR(MOE_U8, 3), VALUES(7)),
                                      {memory, MOE_U8, 2, {8, 1}, {4, 1}},
                                      filled(TENSOR(MOE_U8, 3), VALUES(5)),
                                      {memory + 16, MOE_U8, 2, {8, 3}, {4, 1}}};
    assert_int_equal(masked_scatter(ctx, &args), MOE_ERR_ALIAS);
    assert_true(says(ctx, "masked_scatter", "out overlaps mask"));
}

/* In place, so that only the few pages that change exist. The reference would take minutes, and the
 * others share one driver, so the best of them stands for all. */
static void reaches_past_two_billion_elements(void) {
    const int64_t rows = 2049, width = 1 << 20;
    moe_context *ctx = NULL;
    FOR_EACH_TUNED_BACKEND(better) {
        ctx = better;
    }
    if (!ctx)
        skip();
    set_schedule(ctx, (schedule){.threads = 2});
    uint8_t *data = test_memory((size_t)(rows * width)), *flags = test_memory((size_t)width);
    uint8_t *values = random_bytes(TENSOR(MOE_U8, width)).data;
    moe_tensor x = MOE_TENSOR(data, rows, width), source = MOE_TENSOR(values, width);

    flags[rows - 1] = 1;
    scattered(ctx, x, MOE_TENSOR(flags, rows, 1), source, x);
    assert_true(memcmp(data + (rows - 1) * width, values, (size_t)width) == 0);

    scattered(ctx, x, MOE_TENSOR(flags, width), source, x);
    for (int64_t row = 0; row < rows; row++)
        assert_int_equal(data[row * width + rows - 1], values[row]);

    /* 2049 * 2^20 */
    masked_scatter_args args = {x, MOE_TENSOR(flags + rows - 1, 1), source, x};
    assert_int_equal(masked_scatter(ctx, &args), MOE_ERR_SHAPE);
    assert_true(
        says(ctx, scatter.name, "values has 1048576 elements, but mask selects 2148532224"));
}

static void refuse_tasks(void *pool, moe_task_fn run, void *job, int64_t tasks) {
    (void)pool, (void)run, (void)job, (void)tasks;
    fail();
}

static void one_token_needs_no_thread_and_no_memory(void) {
    moe_context_options options = heap_options();
    options.threads = 8;
    options.parallel_for = refuse_tasks;
    moe_context *ctx;
    assert_ok(NULL, moe_context_create(&options, &ctx));
    heap = (test_heap){0};
    moe_tensor x = TENSOR(MOE_F32, 1, 8192);
    test_call call = call_with(x, random_mask(TENSOR(MOE_U8, 1, 8192)), x);
    assert_ok(ctx, masked_scatter(ctx, call.args));
    assert_int_equal(heap.requests, 0);
    moe_context_destroy(ctx);
}

static void rejects_bad_arguments(void) {
    masked_scatter_args a = {gaussian(TENSOR(MOE_F32, 2, 3), 1),
                             filled(TENSOR(MOE_U8, 1, 3), VALUES(0, 1, 1)),
                             gaussian(TENSOR(MOE_F32, 6), 1), TENSOR(MOE_F32, 2, 3)};
    const rejection rows[] = {
        {{SET(a.values.shape[0], 3)}, MOE_ERR_SHAPE, "values has 3 elements, but mask selects 4"},
        {{SET(a.values.shape[0], 3), SET(a.out, a.x)},
         MOE_ERR_SHAPE,
         "values has 3 elements, but mask selects 4"},
        {{SET(a.values, TENSOR(MOE_F32, 0)), SET(a.mask, RESHAPED(a.mask, 2, 1))},
         MOE_ERR_SHAPE,
         "values has 0 elements, but mask selects 3"},
        {{SET(a.x, ABSENT)}, MOE_ERR_ARGUMENT, "x is required"},
        {{SET(a.mask, ABSENT)}, MOE_ERR_ARGUMENT, "mask is required"},
        {{SET(a.values, ABSENT)}, MOE_ERR_ARGUMENT, "values is required"},
        {{SET(a.out, ABSENT)}, MOE_ERR_ARGUMENT, "out is required"},
        {{SET(a.mask.dtype, MOE_I8)}, MOE_ERR_DTYPE, "mask is I8, but must be U8 or BOOL"},
        {{SET(a.values.dtype, MOE_I32)}, MOE_ERR_DTYPE, "values is I32, but must be F32 like x"},
        {{SET(a.out.dtype, MOE_F16)}, MOE_ERR_DTYPE, "out is F16, but must be F32 like x"},
        {{SET(a.mask.ndim, 9)}, MOE_ERR_SHAPE, "mask.ndim is 9, but must be from 0 to 8"},
        {{SET(a.mask.shape[1], 2)},
         MOE_ERR_SHAPE,
         "mask has shape [1, 2], but must broadcast with the shape [2, 3] of x"},
        {{SET(a.mask.shape[0], 0)},
         MOE_ERR_SHAPE,
         "mask has shape [0, 3], but must broadcast with the shape [2, 3] of x"},
        {{SET(a.out, RESHAPED(a.out, 6))}, MOE_ERR_SHAPE, "out has shape [6], but must be [2, 3]"},
        {{SET(a.mask, RESHAPED(a.mask, 3, 1, 1)), SET(a.out, a.x)},
         MOE_ERR_SHAPE,
         "out has shape [2, 3], but must be [3, 2, 3]"},
        {{SET(a.out.strides[0], 0), SET(a.out.strides[1], 0)},
         MOE_ERR_ALIAS,
         "out overlaps itself: shape [2, 3] with strides [0, 0]"},
        {{SET(a.x, RESHAPED(a.out, 2, 1))},
         MOE_ERR_ALIAS,
         "out overlaps x without being the same view"},
        {{SET(a.mask.data, a.out.data)}, MOE_ERR_ALIAS, "out overlaps mask"},
        {{SET(a.values, a.out)}, MOE_ERR_ALIAS, "out overlaps values"},
    };
    check_fields(&scatter, &a, NULL, 0);
    assert_rejections(scatter, &a, rows);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(takes_values_in_turn),
        TEST_BACKENDS(broadcasts_both_ways),
        TEST_BACKENDS(follows_logical_order_not_memory),
        TEST_BACKENDS(fills_whole_rows),
        TEST_BACKENDS(takes_scalars_and_strides_of_zero),
        TEST_BACKENDS(takes_empty_tensors),
        TEST_BACKENDS(moves_bits_unchanged),
        TEST_PROMISES(scatter, random_scatter, 300),
        TEST(expands_every_pattern_at_every_size),
        TEST(copies_long_rows_at_any_alignment),
        TEST(broadcasts_the_same_on_every_run),
        TEST_BACKENDS(refuses_an_out_that_would_overwrite_the_mask),
        TEST(reaches_past_two_billion_elements),
        TEST(one_token_needs_no_thread_and_no_memory),
        TEST(rejects_bad_arguments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
