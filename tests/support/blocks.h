/* Checks of a GGUF block that was worked out by hand, in place and packed, in both precisions. */
#ifndef MOE_TESTS_SUPPORT_BLOCKS_H
#define MOE_TESTS_SUPPORT_BLOCKS_H

#include "support/support.h"

/* Both moe_dequantize and the kernels find these weights in it. */
void assert_decodes_to(moe_context *ctx, moe_format format, const uint8_t *block,
                       const double *weights);

/* Its products with the largest activations are exact. `mean` is that of its weights, and every
 * partial sum must fit f32. */
void assert_does_not_saturate(moe_context *ctx, moe_format format, const uint8_t *block,
                              double mean);

#endif
