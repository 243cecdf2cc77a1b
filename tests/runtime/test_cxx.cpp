// The header in C++17, linked as a user links it: against the library's exports.
#include <moeops/moeops.h>

#include <csetjmp>
#include <cstdarg>
#include <memory>
#include <string>
#include <vector>

extern "C" {
#include <cmocka.h>
}

namespace {

template <typename Element>
constexpr moe_dtype dtype = moe_dtype_of(static_cast<Element *>(nullptr));

static_assert(dtype<float> == MOE_F32 && dtype<const float> == MOE_F32 && dtype<double> == MOE_F64);
static_assert(dtype<moe_f16> == MOE_F16 && dtype<moe_bf16> == MOE_BF16);
static_assert(dtype<moe_f8_e4m3> == MOE_F8_E4M3 && dtype<moe_f8_e5m2> == MOE_F8_E5M2);
static_assert(dtype<int8_t> == MOE_I8 && dtype<uint8_t> == MOE_U8 && dtype<bool> == MOE_BOOL);
static_assert(dtype<int16_t> == MOE_I16 && dtype<int32_t> == MOE_I32);
static_assert(dtype<int64_t> == MOE_I64 && dtype<long long> == MOE_I64);

auto new_context() {
    moe_context *ctx = nullptr;
    assert_int_equal(moe_context_create(nullptr, &ctx), MOE_OK);
    return std::unique_ptr<moe_context, decltype(&moe_context_destroy)>(ctx, moe_context_destroy);
}

void makes_a_view_from_lengths_of_any_type(void ** /*state*/) {
    std::vector<moe_bf16> data(24);
    moe_tensor t = MOE_TENSOR(data.data(), data.size() / 12, 3, int64_t{4});
    const int64_t shape[] = {2, 3, 4}, strides[] = {12, 4, 1};
    assert_ptr_equal(t.data, data.data());
    assert_int_equal(t.dtype, MOE_BF16);
    assert_int_equal(t.ndim, 3);
    assert_memory_equal(t.shape, shape, sizeof shape);
    assert_memory_equal(t.strides, strides, sizeof strides);
}

void takes_arguments_in_braces(void ** /*state*/) {
    const std::vector<float> tokens = {10, 20, 30};
    const std::vector<int> ids = {2, 0, 1};
    std::vector<float> permuted(3);
    std::vector<int> row_map(3);
    auto ctx = new_context();
    moe_status status = moe_token_permute(ctx.get(), {MOE_TENSOR(tokens.data(), 3),
                                                      MOE_TENSOR(ids.data(), 3),
                                                      0,
                                                      MOE_TENSOR(permuted.data(), 3),
                                                      MOE_TENSOR(row_map.data(), 3),
                                                      {},
                                                      false});
    assert_int_equal(status, MOE_OK);
    assert_true(permuted == std::vector<float>({20, 30, 10}));
    assert_true(row_map == std::vector<int>({2, 0, 1}));
}

// Rows (1, 2) and (3, 4) take (10, 1) to (12, 34).
void packs_projects_and_unpacks(void ** /*state*/) {
    const std::vector<float> rows = {1, 2, 3, 4}, x = {10, 1};
    std::vector<float> out(2), unpacked(4);
    auto ctx = new_context();
    moe_weight weight{}, packed{}, back{};
    weight.data = MOE_TENSOR(rows.data(), 2, 2);
    size_t bytes = 0;
    assert_int_equal(moe_pack_bytes(ctx.get(), &weight, &bytes), MOE_OK);
    std::vector<uint8_t> memory(bytes);
    assert_int_equal(moe_pack(ctx.get(), {weight, MOE_TENSOR(memory.data(), bytes), &packed}),
                     MOE_OK);

    int64_t shape[3] = {};
    assert_int_equal(moe_weight_shape(ctx.get(), &packed, shape), MOE_OK);
    moe_status status = moe_project(ctx.get(), {packed,
                                                MOE_TENSOR(x.data(), 1, shape[2]),
                                                {},
                                                MOE_PRECISION_EXACT,
                                                MOE_TENSOR(out.data(), 1, shape[1])});
    assert_int_equal(status, MOE_OK);
    assert_true(out == std::vector<float>({12, 34}));

    assert_int_equal(moe_unpack_describe(ctx.get(), &packed, &back), MOE_OK);
    back.data.data = unpacked.data();
    assert_int_equal(moe_unpack(ctx.get(), {packed, back}), MOE_OK);
    assert_true(unpacked == rows);
}

// Empty arguments reach the op, which names itself as it refuses them.
template <typename Args>
void assert_overload(moe_status (*op)(moe_context *, const Args &), const std::string &name) {
    auto ctx = new_context();
    assert_int_equal(op(ctx.get(), Args{}), MOE_ERR_ARGUMENT);
    assert_int_equal(std::string(moe_last_error(ctx.get())).find(name + ": "), 0);
}

#define ASSERT_OVERLOAD(op) assert_overload<op##_args>(op, #op)

void every_op_takes_a_reference(void ** /*state*/) {
    ASSERT_OVERLOAD(moe_convert);
    ASSERT_OVERLOAD(moe_expert_count);
    ASSERT_OVERLOAD(moe_assign_pos);
    ASSERT_OVERLOAD(moe_token_permute);
    ASSERT_OVERLOAD(moe_token_unpermute);
    ASSERT_OVERLOAD(moe_dequantize);
    ASSERT_OVERLOAD(moe_quantize);
    ASSERT_OVERLOAD(wint2_expert_ffn);
    ASSERT_OVERLOAD(moe_expert_ffn);
    ASSERT_OVERLOAD(moe_layer);
    ASSERT_OVERLOAD(moe_project);
    ASSERT_OVERLOAD(moe_pack);
    ASSERT_OVERLOAD(moe_unpack);
}

} // namespace

int main() {
    const CMUnitTest tests[] = {
        cmocka_unit_test(makes_a_view_from_lengths_of_any_type),
        cmocka_unit_test(takes_arguments_in_braces),
        cmocka_unit_test(packs_projects_and_unpacks),
        cmocka_unit_test(every_op_takes_a_reference),
    };
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
