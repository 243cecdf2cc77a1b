/* Weights decoded to f32 with a column in each lane, against f32 activations. */
#ifndef MOE_KERNELS_SIMD_TILE_FLOAT_TILE_H
#define MOE_KERNELS_SIMD_TILE_FLOAT_TILE_H

#include "kernels/simd/vector/vector.h"

#define FLOAT_COLUMNS (FLOAT_VECTORS * LANES)

/* One unit of inputs. */
typedef struct float_panel {
    vf weights[MOE_UNIT][FLOAT_VECTORS];
} float_panel;

/* Adds a panel, which holds the inputs from `input` on of the job's columns from `column` on, to
 * every row. A unit is summed in order from zero and then added, whatever the size of the tile. */
void ISA_NAME(multiply_floats)(const moe_matmul_job *job, const float_panel *panel, int64_t input,
                               int64_t column);

#endif
