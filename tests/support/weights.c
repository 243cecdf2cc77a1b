#include "api/weight/parts.h"
#include "support/support.h"

static void fill_dense(moe_weight *weight, int64_t k) {
    gaussian(weight->data, 1 / sqrt((double)k));
}

/* q and the nibble are uniform, with root mean squares 18.5 and 8.8. */
static void fill_wint2(moe_weight *weight, int64_t k) {
    double unit = 1 / (18.5 * 8.8 * sqrt((double)k));
    bool on_grid = one_in(2);
    random_bytes(weight->data);
    random_bytes(weight->local_scale);
    uniform(weight->super_scale, 0.7 * unit, 1.3 * unit);
    for (int64_t i = 0; i < moe_element_count(&weight->code_scale); i++) {
        double scale = random_real(110, 122), zero_point = random_real(0, 1500);
        set(&weight->code_scale, i, on_grid ? floor(scale * 256) / 256 : scale);
        set(&weight->code_zp, i, on_grid ? floor(zero_point) + 0.5 : zero_point);
    }
}

/* An f16 factor that gives unit variance, if the rest of a weight has that root mean square. */
static uint32_t random_factor(int64_t k, double rms) {
    double factor = random_real(0.7, 1.3) * (one_in(2) ? 1 : -1) / (rms * sqrt((double)k));
    return moe_narrow(MOE_MINIFLOAT_F16, (float)factor);
}

/* Puts one at byte `at` of each block. */
static void fill_factors(const moe_weight *weight, int64_t k, int64_t at, double rms) {
    int64_t length = moe_format_at(weight->format)->block_length;
    for (int64_t i = at; i < moe_element_count(&weight->data); i += length) {
        uint32_t bits = random_factor(k, rms);
        set(&weight->data, i, bits & 255);
        set(&weight->data, i + 1, bits >> 8);
    }
}

/* Where each GGUF format has its factors. The terms of one with two share its variance. A 6-bit
 * scale has a root mean square of 37 (18.5 with a sign), a nibble 8.8 (4.6), five bits 18 (9.2),
 * three with a sign 2.3, two 1.9, and the IQ4 table 68. A grid has that of its multipliers times
 * that of its points. */
static void fill_blocks(moe_weight *weight, int64_t k) {
    static const struct {
        int64_t at;
        double rms;
    } factors[][2] = {
        [MOE_FORMAT_Q8_0] = {{0, 74}},
        [MOE_FORMAT_Q4_0] = {{0, 4.6}},
        [MOE_FORMAT_Q4_K] = {{0, 322 * 1.4}, {2, 37 * 1.4}},
        [MOE_FORMAT_Q6_K] = {{208, 74 * 18.5}},
        [MOE_FORMAT_Q5_K] = {{0, 37 * 18 * 1.4}, {2, 37 * 1.4}},
        [MOE_FORMAT_Q5_0] = {{0, 9.2}},
        [MOE_FORMAT_Q5_1] = {{0, 18 * 1.4}, {2, 1.4}},
        [MOE_FORMAT_Q4_1] = {{0, 8.8 * 1.4}, {2, 1.4}},
        [MOE_FORMAT_IQ4_NL] = {{0, 68}},
        [MOE_FORMAT_IQ4_XS] = {{0, 18.5 * 68}},
        [MOE_FORMAT_Q2_K] = {{80, 8.8 * 1.9 * 1.4}, {82, 8.8 * 1.4}},
        [MOE_FORMAT_Q3_K] = {{108, 18.5 * 2.3}},
        [MOE_FORMAT_IQ3_S] = {{0, 18.5 * 8}},
        [MOE_FORMAT_IQ3_XXS] = {{0, 4.6 * 32}},
        [MOE_FORMAT_IQ2_S] = {{0, 2.3 * 23}},
        [MOE_FORMAT_IQ2_XS] = {{0, 2.3 * 22}},
        [MOE_FORMAT_IQ2_XXS] = {{0, 2.3 * 21}},
        [MOE_FORMAT_IQ1_S] = {{0, 9.2 * 0.8}},
        [MOE_FORMAT_TQ1_0] = {{52, 0.82}},
        [MOE_FORMAT_TQ2_0] = {{64, 1.2}},
        [MOE_FORMAT_Q1_0] = {{0, 1}},
        [MOE_FORMAT_Q2_0] = {{0, 1.2}},
    };
    random_bytes(weight->data);
    for (int i = 0; i < 2 && factors[weight->format][i].rms > 0; i++)
        fill_factors(weight, k, factors[weight->format][i].at, factors[weight->format][i].rms);
}

/* The factor's nibbles are the top ones of the block's last four pairs of bytes. */
static void fill_iq1_m(moe_weight *weight, int64_t k) {
    random_bytes(weight->data);
    for (int64_t block = 0; block < moe_element_count(&weight->data); block += 56) {
        uint32_t bits = random_factor(k, 9.2 * 0.8);
        for (int64_t i = block + 49; i < block + 56; i += 2, bits >>= 4)
            set(&weight->data, i, (double)((bits & 15) << 4 | (uint32_t)random_int(0, 15)));
    }
}

/* Its values have a root mean square of 2.9. The scales are subnormal, or nearly, and their sign
 * does not count. */
static void fill_nvfp4(moe_weight *weight, int64_t k) {
    random_bytes(weight->data);
    for (int64_t i = 0; i < moe_element_count(&weight->data); i += i % 36 == 3 ? 33 : 1) {
        double scale = random_real(0.5, 1.5) * (one_in(2) ? 1 : -1) / (2.9 * sqrt((double)k));
        set(&weight->data, i, moe_narrow(MOE_MINIFLOAT_E4M3, (float)scale));
    }
}

static void fill_e4m3(moe_weight *weight, int64_t k) {
    moe_tensor floats = weight->data;
    floats.dtype = MOE_F8_E4M3;
    gaussian(floats, 1 / sqrt((double)k));
}

/* The sixteen values have a root mean square of 2.9. */
static void fill_mxfp4(moe_weight *weight, int64_t k) {
    random_bytes(weight->data);
    for (int64_t i = 0; i < moe_element_count(&weight->data); i += 17)
        set(&weight->data, i, floor(127 - log2(2.9 * sqrt((double)k)) + random_real(-0.2, 1)));
}

/* A uniform nibble less 8 has a root mean square of 4.6. */
static void fill_wint4(moe_weight *weight, int64_t k) {
    double unit = 1 / (4.6 * sqrt((double)k));
    random_bytes(weight->data);
    uniform(weight->super_scale, 0.7 * unit, 1.3 * unit);
}

/* Scales for values of that root mean square. */
static void fill_scales(const moe_weight *weight, int64_t k, double rms) {
    const double unit = 1 / (rms * sqrt((double)k));
    if (weight->scales.dtype != MOE_U8) {
        uniform(weight->scales, 0.7 * unit, 1.3 * unit);
        return;
    }
    for (int64_t i = 0; i < moe_element_count(&weight->scales); i++)
        set(&weight->scales, i, floor(127 + log2(unit) + random_real(-0.2, 1)));
}

static void fill_fp8(moe_weight *weight, int64_t k) {
    moe_tensor floats = weight->data;
    floats.dtype = MOE_F8_E4M3;
    gaussian(floats, 20);
    fill_scales(weight, k, 20);
}

static void fill_fp4(moe_weight *weight, int64_t k) {
    random_bytes(weight->data);
    fill_scales(weight, k, 2.9);
}

/* Each expert's are in order, shuffled, or anything at all. */
static void fill_input_groups(const moe_weight *weight, int64_t k) {
    const moe_tensor *groups = &weight->input_groups;
    const int64_t length = weight->group_inputs;
    for (int64_t first = 0; first < moe_element_count(groups); first += k) {
        const int64_t how = random_int(0, 3);
        for (int64_t i = 0; i < k; i++) {
            const int64_t other = how < 2 ? random_int(0, i) : i;
            const int64_t group = (how == 3 ? random_int(0, k - 1) : i) / length;
            if (other != i)
                set(groups, first + i, get(groups, first + other));
            set(groups, first + other, (double)group);
        }
    }
}

/* The difference of two uniform nibbles has a root mean square of 6.5. */
static void fill_nibbles(moe_weight *weight, int64_t k) {
    random_bytes(weight->data);
    fill_scales(weight, k, moe_present(&weight->zeros) ? 6.5 : 4.6);
    if (moe_present(&weight->zeros))
        random_bytes(weight->zeros);
    if (moe_present(&weight->input_groups))
        fill_input_groups(weight, k);
}

static void fill_int8(moe_weight *weight, int64_t k) {
    random_bytes(weight->data);
    fill_scales(weight, k, 74);
}

/* The bytes 0x50 to 0x5f are the scales from 8 to 30, whose root mean square is 18.5. */
static void fill_nvfp4_planar(moe_weight *weight, int64_t k) {
    const double unit = 1 / (2.9 * 18.5 * sqrt((double)k));
    random_bytes(weight->data);
    integers(weight->local_scale, 0x50, 0x5f);
    uniform(weight->super_scale, 0.7 * unit, 1.3 * unit);
}

const weight_kind weight_kinds[] = {
    {"DENSE F32", MOE_FORMAT_DENSE, MOE_F32, fill_dense},
    {"DENSE F16", MOE_FORMAT_DENSE, MOE_F16, fill_dense},
    {"DENSE BF16", MOE_FORMAT_DENSE, MOE_BF16, fill_dense},
    {"WINT2", MOE_FORMAT_WINT2, MOE_U8, fill_wint2},
    {"Q8_0", MOE_FORMAT_Q8_0, MOE_U8, fill_blocks},
    {"Q4_0", MOE_FORMAT_Q4_0, MOE_U8, fill_blocks},
    {"Q4_K", MOE_FORMAT_Q4_K, MOE_U8, fill_blocks},
    {"Q6_K", MOE_FORMAT_Q6_K, MOE_U8, fill_blocks},
    {"MXFP4", MOE_FORMAT_MXFP4, MOE_U8, fill_mxfp4},
    {"WINT2_CUTLASS", MOE_FORMAT_WINT2_CUTLASS, MOE_U8, fill_wint2},
    {"WINT4", MOE_FORMAT_WINT4, MOE_I8, fill_wint4},
    {"Q5_K", MOE_FORMAT_Q5_K, MOE_U8, fill_blocks},
    {"Q5_0", MOE_FORMAT_Q5_0, MOE_U8, fill_blocks},
    {"Q5_1", MOE_FORMAT_Q5_1, MOE_U8, fill_blocks},
    {"Q4_1", MOE_FORMAT_Q4_1, MOE_U8, fill_blocks},
    {"IQ4_NL", MOE_FORMAT_IQ4_NL, MOE_U8, fill_blocks},
    {"IQ4_XS", MOE_FORMAT_IQ4_XS, MOE_U8, fill_blocks},
    {"Q2_K", MOE_FORMAT_Q2_K, MOE_U8, fill_blocks},
    {"Q3_K", MOE_FORMAT_Q3_K, MOE_U8, fill_blocks},
    {"IQ3_S", MOE_FORMAT_IQ3_S, MOE_U8, fill_blocks},
    {"IQ3_XXS", MOE_FORMAT_IQ3_XXS, MOE_U8, fill_blocks},
    {"IQ2_S", MOE_FORMAT_IQ2_S, MOE_U8, fill_blocks},
    {"IQ2_XS", MOE_FORMAT_IQ2_XS, MOE_U8, fill_blocks},
    {"IQ2_XXS", MOE_FORMAT_IQ2_XXS, MOE_U8, fill_blocks},
    {"IQ1_S", MOE_FORMAT_IQ1_S, MOE_U8, fill_blocks},
    {"IQ1_M", MOE_FORMAT_IQ1_M, MOE_U8, fill_iq1_m},
    {"TQ1_0", MOE_FORMAT_TQ1_0, MOE_U8, fill_blocks},
    {"TQ2_0", MOE_FORMAT_TQ2_0, MOE_U8, fill_blocks},
    {"NVFP4", MOE_FORMAT_NVFP4, MOE_U8, fill_nvfp4},
    {"Q1_0", MOE_FORMAT_Q1_0, MOE_U8, fill_blocks},
    {"Q2_0", MOE_FORMAT_Q2_0, MOE_U8, fill_blocks},
    {"F8_E4M3", MOE_FORMAT_F8_E4M3, MOE_U8, fill_e4m3},
    {"FP8", MOE_FORMAT_FP8, MOE_F8_E4M3, fill_fp8},
    {"FP4", MOE_FORMAT_FP4, MOE_U8, fill_fp4},
    {"INT4", MOE_FORMAT_INT4, MOE_I32, fill_nibbles},
    {"GPTQ", MOE_FORMAT_GPTQ, MOE_I32, fill_nibbles},
    {"AWQ", MOE_FORMAT_AWQ, MOE_I32, fill_nibbles},
    {"INT8", MOE_FORMAT_INT8, MOE_I8, fill_int8},
    {"NVFP4_PLANAR", MOE_FORMAT_NVFP4_PLANAR, MOE_U8, fill_nvfp4_planar},
    {0},
};

const weight_kind *kind_of(moe_format format) {
    FOR_EACH_KIND(kind) {
        if (kind->format == format)
            return kind;
    }
    fail_msg("weight_kinds has no row for %s", moe_format_name(format));
    return weight_kinds;
}

/* From `least` up. */
static const weight_kind *kind_of_any_format(moe_format least) {
    moe_format format = MOE_FORMAT_PACKED;
    while (format == MOE_FORMAT_PACKED)
        format = (moe_format)random_int(least, moe_format_count() - 1);
    return kind_of(format);
}

const weight_kind *random_kind(void) {
    if (one_in(2))
        return kind_of_any_format(MOE_FORMAT_DENSE);
    return &weight_kinds[random_int(0, MOE_COUNT_OF(weight_kinds) - 2)];
}

int64_t valid_n(const weight_kind *kind, int64_t n) {
    const moe_format_info *format = moe_format_at(kind->format);
    return moe_round_up(n, moe_max(format->interleaved_columns, moe_columns_per_element(format)));
}

int64_t valid_k(const weight_kind *kind, int64_t k) {
    const moe_format_info *format = moe_format_at(kind->format);
    return moe_round_up(k, format->map ? moe_max(format->block_inputs, MOE_UNIT) : 1);
}

/* Row-major but for a gap along the first of three axes. */
static moe_tensor new_spaced_tensor(moe_dtype dtype, int ndim, const int64_t *shape) {
    moe_tensor t = moe_tensor_view(NULL, dtype, ndim, shape, NULL);
    if (ndim == 3)
        t.strides[0] += random_int(0, 3);
    t.data = TENSOR(dtype, (int64_t)(span_bytes(t) / moe_dtype_size(dtype))).data;
    return t;
}

/* PLAIN groups are any that the kernels take. */
static void choose_groups(moe_weight *weight, weight_style style, int64_t experts, int64_t n,
                          int64_t k) {
    static const int64_t inputs[] = {32, 64, 96, 128, 2048, 4096, 8, 20}, outputs[] = {1, 24, 128};
    const moe_format_info *format = moe_format_at(weight->format);
    if (!moe_has_groups(format) || weight->format == MOE_FORMAT_FP4)
        return;
    const bool is_fp8 = weight->format == MOE_FORMAT_FP8;
    moe_projection chosen = {
        .first = {.n = n, .k = k}, .experts = experts, .plain_format = weight->format};
    const int64_t length = inputs[random_int(0, style == VARIED ? 7 : 5)];
    chosen.first.groups = moe_groups_of(format, k, length, outputs[random_int(0, is_fp8 ? 2 : 0)]);
    moe_dtype *dtypes = chosen.plain_dtypes;
    dtypes[MOE_PART_DATA] = weight->data.dtype;
    dtypes[MOE_PART_SCALES] = is_fp8 && one_in(4) ? MOE_U8 : random_float_dtype();
    if (moe_present(&weight->zeros) || (moe_dtypes_of(format, MOE_PART_ZEROS) && one_in(2)))
        dtypes[MOE_PART_ZEROS] = MOE_I32;
    if (style == VARIED && moe_dtypes_of(format, MOE_PART_INPUT_GROUPS) && one_in(2))
        dtypes[MOE_PART_INPUT_GROUPS] = one_in(2) ? MOE_I32 : MOE_I64;
    *weight = moe_blank_weight(&chosen);
}

moe_weight blank_weight(const weight_kind *kind, weight_style style, int64_t experts, int64_t n,
                        int64_t k) {
    moe_weight weight;
    assert_ok(NULL, moe_weight_describe(NULL, kind->format, experts, n, k, &weight));
    weight.data.dtype = kind->dtype;
    choose_groups(&weight, style, experts, n, k);
    if (style == VARIED && moe_present(&weight.super_scale))
        weight.super_scale.dtype = random_float_dtype();
    if (style == VARIED && one_in(2))
        weight.bias = moe_tensor_view(NULL, random_float_dtype(), MOE_SHAPE(experts, n), NULL);
    for (int part = 0; part < MOE_PART_COUNT; part++) {
        moe_tensor *t = moe_part_of(&weight, part);
        int skipped = style == VARIED && experts == 1 && one_in(2);
        bool contiguous = part == MOE_PART_DATA && moe_format_at(kind->format)->interleaved_columns;
        __typeof__(new_tensor) *varied = contiguous ? new_spaced_tensor : new_strided_tensor;
        if (moe_present(t))
            *t = (style == VARIED ? varied : new_tensor)(t->dtype, t->ndim - skipped,
                                                         t->shape + skipped);
    }
    if (style == VARIED && one_in(4)) {
        weight.input_signs = one_in(4) ? ABSENT : random_signs(STRIDED(MOE_I8, k));
        weight.rotation = (int32_t)moe_min(k & -k, (int64_t)1 << random_int(0, 9));
    }
    return weight;
}

moe_weight random_weight(const weight_kind *kind, weight_style style, int64_t experts, int64_t n,
                         int64_t k) {
    moe_weight weight = blank_weight(kind, style, experts, n, k);
    kind->fill(&weight, k);
    if (moe_present(&weight.bias))
        gaussian(weight.bias, 0.3);
    for (int part = 0; style == VARIED && part < MOE_PART_COUNT; part++)
        make_read_only(moe_part_of(&weight, part)->data, span_bytes(*moe_part_of(&weight, part)));
    return weight;
}

moe_weight packed(moe_weight weight) {
    size_t bytes;
    assert_ok(NULL, moe_pack_bytes(NULL, &weight, &bytes));
    /* Its memory ends at a guard page, or as near as its alignment allows. */
    moe_pack_args args = {weight, TENSOR(MOE_U8, moe_round_up((int64_t)bytes, 16)), &weight};
    size_t whole = span_bytes(args.out);
    args.out.shape[0] = (int64_t)bytes;
    assert_ok(reference_backend(), moe_pack(reference_backend(), &args));
    make_read_only(args.out.data, whole);
    return weight;
}

moe_weight room_to_unpack(moe_weight weight, weight_style style) {
    assert_ok(NULL, moe_unpack_describe(NULL, &weight, &weight));
    const bool strided = style == VARIED && !moe_format_at(weight.format)->interleaved_columns;
    for (int part = 0; part < MOE_PART_COUNT; part++) {
        moe_tensor *t = moe_part_of(&weight, part);
        if (moe_present(t))
            *t = (strided ? new_strided_tensor : new_tensor)(t->dtype, t->ndim, t->shape);
    }
    return weight;
}

moe_weight wint2_of_code(int32_t code, int64_t experts, int64_t n, int64_t k) {
    moe_weight weight = blank_weight(kind_of(MOE_FORMAT_WINT2), PLAIN, experts, n, k);
    filled(weight.data, VALUES(0));
    filled(weight.local_scale, VALUES(0x11));
    filled(weight.code_scale, VALUES(0));
    filled(weight.code_zp, VALUES(code));
    weight.super_scale = (moe_tensor){0};
    return weight;
}

moe_tensor dequantized(moe_weight weight, int64_t experts, int64_t n, int64_t k) {
    moe_dequantize_args args = {weight, TENSOR(MOE_F32, experts, n, k)};
    assert_ok(reference_backend(), moe_dequantize(reference_backend(), &args));
    return args.out;
}

moe_expert_bank random_bank(const weight_kind *kind, int64_t experts, int64_t hidden,
                            int64_t width) {
    hidden = valid_k(kind, hidden);
    width = valid_k(kind, width);
    return (moe_expert_bank){.gate_up = random_weight(kind, PLAIN, experts, 2 * width, hidden),
                             .down = random_weight(kind, PLAIN, experts, hidden, width)};
}

static void destroy_experts(void *experts) {
    moe_experts_destroy(experts);
}

const moe_experts *make_experts(moe_experts_desc desc) {
    moe_experts *experts;
    assert_ok(reference_backend(), moe_experts_create(reference_backend(), &desc, &experts));
    destroy_later(destroy_experts, experts);
    return experts;
}

const moe_experts *squaring_experts(void) {
    const moe_expert_bank banks[] = {
        {.up.data = filled(TENSOR(MOE_F32, 2, 1, 2), VALUES(1, 0, 0, 1)),
         .down.data = filled(TENSOR(MOE_F16, 2, 2, 1), VALUES(1, 2, 3, 0))},
        {.up.data = filled(TENSOR(MOE_BF16, 1, 2), VALUES(1, 1)),
         .down = {.data = filled(TENSOR(MOE_F32, 2, 1), VALUES(0, 1)),
                  .bias = filled(TENSOR(MOE_BF16, 2), VALUES(10, 20))}},
    };
    return make_experts(
        (moe_experts_desc){.banks = banks, .bank_count = 2, .activation = MOE_ACT_RELU2});
}

const moe_experts *swiglu_experts(moe_expert_bank bank) {
    return make_experts((moe_experts_desc){.banks = &bank, .bank_count = 1});
}

moe_weight any_weight(int64_t experts, int64_t n, int64_t k) {
    const weight_kind *kind = random_kind();
    while (valid_n(kind, n) != n || valid_k(kind, k) != k)
        kind = random_kind();
    moe_weight weight = random_weight(kind, VARIED, experts, n, k);
    return one_in(3) ? packed(weight) : weight;
}

int64_t any_length(int64_t most) {
    int64_t length = random_int(8, most);
    return one_in(2) ? length : valid_k(kind_of_any_format(MOE_FORMAT_WINT2), length);
}

static moe_expert_bank any_bank(int64_t hidden, bool gated) {
    moe_expert_bank bank = {0};
    int64_t experts = random_int(1, 3), width = any_length(100);
    if (gated && one_in(2)) {
        bank.gate_up = any_weight(experts, 2 * width, hidden);
    } else {
        bank.up = any_weight(experts, width, hidden);
        if (gated)
            bank.gate = any_weight(experts, width, hidden);
    }
    bank.down = any_weight(experts, hidden, width);
    moe_tensor *scales[] = {&bank.down_scale, &bank.up_scale, &bank.gate_scale};
    for (int i = 0; i < 2 + gated; i++)
        if (one_in(4))
            *scales[i] = uniform(new_strided_tensor(random_float_dtype(), 1, &experts), 0.5, 1.5);
    return bank;
}

const moe_experts *random_experts(void) {
    moe_expert_bank banks[3];
    moe_experts_desc desc = {.banks = banks,
                             .bank_count = one_in(2) ? 1 : (int32_t)random_int(2, 3)};
    desc.activation = (moe_activation)random_int(MOE_ACT_SWIGLU, MOE_ACT_REGLU);
    bool gated = desc.activation != MOE_ACT_RELU2;
    if (gated && one_in(2)) {
        desc.alpha = desc.activation == MOE_ACT_SWIGLU ? 1.702F : 0;
        desc.limit = 1.5F;
        desc.up_offset = 1;
        desc.limit_after = one_in(2);
    }
    desc.pack = one_in(4);
    int64_t hidden = any_length(150);
    for (int32_t b = 0; b < desc.bank_count; b++)
        banks[b] = any_bank(hidden, gated);
    return make_experts(desc);
}
