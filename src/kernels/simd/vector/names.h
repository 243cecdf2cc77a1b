/* A shared file is compiled once for each ISA, so what it exports needs a name for each.
 * kernels/isas.cmake defines MOE_ISA, MOE_BASE_ISA and INSTALL. */
#ifndef MOE_KERNELS_SIMD_VECTOR_NAMES_H
#define MOE_KERNELS_SIMD_VECTOR_NAMES_H

#include "kernels/kernels.h"

#define ISA_PASTE(isa, name) moe_##isa##_##name
#define ISA_EXPAND(isa, name) ISA_PASTE(isa, name)
#define ISA_NAME(name) ISA_EXPAND(MOE_ISA, name)

/* For a function that a layer takes from the ISA below it. */
#define BASE_ISA_NAME(name) ISA_EXPAND(MOE_BASE_ISA, name)

/* Adds the file's kernels to the table, in any order with the layer's other files. */
void INSTALL(moe_kernels *kernels);

#endif
