/* The matmul kernels, below the public API. */
#include "support/support.h"

/* x times the columns of F32 weights [1, N, K], in double. */
static moe_tensor exact_product(moe_tensor x, moe_tensor weights, moe_range columns) {
    int64_t k = x.shape[1], width = columns.end - columns.begin;
    moe_tensor out = TENSOR(MOE_F64, x.shape[0], width);
    for (int64_t i = 0; i < x.shape[0] * width; i++) {
        const float *row = (float *)x.data + i / width * k;
        const float *column = (float *)weights.data + (columns.begin + i % width) * k;
        double sum = 0;
        for (int64_t j = 0; j < k; j++)
            sum += (double)row[j] * column[j];
        set(&out, i, sum);
    }
    return out;
}

/* The columns start anywhere, and mostly end where the weights do. */
static void try_weight(const weight_kind *kind, moe_weight weight, int64_t rows, int64_t n,
                       int64_t k) {
    product p = {.weight = weight};
    p.x = gaussian(TENSOR(MOE_F32, rows, k), 1);
    p.columns.begin = one_in(2) ? 0 : random_int(0, n / 2);
    p.columns.end = one_in(4) ? random_int(n / 2 + 1, n) : n;
    moe_tensor wanted = exact_product(p.x, dequantized(p.weight, 1, n, k), p.columns);
    FOR_EACH_TUNED_BACKEND(ctx) {
        FOR_EACH_PRECISION(precision) {
            describe_case("%s, precision %d, %d x %d x %d", kind->name, precision, (int)rows,
                          (int)n, (int)k);
            p.precision = precision;
            p.rows_a_call = 0;
            moe_tensor together = multiply(ctx, p);
            assert_true(close_to(together, wanted, error_bound(precision)));
            p.rows_a_call = 1;
            assert_true(same_bits(multiply(ctx, p), together));
        }
    }
}

static void try_shape(const weight_kind *kind, int64_t rows, int64_t n, int64_t k) {
    size_t mark = memory_mark();
    n = valid_n(kind, n);
    try_weight(kind, random_weight(kind, PLAIN, 1, n, k), rows, n, k);
    memory_release(mark);
}

/* [K, N] with the columns `step` apart. The gaps hold NaN, and memory ends with the last weight. */
static void try_transposed(const weight_kind *kind, int64_t step, int64_t rows, int64_t n,
                           int64_t k) {
    size_t mark = memory_mark();
    moe_tensor data =
        moe_tensor_view(NULL, kind->dtype, MOE_SHAPE(n, k), (int64_t[]){step, n * step});
    data.data = TENSOR(kind->dtype, (n * k - 1) * step + 1).data;
    try_weight(kind, (moe_weight){.data = gaussian(data, 1)}, rows, n, k);
    memory_release(mark);
}

static void is_right_on_transposed_views(void) {
    static const int64_t widths[] = {2, 9, 63, 64, 65, 128, 200};
    for (const weight_kind *kind = weight_kinds; kind->format == MOE_FORMAT_DENSE; kind++)
        for (int64_t step = 1; step <= 2; step++)
            for (int i = 0; i < MOE_COUNT_OF(widths); i++)
                try_transposed(kind, step, 1 + 2 * i, widths[i], random_int(2, 100));
}

static void is_right_up_to_every_tail(void) {
    static const int64_t lengths[] = {1, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 63, 64, 65, 129};
    FOR_EACH_KIND(kind) {
        for (int i = 0; i < MOE_COUNT_OF(lengths); i++) {
            int64_t k = lengths[(i * 7 + 5) % MOE_COUNT_OF(lengths)];
            try_shape(kind, 24 - i, lengths[i], valid_k(kind, k));
        }
    }
}

/* A stride of 0 makes every column the first, whose memory has nothing before or after it. */
static void is_right_on_a_repeated_column(void) {
    FOR_EACH_KIND(kind) {
        const moe_format_info *format = moe_format_at(kind->format);
        if (format->k_major || format->interleaved_columns)
            continue;
        moe_weight weight = random_weight(kind, PLAIN, 1, 1, 512);
        weight.data.shape[1] = 40;
        weight.data.strides[1] = 0;
        try_weight(kind, weight, 30, 40, 512);
    }
}

/* More inputs than a panel in the kernels' scratch can hold, and the largest jobs. */
static void is_right_at_its_limits(void) {
    FOR_EACH_KIND(kind) {
        try_shape(kind, 13, 19, valid_k(kind, 3251));
        try_shape(kind, 2, MOE_MATMUL_MAX_COLUMNS, valid_k(kind, 5));
        try_shape(kind, MOE_MATMUL_MAX_ROWS, 70, valid_k(kind, 5));
    }
}

/* Each result must be within `slack` of that value, from the kernels for few rows and for many. */
static void assert_every_result(moe_context *ctx, product p, double wanted, double slack) {
    for (p.rows_a_call = 0; p.rows_a_call <= 1; p.rows_a_call++) {
        moe_tensor out = multiply(ctx, p);
        for (int64_t i = 0; i < moe_element_count(&out); i++)
            if (!(fabs(get(&out, i) - wanted) <= slack))
                fail_msg("Result %d is %.9g, not %.9g", (int)i, get(&out, i), wanted);
    }
}

/* Codes 0 and 32767 are q = -32 and q = 31 throughout. A group of either against the largest int8
 * sums far past 16 bits. The whole sum is below 2^24, so f32 holds it; 128 is not a whole number of
 * steps of 128 / 127, and may be a rounding or two off. */
static void does_not_saturate(moe_context *ctx) {
    static const double activations[] = {127, -127, 128, -128};
    for (int q = -32; q <= 31; q += 63)
        for (int i = 0; i < MOE_COUNT_OF(activations); i++) {
            describe_case("q = %d against %g", q, activations[i]);
            product p = {.weight = wint2_of_code(q < 0 ? 0 : 32767, 1, 33, 256),
                         .x = filled(TENSOR(MOE_F32, 17, 256), 1, &activations[i])};
            filled(p.weight.local_scale, VALUES(0xff));
            assert_every_result(ctx, p, 256 * 15 * q * activations[i], i < 2 ? 0 : 4);
        }
}

/* Blocks from flat to peaked, all of one sign, against the largest weights of each sign. So their
 * sums lie on both sides of every limit of 16 bits. A step is at most 1 / 63 of the peak, so
 * rounding moves the 62 other activations by less than 0.5 together. */
static void does_not_saturate_at_any_peak(moe_context *ctx) {
    moe_weight q8 = {MOE_FORMAT_Q8_0, .data = filled(TENSOR(MOE_U8, 1, 2, 34), VALUES(127))};
    for (int64_t block = 0; block < 2; block++) { /* the scale is 1, which is 0x3c00 */
        set(&q8.data, 34 * block, 0x00);
        set(&q8.data, 34 * block + 1, 0x3c);
    }
    const struct {
        moe_weight weight;
        double value;
    } kinds[] = {{wint2_of_code(0, 1, 1, 64), -32},
                 {{MOE_FORMAT_Q8_0, .data = RESHAPED(q8.data, 1, 68)}, 127}};
    for (int kind = 0; kind < MOE_COUNT_OF(kinds); kind++)
        for (int percent = -100; percent <= 100; percent++) {
            describe_case("%g against %d%%", kinds[kind].value, percent);
            double rest = percent / 100.0, peak = percent < 0 ? -1 : 1;
            product p = {.weight = kinds[kind].weight,
                         .x = filled(TENSOR(MOE_F32, 5, 64), 1, &rest)};
            for (int64_t i = 0; i < moe_element_count(&p.x); i += 32)
                set(&p.x, i, peak);
            assert_every_result(ctx, p, kinds[kind].value * (2 * peak + 62 * rest),
                                fabs(kinds[kind].value) / 2);
        }
}

static moe_tensor rows_with_an_outlier(void) {
    moe_tensor x = filled(TENSOR(MOE_F32, 17, 64), VALUES(1));
    for (int64_t r = 0; r < 17; r++)
        set(&x, r * 64, 1270);
    return x;
}

static void keeps_small_values_beside_an_outlier(moe_context *ctx) {
    for (moe_dtype dtype = MOE_F32; dtype <= MOE_BF16; dtype++) {
        product p = {.weight.data = filled(TENSOR(dtype, 1, 64), VALUES(1)),
                     .x = rows_with_an_outlier(),
                     .precision = MOE_PRECISION_EXACT};
        set(&p.weight.data, 0, 0);
        assert_every_result(ctx, p, 63, 0);
    }

    /* Code 100 000 100 100 100 is q = 0, -28, 4, 4, so the outlier meets a zero, and the sum is
     * 16 * -20. In int8 the step is 10, and FAST may lose the ones: all of that sum. */
    product p = {
        wint2_of_code(040444, 1, 1, 64), rows_with_an_outlier(), MOE_PRECISION_EXACT, 0, {0}};
    assert_every_result(ctx, p, -320, 0);
    p.precision = MOE_PRECISION_FAST;
    assert_every_result(ctx, p, -160, 160);
}

/* Code 32767 is q = 31 throughout. The inverse of the least block's step overflows f32. */
static void scales_nearly_empty_blocks(moe_context *ctx) {
    static const double activations[] = {0, 1e-20, 1e-38};
    for (int i = 0; i < MOE_COUNT_OF(activations); i++) {
        FOR_EACH_PRECISION(precision) {
            describe_case("%g, precision %d", activations[i], precision);
            product p = {.weight = wint2_of_code(32767, 1, 5, 64), .precision = precision};
            p.x = filled(TENSOR(MOE_F32, 17, 64), 1, &activations[i]);
            double sum = 64 * 31 * activations[i];
            assert_every_result(ctx, p, sum, sum * (i < 2 ? 1e-5 : 1.01));
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(is_right_up_to_every_tail),
        TEST(is_right_at_its_limits),
        TEST(is_right_on_a_repeated_column),
        TEST(is_right_on_transposed_views),
        TEST_BACKENDS(does_not_saturate),
        TEST_BACKENDS(does_not_saturate_at_any_peak),
        TEST_BACKENDS(keeps_small_values_beside_an_outlier),
        TEST_BACKENDS(scales_nearly_empty_blocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
