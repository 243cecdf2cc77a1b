/* Walking WINT2 weights where they lie, for the kernels of both precisions.
 *
 * A tile is one group (16 rows of bytes) of one strip (64 columns). Tiles are taken across the
 * job's columns and then down, which is nearly the order of memory. Each is first copied to a small
 * buffer: rows whose stride is a power of two would otherwise evict each other from the cache. */
#ifndef MOE_KERNELS_SIMD_WINT2_WALK_H
#define MOE_KERNELS_SIMD_WINT2_WALK_H

#include "kernels/simd/vector/vector.h"

#define GROUP 64
#define GROUP_ROWS (GROUP / 4)
#define STRIP_VECTORS (MOE_STRIP / LANES)

/* How many tiles ahead of the work the prefetching runs. */
#define PREFETCH_TILES 6

/* The job's column parameters as f32, padded to a whole strip. */
typedef struct column_parameters {
    float code_scale[MOE_MATMUL_MAX_COLUMNS];
    float code_bias[MOE_MATMUL_MAX_COLUMNS]; /* code_zp + 0.5 */
    float super_scale[MOE_MATMUL_MAX_COLUMNS];
} column_parameters;

typedef struct wint2_tile {
    _Alignas(MOE_CACHE_LINE) uint8_t bytes[GROUP_ROWS][MOE_STRIP];
    uint8_t nibbles[MOE_STRIP];
    const uint8_t *ahead; /* the tile to prefetch while this one is worked on */
    int64_t stride;
} wint2_tile;

typedef struct wint2_walk {
    const uint8_t *data, *local_scale; /* at the job's first column */
    int64_t stride, local_stride;
    int64_t columns, groups;
    int64_t depth; /* groups taken down a strip before moving to the next */
    int64_t ahead_top, ahead_group, ahead_column; /* the next tile to prefetch */
} wint2_walk;

/* Returns the next tile to prefetch; past the end, one that is in the cache already. */
MOE_INLINE const uint8_t *next_ahead(wint2_walk *walk, const uint8_t *current) {
    int64_t group = walk->ahead_group, column = walk->ahead_column;
    if (group >= walk->groups)
        return current;
    const uint8_t *data = walk->data + group * GROUP_ROWS * walk->stride + column;
    bool last = column + MOE_STRIP >= walk->columns;
    /* Rows that are not aligned end in one more line. */
    if (last && ((uintptr_t)data | (uintptr_t)walk->stride) % MOE_CACHE_LINE != 0)
        for (int row = 0; row < GROUP_ROWS; row++)
            moe_prefetch(data, row * walk->stride + MOE_STRIP - 1);
    moe_prefetch(walk->local_scale, group / 2 * walk->local_stride + column);

    if (++walk->ahead_group < moe_min(walk->ahead_top + walk->depth, walk->groups))
        return data;
    walk->ahead_column = last ? 0 : column + MOE_STRIP;
    walk->ahead_top += last ? walk->depth : 0;
    walk->ahead_group = walk->ahead_top;
    return data;
}

/* The share of the prefetching that goes with one vector of the tile. A burst would fill the queue
 * of cache misses, and stall the arithmetic behind it. */
MOE_INLINE void prefetch_share(const wint2_tile *tile, int64_t lane) {
    const int64_t rows = GROUP_ROWS / STRIP_VECTORS;
    UNROLL
    for (int64_t row = 0; row < rows; row++)
        moe_prefetch(tile->ahead, (lane * rows / LANES + row) * tile->stride);
}

MOE_INLINE void load_tile(wint2_walk *walk, int64_t group, int64_t column, wint2_tile *tile) {
    const uint8_t *data = walk->data + group * GROUP_ROWS * walk->stride + column;
    const uint8_t *nibbles = walk->local_scale + group / 2 * walk->local_stride + column;
    int64_t width = walk->columns - column, stride = walk->stride;
    if (width >= MOE_STRIP) {
        UNROLL
        for (int row = 0; row < GROUP_ROWS; row++) {
            UNROLL
            for (int64_t i = 0; i < MOE_STRIP; i += VECTOR_BYTES)
                vf_store(tile->bytes[row] + i, vf_load(data + row * stride + i));
        }
    } else {
        memset(tile, 0, sizeof *tile);
        for (int row = 0; row < GROUP_ROWS; row++)
            memcpy(tile->bytes[row], data + row * stride, (size_t)width);
        nibbles = memcpy(tile->nibbles, nibbles, (size_t)width);
    }
    UNROLL
    for (int64_t i = 0; i < MOE_STRIP; i += VECTOR_BYTES) {
        vu pairs = (vu)vi_load(nibbles + i);
        vf_store(tile->nibbles + i, (vf)((group % 2 == 0 ? pairs >> 4 : pairs) & 0x0f0f0f0f));
    }
    tile->ahead = next_ahead(walk, data);
    tile->stride = stride;
}

/* nibble * super_scale, for the vector that starts `lane` columns into the tile. */
MOE_INLINE vf tile_scale(const wint2_tile *tile, int64_t lane, const float *super_scale) {
    return vf_from_int(vi_load_u8(tile->nibbles + lane)) * vf_load(super_scale);
}

/* to = the plane's values for the job's columns, plus `addend`. An absent plane is zeros. */
MOE_INLINE void load_parameter(const moe_matmul_job *job, moe_part part, float addend, float *to) {
    const moe_plane plane = job->matrix->parts[part];
    int64_t i = 0, first = job->first, columns = job->columns;
    if (plane.dtype != MOE_NONE) {
        for (; plane.stride == 1 && i + LANES <= columns; i += LANES)
            vf_store(to + i, vf_load_as(plane.dtype, plane.data, first + i) + addend);
        for (; i < columns; i++)
            to[i] = moe_plane_float(&plane, first + i) + addend;
    }
    for (int64_t end = moe_round_up(columns, MOE_STRIP); i < end; i++)
        to[i] = addend;
}

/* Starts the prefetching, loads the parameters and clears the results. */
static inline wint2_walk begin_walk(const moe_matmul_job *job, int64_t depth,
                                    column_parameters *columns) {
    const moe_plane *parts = job->matrix->parts;
    wint2_walk walk = {
        .columns = job->columns,
        .groups = job->matrix->k / GROUP,
        .stride = parts[MOE_PART_DATA].row_stride,
        .local_stride = parts[MOE_PART_LOCAL_SCALE].row_stride,
        .depth = depth,
    };
    if (walk.groups > 0) {
        walk.data = moe_plane_byte(&parts[MOE_PART_DATA], 0, job->first);
        walk.local_scale = moe_plane_byte(&parts[MOE_PART_LOCAL_SCALE], 0, job->first);
    }
    for (int i = 0; i < PREFETCH_TILES; i++) {
        const uint8_t *ahead = next_ahead(&walk, walk.data);
        for (int row = 0; row < GROUP_ROWS; row++)
            moe_prefetch(ahead, row * walk.stride);
    }
    load_parameter(job, MOE_PART_CODE_SCALE, 0, columns->code_scale);
    load_parameter(job, MOE_PART_CODE_ZP, 0.5F, columns->code_bias);
    load_parameter(job, MOE_PART_SUPER_SCALE, parts[MOE_PART_SUPER_SCALE].dtype == MOE_NONE ? 1 : 0,
                   columns->super_scale);
    moe_clear_results(job);
    return walk;
}

#endif
