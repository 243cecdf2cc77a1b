/* The matmul kernels, on every kind of weight that has their layout. */
#include <stdio.h>

#include "checks.h"

/* The kernel under test. Its context has no other, and calls it through `observe`. */
static struct {
    moe_context *ctx;
    moe_kernels kernels;
    moe_precision precision;
    void (*run)(const moe_matmul_job *job);
    const char *kind;
    moe_layout layout;
    bool packs;
    int64_t calls;
} subject;

static void observe(const moe_matmul_job *job) {
    subject.calls++;
    subject.run(job);
    char label[64];
    snprintf(label, sizeof label, "%s, %d rows", subject.kind, (int)job->row_count);
    TIMED(label, job->row_count * job->columns * job->matrix->k) subject.run(job);
}

static void destroy_context(void *ctx) {
    moe_context_destroy(ctx);
}

static void isolate(const moe_kernels *kernels, moe_precision precision, moe_layout layout) {
    assert_ok(NULL, moe_context_create(NULL, &subject.ctx));
    destroy_later(destroy_context, subject.ctx);
    subject.ctx->kernels = &subject.kernels;
    subject.precision = precision;
    subject.layout = layout;
    subject.packs = layout >= MOE_LAYOUT_PACKED;
    subject.kernels = *kernels;
    memset(subject.kernels.matmul, 0, sizeof subject.kernels.matmul);
    moe_matmul *matmul = &subject.kernels.matmul[precision][layout];
    *matmul = kernels->matmul[precision][layout];
    subject.run = matmul->run;
    matmul->run = observe;
    subject.calls = 0;
}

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

/* Every block is some of -s, 0 and s, for a power of two. No encoding needs to round that. */
static moe_tensor ternary_rows(int64_t rows, int64_t k) {
    moe_tensor x = TENSOR(MOE_F32, rows, k);
    double size = 1;
    for (int64_t i = 0; i < rows * k; i++) {
        size = i % k % MOE_CHUNK ? size : ldexp(1, (int)random_int(-2, 2));
        ((float *)x.data)[i] = (float)(size * (double)random_int(-1, 1));
    }
    return x;
}

/* Zeros, which INT4 may or may not have, decide its packing. */
static moe_weight subject_weight(const weight_kind *kind, int64_t n, int64_t k) {
    const bool with_zeros = subject.layout == MOE_PACKED_LAYOUT(MOE_PACKING_GROUPED4_ZEROS);
    moe_weight weight;
    do
        weight = random_weight(kind, PLAIN, 1, n, k);
    while (subject.packs && moe_present(&weight.zeros) != with_zeros);
    return weight;
}

static bool packs_to(const moe_format_info *format, moe_layout layout) {
    const moe_dtypes zeros = format->scales[MOE_PART_ZEROS].dtypes;
    if (layout == MOE_PACKED_LAYOUT(MOE_PACKING_GROUPED4_ZEROS))
        return zeros != 0;
    return moe_packs_to_bands(format) && MOE_PACKED_LAYOUT(format->packing) == layout &&
           (zeros == 0 || (zeros & MOE_OPTIONAL));
}

/* The columns start anywhere, and mostly end where the weights do. */
static void try_weight(moe_weight weight, int64_t rows, int64_t n, int64_t k) {
    describe_case("%s, %d x %d x %d", subject.kind, (int)rows, (int)n, (int)k);
    product p = {.weight = weight, .pack = subject.packs, .precision = subject.precision};
    p.columns.begin = one_in(2) ? 0 : random_int(0, n / 2);
    p.columns.end = one_in(4) ? random_int(n / 2 + 1, n) : n;
    moe_tensor weights = dequantized(weight, 1, n, k);

    /* FAST's own bound would hide a wrong weight or two. */
    if (p.precision == MOE_PRECISION_FAST) {
        p.x = ternary_rows(rows, k);
        assert_true(close_to(multiply(subject.ctx, p), exact_product(p.x, weights, p.columns),
                             error_bound(MOE_PRECISION_EXACT)));
    }

    p.x = gaussian(TENSOR(MOE_F32, rows, k), 1);
    moe_tensor together = multiply(subject.ctx, p);
    assert_true(
        close_to(together, exact_product(p.x, weights, p.columns), error_bound(p.precision)));
    p.rows_a_call = 1;
    assert_true(same_bits(multiply(subject.ctx, p), together));
}

static void try_shape(const weight_kind *kind, int64_t rows, int64_t n, int64_t k) {
    size_t mark = memory_mark();
    n = valid_n(kind, n);
    k = valid_k(kind, k);
    try_weight(subject_weight(kind, n, k), rows, n, k);
    memory_release(mark);
}

/* A stride of 0 makes every column the first, whose memory has nothing before or after it. */
static void try_a_repeated_column(const weight_kind *kind) {
    const moe_format_info *format = moe_format_at(kind->format);
    if (format->k_major || format->interleaved_columns || moe_has_groups(format))
        return;
    moe_weight weight = subject_weight(kind, 1, 512);
    weight.data.shape[1] = 40;
    weight.data.strides[1] = 0;
    if (moe_present(&weight.local_scale)) {
        weight.local_scale.shape[1] = 40;
        weight.local_scale.strides[1] = 0;
        weight.super_scale = uniform(TENSOR(MOE_F32, 1, 40), 0.5, 1);
    }
    try_weight(weight, 30, 40, 512);
}

/* Elements are products of a weight and an activation. Encoding is not timed. */
static void time_weight(moe_weight weight, int64_t k) {
    static const int64_t rows[] = {1, 2, 4, 32};
    for (int i = 0; i < MOE_COUNT_OF(rows); i++)
        multiply(subject.ctx, (product){.weight = weight,
                                        .pack = subject.packs,
                                        .x = gaussian(TENSOR(MOE_F32, rows[i], k), 1),
                                        .precision = subject.precision});
}

static void try_row_major(const weight_kind *kind) {
    static const int64_t lengths[] = {1, 3, 7, 8, 9, 15, 16, 17, 31, 32, 33, 47, 63, 64, 65, 129};
    const int count = MOE_COUNT_OF(lengths);
    if (is_timing()) {
        time_weight(subject_weight(kind, 256, 2048), 2048);
        return;
    }
    for (int i = 0; i < count; i++)
        try_shape(kind, 24 - i, lengths[i], lengths[(i * 7 + 5) % count]);
    for (int64_t rows = 2; rows <= 8; rows++)
        try_shape(kind, rows, 64 + rows, 290);
    try_a_repeated_column(kind);

    /* More inputs than a panel in the kernels' scratch can hold, and the largest jobs. */
    try_shape(kind, 13, 19, 3251);
    try_shape(kind, 2, MOE_MATMUL_MAX_COLUMNS, 5);
    try_shape(kind, MOE_MATMUL_MAX_ROWS, 70, 5);
}

/* [K, N] with the columns `step` apart. The gaps hold NaN, and memory ends with the last weight. */
static moe_weight transposed_weight(moe_dtype dtype, int64_t step, int64_t n, int64_t k) {
    moe_tensor data = moe_tensor_view(NULL, dtype, MOE_SHAPE(n, k), (int64_t[]){step, n * step});
    data.data = TENSOR(dtype, (n * k - 1) * step + 1).data;
    return (moe_weight){.data = gaussian(data, 1)};
}

static void try_transposed(const weight_kind *kind) {
    static const int64_t widths[] = {2, 9, 63, 64, 65, 128, 200};
    if (is_timing()) {
        time_weight(transposed_weight(kind->dtype, 1, 256, 2048), 2048);
        return;
    }
    for (int64_t step = 1; step <= 2; step++)
        for (int i = 0; i < MOE_COUNT_OF(widths); i++) {
            int64_t k = random_int(2, 100);
            try_weight(transposed_weight(kind->dtype, step, widths[i], k), 3 + 2 * i, widths[i], k);
        }
}

static void check_matmul(const moe_kernels *kernels, moe_precision precision, moe_layout layout) {
    isolate(kernels, precision, layout);
    FOR_EACH_KIND(kind) {
        const moe_format_info *format = moe_format_at(kind->format);
        subject.kind = kind->name;
        if (format->layouts[kind->dtype] == layout || packs_to(format, layout))
            try_row_major(kind);
        if (format->transposed_layout == layout)
            try_transposed(kind);
    }
    assert_true(subject.calls > 0);
}

static void check_fast(const moe_kernels *kernels, unsigned layout) {
    check_matmul(kernels, MOE_PRECISION_FAST, layout);
}

static void check_exact(const moe_kernels *kernels, unsigned layout) {
    check_matmul(kernels, MOE_PRECISION_EXACT, layout);
}

/* An encoder's bytes mean something only to the kernels that read them. */
static void check_encoder(const moe_kernels *kernels, unsigned encoding) {
    for (int precision = 0; !is_timing() && precision < MOE_PRECISION_COUNT; precision++)
        for (int layout = 0; layout < MOE_LAYOUT_COUNT; layout++) {
            const moe_matmul *matmul = &kernels->matmul[precision][layout];
            if (matmul->run && matmul->encoding == encoding) {
                check_matmul(kernels, (moe_precision)precision, (moe_layout)layout);
                return;
            }
        }
    assert_true(is_timing());
    moe_tensor x = gaussian(TENSOR(MOE_F32, 2048), 1);
    void *encoded = test_memory((size_t)moe_encoded_bytes(&kernels->encoders[encoding], 2048));
    TIMED("", 2048) kernels->encoders[encoding].encode(encoded, x.data, 2048);
}

/* Whether the tile treats the two alike. */
static bool share_a_tile(const moe_packing *a, const moe_packing *b) {
    return a->encoding == b->encoding && a->has_minimum == b->has_minimum &&
           (a->multiplier_bits > 0) == (b->multiplier_bits > 0);
}

static void try_tile(const moe_kernels *kernels, moe_layout layout) {
    static const int64_t rows[] = {5, 6, 7, 8, 9, 13};
    isolate(kernels, MOE_PRECISION_FAST, layout);
    FOR_EACH_KIND(kind) {
        const moe_format_info *format = moe_format_at(kind->format);
        if (subject.calls > 0 ||
            (format->layouts[kind->dtype] != layout && !packs_to(format, layout)))
            continue;
        subject.kind = kind->name;
        for (int i = 0; i < MOE_COUNT_OF(rows); i++)
            try_shape(kind, rows[i], 33 + 7 * i, MOE_CHUNK + MOE_UNIT * i);
        /* A band that is not whole goes to the tile with any number of rows. */
        for (int64_t few = 1; few <= 4; few++)
            try_shape(kind, few, 25, 512);
        try_shape(kind, MOE_MATMUL_MAX_ROWS, 40, MOE_UNIT);
    }
    assert_true(subject.calls > 0);
}

/* Under one packing of each kind, and each way of filling a panel in place. The rows of the matmuls
 * time it. */
static void check_tile(const moe_kernels *kernels, unsigned variant) {
    (void)variant;
    if (is_timing())
        return;
    for (int id = 0; id < MOE_PACKING_COUNT; id++) {
        const moe_layout layout = MOE_PACKED_LAYOUT(id);
        int first = 0;
        while (!share_a_tile(&moe_packings[first], &moe_packings[id]))
            first++;
        if (first == id && kernels->matmul[MOE_PRECISION_FAST][layout].run)
            try_tile(kernels, layout);
    }
    try_tile(kernels, MOE_LAYOUT_Q4_0);
    try_tile(kernels, MOE_LAYOUT_WINT2);
    try_tile(kernels, MOE_LAYOUT_AWQ);
}

/* Unit u is u times 0, 0, 3, -4, ... -30, but for two of 400 and, for u > 4, a 100 in place of a
 * zero. The others sum to 465 - 3 = 462, so four times their mean is 4 * 462 / 28 = 66, or
 * 4 * 562 / 29 = 78. */
static void check_measure_units(const moe_kernels *kernels, unsigned variant) {
    (void)variant;
    moe_tensor x = TENSOR(MOE_F32, 9, MOE_UNIT), levels = TENSOR(MOE_F32, 9, 2);
    for (int64_t u = 0; u < 9; u++)
        for (int64_t i = 0; i < MOE_UNIT; i++)
            set(&x, u * MOE_UNIT + (i + 5 * u) % MOE_UNIT,
                (double)(u *
                         (i >= 30           ? 400
                          : i >= 2          ? i + 1
                          : i == 1 && u > 4 ? 100
                                            : 0) *
                         (i % 2 ? -1 : 1)));
    kernels->measure_units(levels.data, x.data, (int64_t)9 * MOE_UNIT);
    for (int64_t u = 0; u < 9; u++) {
        assert_near(levels, 2 * u, 400 * (double)u, 0);
        assert_near(levels, 2 * u + 1, 30 * (double)u, 0);
    }
    TIMED("", (int64_t)9 * MOE_UNIT)
    kernels->measure_units(levels.data, x.data, (int64_t)9 * MOE_UNIT);
}

/* clang-format off */
#define MATMUL(precision, check, name, layout, layers) \
    {"matmul " name " " #precision, \
     offsetof(moe_kernels, matmul[MOE_PRECISION_##precision][layout]), \
     sizeof(moe_matmul), layers, check, layout}

/* The layers that install a layout's FAST kernel, and those that install its EXACT one. */
#define MATMULS(name, layout, fast, exact) \
    MATMUL(FAST, check_fast, name, layout, fast), MATMUL(EXACT, check_exact, name, layout, exact)
#define IN_PLACE(layout, ...) MATMULS(#layout, MOE_LAYOUT_##layout, __VA_ARGS__)
#define PACKED(id, ...) MATMULS("packed " #id, MOE_PACKED_LAYOUT(MOE_PACKING_##id), __VA_ARGS__)

#define ENCODER(name, layers) \
    {ENTRY(encoders[MOE_ENCODING_##name]), layers, check_encoder, MOE_ENCODING_##name}
/* clang-format on */

const kernel matmul_kernels[] = {
    ENCODER(F32, PORTABLE | FLOAT),
    ENCODER(F32_FOR_BF16, FLOAT),
    ENCODER(F32_FOR_WINT2, DOT | WITH_VBMI),
    ENCODER(BF16, WITH_BF16),
    ENCODER(INT8_BY_16, DOT),
    ENCODER(INT8_BY_32, DOT),
    ENCODER(INT8_FOR_2_BITS, DOT),
    ENCODER(INT8_FOR_5_BITS, DOT),
    ENCODER(INT8_FOR_7_BITS, DOT),
    ENCODER(INT8_FOR_7_BITS_BY_16, DOT),
    ENCODER(INT8_FOR_BYTES, DOT),
    ENCODER(INT8_FOR_WINT2, DOT | WITH_VBMI),
    {ENTRY(measure_units), DOT, check_measure_units, 0},
    {ENTRY(multiply_panel), DOT | WITH_I8MM, check_tile, 0},

    IN_PLACE(F32, PORTABLE | FLOAT, PORTABLE | FLOAT),
    IN_PLACE(F16, FLOAT, FLOAT),
    IN_PLACE(BF16, FLOAT | WITH_BF16, FLOAT),
    IN_PLACE(TRANSPOSED, FLOAT, FLOAT),
    IN_PLACE(WINT2, DOT | WITH_VBMI, VECTOR),
    IN_PLACE(Q8_0, DOT, DOT),
    IN_PLACE(Q4_0, DOT, DOT),
    IN_PLACE(Q4_K, DOT, DOT),
    IN_PLACE(Q6_K, DOT, DOT),
    IN_PLACE(MXFP4, DOT, DOT),
    IN_PLACE(Q4_1, DOT, DOT),
    IN_PLACE(Q5_0, DOT, DOT),
    IN_PLACE(Q5_1, DOT, DOT),
    IN_PLACE(Q5_K, DOT, DOT),
    IN_PLACE(Q2_K, DOT, DOT),
    IN_PLACE(Q3_K, DOT, DOT),
    IN_PLACE(IQ4_NL, DOT, DOT),
    IN_PLACE(IQ4_XS, DOT, DOT),
    IN_PLACE(IQ3_S, DOT | WITH_VBMI, DOT | WITH_VBMI),
    IN_PLACE(IQ3_XXS, DOT | WITH_VBMI, DOT | WITH_VBMI),
    IN_PLACE(IQ2_S, DOT | WITH_VBMI, DOT | WITH_VBMI),
    IN_PLACE(IQ2_XS, DOT | WITH_VBMI, DOT | WITH_VBMI),
    IN_PLACE(IQ2_XXS, DOT | WITH_VBMI, DOT | WITH_VBMI),
    IN_PLACE(IQ1_S, DOT | WITH_VBMI, DOT | WITH_VBMI),
    IN_PLACE(IQ1_M, DOT | WITH_VBMI, DOT | WITH_VBMI),
    IN_PLACE(TQ1_0, DOT, DOT),
    IN_PLACE(TQ2_0, DOT, DOT),
    IN_PLACE(NVFP4, DOT, DOT),
    IN_PLACE(Q1_0, DOT, DOT),
    IN_PLACE(Q2_0, DOT, DOT),
    IN_PLACE(FP8, FLOAT, FLOAT),
    IN_PLACE(FP4, DOT, DOT),
    IN_PLACE(INT4, DOT, DOT),
    IN_PLACE(GPTQ, DOT, DOT),
    IN_PLACE(AWQ, DOT, DOT),

    PACKED(LINEAR4, DOT, DOT),
    PACKED(LINEAR4_BY_COLUMN, DOT, DOT),
    PACKED(GROUPED4, DOT, DOT),
    PACKED(GROUPED4_ZEROS, DOT, DOT),
    PACKED(LINEAR4_K, DOT, DOT),
    PACKED(LINEAR6_K, DOT, DOT),
    PACKED(LINEAR8, DOT, DOT),
    PACKED(LINEAR2_K, DOT, DOT),
    PACKED(LINEAR3_K, DOT, DOT),
    PACKED(LINEAR4_MINIMUM, DOT, DOT),
    PACKED(LINEAR5, DOT, DOT),
    PACKED(LINEAR5_MINIMUM, DOT, DOT),
    PACKED(LINEAR5_K, DOT, DOT),
    PACKED(NONLINEAR4, DOT, DOT),
    PACKED(NONLINEAR4_K, DOT, DOT),
    PACKED(E2M1, DOT, DOT),
    PACKED(E2M1_BY_16, DOT, DOT),
    PACKED(E2M1_BY_16_AND_COLUMN, DOT, DOT),
    PACKED(GROUPED8, DOT, DOT),
    PACKED(SIGN, DOT, DOT),
    PACKED(LINEAR2, DOT, DOT),
    PACKED(TERNARY, DOT, DOT),
    PACKED(IQ1_S, DOT | WITH_VBMI, DOT | WITH_VBMI),
    PACKED(IQ1_M, DOT | WITH_VBMI, DOT | WITH_VBMI),
    PACKED(IQ2_XXS, DOT | WITH_VBMI, DOT | WITH_VBMI),
    PACKED(IQ2_XS, DOT | WITH_VBMI, DOT | WITH_VBMI),
    PACKED(IQ2_S, DOT | WITH_VBMI, DOT | WITH_VBMI),
    PACKED(IQ3_XXS, DOT | WITH_VBMI, DOT | WITH_VBMI),
    PACKED(IQ3_S, DOT | WITH_VBMI, DOT | WITH_VBMI),
    PACKED(WINT2, DOT | WITH_VBMI, DOT | WITH_VBMI),
    {0},
};
