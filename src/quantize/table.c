#include "quantize/quantizer.h"

extern const moe_quantizer moe_wint2_quantizer, moe_blocks_quantizer;

static const struct {
    moe_format format;
    const moe_quantizer *quantizer;
} quantizers[] = {
    {MOE_FORMAT_WINT2, &moe_wint2_quantizer},
    {MOE_FORMAT_Q8_0, &moe_blocks_quantizer},
    {MOE_FORMAT_Q4_0, &moe_blocks_quantizer},
};

const moe_quantizer *moe_quantizer_of(const moe_format_info *format) {
    for (int i = 0; i < MOE_COUNT_OF(quantizers); i++)
        if (moe_format_at(quantizers[i].format) == format)
            return quantizers[i].quantizer;
    return NULL;
}
