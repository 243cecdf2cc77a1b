/* The GGUF formats without a grid, on blocks worked out by hand. oracles/ tries random ones. */
#include "support/blocks.h"

DEFINE_OP(dequantize, moe_dequantize);

/* The scale is 0x3800 = 0.5, and the bytes that are not zero are 127, -128, -1 and 3. */
static void reads_q8_0(moe_context *ctx) {
    const uint8_t block[34] = {0x00, 0x38, 0x7f, 0x80, [2 + 17] = 0xff, [2 + 31] = 0x03};
    const double weights[32] = {63.5, -64, [17] = -0.5, [31] = 1.5};
    assert_decodes_to(ctx, MOE_FORMAT_Q8_0, block, weights);
}

/* The scale is 0xc000 = -2, so a nibble n is -2 (n - 8). */
static void reads_q4_0(moe_context *ctx) {
    const uint8_t block[18] = {0x00, 0xc0, 0x9f, 0x8e, 0x7d, 0x6c, 0x5b, 0x4a, 0x39,
                               0x28, 0x17, 0x06, 0xf5, 0xe4, 0xd3, 0xc2, 0xb1, 0xa0};
    const double weights[2][16] = {
        {-14, -12, -10, -8, -6, -4, -2, 0, 2, 4, 6, 8, 10, 12, 14, 16}, /* low: f, e, ... 0 */
        {-2, 0, 2, 4, 6, 8, 10, 12, 14, 16, -14, -12, -10, -8, -6, -4}, /* high: 9 ... 0, f ... a */
    };
    assert_decodes_to(ctx, MOE_FORMAT_Q4_0, block, (const double *)weights);
}

/* The factors are 0x4000 = 2 and 0x3800 = 0.5, so a nibble n is 2 * scale * n - minimum / 2.
 *
 *   group    0  1   2   3        4        5        6        7
 *   scale    1  2   3  63  01 0101  10 0110  11 0111  00 1000  = 21, 38, 55, 8
 *   minimum  4  6  62  10  11 0010  10 0100  01 0010  00 1100  = 50, 36, 18, 12 */
static void reads_q4_k(moe_context *ctx) {
    /* clang-format off */
    const uint8_t block[144] = {
        0x00, 0x40, 0x00, 0x38,
        0x41, 0x82, 0xc3, 0x3f,  0xc4, 0x86, 0x7e, 0x0a,  0x25, 0x46, 0x27, 0xc8,
        [16] = 0x23, [16 + 32 + 5] = 0xf4, [16 + 64 + 18] = 0x15, [16 + 96 + 31] = 0x9a};
    /* clang-format on */
    const double of_zero[8] = {-2, -3, -31, -5, -25, -18, -9, -6};
    double weights[8][32];
    for (int i = 0; i < 256; i++)
        weights[i / 32][i % 32] = of_zero[i / 32];
    weights[0][0] += 2 * 1 * 3;
    weights[1][0] += 2 * 2 * 2;
    weights[2][5] += 2 * 3 * 4;
    weights[3][5] += 2 * 63 * 15;
    weights[4][18] += 2 * 21 * 5;
    weights[5][18] += 2 * 38 * 1;
    weights[6][31] += 2 * 55 * 10;
    weights[7][31] += 2 * 8 * 9;
    assert_decodes_to(ctx, MOE_FORMAT_Q4_K, block, (const double *)weights);
}

/* The factor is 0x3400 = 1/4, so six bits b are scale * (b - 32) / 4. A byte of top bits and two
 * bytes of nibbles make four weights, 32 inputs apart:
 *
 *   0xe4 = 11 10 01 00 with 0x21 and 0x43: b = 0x01, 0x13, 0x22, 0x34, from input 0
 *   0x1b = 00 01 10 11 with 0x5f and 0x76: b = 0x3f, 0x26, 0x15, 0x07, from input 128 + 31 */
static void reads_q6_k(moe_context *ctx) {
    const int8_t scales[16] = {1, -2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 127, -128};
    uint8_t block[210] = {[0] = 0x21,   [32] = 0x43,  [128] = 0xe4, [95] = 0x5f,
                          [127] = 0x76, [191] = 0x1b, [209] = 0x34};
    memcpy(block + 192, scales, sizeof scales);
    double weights[16][16];
    for (int group = 0; group < 16; group++)
        for (int i = 0; i < 16; i++)
            weights[group][i] = scales[group] * -32 / 4.0;
    weights[0][0] = 1 * -31 / 4.0;
    weights[2][0] = 3 * -13 / 4.0;
    weights[4][0] = 5 * 2 / 4.0;
    weights[6][0] = 7 * 20 / 4.0;
    weights[9][15] = 10 * 31 / 4.0;
    weights[11][15] = 12 * 6 / 4.0;
    weights[13][15] = 14 * -11 / 4.0;
    weights[15][15] = -128 * -25 / 4.0;
    assert_decodes_to(ctx, MOE_FORMAT_Q6_K, block, (const double *)weights);
}

/* Exponent 129 is a scale of 4. Nibbles 0 to 7 are 0, 0.5, 1, 1.5, 2, 3, 4 and 6, and 8 is a sign.
 */
static void reads_mxfp4(moe_context *ctx) {
    const uint8_t block[17] = {129,  0xf0, 0xe1, 0xd2, 0xc3, 0xb4, 0xa5, 0x96, 0x87,
                               0x78, 0x69, 0x5a, 0x4b, 0x3c, 0x2d, 0x1e, 0x0f};
    const double weights[2][16] = {
        {0, 2, 4, 6, 8, 12, 16, 24, 0, -2, -4, -6, -8, -12, -16, -24},
        {-24, -16, -12, -8, -6, -4, -2, 0, 24, 16, 12, 8, 6, 4, 2, 0},
    };
    assert_decodes_to(ctx, MOE_FORMAT_MXFP4, block, (const double *)weights);
}

/* The scale is 0x3800 = 0.5, and the addend of the _1 formats is 0x4200 = 3. Nibbles 0x7a in byte 0
 * and 0xf1 in byte 15 are 10, 7, 1 and 15 at inputs 0, 16, 15 and 31. Fifth bits 0x80000201 add 16
 * at inputs 0, 9 and 31. */
static void reads_q4_1_q5_0_and_q5_1(moe_context *ctx) {
    const uint8_t q4_1[20] = {0x00, 0x38, 0x00, 0x42, 0x7a, [19] = 0xf1};
    const uint8_t q5_0[22] = {0x00, 0x38, 0x01, 0x02, 0x00, 0x80, 0x7a, [21] = 0xf1};
    const uint8_t q5_1[24] = {0x00, 0x38, 0x00, 0x42, 0x01, 0x02, 0x00, 0x80, 0x7a, [23] = 0xf1};
    const double four[32] = {10, [15] = 1, [16] = 7, [31] = 15};
    const double five[32] = {26, [9] = 16, [15] = 1, [16] = 7, [31] = 31};
    double weights[3][32];
    for (int i = 0; i < 32; i++) {
        weights[0][i] = four[i] / 2 + 3;
        weights[1][i] = (five[i] - 16) / 2;
        weights[2][i] = five[i] / 2 + 3;
    }
    assert_decodes_to(ctx, MOE_FORMAT_Q4_1, q4_1, weights[0]);
    assert_decodes_to(ctx, MOE_FORMAT_Q5_0, q5_0, weights[1]);
    assert_decodes_to(ctx, MOE_FORMAT_Q5_1, q5_1, weights[2]);
}

/* The first 16 bytes are those of reads_q4_k. Fifth bits 0x81 in byte 0 add 16 to input 0 of groups
 * 0 and 7, and 0x08 in byte 5 to input 5 of group 3. */
static void reads_q5_k(moe_context *ctx) {
    /* clang-format off */
    const uint8_t block[176] = {
        0x00, 0x40, 0x00, 0x38,
        0x41, 0x82, 0xc3, 0x3f,  0xc4, 0x86, 0x7e, 0x0a,  0x25, 0x46, 0x27, 0xc8,
        [16] = 0x81, [16 + 5] = 0x08, [48] = 0x23, [48 + 32 + 5] = 0xf4};
    /* clang-format on */
    const double of_zero[8] = {-2, -3, -31, -5, -25, -18, -9, -6};
    double weights[8][32];
    for (int i = 0; i < 256; i++)
        weights[i / 32][i % 32] = of_zero[i / 32];
    weights[0][0] += 2 * 1 * 19;
    weights[1][0] += 2 * 2 * 2;
    weights[2][5] += 2 * 3 * 4;
    weights[3][5] += 2 * 63 * 31;
    weights[7][0] += 2 * 8 * 16;
    assert_decodes_to(ctx, MOE_FORMAT_Q5_K, block, (const double *)weights);
}

/* The scale is 0x4000 = 2. The low nibbles count up through the table, and the high ones down. */
static void reads_iq4_nl(moe_context *ctx) {
    const uint8_t block[18] = {0x00, 0x40, 0xf0, 0xe1, 0xd2, 0xc3, 0xb4, 0xa5, 0x96,
                               0x87, 0x78, 0x69, 0x5a, 0x4b, 0x3c, 0x2d, 0x1e, 0x0f};
    const double table[16] = {-127, -104, -83, -65, -49, -35, -22, -10,
                              1,    13,   25,  38,  53,  69,  89,  113};
    double weights[32];
    for (int i = 0; i < 16; i++)
        weights[i] = weights[31 - i] = 2 * table[i];
    assert_decodes_to(ctx, MOE_FORMAT_IQ4_NL, block, weights);
}

/* The factor is 0x3800 = 0.5. Top bits 0xe4 and 0x1b are 0, 1, 2, 3, 3, 2, 1, 0 over nibbles 1 to
 * 8: 1, 18, 35, 52, 53, 38, 23 and 8, each less 32. Codes 0, 8, 9 and 15 are -127, 1, 13 and 113.
 */
static void reads_iq4_xs(moe_context *ctx) {
    const uint8_t block[136] = {0x00, 0x38, 0xe4, 0x1b, 0x21, 0x43, 0x65, 0x87, 0xf8, [135] = 0x09};
    const double scales[8] = {-31, -14, 3, 20, 21, 6, -9, -24};
    double weights[8][32];
    for (int i = 0; i < 256; i++)
        weights[i / 32][i % 32] = scales[i / 32] * -127 / 2;
    weights[0][0] = -31 * 1 / 2.0;
    weights[0][16] = -31 * 113 / 2.0;
    weights[7][15] = -24 * 13 / 2.0;
    assert_decodes_to(ctx, MOE_FORMAT_IQ4_XS, block, (const double *)weights);
}

/* The factors are 0x4000 = 2 and 0x3800 = 0.5. Group g has scale g and minimum 15 - g. A byte makes
 * four codes, 32 inputs apart: 0xe4 is 0, 1, 2, 3 from input 1, and 0x1b is 3, 2, 1, 0 from 159. */
static void reads_q2_k(moe_context *ctx) {
    uint8_t block[84] = {[16 + 1] = 0xe4, [48 + 31] = 0x1b, [81] = 0x40, [83] = 0x38};
    double weights[16][16];
    for (int group = 0; group < 16; group++) {
        block[group] = (uint8_t)(group | (15 - group) << 4);
        for (int i = 0; i < 16; i++)
            weights[group][i] = (group - 15) / 2.0;
    }
    weights[2][1] += 2 * 2 * 1;
    weights[4][1] += 2 * 4 * 2;
    weights[6][1] += 2 * 6 * 3;
    weights[9][15] += 2 * 9 * 3;
    weights[11][15] += 2 * 11 * 2;
    weights[13][15] += 2 * 13 * 1;
    assert_decodes_to(ctx, MOE_FORMAT_Q2_K, block, (const double *)weights);
}

/* The factor is 0x3400 = 1/4. Group g has the nibble g, and top bits 0xe4 give it g / 4 above that,
 * so its scale is g + 16 (g / 4) - 32. Low bits 0xe4 are 0, 1, 2, 3 at inputs 1, 33, 65 and 97, and
 * third bits 0x8a add 4 at inputs 33, 97 and 225. */
static void reads_q3_k(moe_context *ctx) {
    /* clang-format off */
    const uint8_t block[110] = {
        [1] = 0x8a, [32 + 1] = 0xe4, [96] = 0x80, 0x91, 0xa2, 0xb3, 0xc4, 0xd5, 0xe6, 0xf7,
        0xe4, 0xe4, 0xe4, 0xe4, 0x00, 0x34};
    /* clang-format on */
    const double scales[16] = {-32, -31, -30, -29, -12, -11, -10, -9, 8, 9, 10, 11, 28, 29, 30, 31};
    double weights[16][16];
    for (int i = 0; i < 256; i++)
        weights[i / 16][i % 16] = scales[i / 16] * -4 / 4;
    weights[2][1] = -30 * 1 / 4.0;
    weights[4][1] = -12 * -2 / 4.0;
    weights[6][1] = -10 * 3 / 4.0;
    weights[14][1] = 0;
    assert_decodes_to(ctx, MOE_FORMAT_Q3_K, block, (const double *)weights);
}

/* The scale is 0x4000 = 2, and a digit t is 2 (t - 1). A byte b is b / 256 in base 3:
 *
 *   byte 1    0x80 = 0.5     = 0.11111   at inputs 1, 33, 65, 97 and 129
 *   byte 31   0xba = 0.72656 = 0.20112   (176 / 243 = 0.7243) from input 31, 32 apart
 *   byte 34   0x56 = 0.33594 = 0.10000   from input 162, 16 apart
 *   byte 51   0xe4 = 0.89063 = 0.2200    (72 / 81 = 0.8889) from input 243, 4 apart */
static void reads_tq1_0(moe_context *ctx) {
    const uint8_t block[54] = {[1] = 0x80, [31] = 0xba, [34] = 0x56, [51] = 0xe4, [53] = 0x40};
    const double digits[256] = {[1] = 1,  [33] = 1,  [65] = 1,  [97] = 1,  [129] = 1, [31] = 2,
                                [95] = 1, [127] = 1, [159] = 2, [162] = 1, [243] = 2, [247] = 2};
    double weights[256];
    for (int i = 0; i < 256; i++)
        weights[i] = 2 * (digits[i] - 1);
    assert_decodes_to(ctx, MOE_FORMAT_TQ1_0, block, weights);
}

/* The scale is 0x3800 = 0.5. 0xe4 is the codes 0, 1, 2, 3, and 0x1b is 3, 2, 1, 0. In TQ2_0 they
 * are 32 inputs apart, from 1 and from 159. In Q2_0 they are neighbours, from 4 and from 60. */
static void reads_tq2_0_and_q2_0(moe_context *ctx) {
    const uint8_t tq2_0[66] = {[1] = 0xe4, [63] = 0x1b, [65] = 0x38};
    const uint8_t q2_0[18] = {0x00, 0x38, [3] = 0xe4, [17] = 0x1b};
    double weights[2][256] = {{[33] = 1, [65] = 2, [97] = 3, [159] = 3, [191] = 2, [223] = 1},
                              {[5] = 1, 2, 3, [60] = 3, 2, 1}};
    for (int i = 0; i < 512; i++)
        weights[i / 256][i % 256] = (weights[i / 256][i % 256] - 1) / 2;
    assert_decodes_to(ctx, MOE_FORMAT_TQ2_0, tq2_0, weights[0]);
    assert_decodes_to(ctx, MOE_FORMAT_Q2_0, q2_0, weights[1]);
}

/* The scale is 0x4200 = 3. 0x0b sets inputs 0, 1 and 3, 0x40 in the next 32 input 46, and 0x80 the
 * last. */
static void reads_q1_0(moe_context *ctx) {
    const uint8_t block[18] = {0x00, 0x42, 0x0b, [2 + 5] = 0x40, [17] = 0x80};
    double weights[128];
    for (int i = 0; i < 128; i++)
        weights[i] = i == 0 || i == 1 || i == 3 || i == 46 || i == 127 ? 3 : -3;
    assert_decodes_to(ctx, MOE_FORMAT_Q1_0, block, weights);
}

/* As fp8, 0x38 is 1, 0x40 is 2, 0x2c is 1.5 / 4, and 0x51 is 1.125 * 8. The nibbles are MXFP4's:
 * 0xf1 is 0.5 and -6, 0x23 is 1.5 and 1, 0x4d is -3 and 2, and 0x96 is 4 and -0.5. */
static void reads_nvfp4(moe_context *ctx) {
    const uint8_t block[36] = {
        0x38, 0x40, 0x2c, 0x51, 0xf1, [12 + 7] = 0x23, [20 + 2] = 0x4d, [28 + 5] = 0x96};
    const double weights[4][16] = {
        {0.5, [8] = -6}, {[7] = 3, [15] = 2}, {[2] = -1.125, [10] = 0.75}, {[5] = 36, [13] = -4.5}};
    assert_decodes_to(ctx, MOE_FORMAT_NVFP4, block, (const double *)weights);
}

/* A sign, four bits of exponent with bias 7, and three of mantissa: 0xc5 is -1.625 * 2, and 0x13 is
 * 1.375 / 32. Seven ones are NaN. */
static void reads_f8_e4m3(moe_context *ctx) {
    assert_decodes_to(ctx, MOE_FORMAT_F8_E4M3, (uint8_t[]){0xc5}, (double[]){-3.25});
    assert_decodes_to(ctx, MOE_FORMAT_F8_E4M3, (uint8_t[]){0x13}, (double[]){1.375 / 32});
    assert_decodes_to(ctx, MOE_FORMAT_F8_E4M3, (uint8_t[]){0x7f}, (double[]){NAN});
    assert_decodes_to(ctx, MOE_FORMAT_F8_E4M3, (uint8_t[]){0xff}, (double[]){NAN});
}

/* A block whose weights are all the same, as runs of {count, byte}. */
typedef struct flat_block {
    moe_format format;
    uint8_t runs[5][2];
    double weight;
} flat_block;

static const uint8_t *bytes_of(const flat_block *flat) {
    describe_case("%s weights of %g", moe_format_name(flat->format), flat->weight);
    uint8_t *block = test_memory((size_t)moe_format_at(flat->format)->block_length), *at = block;
    for (int i = 0; i < MOE_COUNT_OF(flat->runs); at += flat->runs[i++][0])
        memset(at, flat->runs[i][1], flat->runs[i][0]);
    return block;
}

/* An f16 of 0x0001 to 0x03ff is that many times 2^-24. An MXFP4 exponent e is 2^(e - 127), which
 * f32 holds as a subnormal for 0, and not at all for 255. An fp8 of 0x01 is 2^-9. As a scale it has
 * no sign, 0x7f is 0, and 0xff is 1.875 * 2^8. */
static void reads_the_extreme_scales(moe_context *ctx) {
    static const flat_block rows[] = {
        {MOE_FORMAT_Q8_0, {{1, 0x01}, {1, 0x00}, {32, 0x03}}, 3 * 0x1p-24},
        {MOE_FORMAT_Q8_0, {{1, 0xff}, {1, 0x7b}, {32, 0x80}}, -128 * 65504},
        {MOE_FORMAT_Q4_0, {{1, 0xff}, {1, 0x83}, {16, 0xff}}, -7 * 0x3ffp-24},
        {MOE_FORMAT_Q4_K,
         {{1, 2}, {1, 0}, {1, 1}, {1, 0}, {140, 0xff}},
         63 * (2 * 15 - 1) * 0x1p-24},
        {MOE_FORMAT_Q6_K, {{192, 0xff}, {16, 0x05}, {1, 0x01}, {1, 0x00}}, 5 * 31 * 0x1p-24},
        {MOE_FORMAT_MXFP4, {{1, 0}, {16, 0x33}}, 1.5 * 0x1p-127},
        {MOE_FORMAT_MXFP4, {{1, 1}, {16, 0xff}}, -6 * 0x1p-126},
        {MOE_FORMAT_MXFP4, {{1, 2}, {16, 0x11}}, 0.5 * 0x1p-125},
        {MOE_FORMAT_MXFP4, {{1, 255}, {16, 0x11}}, 0.5 * 0x1p128},
        {MOE_FORMAT_NVFP4, {{4, 0x01}, {32, 0x33}}, 1.5 * 0x1p-9},
        {MOE_FORMAT_NVFP4, {{4, 0x87}, {32, 0x22}}, 7 * 0x1p-9},
        {MOE_FORMAT_NVFP4, {{4, 0x08}, {32, 0x22}}, 0x1p-6},
        {MOE_FORMAT_NVFP4, {{4, 0x7f}, {32, 0x22}}, 0},
        {MOE_FORMAT_NVFP4, {{4, 0xff}, {32, 0x22}}, 480},
        {MOE_FORMAT_F8_E4M3, {{1, 0x81}}, -0x1p-9},
    };
    for (const flat_block *row = rows; row < rows + MOE_COUNT_OF(rows); row++) {
        moe_tensor weights = filled(TENSOR(MOE_F64, MOE_CHUNK), 1, &row->weight);
        assert_decodes_to(ctx, row->format, bytes_of(row), weights.data);
    }
}

/* The largest integers of each format, under a factor of 0x3c00 = 1, against the largest int8. */
static void does_not_saturate(moe_context *ctx) {
    static const flat_block rows[] = {
        {MOE_FORMAT_Q8_0, {{1, 0x00}, {1, 0x3c}, {32, 0x80}}, -128},
        {MOE_FORMAT_Q8_0, {{1, 0x00}, {1, 0x3c}, {32, 0x7f}}, 127},
        {MOE_FORMAT_Q4_0, {{1, 0x00}, {1, 0x3c}, {16, 0x00}}, -8},
        {MOE_FORMAT_Q4_0, {{1, 0x00}, {1, 0x3c}, {16, 0xff}}, 7},
        {MOE_FORMAT_Q4_K, {{1, 0x00}, {1, 0x3c}, {1, 0x00}, {1, 0x3c}, {140, 0xff}}, 63 * 15 - 63},
        {MOE_FORMAT_Q6_K, {{192, 0x00}, {16, 0x80}, {1, 0x00}, {1, 0x3c}}, -128 * -32},
        {MOE_FORMAT_Q6_K, {{192, 0xff}, {16, 0x80}, {1, 0x00}, {1, 0x3c}}, -128 * 31},
        {MOE_FORMAT_MXFP4, {{1, 127}, {16, 0x77}}, 6},
        {MOE_FORMAT_MXFP4, {{1, 127}, {16, 0xff}}, -6},
        {MOE_FORMAT_Q5_K, {{1, 0x00}, {1, 0x3c}, {2, 0x00}, {172, 0xff}}, 63 * 31},
        {MOE_FORMAT_Q5_0, {{1, 0x00}, {1, 0x3c}, {20, 0x00}}, -16},
        {MOE_FORMAT_Q5_0, {{1, 0x00}, {1, 0x3c}, {20, 0xff}}, 15},
        {MOE_FORMAT_Q5_1, {{1, 0x00}, {1, 0x3c}, {1, 0x00}, {1, 0x3c}, {20, 0xff}}, 31 + 1},
        {MOE_FORMAT_Q4_1, {{1, 0x00}, {1, 0x3c}, {1, 0x00}, {1, 0x3c}, {16, 0xff}}, 15 + 1},
        {MOE_FORMAT_IQ4_NL, {{1, 0x00}, {1, 0x3c}, {16, 0x00}}, -127},
        {MOE_FORMAT_IQ4_NL, {{1, 0x00}, {1, 0x3c}, {16, 0xff}}, 113},
        {MOE_FORMAT_IQ4_XS, {{1, 0x00}, {1, 0x3c}, {134, 0x00}}, -32 * -127},
        {MOE_FORMAT_IQ4_XS, {{1, 0x00}, {1, 0x3c}, {6, 0x00}, {128, 0xff}}, -32 * 113},
        {MOE_FORMAT_Q2_K, {{80, 0xff}, {1, 0x00}, {1, 0x3c}, {1, 0x00}, {1, 0x3c}}, 15 * 3 - 15},
        {MOE_FORMAT_Q3_K, {{109, 0x00}, {1, 0x3c}}, -32 * -4},
        {MOE_FORMAT_Q3_K, {{108, 0xff}, {1, 0x00}, {1, 0x3c}}, 31 * 3},
        {MOE_FORMAT_TQ1_0, {{53, 0x00}, {1, 0x3c}}, -1},
        {MOE_FORMAT_TQ1_0, {{52, 0xff}, {1, 0x00}, {1, 0x3c}}, 1},
        {MOE_FORMAT_TQ2_0, {{65, 0x00}, {1, 0x3c}}, -1},
        {MOE_FORMAT_TQ2_0, {{64, 0xff}, {1, 0x00}, {1, 0x3c}}, 2},
        {MOE_FORMAT_Q2_0, {{1, 0x00}, {1, 0x3c}, {16, 0x00}}, -1},
        {MOE_FORMAT_Q2_0, {{1, 0x00}, {1, 0x3c}, {16, 0xff}}, 2},
        {MOE_FORMAT_Q1_0, {{1, 0x00}, {1, 0x3c}, {16, 0x00}}, -1},
        {MOE_FORMAT_Q1_0, {{1, 0x00}, {1, 0x3c}, {16, 0xff}}, 1},
        {MOE_FORMAT_NVFP4, {{4, 0x38}, {32, 0x77}}, 6}, /* 0x38 is 1 as fp8 */
        {MOE_FORMAT_NVFP4, {{4, 0x38}, {32, 0xff}}, -6},
        {MOE_FORMAT_F8_E4M3, {{1, 0x7e}}, 448},
        {MOE_FORMAT_F8_E4M3, {{1, 0xfe}}, -448},
    };
    for (const flat_block *row = rows; row < rows + MOE_COUNT_OF(rows); row++)
        assert_does_not_saturate(ctx, row->format, bytes_of(row), row->weight);
}

static const struct {
    moe_format format;
    const char *short_row, *odd_k;
} complaints[] = {
    {MOE_FORMAT_Q8_0,
     "weight.data has 271 bytes a row, but Q8_0 needs a multiple of 34, which holds 32 inputs",
     "k is 48, but Q8_0 needs a multiple of 32"},
    {MOE_FORMAT_Q4_0,
     "weight.data has 143 bytes a row, but Q4_0 needs a multiple of 18, which holds 32 inputs",
     "k is 48, but Q4_0 needs a multiple of 32"},
    {MOE_FORMAT_Q4_K,
     "weight.data has 143 bytes a row, but Q4_K needs a multiple of 144, which holds 256 inputs",
     "k is 384, but Q4_K needs a multiple of 256"},
    {MOE_FORMAT_Q6_K,
     "weight.data has 209 bytes a row, but Q6_K needs a multiple of 210, which holds 256 inputs",
     "k is 384, but Q6_K needs a multiple of 256"},
    {MOE_FORMAT_MXFP4,
     "weight.data has 135 bytes a row, but MXFP4 needs a multiple of 17, which holds 32 inputs",
     "k is 48, but MXFP4 needs a multiple of 32"},
};

static void rejects_a_wrong_row(void) {
    for (int i = 0; i < MOE_COUNT_OF(complaints); i++) {
        moe_dequantize_args a = {random_weight(kind_of(complaints[i].format), PLAIN, 2, 3, 256),
                                 TENSOR(MOE_F32, 2, 3, 256)};
        moe_tensor *data = &a.weight.data;
        const rejection rows[] = {
            {{SET(data->shape[2], data->shape[2] - 1)}, MOE_ERR_SHAPE, complaints[i].short_row},
            {{SET(a.out.shape[2], 250)},
             MOE_ERR_SHAPE,
             "out has shape [2, 3, 250], but must be [2, 3, 256]"},
            {{SET(data->dtype, MOE_I8)}, MOE_ERR_DTYPE, "weight.data is I8, but must be U8"},
            {{SET(a.weight.super_scale, TENSOR(MOE_F32, 2, 3))},
             MOE_ERR_ARGUMENT,
             "weight.super_scale is set, but * has none"},
        };
        assert_rejections(dequantize, &a, rows);
    }
}

static void rejects_part_of_a_block(void) {
    for (int i = 0; i < MOE_COUNT_OF(complaints); i++) {
        moe_weight weight;
        int64_t k = moe_format_at(complaints[i].format)->block_inputs * 3 / 2;
        assert_int_equal(moe_weight_describe(NULL, complaints[i].format, 2, 3, k, &weight),
                         MOE_ERR_SHAPE);
        assert_true(says(NULL, "moe_weight_describe", complaints[i].odd_k));
    }
}

/* The numbers are those of the GGUF specification. */
static void maps_ggml_types(void) {
    static const char *const names[64] = {
        [0] = "DENSE",  [1] = "DENSE",    [2] = "Q4_0",    [3] = "Q4_1",     [6] = "Q5_0",
        [7] = "Q5_1",   [8] = "Q8_0",     [10] = "Q2_K",   [11] = "Q3_K",    [12] = "Q4_K",
        [13] = "Q5_K",  [14] = "Q6_K",    [20] = "IQ4_NL", [23] = "IQ4_XS",  [30] = "DENSE",
        [39] = "MXFP4", [16] = "IQ2_XXS", [17] = "IQ2_XS", [18] = "IQ3_XXS", [19] = "IQ1_S",
        [21] = "IQ3_S", [22] = "IQ2_S",   [29] = "IQ1_M",  [34] = "TQ1_0",   [35] = "TQ2_0",
        [40] = "NVFP4", [41] = "Q1_0",    [42] = "Q2_0",   [43] = "F8_E4M3"};
    const moe_dtype floats[64] = {[0] = MOE_F32, [1] = MOE_F16, [30] = MOE_BF16};
    for (int32_t type = 0; type < MOE_COUNT_OF(names); type++) {
        moe_format format = MOE_FORMAT_PACKED;
        moe_dtype dtype = MOE_I32;
        assert_int_equal(moe_format_from_ggml_type(NULL, type, &format, &dtype),
                         names[type] ? MOE_OK : MOE_ERR_UNSUPPORTED);
        assert_string_equal(moe_format_name(format), names[type] ? names[type] : "PACKED");
        moe_dtype of_data = format == MOE_FORMAT_DENSE ? floats[type] : MOE_U8;
        assert_int_equal(dtype, names[type] ? of_data : MOE_I32);
    }
}

static void rejects_a_ggml_type(void) {
    moe_format format;
    moe_dtype dtype;
    assert_int_equal(moe_format_from_ggml_type(NULL, -1, &format, &dtype), MOE_ERR_UNSUPPORTED);
    assert_true(says(NULL, "moe_format_from_ggml_type", "type is -1, which no format reads"));
    assert_int_equal(moe_format_from_ggml_type(NULL, 2, NULL, &dtype), MOE_ERR_ARGUMENT);
    assert_true(says(NULL, "moe_format_from_ggml_type", "format is NULL"));
    assert_int_equal(moe_format_from_ggml_type(NULL, 2, &format, NULL), MOE_ERR_ARGUMENT);
    assert_true(says(NULL, "moe_format_from_ggml_type", "dtype is NULL"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(reads_q8_0),
        TEST_BACKENDS(reads_q4_0),
        TEST_BACKENDS(reads_q4_k),
        TEST_BACKENDS(reads_q6_k),
        TEST_BACKENDS(reads_mxfp4),
        TEST_BACKENDS(reads_the_extreme_scales),
        TEST_BACKENDS(does_not_saturate),
        TEST(rejects_a_wrong_row),
        TEST_BACKENDS(reads_q4_1_q5_0_and_q5_1),
        TEST_BACKENDS(reads_q5_k),
        TEST_BACKENDS(reads_iq4_nl),
        TEST_BACKENDS(reads_iq4_xs),
        TEST_BACKENDS(reads_q2_k),
        TEST_BACKENDS(reads_q3_k),
        TEST_BACKENDS(reads_tq1_0),
        TEST_BACKENDS(reads_tq2_0_and_q2_0),
        TEST_BACKENDS(reads_q1_0),
        TEST_BACKENDS(reads_nvfp4),
        TEST_BACKENDS(reads_f8_e4m3),
        TEST(rejects_part_of_a_block),
        TEST(maps_ggml_types),
        TEST(rejects_a_ggml_type),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
