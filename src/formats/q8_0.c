/* GGUF's Q8_0: an f16 scale, then 32 signed bytes. */
#include "formats/blocks.h"

MOE_INLINE void map_block(moe_way way, uint8_t *block, moe_unpacked *pieces, int64_t index) {
    moe_map_bytes(way, block, &pieces->factors[MOE_SCALE][2 * index], 2);
    moe_map_biased(way, block + 2, 128, &pieces->codes[32 * index], 32);
}

MOE_DEFINE_MAP(map, map_block)

static const moe_scaled_block integers = {.least = -127, .most = 127};

static void fit(const moe_quantize_column *job) {
    moe_fit_blocks(job, integers);
}

static void round_codes(const moe_quantize_column *job, moe_range inputs) {
    moe_round_blocks(job, integers, inputs);
}

static void round_fed(const moe_quantize_column *job, const moe_fed_group *group,
                      const float *targets, float *errors) {
    moe_round_fed_block(job, integers, group, targets, errors);
}

static const moe_feedback feedback = {.joint = 1, .round = round_fed};

const moe_format_info moe_q8_0_format = {
    .name = "Q8_0",
    .ggml_type = 8,
    .data_dtypes = MOE_ONLY(MOE_U8),
    .block_inputs = 32,
    .block_length = 34,
    .layouts = {[MOE_U8] = MOE_LAYOUT_Q8_0},
    .packing = MOE_PACKING_LINEAR8,
    .map = map,
    .quantizer = &(const moe_quantizer){.fit = fit, .round = round_codes, .feedback = &feedback},
};
