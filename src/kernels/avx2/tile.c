/* AVX2's tile, which is one row. Its sums stay in registers. Swapped, the weights are operands in
 * memory, so it needs one broadcast for every four products, and no load. */
#define TILE_ROWS 1
#include "kernels/simd/tile/loop.h"

/* What undoes the 128 that was added to each activation of a run. Weights are added as bytes while
 * they fit. */
MOE_INLINE dot_sum start_of(int8_format f, const panel_unit *units, int run, int v) {
    const int stretch = (int)moe_min(dot_run(f), 4 * 128 / f.max_weight);
    dot_sum sum = {0};
    vu8 bytes = {0};
    UNROLL
    for (int input = run; input < run + dot_run(f); input += 4) {
        bytes += (vu8)units[input / MOE_UNIT].quads[input % MOE_UNIT / 4][v];
        if ((input + 4) % stretch == 0) {
            sum = dot_step(sum, (vi)((vu8){0} + 128), (vi)bytes);
            bytes = (vu8){0};
        }
    }
    return -sum;
}

MOE_INLINE void prepare_panel(int8_format f, int8_panel *panel, int64_t inputs) {
    const int length = (int)moe_max(dot_run(f), MOE_UNIT);
    const panel_unit *end = panel->units + inputs / MOE_UNIT;
    for (panel_unit *unit = panel->units; dot_swaps(f) && unit < end; unit += length / MOE_UNIT) {
        UNROLL
        for (int i = 0; i < length / dot_run(f) * PANEL_VECTORS; i++) {
            const int v = i % PANEL_VECTORS, run = i / PANEL_VECTORS * dot_run(f);
            unit->starts[run / 16][v] = start_of(f, unit, run, v);
        }
    }
}

/* A row is soon over, so the next is prefetched, into the L1 cache: that many inputs, from the unit
 * that lies `distance` bytes after x. */
MOE_INLINE void prefetch_units(int inputs, const int8_unit *x, int64_t distance) {
    const int64_t bytes = inputs / MOE_UNIT * (int64_t)sizeof *x;
    UNROLL
    for (int64_t byte = 0; byte < bytes; byte += MOE_CACHE_LINE)
        __builtin_prefetch(moe_hint_address(x, distance + byte), 0, 3);
}

/* The inputs that are scaled as one: a group, or a joined pair. Below, either is called a group. */
MOE_INLINE int scaled_inputs(int8_format f) {
    return joins_pairs(f) ? MOE_UNIT : f.group;
}

/* A group, and the row's activations for it. */
typedef struct tile_place {
    const panel_unit *units;
    const int8_unit *x;
    int group; /* its first input, from there; -1: there is no such group */
} tile_place;

typedef struct row_sums {
    vi totals[PANEL_VECTORS]; /* of the latest group */
    vf sums[PANEL_VECTORS];   /* of those before it */
} row_sums;

/* add_group for the latest group, in parts: for each vector the first offset of a pair, the scaled
 * total, and the last offset. */
#define SCALING_PARTS (3 * PANEL_VECTORS)

MOE_INLINE void scale_part(int8_format f, row_sums *row, tile_place at, int part) {
    const int v = part / 3, group = at.group + (joins_pairs(f) && part % 3 > 0 ? f.group : 0);
    group_terms weights = panel_terms(f, at.units, group, v);
    row_terms terms = terms_at(at.x, group);
    if (part % 3 == 1)
        row->sums[v] = add_scaled(row->sums[v], row->totals[v], weights, terms);
    else if (part % 3 == 2 || joins_pairs(f))
        row->sums[v] = add_offset(f, row->sums[v], weights, terms);
    COMPUTE_HERE(row->sums[v]);
}

/* The totals of the group before are scaled one by one among this run's steps. In a burst, the
 * float operations would take the multiplier's port, of which some CPUs have only one. */
MOE_INLINE void multiply_run(int8_format f, row_sums *row, tile_place at, int run,
                             tile_place before) {
    const int length = dot_run(f), steps = length / 4;
    const panel_unit *unit = at.units + run / MOE_UNIT;
    const int8_unit *x = at.x + run / MOE_UNIT;
    dot_sum partial[PANEL_VECTORS];
    UNROLL
    for (int i = 0; i < length; i += 4) {
        const int input = run % MOE_UNIT + i;
        vi activations = dot_swaps(f) ? broadcast_word(x->unsigned_q + input) : quad_at(x, input);
        UNROLL
        for (int v = 0; v < PANEL_VECTORS; v++) {
            vi weights = unit->quads[input / 4][v];
            if (i == 0)
                partial[v] =
                    dot_swaps(f) ? unit->starts[input / 16][v] : (dot_sum)run_start(f, x, input);
            // NOLINTNEXTLINE(readability-suspicious-call-argument): the swap is the point
            partial[v] = dot_swaps(f) ? dot_step(partial[v], activations, weights)
                                      : dot_step(partial[v], weights, activations);
        }
        UNROLL
        for (int part = 0; part < SCALING_PARTS; part++) {
            const bool late = joins_pairs(f) && part % 3 == 2; /* it does not need the totals */
            if (before.group >= 0 && run == at.group + (late ? length : 0) &&
                part * steps / SCALING_PARTS == i / 4)
                scale_part(f, row, before, part);
        }
    }
    UNROLL
    for (int v = 0; v < PANEL_VECTORS; v++) {
        vi total = joins_pairs(f) ? dot_end_times(partial[v], unit->multipliers[run / 16][v])
                                  : dot_end(partial[v]);
        row->totals[v] = run == at.group ? total : row->totals[v] + total;
        COMPUTE_HERE(row->totals[v]);
    }
}

MOE_INLINE void multiply_group(int8_format f, row_sums *row, tile_place at, tile_place before) {
    UNROLL
    for (int run = 0; run < scaled_inputs(f); run += dot_run(f))
        multiply_run(f, row, at, at.group + run, before);
}

/* The groups that share a step. */
MOE_INLINE void multiply_groups(int8_format f, row_sums *row, const panel_unit *units,
                                const int8_unit *x, bool is_first) {
    const int length = step_inputs(f), back = length / MOE_UNIT;
    tile_place first = {units, x, 0}, none = {.group = -1};
    multiply_group(f, row, first,
                   is_first ? none
                            : (tile_place){units - back, x - back, length - scaled_inputs(f)});
    if (scaled_inputs(f) < length)
        multiply_group(f, row, (tile_place){units, x, scaled_inputs(f)}, first);
}

MOE_INLINE void tile(int8_format f, int rows, const panel_unit *units, const panel_unit *end,
                     const int8_unit **first, int64_t distance, float *out, int64_t out_stride) {
    (void)rows, (void)out_stride;
    const int8_unit *x = first[0];
    const int count = step_inputs(f) / MOE_UNIT;
    row_sums row;
    UNROLL
    for (int v = 0; v < PANEL_VECTORS; v++)
        row.sums[v] = vf_load(out + v * LANES);
    prefetch_units(step_inputs(f), x, distance);
    multiply_groups(f, &row, units, x, true);
    while (x += count, (units += count) < end) {
        prefetch_units(step_inputs(f), x, distance);
        multiply_groups(f, &row, units, x, false);
    }
    UNROLL
    for (int part = 0; part < SCALING_PARTS; part++)
        scale_part(f, &row,
                   (tile_place){units - count, x - count, step_inputs(f) - scaled_inputs(f)}, part);
    UNROLL
    for (int v = 0; v < PANEL_VECTORS; v++)
        vf_store(out + v * LANES, row.sums[v]);
}

void INSTALL(moe_kernels *kernels) {
    kernels->multiply_panel = multiply_panel;
}
