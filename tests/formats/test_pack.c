/* moe_pack, moe_unpack, and experts that pack. The ops' own tests run packed weights too. */
#include "api/weight/parts.h"
#include "formats/packed_weight.h"
#include "support/support.h"

DEFINE_OP(pack, moe_pack);
DEFINE_OP(unpack, moe_unpack);
DEFINE_OP(dequantize, moe_dequantize);

static size_t packed_bytes(moe_weight weight) {
    size_t bytes;
    assert_ok(NULL, moe_pack_bytes(NULL, &weight, &bytes));
    return bytes;
}

/* Aligned, with at least `bytes` bytes. */
static moe_tensor room_for(size_t bytes) {
    return TENSOR(MOE_U8, moe_round_up((int64_t)bytes, 16));
}

static bool same_bytes(moe_tensor a, moe_tensor b) {
    int64_t count = moe_element_count(&a);
    size_t bytes = (size_t)count * moe_dtype_size(a.dtype);
    void *first = test_memory(bytes), *second = test_memory(bytes);
    moe_gather(&a, 0, count, first);
    moe_gather(&b, 0, moe_element_count(&b), second);
    return a.dtype == b.dtype && memcmp(first, second, bytes) == 0;
}

/* Any bytes at all, so with NaN and infinite scales, and with or without a super_scale. */
static void check_round_trip(moe_context *ctx, const weight_kind *kind, int64_t e, int64_t n,
                             int64_t k) {
    describe_case("%s, %d x %d x %d", kind->name, (int)e, (int)n, (int)k);
    size_t mark = memory_mark();
    moe_weight plain = blank_weight(kind, VARIED, e, n, k), weight;
    if (moe_present(&plain.code_scale) && one_in(3))
        plain.super_scale = ABSENT;
    if (moe_present(&plain.input_groups))
        kind->fill(&plain, k);
    for (int part = 0; part < MOE_PART_COUNT; part++)
        if (moe_present(moe_part_of(&plain, part)) && part != MOE_PART_INPUT_GROUPS &&
            part != MOE_PART_INPUT_SIGNS)
            random_bytes(*moe_part_of(&plain, part));
    size_t bytes = packed_bytes(plain);
    moe_pack_args args = {plain, room_for(bytes + 1), &weight};
    set_schedule(ctx, random_schedule((int32_t)random_int(1, 3)));
    assert_ok(ctx, moe_pack(ctx, &args));
    assert_int_equal(((uint8_t *)args.out.data)[bytes], 0xa5);
    assert_ptr_equal(weight.bias.data, plain.bias.data);
    /* No byte is left as it was, or comes from the stack. */
    const moe_pack_args again = {plain, random_bytes(room_for(bytes)), NULL};
    assert_ok(ctx, moe_pack(ctx, &again));
    assert_memory_equal(args.out.data, again.out.data, bytes);

    int64_t shape[3];
    assert_ok(NULL, moe_weight_shape(NULL, &weight, shape));
    assert_memory_equal(shape, ((int64_t[]){e, n, k}), sizeof shape);
    if (one_in(2))
        weight = packed(weight);
    moe_dequantize_args decoded = {weight, TENSOR(MOE_F32, e, n, k)};
    assert_ok(ctx, moe_dequantize(ctx, &decoded));
    moe_dequantize_args original = {plain, TENSOR(MOE_F32, e, n, k)};
    assert_ok(ctx, moe_dequantize(ctx, &original));
    assert_true(same_bits(decoded.out, original.out));
    assert_true(plain.rotation || moe_present(&plain.input_signs) ||
                same_bits(decoded.out, dequantized(plain, e, n, k)));

    moe_unpack_args back = {weight, room_to_unpack(weight, VARIED)};
    assert_ok(ctx, moe_unpack(ctx, &back));
    assert_int_equal(back.weight.format, plain.format);
    for (int part = 0; part < MOE_PART_BIAS; part++) {
        moe_tensor found = *moe_part_of(&back.weight, part), wanted = *moe_part_of(&plain, part);
        assert_true(moe_present(&wanted) ? same_bytes(found, wanted) : !moe_present(&found));
    }
    memory_release(mark);
}

static void loses_nothing(moe_context *ctx) {
    static const int64_t shapes[][3] = {{1, 1, 1},    {2, 16, 256}, {3, 17, 290}, {1, 95, 600},
                                        {2, 64, 130}, {0, 8, 64},   {2, 0, 64},   {2, 8, 0}};
    FOR_EACH_KIND(kind) {
        for (int i = 0; i < MOE_COUNT_OF(shapes); i++)
            check_round_trip(ctx, kind, shapes[i][0], valid_n(kind, shapes[i][1]),
                             valid_k(kind, shapes[i][2]));
    }
}

/* Every width must give each bit of a period one place. */
static void has_a_place_for_every_bit(void) {
    for (int bits = 1; bits <= 8; bits++) {
        uint32_t taken[8] = {0};
        for (int quad = 0; quad < moe_period_quads(bits); quad++) {
            uint32_t found = 0;
            for (int word = 0; word < moe_period_words(bits); word++) {
                moe_quad_bits piece = moe_bits_of(bits, quad, word);
                assert_true(piece.shift >= piece.place);
                uint32_t stored = piece.mask << (piece.shift - piece.place);
                assert_false((found & piece.mask) || (taken[word] & stored));
                found |= piece.mask;
                taken[word] |= stored;
            }
            assert_int_equal(found, ((1U << bits) - 1) * 0x01010101);
        }
        for (int word = 0; word < moe_period_words(bits); word++)
            assert_int_equal(taken[word], 0xffffffff);
    }
}

/* One Q4_0 block of 18 bytes follows the header of 64. */
static void takes_about_the_same_bytes(void) {
    moe_weight weight;
    assert_ok(NULL, moe_weight_describe(NULL, MOE_FORMAT_Q4_0, 1, 1, 32, &weight));
    assert_int_equal(packed_bytes(weight), 64 + 18);
    FOR_EACH_KIND(kind) {
        for (int64_t k = valid_k(kind, 64); k < 1000; k = valid_k(kind, k + 64)) {
            describe_case("%s, K = %d", kind->name, (int)k);
            weight = blank_weight(kind, PLAIN, 3, valid_n(kind, 17), k);
            size_t plain = 0;
            for (int part = 0; part < MOE_PART_BIAS; part++)
                plain += moe_present(moe_part_of(&weight, part))
                             ? span_bytes(*moe_part_of(&weight, part))
                             : 0;
            /* WINT2's columns gain a line each, which is as large as their two code parameters. */
            const size_t lines =
                moe_present(&weight.code_scale) ? 2 * span_bytes(weight.code_scale) : 0;
            assert_in_range(packed_bytes(weight), plain, 64 + lines + plain * 104 / 100);
        }
    }
}

static moe_tensor layer_output(moe_context *ctx, const moe_experts *experts, moe_tensor x,
                               moe_tensor out) {
    moe_layer_args args = {experts, x, filled(TENSOR(MOE_I32, x.shape[0], 2), VALUES(1, 0)),
                           .out = out};
    assert_ok(ctx, moe_layer(ctx, &args));
    return out;
}

/* The width of 40 puts the first column of up inside a band. */
static void experts_own_their_packed_weights(moe_context *ctx) {
    FOR_EACH_KIND(kind) {
        describe_case("%s", kind->name);
        int64_t hidden = valid_k(kind, 64);
        moe_expert_bank bank = {.gate_up = random_weight(kind, PLAIN, 2, 80, hidden),
                                .down.data = gaussian(TENSOR(MOE_F32, 2, hidden, 40), 0.2)};
        bank.gate_up.bias = gaussian(TENSOR(MOE_BF16, 2, 80), 1);
        moe_tensor x = gaussian(TENSOR(MOE_F32, 9, hidden), 1);
        moe_tensor wanted =
            layer_output(reference_backend(), swiglu_experts(bank), x, TENSOR(MOE_F32, 9, hidden));
        const moe_experts *experts =
            make_experts((moe_experts_desc){.banks = &bank, .bank_count = 1, .pack = true});
        for (int part = 0; part < MOE_PART_COUNT; part++)
            if (moe_present(moe_part_of(&bank.gate_up, part)))
                random_bytes(*moe_part_of(&bank.gate_up, part));
        random_bytes(bank.down.data);
        /* The originals' memory is free for any use. */
        moe_tensor out = layer_output(ctx, experts, x, RESHAPED(bank.down.data, 9, hidden));
        assert_true(close_to(out, wanted, small_sample_bound(MOE_PRECISION_FAST)));
    }
}

static void experts_survive_a_failed_allocation(moe_context *ctx) {
    moe_expert_bank bank = random_bank(kind_of(MOE_FORMAT_Q4_0), 2, 64, 64);
    moe_experts_desc desc = {.banks = &bank, .bank_count = 1, .pack = true};
    moe_experts *experts;
    heap = (test_heap){.refused_request = 2};
    assert_int_equal(moe_experts_create(ctx, &desc, &experts), MOE_ERR_MEMORY);
    assert_null(experts);
    /* Two headers of 64 bytes, and 2 * 3 * 64 * 2 blocks of 18. */
    assert_true(
        says(ctx, "moe_experts_create", "cannot allocate 13952 bytes for the packed weights"));
}

static void wint2_expert_ffn_takes_packed_wint2(moe_context *ctx) {
    moe_expert_bank bank = random_bank(kind_of(MOE_FORMAT_WINT2), 1, 64, 64);
    wint2_expert_ffn_args a = {bank.gate_up, bank.down, gaussian(TENSOR(MOE_F32, 9, 64), 1),
                               filled(TENSOR(MOE_I32, 1), VALUES(9)),
                               .out = TENSOR(MOE_F32, 9, 64)};
    assert_ok(ctx, wint2_expert_ffn(ctx, &a));
    moe_tensor wanted = a.out;
    a.gate_up = packed(a.gate_up);
    a.down = packed(a.down);
    a.out = TENSOR(MOE_F32, 9, 64);
    assert_ok(ctx, wint2_expert_ffn(ctx, &a));
    assert_true(close_to(a.out, wanted, 1e-6));

    a.down = packed(random_weight(kind_of(MOE_FORMAT_Q4_0), PLAIN, 1, 64, 64));
    assert_int_equal(wint2_expert_ffn(ctx, &a), MOE_ERR_ARGUMENT);
    assert_true(
        says(ctx, "wint2_expert_ffn", "down.format is PACKED from Q4_0, but must be WINT2*"));
}

/* Two experts of 3 x 64 in Q4_0 take 64 + 2 * 3 * 2 * 18 = 280 bytes. */
static moe_weight small_weight(void) {
    return random_weight(kind_of(MOE_FORMAT_Q4_0), PLAIN, 2, 3, 64);
}

static void pack_rejects_bad_arguments(void) {
    moe_pack_args a = {small_weight(), room_for(600), test_memory(sizeof(moe_weight))};
    a.weight.bias = gaussian(TENSOR(MOE_F32, 2, 3), 1);
    a.out.shape[0] = 280;
    uint8_t *out = a.out.data;
    const field fields[] = {{&a.weight.data, "weight.data", "U8", INPUT},
                            {&a.out, "out", "U8", OUTPUT}};
    const rejection rows[] = {
        {{SET(a.out.shape[0], 279)},
         MOE_ERR_SHAPE,
         "out has 279 bytes, but the packed weight takes 280"},
        {{SET(a.out.strides[0], 2)},
         MOE_ERR_SHAPE,
         "out has stride 2, but a packed weight must be contiguous"},
        {{SET(a.out, RESHAPED(a.out, 2, 280))},
         MOE_ERR_SHAPE,
         "out has shape [2, 280], but must be [bytes]"},
        {{SET(a.out.data, out + 8)},
         MOE_ERR_ARGUMENT,
         "out.data is *, but a packed weight must be aligned to 16 bytes"},
        {{SET(a.weight.data.data, out + 100)}, MOE_ERR_ALIAS, "out overlaps weight.data"},
        {{SET(a.weight.bias.data, out + 100)}, MOE_ERR_ALIAS, "out overlaps weight.bias"},
    };
    assert_fields_checked(pack, &a, fields);
    assert_rejections(pack, &a, rows);
}

/* The header of that weight, had it been otherwise, with the right checksum. */
static moe_packed_header forged(int format, int dtype, int64_t e, int64_t n, int64_t k) {
    return moe_packed_header_of(&(moe_projection){.first = {.n = n, .k = k},
                                                  .experts = e,
                                                  .plain_format = (moe_format)format,
                                                  .plain_dtypes = {(moe_dtype)dtype}});
}

static void ops_reject_foreign_bytes(void) {
    moe_dequantize_args a = {packed(small_weight()), TENSOR(MOE_F32, 2, 3, 64)};
    moe_tensor *data = &a.weight.data;
    data->data = memcpy(room_for(280).data, data->data, 280);
    moe_packed_header *header = data->data;
    const char *damaged = "weight.data has a damaged header";
    const int q4_0 = MOE_FORMAT_Q4_0;
    const rejection rows[] = {
        {{SET(header->magic[0], 0)}, MOE_ERR_ARGUMENT, "weight.data was not written by moe_pack"},
        {{SET(header->version[0], 'x')},
         MOE_ERR_ARGUMENT,
         "weight.data was packed by another version of libmoeops: pack the original again"},
        {{SET(header->n, 2)}, MOE_ERR_ARGUMENT, damaged},
        {{SET(*header, forged(200, MOE_U8, 2, 3, 64))}, MOE_ERR_ARGUMENT, damaged},
        {{SET(*header, forged(MOE_FORMAT_PACKED, MOE_U8, 2, 3, 64))}, MOE_ERR_ARGUMENT, damaged},
        {{SET(*header, forged(MOE_FORMAT_WINT2, MOE_U8, 2, 3, 64))}, MOE_ERR_ARGUMENT, damaged},
        {{SET(*header, forged(q4_0, 200, 2, 3, 64))}, MOE_ERR_ARGUMENT, damaged},
        {{SET(*header, forged(q4_0, MOE_F32, 2, 3, 64))}, MOE_ERR_ARGUMENT, damaged},
        {{SET(*header, forged(q4_0, MOE_U8, 2, -3, 64))}, MOE_ERR_ARGUMENT, damaged},
        {{SET(*header, forged(q4_0, MOE_U8, 2, 3, 48))}, MOE_ERR_ARGUMENT, damaged},
        {{SET(*header, forged(q4_0, MOE_U8, 1 << 20, INT32_MAX, 1 << 30))},
         MOE_ERR_SHAPE,
         "weight.data has 280 bytes, but the packed weight takes *"},
        {{SET(data->shape[0], 279)},
         MOE_ERR_SHAPE,
         "weight.data has 279 bytes, but the packed weight takes 280"},
        {{SET(data->shape[0], 63)},
         MOE_ERR_SHAPE,
         "weight.data has 63 bytes, too few for a packed weight"},
        {{SET(*data, RESHAPED(*data, 2, 140))},
         MOE_ERR_SHAPE,
         "weight.data has shape [2, 140], but must be [bytes]"},
        {{SET(a.weight.code_zp, a.out)},
         MOE_ERR_ARGUMENT,
         "weight.code_zp is set, but PACKED has none"},
        {{SET(a.out.data, data->data)}, MOE_ERR_ALIAS, "out overlaps weight.data"},
    };
    assert_fields_checked(dequantize, &a, ((field[]){{data, "weight.data", "U8", INPUT}}));
    assert_rejections(dequantize, &a, rows);
}

static void unpack_rejects_bad_arguments(void) {
    const weight_kind *kind = kind_of(MOE_FORMAT_WINT2);
    moe_unpack_args a = {packed(random_weight(kind, PLAIN, 2, 3, 64)),
                         blank_weight(kind, PLAIN, 2, 3, 64)};
    const rejection rows[] = {
        {{SET(a.packed, (moe_weight){0})}, MOE_ERR_ARGUMENT, "packed is required"},
        {{SET(a.weight, (moe_weight){0})}, MOE_ERR_ARGUMENT, "weight is required"},
        {{SET(a.packed, a.weight)}, MOE_ERR_ARGUMENT, "packed.format is WINT2, but must be PACKED"},
        {{SET(a.weight, a.packed)},
         MOE_ERR_ARGUMENT,
         "weight.format is PACKED, but packed was WINT2"},
        {{SET(a.weight.super_scale.dtype, MOE_F16)},
         MOE_ERR_DTYPE,
         "weight.super_scale is F16, but in packed it was F32"},
        {{SET(a.weight, blank_weight(kind, PLAIN, 2, 4, 64))},
         MOE_ERR_SHAPE,
         "weight.data holds [E, N, K] = [2, 4, 64], but packed.data calls for [2, 3, 64]"},
        {{SET(a.weight.data.data, a.packed.data.data)},
         MOE_ERR_ALIAS,
         "weight.data overlaps packed.data"},
    };
    assert_rejections(unpack, &a, rows);
}

static void queries_reject_bad_arguments(void) {
    moe_weight weight = small_weight();
    size_t bytes = 7;
    assert_int_equal(moe_pack_bytes(NULL, NULL, &bytes), MOE_ERR_ARGUMENT);
    assert_int_equal(moe_pack_bytes(NULL, &weight, NULL), MOE_ERR_ARGUMENT);
    assert_int_equal(moe_weight_shape(NULL, &weight, NULL), MOE_ERR_ARGUMENT);
    assert_int_equal(moe_unpack_describe(NULL, &weight, NULL), MOE_ERR_ARGUMENT);
    assert_int_equal(moe_weight_describe(NULL, MOE_FORMAT_PACKED, 1, 1, 1, &weight),
                     MOE_ERR_UNSUPPORTED);
    weight.data.shape[2] = 35;
    assert_int_equal(moe_pack_bytes(NULL, &weight, &bytes), MOE_ERR_SHAPE);
    assert_true(says(NULL, "moe_pack_bytes", "weight.data has 35 bytes a row, but Q4_0 needs *"));
    assert_int_equal(bytes, 7);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        TEST_BACKENDS(loses_nothing),
        TEST(has_a_place_for_every_bit),
        TEST(takes_about_the_same_bytes),
        TEST_BACKENDS(experts_own_their_packed_weights),
        TEST_BACKENDS(experts_survive_a_failed_allocation),
        TEST_BACKENDS(wint2_expert_ffn_takes_packed_wint2),
        TEST(pack_rejects_bad_arguments),
        TEST(ops_reject_foreign_bytes),
        TEST(unpack_rejects_bad_arguments),
        TEST(queries_reject_bad_arguments),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
