/* The scales and offsets of a panel, from the tensors that kernels/groups.h describes. */
#ifndef MOE_KERNELS_SIMD_TILE_GROUP_TERMS_H
#define MOE_KERNELS_SIMD_TILE_GROUP_TERMS_H

#include "kernels/groups.h"
#include "kernels/simd/tile/panel.h"

/* A nibble for each column from that one on. The second word is for lanes past the eighth. */
MOE_INLINE vu nibbles_across(moe_nibble_order order, int64_t column, uint32_t first,
                             uint32_t second) {
    vi words = vi_set((int32_t)first);
    if (LANES > MOE_WORD_NIBBLES)
        words = vi_select(vi_lane_numbers() < MOE_WORD_NIBBLES, words, vi_set((int32_t)second));
    const int64_t skipped = LANES < MOE_WORD_NIBBLES ? column % MOE_WORD_NIBBLES : 0;
    return (vu)words >> (vu)vi_load(moe_nibble_shifts[order] + skipped) & 15;
}

/* Where a vector of a panel starts. Past the end of the matrix, it is the last one again. */
MOE_INLINE int64_t column_within(const moe_matrix *matrix, int64_t column) {
    return moe_min(column, (matrix->n - 1) / LANES * LANES);
}

/* For the panel that starts at that column of the matrix. */
void ISA_NAME(put_group_terms)(const moe_matrix *matrix, int64_t column, moe_range inputs,
                               int8_panel *panel);

#endif
