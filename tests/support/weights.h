/* Weights of any format, and experts made of them. All last until the test ends. */
#ifndef MOE_TESTS_WEIGHTS_H
#define MOE_TESTS_WEIGHTS_H

#include <moeops/moeops.h>

/* A format and, for DENSE, its dtype: what decides which kernel runs. */
typedef struct weight_kind {
    const char *name;
    moe_format format;
    moe_dtype dtype; /* of `data` */
    void (*fill)(moe_weight *weight, int64_t k);
} weight_kind;

/* Every kind, ending with one whose name is NULL. */
extern const weight_kind weight_kinds[];

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is declared */
#define FOR_EACH_KIND(kind) for (const weight_kind *kind = weight_kinds; kind->name; kind++)

/* The first kind of that format. */
const weight_kind *kind_of(moe_format format);
const weight_kind *random_kind(void);

/* The least N or K from that value up that the kind's kernels take. Any valid K is also a valid N.
 */
int64_t valid_n(const weight_kind *kind, int64_t n);
int64_t valid_k(const weight_kind *kind, int64_t k);

typedef enum weight_style {
    PLAIN,  /* row-major, with an F32 super_scale, and no bias or input_groups */
    VARIED, /* random strides and dtypes, with or without the optional tensors */
} weight_style;

/* Poisoned, for moe_quantize or a test to fill. */
moe_weight blank_weight(const weight_kind *kind, weight_style style, int64_t experts, int64_t n,
                        int64_t k);

/* Gaussian inputs give outputs of about unit variance. VARIED ones are read-only. */
moe_weight random_weight(const weight_kind *kind, weight_style style, int64_t experts, int64_t n,
                         int64_t k);

/* A VARIED weight of any kind that can have that size, packed or not. */
moe_weight any_weight(int64_t experts, int64_t n, int64_t k);

/* Half the time, a length that some quantized format allows. */
int64_t any_length(int64_t most);

/* Read-only. */
moe_weight packed(moe_weight weight);

/* What a packed weight was, poisoned. VARIED gives it any strides that its format allows. */
moe_weight room_to_unpack(moe_weight weight, weight_style style);

/* Every byte expands to this code, every nibble is 1, and there is no super_scale. */
moe_weight wint2_of_code(int32_t code, int64_t experts, int64_t n, int64_t k);

/* F32 [E, N, K], from the reference. */
moe_tensor dequantized(moe_weight weight, int64_t experts, int64_t n, int64_t k);

/* PLAIN, with gate_up and down. H and I are rounded up to what the kind allows. */
moe_expert_bank random_bank(const weight_kind *kind, int64_t experts, int64_t hidden,
                            int64_t width);

const moe_experts *make_experts(moe_experts_desc desc);

/* Three experts with H = 2 and I = 1, in two banks, whose results are easy to work out. With RELU2,
 * they take (a, b) to (a^2, 2 a^2), (3 b^2, 0) and (10, 20 + (a + b)^2) for a, b >= 0. */
const moe_experts *squaring_experts(void);

/* One bank, with SwiGLU. */
const moe_experts *swiglu_experts(moe_expert_bank bank);

/* Any activation, over one to three VARIED banks of any kinds and widths, packed or not. */
const moe_experts *random_experts(void);

#endif
