/* Rows of fp8 weights, with or without scales, against f32 activations.
 *
 * K runs along the lanes. A stretch, which is a group or as much of one as lies within a panel, is
 * summed from zero, scaled, and added to a result's vector of totals. Few rows meet the weights as
 * they are widened, and more share a panel; the sums are the same. */
#include "kernels/groups.h"
#include "kernels/simd/vector.h"

#define COLUMNS 4
#define STEP (2 * LANES)
#define DEPTH 1024 /* of a panel */
#define FEW_ROWS 3

/* Weights are widened to this much less than they are. */
#define SHRUNK 256

typedef struct stretch {
    int64_t end; /* within the panel */
    float scales[COLUMNS];
} stretch;

typedef struct scratch {
    vf weights[DEPTH / LANES * COLUMNS];
    vf totals[MOE_MATMUL_MAX_ROWS * COLUMNS];
    stretch stretches[DEPTH / MOE_UNIT];
    int8_t edge[COLUMNS][DEPTH];
} scratch;

_Static_assert(sizeof(scratch) <= MOE_MATMUL_SCRATCH_BYTES, "the kernel's scratch is too small");

/* Some inputs of a few columns. */
typedef struct tile_source {
    const int8_t *columns[COLUMNS];
    int64_t first, count;
} tile_source;

/* The f16s with the same bits of exponent and mantissa. The sign is extended into the exponent's
 * top bit, which the carry of a NaN leaves set, and anything else clear. They go through memory,
 * from where widening them takes no shuffle. */
MOE_INLINE void store_halves(uint16_t halves[STEP], const int8_t *from) {
    vu16 bits = vu16_load_i8(from) << 7;
    bits ^= (bits + 0x80) & 0x4000;
    memcpy(halves, &bits, sizeof bits);
    __asm__("" : "+m"(*(uint16_t(*)[STEP])halves));
}

MOE_INLINE void multiply_widening(int rows, const tile_source *from, const float *const *x,
                                  int64_t i, vf sums[][COLUMNS]) {
    _Alignas(VECTOR_BYTES) uint16_t halves[COLUMNS][STEP];
    UNROLL
    for (int c = 0; c < COLUMNS; c++)
        store_halves(halves[c], from->columns[c] + i);
    UNROLL
    for (int j = 0; j < 2 * COLUMNS; j++) {
        const int64_t half = j / COLUMNS * LANES, c = j % COLUMNS;
        vf weights = vf_load_f16(halves[c] + half);
        UNROLL
        for (int r = 0; r < rows; r++)
            sums[r][c] = vf_accumulate(sums[r][c], weights, vf_load(x[r] + i + half));
    }
}

MOE_INLINE void multiply_widened(int rows, const vf weights[COLUMNS], const float *const *x,
                                 int64_t i, vf sums[][COLUMNS]) {
    vf inputs[DENSE_ROWS];
    UNROLL
    for (int r = 0; r < rows; r++) {
        inputs[r] = vf_load(x[r] + i);
        HOLD_IN_REGISTER(inputs[r]);
    }
    UNROLL
    for (int c = 0; c < COLUMNS; c++) {
        vf column = weights[c];
        HOLD_IN_REGISTER(column);
        UNROLL
        for (int r = 0; r < rows; r++)
            sums[r][c] = vf_accumulate(sums[r][c], column, inputs[r]);
    }
}

MOE_INLINE void multiply_tile(int rows, bool widened, const moe_matmul_job *job, int64_t row,
                              tile_source from) {
    scratch *memory = job->scratch;
    const float *x[DENSE_ROWS];
    UNROLL
    for (int r = 0; r < rows; r++)
        x[r] = (const float *)job->rows[row + r] + from.first;
    const vf *weights = memory->weights;
    vf *totals = memory->totals + row * COLUMNS;
    const stretch *part = memory->stretches;
    for (int64_t i = 0; i < from.count; part++) {
        vf sums[DENSE_ROWS][COLUMNS] = {{{0}}};
        do {
            UNROLL
            for (int64_t j = 0; j < MOE_UNIT; j += widened ? LANES : STEP) {
                if (widened)
                    multiply_widened(rows, weights + j / LANES * COLUMNS, x, i + j, sums);
                else
                    multiply_widening(rows, &from, x, i + j, sums);
            }
            weights += MOE_UNIT / LANES * COLUMNS;
            i += MOE_UNIT;
            __asm__("" : "+r"(i)); /* or gcc would work out where the loop ends */
        } while (i < part->end);
        UNROLL
        for (int c = 0; c < COLUMNS; c++) {
            const vf scale = vf_set(part->scales[c]);
            UNROLL
            for (int64_t r = 0; r < rows; r++)
                totals[r * COLUMNS + c] = vf_fma(sums[r][c], scale, totals[r * COLUMNS + c]);
        }
    }
}

/* Meanwhile it prefetches the same inputs of the next columns. */
static void fill_panel(vf *weights, tile_source from, int64_t stride) {
    const int64_t ahead = moe_saturating_mul(COLUMNS, stride);
    for (int64_t i = 0; i < from.count; i += MOE_UNIT) {
        UNROLL
        for (int64_t j = 0; j < MOE_UNIT; j += STEP, weights += (int64_t)2 * COLUMNS) {
            _Alignas(VECTOR_BYTES) uint16_t halves[COLUMNS][STEP];
            UNROLL
            for (int c = 0; c < COLUMNS; c++) {
                if (j == 0)
                    moe_prefetch(from.columns[c] + i, ahead);
                store_halves(halves[c], from.columns[c] + i + j);
                weights[c] = vf_load_f16(halves[c]);
                weights[COLUMNS + c] = vf_load_f16(halves[c] + LANES);
            }
        }
    }
}

static void multiply_few(const moe_matmul_job *job, const tile_source *from) {
    const int64_t count = job->row_count;
    UNROLL
    for (int rows = 1; rows <= FEW_ROWS; rows++)
        if (rows == count)
            multiply_tile(rows, false, job, 0, *from);
}

static void multiply_many(const moe_matmul_job *job, const tile_source *from) {
    fill_panel(((scratch *)job->scratch)->weights, *from,
               job->matrix->parts[MOE_PART_DATA].row_stride);
    for (int64_t row = 0, count; row < job->row_count; row += count) {
        count = next_tile_rows(job->row_count - row, DENSE_ROWS);
        UNROLL
        for (int rows = 2; rows <= DENSE_ROWS; rows++)
            if (rows == count)
                multiply_tile(rows, true, job, row, *from);
    }
}

MOE_INLINE void list_stretches(moe_dtype dtype, int64_t length, const moe_plane scales[COLUMNS],
                               const tile_source *from, stretch *part) {
    int64_t group = (uint32_t)from->first / (uint32_t)length;
    for (int64_t end = 0; end < from->count; group++, part++) {
        part->end = end = moe_min((group + 1) * length - from->first, from->count);
        UNROLL
        for (int c = 0; c < COLUMNS; c++)
            part->scales[c] = moe_load_scale(dtype, scales[c].data, group * scales[0].stride);
    }
}

/* The job's columns from that one on, `span` apart. Past its edge, the last column again. */
static void multiply_columns(const moe_matmul_job *job, int64_t column, int64_t span) {
    static float one = 1;
    const moe_matrix *matrix = job->matrix;
    const bool scaled = matrix->groups.count > 0;
    const int64_t length = scaled ? matrix->groups.inputs : matrix->k, last = job->columns - 1;
    scratch *memory = job->scratch;
    const int8_t *columns[COLUMNS];
    moe_plane scales[COLUMNS];
    for (int c = 0; c < COLUMNS; c++) {
        const int64_t n = job->first + moe_min(column + c * span, last);
        columns[c] = (const int8_t *)moe_plane_byte(&matrix->parts[MOE_PART_DATA], n, 0);
        scales[c] = scaled ? moe_scales_from(matrix, n) : (moe_plane){&one, MOE_F32, 0, 0};
    }
    memset(memory->totals, 0, (size_t)job->row_count * sizeof(vf[COLUMNS]));
    for (int64_t first = 0; first < matrix->k; first += DEPTH) {
        tile_source from = {.first = first, .count = moe_min(DEPTH, matrix->k - first)};
        for (int c = 0; c < COLUMNS; c++) {
            from.columns[c] = columns[c] + first;
            if (from.count % MOE_UNIT == 0)
                continue;
            memset(memory->edge[c], 0, sizeof memory->edge[c]);
            from.columns[c] = memcpy(memory->edge[c], from.columns[c], (size_t)from.count);
        }
        if (scales[0].dtype == MOE_F32)
            list_stretches(MOE_F32, length, scales, &from, memory->stretches);
        else
            list_stretches(scales[0].dtype, length, scales, &from, memory->stretches);
        from.count = moe_round_up(from.count, MOE_UNIT);
        (job->row_count <= FEW_ROWS ? multiply_few : multiply_many)(job, &from);
    }
    for (int64_t r = 0; r < job->row_count; r++) {
        float sums[COLUMNS], *out = job->out + r * job->out_stride + column;
        vf totals[COLUMNS];
        UNROLL
        for (int c = 0; c < COLUMNS; c++)
            totals[c] = memory->totals[r * COLUMNS + c] * SHRUNK;
        vf_store_sums(span == 1 ? out : sums, totals);
        for (int64_t c = 0; span > 1 && c < COLUMNS && column + c * span <= last; c++)
            out[c * span] = sums[c];
    }
}

/* Few rows take columns that lie far apart: memory serves several long streams faster than one. */
static void run(const moe_matmul_job *job) {
    const int64_t tiles = moe_ceil_div(job->columns, COLUMNS);
    const bool streams = job->row_count <= FEW_ROWS;
    for (int64_t tile = 0; tile < tiles; tile++)
        multiply_columns(job, streams ? tile : tile * COLUMNS, streams ? tiles : 1);
}

void ISA_NAME(install_fp8)(moe_kernels *kernels) {
    for (int precision = 0; precision < MOE_PRECISION_COUNT; precision++)
        kernels->matmul[precision][MOE_LAYOUT_FP8] = (moe_matmul){MOE_ENCODING_F32, run};
}
