/* All 256 bytes decode exactly, in moe_dequantize and in every matmul kernel. A code that is one
 * off can turn a weight of 31 into -32, and kernels choose their way to decode by the parameters of
 * a run of columns, so each family of parameters comes alone and mixed with the others. */
#include "core/fma.h"
#include "formats/wint2.h"
#include "support/support.h"

/* A column of one group has 16 bytes, so 16 columns with the same parameters have them all. */
enum {
    K = 64,
    BYTE_ROWS = 16,
    COLUMNS_A_PAIR = 16,
    PAIRS = 13,
    N = PAIRS * COLUMNS_A_PAIR
};

typedef struct pair {
    float scale, zp;
} pair;

static float code_of(pair p, int byte) {
    return floorf(moe_fma((float)byte, p.scale, p.zp + 0.5F));
}

static pair between(double least_scale, double most_scale, double least_zp, double most_zp) {
    float scale = (float)random_real(least_scale, most_scale);
    return (pair){scale, (float)random_real(least_zp, most_zp)};
}

/* A multiple of 1/256, and a zero point that the half makes whole. */
static pair snapped(pair p) {
    return (pair){floorf(p.scale * 256) / 256, floorf(p.zp) - 0.5F};
}

static pair in_range(void) {
    return between(60, 122, 1, 1500);
}

static pair negative(void) {
    return between(-128, 128, -33000, 0);
}

static pair past_15_bits(void) {
    return between(128, 1000, 0, 70000);
}

/* Half of them cross 2^24, where f32 stops holding every integer. */
static pair past_24_bits(void) {
    return one_in(2) ? between(-999, 999, 0x1p24 - 9999, 0x1p24) : between(-4e6, 4e6, -1e9, 1e9);
}

static pair on_the_grid(void) {
    return snapped(in_range());
}

static pair on_the_grid_but_negative(void) {
    return snapped(negative());
}

/* From 2^16 up, f32 rounds away some of the eight bits after the point. */
static pair on_the_grid_but_large(void) {
    double top = ldexp(1, (int)random_int(15, 23));
    return snapped(between(-top / 256, top / 256, -top, top));
}

static pair just_off_the_grid(void) {
    pair p = on_the_grid();
    switch (random_int(0, 3)) {
    case 0:
        return (pair){p.scale + 0x1p-9F, p.zp};
    case 1:
        return (pair){nextafterf(p.scale, 0), p.zp};
    case 2:
        return (pair){p.scale, p.zp + 0.5F};
    default:
        return (pair){p.scale, nextafterf(p.zp, 0)};
    }
}

static float rounded_twice(pair p, int byte) {
    return floorf((float)byte * p.scale + (p.zp + 0.5F));
}

static float never_rounded(pair p, int byte) {
    return (float)floor((double)byte * p.scale + (p.zp + 0.5F));
}

static float half_added_last(pair p, int byte) {
    return floorf(moe_fma((float)byte, p.scale, p.zp) + 0.5F);
}

/* Parameters for which a plausible but wrong formula gives another code. They stay within 15 bits,
 * so that a matrix of them takes the fast way. */
static pair exposing(float (*wrong)(pair p, int byte), double least_zp, double most_zp) {
    for (;;) {
        pair p = between(30, (32767 - most_zp) / 255, least_zp, most_zp);
        for (int byte = 0; byte < 256; byte++)
            if (wrong(p, byte) != code_of(p, byte))
                return p;
    }
}

static pair needs_fusing(void) {
    return exposing(rounded_twice, 0, 1500);
}

static pair needs_f32_rounding(void) {
    return exposing(never_rounded, 0, 1500);
}

/* Just below a power of two, adding the half costs the zero point its last bit. */
static pair needs_the_half_first(void) {
    return exposing(half_added_last, 0x1p14 - 0.5, 0x1p14);
}

/* Their weights are unspecified, but their neighbours' are not. */
static pair out_of_range(void) {
    static const pair wild[] = {{NAN, 0},   {0, NAN},     {INFINITY, 0}, {1, -INFINITY},
                                {3e38F, 0}, {0, 0x1p31F}, {1e7F, -0.5F}, {-1e7F, -0.5F}};
    return wild[random_int(0, MOE_COUNT_OF(wild) - 1)];
}

#define FAMILY(draw)                                                                               \
    { #draw, draw }

static const struct {
    const char *name;
    pair (*draw)(void);
} families[] = {
    FAMILY(in_range),
    FAMILY(negative),
    FAMILY(past_15_bits),
    FAMILY(past_24_bits),
    FAMILY(on_the_grid),
    FAMILY(on_the_grid_but_negative),
    FAMILY(on_the_grid_but_large),
    FAMILY(just_off_the_grid),

    FAMILY(needs_fusing),
    FAMILY(needs_f32_rounding),
    FAMILY(needs_the_half_first),
    FAMILY(out_of_range),
};

typedef struct code_matrix {
    moe_weight weight;
    float wanted[K][N]; /* NaN: unspecified */
} code_matrix;

static void set_column(code_matrix *m, int64_t n, pair p, int first_byte) {
    set(&m->weight.code_scale, n, p.scale);
    set(&m->weight.code_zp, n, p.zp);
    for (int row = 0; row < BYTE_ROWS; row++) {
        int byte = (first_byte + row * 17) % 256;
        ((uint8_t *)m->weight.data.data)[(int64_t)row * N + n] = (uint8_t)byte;
        float code = code_of(p, byte);
        bool specified = code >= -0x1p31F && code < 0x1p31F;
        for (int i = 0; i < 4; i++)
            m->wanted[4 * row + i][n] =
                specified ? (float)(((int32_t)code >> (9 - 3 * i) & 63) - 32) : NAN;
    }
}

/* A pair's columns are side by side, or spread so that neighbours have different pairs. Steps of 17
 * from the 16 multiples of 16 reach every byte once. */
static code_matrix *matrix_of(const pair pairs[PAIRS], bool side_by_side) {
    code_matrix *m = test_memory(sizeof *m);
    m->weight = wint2_of_code(0, 1, N, K);
    for (int i = 0; i < PAIRS; i++)
        for (int j = 0; j < COLUMNS_A_PAIR; j++)
            set_column(m, side_by_side ? i * COLUMNS_A_PAIR + j : j * PAIRS + i, pairs[i], 16 * j);
    return m;
}

/* `got` is [K, N] at any strides, in units of `unit`. */
static void assert_decoded(const code_matrix *m, moe_tensor got, float unit, const char *how) {
    for (int64_t i = 0; i < K; i++)
        for (int64_t n = 0; n < N; n++) {
            float q = ((float *)got.data)[i * got.strides[0] + n * got.strides[1]] / unit;
            if (q != m->wanted[i][n] && !isnan(m->wanted[i][n]))
                fail_msg("%s: byte %g with (%a, %a), at input %d of column %d, gives %.9g, not %g",
                         how, get(&m->weight.data, i / 4 * N + n), get(&m->weight.code_scale, n),
                         get(&m->weight.code_zp, n), (int)i, (int)n, q, m->wanted[i][n]);
        }
}

/* Row i of x is 127 at input i, which int8 holds exactly. So the product is 127 times the matrix.
 */
static void check_matrix(const code_matrix *m) {
    static const int64_t rows_a_call[] = {1, 3, K};
    size_t mark = memory_mark();
    product p = {.weight = m->weight,
                 .x = MOE_TENSOR((float *)test_memory(sizeof(float[K][K])), K, K)};
    for (int64_t i = 0; i < K; i++)
        set(&p.x, i * K + i, 127);
    FOR_EACH_BACKEND(ctx) {
        moe_tensor out = TENSOR(MOE_F32, N, K);
        assert_ok(ctx, moe_dequantize(ctx, &(moe_dequantize_args){m->weight, out}));
        assert_decoded(m, (moe_tensor){out.data, MOE_F32, 2, {K, N}, {1, K}}, 1, "moe_dequantize");
        FOR_EACH_PRECISION(precision) {
            if (!ctx->kernels->matmul[precision][MOE_LAYOUT_WINT2].run)
                continue; /* it multiplies what moe_dequantize has just shown to be right */
            p.precision = precision;
            for (int i = 0; i < 2 * MOE_COUNT_OF(rows_a_call); i++) {
                p.rows_a_call = rows_a_call[i / 2];
                p.pack = i % 2;
                assert_decoded(m, multiply(ctx, p), 127,
                               precision == MOE_PRECISION_FAST ? "FAST" : "EXACT");
            }
        }
    }
    memory_release(mark);
}

static void draw_pairs(pair pairs[PAIRS], pair (*draw)(void)) {
    for (int i = 0; i < PAIRS; i++)
        pairs[i] = draw();
}

static void each_family_across_a_matrix(void) {
    for (int f = 0; f < MOE_COUNT_OF(families); f++) {
        describe_case("%s", families[f].name);
        pair pairs[PAIRS];
        draw_pairs(pairs, families[f].draw);
        check_matrix(matrix_of(pairs, false));
        draw_pairs(pairs, families[f].draw);
        check_matrix(matrix_of(pairs, true));
    }
}

static void all_families_in_one_matrix(void) {
    for (int round = 0; round < 4; round++) {
        pair pairs[PAIRS];
        for (int i = 0; i < PAIRS; i++)
            pairs[i] = families[(i + round * 5) % MOE_COUNT_OF(families)].draw();
        check_matrix(matrix_of(pairs, round % 2));
    }
}

/* A column that spoils a fast way for its run must be noticed in any place. Its bytes include 0 and
 * 255. */
static void check_stranger(pair stranger) {
    for (int grid = 0; grid <= 1; grid++) {
        pair pairs[PAIRS];
        draw_pairs(pairs, grid ? on_the_grid : in_range);
        code_matrix *m = matrix_of(pairs, false);
        set_column(m, one_in(4) ? N - 1 : random_int(0, N - 1), stranger, 0);
        check_matrix(m);
    }
}

static void one_stranger_in_a_uniform_matrix(void) {
    for (int f = 0; f < MOE_COUNT_OF(families); f++)
        check_stranger(families[f].draw());
}

static void one_column_on_an_edge(void) {
    static const pair edges[] = {
        /* Just inside 15 bits, at either end. */
        {128, 126.5F},
        {-128, 32767.49F},
        {-0.0F, -0.5F},
        /* Just outside, for the first byte or the last. */
        {128, 127.5F},
        {128, 128.5F},
        {-128, 32767.5F},
        {100, -0.75F},
        {-1e-40F, -0.5F},
        /* The half rounds this up to 1. */
        {0, 0x1.fffffep-2F},
        /* The ends of int32. */
        {0, -0x1p31F},
        {0, 0x1.fffffep30F},
    };
    for (int i = 0; i < MOE_COUNT_OF(edges); i++)
        check_stranger(edges[i]);
}

/* With a scale of 2.5 and a zero point of 6.5, code b is floor(2.5 b + 7). So the slope is 2.5
 * times 2^16, no bytes need be skipped, and z is 7. */
static void nearly_every_column_has_a_line(void) {
    const moe_code_line known = moe_wint2_line(2.5F, 6.5F);
    assert_int_equal(known.slope, 163840);
    assert_int_equal(known.start, 7 << 16);
    int lacking = 0, wrong = 0;
    for (int i = 0; i < 4000; i++) {
        const pair p = i % 4 ? in_range() : i % 8 ? negative() : just_off_the_grid();
        const moe_code_line line = moe_wint2_line(p.scale, p.zp);
        lacking += i % 4 && line.start == MOE_NO_LINE;
        for (uint32_t b = 0; line.start != MOE_NO_LINE && b < 256; b++)
            wrong += (uint16_t)(((b + line.start % 65536) * line.slope >> 16) +
                                line.start / 65536) != (uint16_t)(int32_t)code_of(p, (int)b);
    }
    assert_int_equal(wrong, 0);
    assert_in_range(lacking, 0, 8);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST(each_family_across_a_matrix),      TEST(all_families_in_one_matrix),
        TEST(one_stranger_in_a_uniform_matrix), TEST(one_column_on_an_edge),
        TEST(nearly_every_column_has_a_line),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
