/* Under MOE_PRECISION_FAST, an outlier must not erase its neighbours. */
#include "support/support.h"

enum {
    TOKENS = 24,
    SIZE = 256,
    SPOT = 37, /* the input that the weights ignore */
};

static const double sigmas[] = {10, 20, 24, 30, 45, 100, 300, 1e4, 1e12, 1e30};

/* Gaussian, but its column for one input is zero, which these formats hold exactly. */
static moe_weight ignoring(moe_format format, int64_t n, int64_t k, int64_t input) {
    moe_quantize_args a = {gaussian(TENSOR(MOE_F32, 1, n, k), 1 / sqrt((double)k)),
                           .weight = blank_weight(kind_of(format), PLAIN, 1, n, k)};
    for (int64_t i = 0; i < n; i++) {
        set(&a.source, i * k + input, 0);
        set(&a.source, i * k + (input + 1) % k, 0);
    }
    assert_ok(reference_backend(), moe_quantize(reference_backend(), &a));
    return a.weight;
}

static moe_tensor through(moe_context *ctx, const moe_experts *experts, moe_tensor x) {
    moe_layer_args a = {experts, x, filled(TENSOR(MOE_I32, x.shape[0], 1), VALUES(0)),
                        .out = TENSOR(MOE_F32, x.shape[0], x.shape[1])};
    assert_ok(ctx, moe_layer(ctx, &a));
    return a.out;
}

/* The weights ignore the outliers, so the right result is the one without them. Two in one unit
 * need other units to be told from the rest. */
static void of_any_size_in_a_token(moe_context *ctx) {
    static const moe_format formats[] = {MOE_FORMAT_Q8_0, MOE_FORMAT_Q4_0};
    for (int64_t hidden = 32; hidden <= SIZE; hidden *= 8)
        for (int f = 0; f < MOE_COUNT_OF(formats); f++) {
            const int64_t spot = SPOT % hidden;
            const moe_weight gate_up = ignoring(formats[f], (int64_t)2 * SIZE, hidden, spot);
            const moe_experts *experts = swiglu_experts((moe_expert_bank){
                f ? packed(gate_up) : gate_up, .down = ignoring(formats[f], hidden, SIZE, 0)});
            const moe_tensor x = gaussian(TENSOR(MOE_F32, TOKENS, hidden), 1);
            const moe_tensor wanted = through(reference_backend(), experts, x);
            for (int i = 0; i < 2 * MOE_COUNT_OF(sigmas); i += hidden == SIZE ? 1 : 2) {
                describe_case("H = %d, %d of %g sigma", (int)hidden, 1 + i % 2, sigmas[i / 2]);
                for (int64_t t = 0; t < TOKENS; t++) {
                    set(&x, t * hidden + spot, sigmas[i / 2]);
                    set(&x, t * hidden + spot + 1, i % 2 ? -0.7 * sigmas[i / 2] : 0);
                }
                assert_true(close_to(through(ctx, experts, x), wanted, 5e-2));
            }
        }
}

/* The outlier meets the rounding errors of rotated weights, so here the reference sees it too. */
static void before_a_rotation(moe_context *ctx) {
    for (int32_t rotation = 4; rotation <= SIZE; rotation *= 8) {
        moe_quantize_args a = {
            dequantized(ignoring(MOE_FORMAT_Q8_0, (int64_t)2 * SIZE, SIZE, SPOT), 1,
                        (int64_t)2 * SIZE, SIZE),
            .weight = blank_weight(kind_of(MOE_FORMAT_Q8_0), PLAIN, 1, (int64_t)2 * SIZE, SIZE)};
        a.weight.input_signs = random_signs(TENSOR(MOE_I8, SIZE));
        a.weight.rotation = rotation;
        assert_ok(ctx, moe_quantize(ctx, &a));
        const moe_experts *experts = swiglu_experts(
            (moe_expert_bank){a.weight, .down = ignoring(MOE_FORMAT_Q8_0, SIZE, SIZE, 0)});
        const moe_tensor x = gaussian(TENSOR(MOE_F32, 8, SIZE), 1);
        for (int sigma = 25; sigma < 2000; sigma += sigma / 2) {
            describe_case("rotation %d, %d sigma", rotation, sigma);
            for (int64_t t = 0; t < 8; t++)
                set(&x, t * SIZE + SPOT, sigma);
            assert_true(
                close_to(through(ctx, experts, x), through(reference_backend(), experts, x), 5e-2));
        }
    }
}

/* Unit SPOT has a gate of 20 and an up of sigma / 20 from its biases, and down ignores it. */
static void of_any_size_inside_an_expert(moe_context *ctx) {
    moe_expert_bank bank = {ignoring(MOE_FORMAT_Q8_0, (int64_t)2 * SIZE, SIZE, 0),
                            .down = ignoring(MOE_FORMAT_Q8_0, SIZE, SIZE, SPOT)};
    bank.gate_up.bias = filled(TENSOR(MOE_F32, 1, (int64_t)2 * SIZE), VALUES(0));
    const moe_experts *experts = swiglu_experts(bank);
    const moe_tensor x = gaussian(TENSOR(MOE_F32, TOKENS, SIZE), 1);
    const moe_tensor wanted = through(reference_backend(), experts, x);
    set(&bank.gate_up.bias, SPOT, 20);
    for (int i = 0; i < MOE_COUNT_OF(sigmas); i++) {
        describe_case("%g sigma", sigmas[i]);
        set(&bank.gate_up.bias, SIZE + SPOT, sigmas[i] / 20);
        assert_true(close_to(through(ctx, experts, x), wanted, 5e-2));
    }
}

static moe_tensor projected(moe_context *ctx, moe_weight weight, moe_tensor x,
                            moe_precision precision) {
    moe_project_args a = {weight, x, .precision = precision,
                          .out = TENSOR(MOE_F32, x.shape[0], 64)};
    assert_ok(ctx, moe_project(ctx, &a));
    return a.out;
}

/* The inputs that `large` marks meet weights of that size. */
static moe_weight scaled_at(const bool *large, double factor, int64_t n, int64_t k) {
    moe_quantize_args a = {gaussian(TENSOR(MOE_F32, 1, n, k), 1 / sqrt((double)k)),
                           .weight = blank_weight(kind_of(MOE_FORMAT_Q8_0), PLAIN, 1, n, k)};
    for (int64_t i = 0; i < n * k; i++)
        if (large[i % k])
            set(&a.source, i, factor * get(&a.source, i));
    assert_ok(reference_backend(), moe_quantize(reference_backend(), &a));
    return a.weight;
}

/* Two in every block, against weights of zero. Then 200 of 2048 anywhere, each Gaussian, against
 * weights that are as much smaller. */
static void in_most_blocks_of_a_token(moe_context *ctx) {
    enum {
        HIDDEN = 2048
    };
    static const double sizes[] = {7, 10, 14, 17, 20, 24, 30, 100, 1000, 1e20};
    for (int i = 0; i < 2 * MOE_COUNT_OF(sizes); i++) {
        const size_t mark = memory_mark();
        const bool anywhere = i % 2;
        const double size = sizes[i / 2];
        describe_case("%s, at %g sigma", anywhere ? "200 anywhere" : "two a block", size);
        bool large[HIDDEN] = {0};
        for (int count = 0; count < (anywhere ? 200 : HIDDEN / 16);) {
            const int64_t input = anywhere ? random_int(0, HIDDEN - 1) : (int64_t)16 * count;
            count += !large[input];
            large[input] = true;
        }
        const moe_tensor x = gaussian(TENSOR(MOE_F32, 16, HIDDEN), 1);
        for (int64_t j = 0; j < (int64_t)16 * HIDDEN; j++)
            if (large[j % HIDDEN])
                set(&x, j, anywhere ? size * get(&x, j) : size + get(&x, j));
        const moe_weight weight = scaled_at(large, anywhere ? 1 / size : 0, 64, HIDDEN);
        assert_true(close_to(projected(ctx, weight, x, MOE_PRECISION_FAST),
                             projected(ctx, weight, x, MOE_PRECISION_EXACT), 5e-2));
        const moe_experts *experts = swiglu_experts(
            (moe_expert_bank){weight, .down = ignoring(MOE_FORMAT_Q8_0, HIDDEN, 32, 0)});
        assert_true(
            close_to(through(ctx, experts, x), through(reference_backend(), experts, x), 5e-2));
        memory_release(mark);
    }
}

/* Every tenth unit has an up that is so many times larger, and down ignores it. */
static void in_most_blocks_inside_an_expert(moe_context *ctx) {
    bool large[SIZE];
    for (int i = 0; i < SIZE; i++)
        large[i] = i % 10 == 3;
    const moe_tensor x = gaussian(TENSOR(MOE_F32, TOKENS, 64), 1);
    const moe_weight down = scaled_at(large, 0, 64, SIZE);
    for (int size = 5; size < 5000; size += size / 2) {
        describe_case("%d times", size);
        const moe_tensor gate_up = gaussian(TENSOR(MOE_F32, 1, (int64_t)2 * SIZE, 64), 0.125);
        for (int64_t i = (int64_t)SIZE * 64; i < (int64_t)2 * SIZE * 64; i++)
            if (large[i / 64 - SIZE])
                set(&gate_up, i, size * get(&gate_up, i));
        const moe_experts *experts =
            swiglu_experts((moe_expert_bank){.gate_up.data = gate_up, .down = down});
        assert_true(
            close_to(through(ctx, experts, x), through(reference_backend(), experts, x), 5e-2));
    }
}

/* Every third row has one. It gets the bits of EXACT, and the others those that they get alone. */
static void in_every_format_only_its_own_row_changes(moe_context *ctx) {
    FOR_EACH_KIND(kind) {
        for (int packs = 0; packs < 2 && kind->format != MOE_FORMAT_DENSE; packs++) {
            describe_case("%s%s", kind->name, packs ? ", packed" : "");
            const int64_t k = valid_k(kind, SIZE);
            moe_weight weight = random_weight(kind, VARIED, 1, 64, k);
            weight = packs ? packed(weight) : weight;
            const moe_tensor x = gaussian(TENSOR(MOE_F32, 7, k), 1);
            for (int64_t t = 1; t < 7; t += 3)
                set(&x, t * k + SPOT, 1e6);
            const moe_tensor all = projected(ctx, weight, x, MOE_PRECISION_FAST);
            for (int64_t t = 0; t < 7; t++)
                assert_true(same_bits(slice(all, t, 1),
                                      projected(ctx, weight, slice(x, t, 1), MOE_PRECISION_FAST)));
            assert_true(same_bits(slice(all, 4, 1),
                                  projected(ctx, weight, slice(x, 4, 1), MOE_PRECISION_EXACT)));
        }
    }
}

static void a_token_keeps_its_bits_in_any_batch(moe_context *ctx) {
    const moe_experts *experts =
        swiglu_experts(random_bank(kind_of(MOE_FORMAT_WINT2), 1, SIZE, (int64_t)2 * SIZE));
    const moe_tensor x = gaussian(TENSOR(MOE_F32, 110, SIZE), 1);
    for (int64_t t = 0; t < 110; t++)
        set(&x, t * SIZE + random_int(0, SIZE - 1), pow(10, random_real(0, 2.5)));
    set_schedule(ctx, random_schedule(3));
    const moe_tensor all = through(ctx, experts, x);
    set_schedule(ctx, (schedule){0});
    for (int64_t t = 0; t < 110; t += 3)
        assert_true(same_bits(slice(all, t, 1), through(ctx, experts, slice(x, t, 1))));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(of_any_size_in_a_token),
        TEST_BACKENDS(before_a_rotation),
        TEST_BACKENDS(of_any_size_inside_an_expert),
        TEST_BACKENDS(in_most_blocks_of_a_token),
        TEST_BACKENDS(in_most_blocks_inside_an_expert),
        TEST_BACKENDS(in_every_format_only_its_own_row_changes),
        TEST_BACKENDS(a_token_keeps_its_bits_in_any_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
