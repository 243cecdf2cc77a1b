/* The GGUF formats with a grid, on blocks worked out by hand. The points that the comments quote
 * are those of the `gguf` package. */
#include "support/blocks.h"

/* Eight inputs of a block that are not point 0 with clear signs: where they begin, and their
 * values.
 */
typedef struct eight {
    int first;
    double values[8];
} eight;

typedef struct worked_block {
    moe_format format;
    const uint8_t *bytes;
    double scales[16]; /* for each 16 inputs; 0 is the same as the one before */
    double plain;      /* every value of point 0 */
    eight others[6];
} worked_block;

static void assert_worked(moe_context *ctx, const worked_block *block) {
    double weights[256], scale = 0;
    for (int i = 0; i < 256; i++)
        weights[i] = block->plain;
    for (int i = 0; i < MOE_COUNT_OF(block->others) && block->others[i].values[0] != 0; i++)
        memcpy(&weights[block->others[i].first], block->others[i].values, sizeof(double[8]));
    for (int i = 0; i < 256; i++) {
        scale = block->scales[i / 16] != 0 ? block->scales[i / 16] : scale;
        weights[i] *= scale;
    }
    assert_decodes_to(ctx, block->format, block->bytes, weights);
}

/* The factor is 0x4800 = 8, so a multiplier m is a scale of 2 m + 1. Point 1 is 43 and then 8s, and
 * point 255 is 8, 25, 8, 8, 25, 43, 43, 43. The first word of signs is 0x30000181:
 *
 *   0011 0000000 0000000 0000011 0000001   m = 3; one sign, which sets the eighth; two, which don't
 *
 * The last is 0xf8000000: m = 15, and the seventh sign of the last point, and so its eighth. */
static void reads_iq2_xxs(moe_context *ctx) {
    const uint8_t bytes[66] = {0x00, 0x48, 1,    0,    0,          0,
                               0x81, 0x01, 0x00, 0x30, [61] = 255, [65] = 0xf8};
    assert_worked(ctx, &(worked_block){MOE_FORMAT_IQ2_XXS,
                                       bytes,
                                       {7, [2] = 1, [14] = 31},
                                       8,
                                       {{0, {-43, 8, 8, 8, 8, 8, 8, -8}},
                                        {8, {-8, -8, 8, 8, 8, 8, 8, 8}},
                                        {248, {8, 25, 8, 8, 25, 43, -43, -43}}}});
}

/* The same factor. 0x0b01 is signs 0000101 over index 257, which is 25, 43, 8, 8, 8, 8, 8, 25.
 * 0x1002 is signs 0001000, and so the eighth, over index 2, which is 25, 25 and then 8s. */
static void reads_iq2_xs(moe_context *ctx) {
    const uint8_t bytes[74] = {0x00, 0x48,        [2 + 2 * 2] = 0x01, 0x0b, [2 + 2 * 29] = 0x02,
                               0x10, [66] = 0x21, [73] = 0xf4};
    assert_worked(ctx, &(worked_block){MOE_FORMAT_IQ2_XS,
                                       bytes,
                                       {3, 5, 1, [14] = 9, 31},
                                       8,
                                       {{16, {-25, 43, -8, 8, 8, 8, 8, 25}},
                                        {232, {25, 25, 8, -8, 8, 8, 8, -8}}}});
}

/* The same factor and multipliers. High bits 0x24 = 00 10 01 00 make the second and third indices
 * 257, which is 8, 43, 25, 25, 25, 8, 25, 8, and 513, which is 25, 8, 8, 25, 25, 8, 8, 25. The last
 * is 1023, all 43. Signs are as they stand. */
static void reads_iq2_s(moe_context *ctx) {
    const uint8_t bytes[82] = {
        0x00,        0x48,        0,           1,           1,          [33] = 255, [34 + 1] = 0x02,
        [65] = 0x90, [66] = 0x24, [73] = 0xc0, [74] = 0x21, [81] = 0xf4};
    assert_worked(ctx, &(worked_block){MOE_FORMAT_IQ2_S,
                                       bytes,
                                       {3, 5, 1, [14] = 9, 31},
                                       8,
                                       {{8, {8, -43, 25, 25, 25, 8, 25, 8}},
                                        {16, {25, 8, 8, 25, 25, 8, 8, 25}},
                                        {248, {43, 43, 43, 43, -43, 43, 43, -43}}}});
}

/* The factor is 0x4400 = 4, so a multiplier m is a scale of 2 m + 1. Points 1, 2 and 255 are 20, 4,
 * 4, 4; 36, 4, 4, 4; and 4, 28, 52, 62. The words of signs are those of reads_iq2_xxs. */
static void reads_iq3_xxs(moe_context *ctx) {
    const uint8_t bytes[98] = {0x00, 0x44, 1, 2, [65] = 255, 0x81, 0x01, 0x00, 0x30, [97] = 0xf8};
    assert_worked(ctx, &(worked_block){MOE_FORMAT_IQ3_XXS,
                                       bytes,
                                       {7, [2] = 1, [14] = 31},
                                       4,
                                       {{0, {-20, 4, 4, 4, 36, 4, 4, -4}},
                                        {8, {-4, -4, 4, 4, 4, 4, 4, 4}},
                                        {248, {4, 4, 4, 4, 4, 28, -52, -62}}}});
}

/* The factor is 0x3c00 = 1. Ninth bits 0x22 make the second index 257, which is 5, 7, 9, 5, and the
 * sixth 256, which is 7, 5, 9, 5. Index 2 is 5, 1, 1, 1, and 511 is 1, 1, 15, 15. */
static void reads_iq3_s(moe_context *ctx) {
    const uint8_t bytes[110] = {0x00,         0x3c,         2,           1,
                                [65] = 255,   [66] = 0x22,  [73] = 0x80, [74] = 0x21,
                                [105] = 0x80, [106] = 0x21, [109] = 0xf0};
    assert_worked(ctx, &(worked_block){MOE_FORMAT_IQ3_S,
                                       bytes,
                                       {3, [2] = 5, [4] = 1, [14] = 31},
                                       1,
                                       {{0, {-5, 1, 1, 1, 5, -7, 9, 5}},
                                        {16, {1, 1, 1, 1, 7, 5, 9, 5}},
                                        {248, {1, 1, 1, 1, 1, 1, 15, -15}}}});
}

/* Values are in eighths here, and the factor is 0x4800 = 8: -1, 0 and 1 are -7, 1 and 9, or with a
 * sign -9, -1 and 7. Point 0 is all -1, 2047 all 1, 257 is 1, 0, 1, 0, 1, -1, 0, -1, and 1025 is
 * -1, -1 and then 0s. The extras of the first unit and of the last are
 *
 *   0x2108 = 0 010 000 100 001 000   m = 2, and indices 257 and 1025 in second and third place
 *   0xfe00 = 1 111 111 000 000 000   a sign, m = 7, and index 2047 last */
static void reads_iq1_s(moe_context *ctx) {
    const uint8_t bytes[50] = {0x00, 0x48, 0, 1, 1, [33] = 255, 0x08, 0x21, [49] = 0xfe};
    assert_worked(ctx, &(worked_block){MOE_FORMAT_IQ1_S,
                                       bytes,
                                       {5, [2] = 1, [14] = 15},
                                       -7,
                                       {{8, {9, 1, 9, 1, 9, -7, 1, -7}},
                                        {16, {-7, -7, 1, 1, 1, 1, 1, 1}},
                                        {224, {-9, -9, -9, -9, -9, -9, -9, -9}},
                                        {232, {-9, -9, -9, -9, -9, -9, -9, -9}},
                                        {240, {-9, -9, -9, -9, -9, -9, -9, -9}},
                                        {248, {7, 7, 7, 7, 7, 7, 7, 7}}}});
}

/* The same points. Nibbles 1, 0xc and 0xf make the indices 257, 1025 with a sign, and 2047 with a
 * sign. The last words are 0x18d1, 0x2000, 0x8000 and 0x4e00. Their top nibbles are the factor,
 * 0x4821 = 8 (1 + 33 / 1024), and the first has multipliers 100 011 010 001, the last 111 000 000
 * 000. */
static void reads_iq1_m(moe_context *ctx) {
    const uint8_t bytes[56] = {0,    1,    1,    [31] = 255, 0x10, 0x0c, [47] = 0xf0, 0xd1,
                               0x18, 0x00, 0x20, 0x00,       0x80, 0x00, 0x4e};
    const double d = 1 + 33.0 / 1024;
    assert_worked(ctx, &(worked_block){MOE_FORMAT_IQ1_M,
                                       bytes,
                                       {3 * d, 5 * d, 7 * d, 9 * d, d, [15] = 15 * d},
                                       -7,
                                       {{8, {9, 1, 9, 1, 9, -7, 1, -7}},
                                        {16, {-9, -9, -1, -1, -1, -1, -1, -1}},
                                        {248, {7, 7, 7, 7, 7, 7, 7, 7}}}});
}

/* `count` bytes from `first` on repeat a little-endian pattern of `period` bytes. */
typedef struct repeat {
    int first, count, period;
    uint64_t pattern;
} repeat;

/* The point with the largest sum and the largest multiplier, everywhere, with its signs one way and
 * then the other. That multiplier is 2 * 15 + 1 = 31, or 2 * 7 + 1 = 15 in IQ1. The factors are
 * those above, but for IQ1_M's 0x4800. */
static void does_not_saturate(moe_context *ctx) {
    static const struct {
        moe_format format;
        repeat parts[3], signs;
        double mean, signed_mean;
    } rows[] = {
        /* Point 57 is 8, 25, 43, 43, 43, 25, 8, 8. */
        {MOE_FORMAT_IQ2_XXS,
         {{0, 2, 2, 0x4800}, {2, 64, 8, 0xf000000039393939}},
         {2, 64, 8, 0xffffffff39393939},
         31 * 203 / 8.0,
         -31 * 203 / 8.0},
        {MOE_FORMAT_IQ2_XS,
         {{0, 2, 2, 0x4800}, {2, 64, 2, 0x01ff}, {66, 8, 1, 0xff}},
         {2, 64, 1, 0xff},
         31 * 43,
         -31 * 43},
        {MOE_FORMAT_IQ2_S,
         {{0, 2, 2, 0x4800}, {2, 32, 1, 0xff}, {66, 16, 1, 0xff}},
         {34, 32, 1, 0xff},
         31 * 43,
         -31 * 43},
        /* Point 135 is 36, 62, 44, 20. */
        {MOE_FORMAT_IQ3_XXS,
         {{0, 2, 2, 0x4400}, {2, 64, 1, 135}, {66, 32, 4, 0xf0000000}},
         {66, 32, 1, 0xff},
         31 * 40.5,
         -31 * 40.5},
        /* Point 338 is 13, 11, 11, 7. The signs lie between its ninth bits and the multipliers. */
        {MOE_FORMAT_IQ3_S,
         {{0, 2, 2, 0x3c00}, {2, 64, 1, 338 - 256}, {66, 44, 1, 0xff}},
         {74, 32, 1, 0},
         -31 * 10.5,
         31 * 10.5},
        {MOE_FORMAT_IQ1_S,
         {{0, 2, 2, 0x4800}, {2, 32, 1, 0xff}, {34, 16, 2, 0x7fff}},
         {34, 16, 1, 0xff},
         15 * 9,
         15 * 7},
        {MOE_FORMAT_IQ1_M,
         {{0, 32, 1, 0xff}, {32, 16, 1, 0x77}, {48, 8, 8, 0x4fff8fff0fff0fff}},
         {32, 16, 1, 0xff},
         15 * 9,
         15 * 7},
    };
    for (int r = 0; r < MOE_COUNT_OF(rows); r++) {
        describe_case("%s", moe_format_name(rows[r].format));
        uint8_t block[110] = {0};
        for (int part = 0; part < 4; part++) {
            repeat run = part < 3 ? rows[r].parts[part] : rows[r].signs;
            for (int i = 0; i < run.count; i++)
                block[run.first + i] = (uint8_t)(run.pattern >> i % run.period * 8);
            if (part >= 2)
                assert_does_not_saturate(ctx, rows[r].format, block,
                                         part == 2 ? rows[r].mean : rows[r].signed_mean);
        }
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(reads_iq2_xxs), TEST_BACKENDS(reads_iq2_xs),      TEST_BACKENDS(reads_iq2_s),
        TEST_BACKENDS(reads_iq3_xxs), TEST_BACKENDS(reads_iq3_s),       TEST_BACKENDS(reads_iq1_s),
        TEST_BACKENDS(reads_iq1_m),   TEST_BACKENDS(does_not_saturate),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
