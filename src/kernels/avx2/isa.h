#ifndef MOE_KERNELS_AVX2_ISA_H
#define MOE_KERNELS_AVX2_ISA_H

#include "kernels/avx2/vectors.h"

#include "kernels/avx2/dot.h"

#endif
