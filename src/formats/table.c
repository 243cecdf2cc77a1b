#include "formats/format.h"

extern const moe_format_info moe_dense_format, moe_wint2_format, moe_wint2_cutlass_format,
    moe_q8_0_format, moe_q4_0_format, moe_q4_k_format, moe_q6_k_format, moe_mxfp4_format,
    moe_wint4_format, moe_packed_format, moe_q5_k_format, moe_q5_0_format, moe_q5_1_format,
    moe_q4_1_format, moe_iq4_nl_format, moe_iq4_xs_format, moe_q2_k_format, moe_q3_k_format,
    moe_iq3_s_format, moe_iq3_xxs_format, moe_iq2_s_format, moe_iq2_xs_format, moe_iq2_xxs_format,
    moe_iq1_s_format, moe_iq1_m_format, moe_tq1_0_format, moe_tq2_0_format, moe_nvfp4_format,
    moe_q1_0_format, moe_q2_0_format, moe_f8_e4m3_format, moe_fp8_format, moe_fp4_format,
    moe_int4_format, moe_gptq_format, moe_awq_format, moe_int8_format, moe_nvfp4_planar_format;

static const moe_format_info *const formats[] = {
    [MOE_FORMAT_DENSE] = &moe_dense_format,
    [MOE_FORMAT_WINT2] = &moe_wint2_format,
    [MOE_FORMAT_WINT2_CUTLASS] = &moe_wint2_cutlass_format,
    [MOE_FORMAT_Q8_0] = &moe_q8_0_format,
    [MOE_FORMAT_Q4_0] = &moe_q4_0_format,
    [MOE_FORMAT_Q4_K] = &moe_q4_k_format,
    [MOE_FORMAT_Q6_K] = &moe_q6_k_format,
    [MOE_FORMAT_MXFP4] = &moe_mxfp4_format,
    [MOE_FORMAT_WINT4] = &moe_wint4_format,
    [MOE_FORMAT_PACKED] = &moe_packed_format,
    [MOE_FORMAT_Q5_K] = &moe_q5_k_format,
    [MOE_FORMAT_Q5_0] = &moe_q5_0_format,
    [MOE_FORMAT_Q5_1] = &moe_q5_1_format,
    [MOE_FORMAT_Q4_1] = &moe_q4_1_format,
    [MOE_FORMAT_IQ4_NL] = &moe_iq4_nl_format,
    [MOE_FORMAT_IQ4_XS] = &moe_iq4_xs_format,
    [MOE_FORMAT_Q2_K] = &moe_q2_k_format,
    [MOE_FORMAT_Q3_K] = &moe_q3_k_format,
    [MOE_FORMAT_IQ3_S] = &moe_iq3_s_format,
    [MOE_FORMAT_IQ3_XXS] = &moe_iq3_xxs_format,
    [MOE_FORMAT_IQ2_S] = &moe_iq2_s_format,
    [MOE_FORMAT_IQ2_XS] = &moe_iq2_xs_format,
    [MOE_FORMAT_IQ2_XXS] = &moe_iq2_xxs_format,
    [MOE_FORMAT_IQ1_S] = &moe_iq1_s_format,
    [MOE_FORMAT_IQ1_M] = &moe_iq1_m_format,
    [MOE_FORMAT_TQ1_0] = &moe_tq1_0_format,
    [MOE_FORMAT_TQ2_0] = &moe_tq2_0_format,
    [MOE_FORMAT_NVFP4] = &moe_nvfp4_format,
    [MOE_FORMAT_Q1_0] = &moe_q1_0_format,
    [MOE_FORMAT_Q2_0] = &moe_q2_0_format,
    [MOE_FORMAT_F8_E4M3] = &moe_f8_e4m3_format,
    [MOE_FORMAT_FP8] = &moe_fp8_format,
    [MOE_FORMAT_FP4] = &moe_fp4_format,
    [MOE_FORMAT_INT4] = &moe_int4_format,
    [MOE_FORMAT_GPTQ] = &moe_gptq_format,
    [MOE_FORMAT_AWQ] = &moe_awq_format,
    [MOE_FORMAT_INT8] = &moe_int8_format,
    [MOE_FORMAT_NVFP4_PLANAR] = &moe_nvfp4_planar_format,
};

int moe_format_count(void) {
    return MOE_COUNT_OF(formats);
}

const moe_format_info *moe_format_at(moe_format format) {
    return formats[format];
}

const char *moe_format_name(moe_format format) {
    return (unsigned)format < MOE_COUNT_OF(formats) ? formats[format]->name : NULL;
}
