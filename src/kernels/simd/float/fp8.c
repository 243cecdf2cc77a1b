/* Rows of fp8 weights, with or without scales, against f32 activations.
 *
 * K runs along the lanes. A stretch, which is a group or as much of one as lies within a panel, is
 * summed from zero, scaled, and added to a result's vector of totals. Few rows meet the weights as
 * they are widened, and more share a panel; the sums are the same. */
#include "kernels/groups.h"
#include "kernels/simd/vector/vector.h"

#define COLUMNS 4
#define UNIT_VECTORS (MOE_UNIT / LANES)
#define DEPTH (VECTOR_BYTES == 64 ? 1024 : 512) /* of a panel */
#define FEW_ROWS 3
#define PREFETCH_BYTES 512

/* Of so many panels, the stretches are kept for as long as the columns have the same scales. */
#define KEPT_PANELS 16

/* Weights are widened to this much less than they are. */
#define SHRUNK 256

typedef struct stretch {
    int64_t end; /* within the panel */
    float scales[COLUMNS];
} stretch;

typedef struct scratch {
    vf weights[DEPTH / LANES * COLUMNS];
    vf totals[MOE_MATMUL_MAX_ROWS * COLUMNS];
    stretch stretches[KEPT_PANELS][DEPTH / MOE_UNIT];
    const void *listed_scales[COLUMNS];
    int8_t edge[COLUMNS][DEPTH];
} scratch;

_Static_assert(sizeof(scratch) <= MOE_MATMUL_SCRATCH_BYTES, "the kernel's scratch is too small");

/* Some inputs of a few columns. */
typedef struct tile_source {
    const int8_t *columns[COLUMNS];
    int64_t first, count;
    const stretch *stretches;
} tile_source;

typedef struct unit_halves {
    _Alignas(VECTOR_BYTES) uint16_t bits[MOE_UNIT];
} unit_halves;

#ifdef HAS_ALTERNATE_BYTES
#define ENCODING MOE_ENCODING_F32_FOR_BF16
#define SHIFTED(from, part) vu16_alternate_bytes(from, part)
#define PLACE_OF(v) ((v) % 2 * 2 + (v) / 2)
#else
#define ENCODING MOE_ENCODING_F32
#define SHIFTED(from, part) (vu16_load_i8((from) + (part)*2 * LANES) << 7)
#define PLACE_OF(v) (v)
#endif

/* The f16s with the same bits of exponent and mantissa. The sign is extended into the exponent's
 * top bit, which the carry of a NaN leaves set, and anything else clear. They go through memory,
 * from where widening them takes no shuffle. */
MOE_INLINE void store_halves(unit_halves *halves, const int8_t *from) {
    UNROLL
    for (int64_t part = 0; part < UNIT_VECTORS / 2; part++) {
        vu16 bits = SHIFTED(from, part);
        bits ^= (bits + 0x80) & 0x4000;
        memcpy(halves->bits + part * 2 * LANES, &bits, sizeof bits);
    }
    __asm__("" : "+m"(*halves));
}

/* The weights that go with that vector of the unit's activations. */
MOE_INLINE vf widen(const unit_halves *halves, int64_t v) {
    return vf_load_f16(halves->bits + PLACE_OF(v) * LANES);
}

MOE_INLINE void multiply_widening(int rows, const tile_source *from, const float *const *x,
                                  int64_t i, vf sums[][COLUMNS]) {
    unit_halves halves[COLUMNS];
    UNROLL
    for (int c = 0; c < COLUMNS; c++) {
        __builtin_prefetch(moe_hint_address(from->columns[c] + i, PREFETCH_BYTES), 0, 3);
        store_halves(&halves[c], from->columns[c] + i);
    }
    UNROLL
    for (int j = 0; j < UNIT_VECTORS * COLUMNS; j++) {
        const int64_t v = j / COLUMNS, c = j % COLUMNS;
        vf weights = widen(&halves[c], v);
        UNROLL
        for (int r = 0; r < rows; r++)
            sums[r][c] = vf_accumulate(sums[r][c], weights, vf_load(x[r] + i + v * LANES));
    }
}

MOE_INLINE void multiply_widened(int rows, const vf weights[COLUMNS], const float *const *x,
                                 int64_t i, vf sums[][COLUMNS]) {
    /* The last row of a whole tile is an operand in memory, which leaves AVX2 a register. */
    const int held = rows == DENSE_ROWS && VECTOR_BYTES == 32 ? rows - 1 : rows;
    vf inputs[DENSE_ROWS];
    UNROLL
    for (int r = 0; r < held; r++) {
        inputs[r] = vf_load(x[r] + i);
        HOLD_IN_REGISTER(inputs[r]);
    }
    UNROLL
    for (int c = 0; c < COLUMNS; c++) {
        __asm__("" ::: "memory");
        vf column = weights[c];
        HOLD_IN_REGISTER(column);
        UNROLL
        for (int r = 0; r < rows; r++)
            sums[r][c] =
                vf_accumulate(sums[r][c], column, r < held ? inputs[r] : vf_load(x[r] + i));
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
    const stretch *part = from.stretches;
    for (int64_t i = 0; i < from.count; part++) {
        vf sums[DENSE_ROWS][COLUMNS] = {{{0}}};
        do {
            if (!widened)
                multiply_widening(rows, &from, x, i, sums);
            UNROLL
            for (int64_t v = 0; v < UNIT_VECTORS; v++)
                if (widened)
                    multiply_widened(rows, weights + v * COLUMNS, x, i + v * LANES, sums);
            weights += UNIT_VECTORS * COLUMNS;
            i += MOE_UNIT;
            __asm__("" : "+r"(i)); /* or gcc would work out where the loop ends */
        } while (i < part->end);
        __asm__("" : "+r"(totals)); /* or keep an address for each total */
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
    for (int64_t i = 0; i < from.count; i += MOE_UNIT, weights += UNIT_VECTORS * COLUMNS) {
        unit_halves halves[COLUMNS];
        UNROLL
        for (int c = 0; c < COLUMNS; c++) {
            moe_prefetch(from.columns[c] + i, ahead);
            store_halves(&halves[c], from.columns[c] + i);
        }
        UNROLL
        for (int j = 0; j < UNIT_VECTORS * COLUMNS; j++)
            weights[j] = widen(&halves[j % COLUMNS], j / COLUMNS);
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

static void list_stretches(int64_t length, const moe_plane scales[COLUMNS], moe_range inputs,
                           stretch *part) {
    for (int64_t group = inputs.begin / length; group * length < inputs.end; group++, part++) {
        part->end = moe_min((group + 1) * length, inputs.end) - inputs.begin;
        for (int c = 0; c < COLUMNS; c++)
            part->scales[c] =
                moe_load_scale(scales[c].dtype, scales[c].data, group * scales[c].stride);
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
    bool listed = matrix->k <= (int64_t)KEPT_PANELS * DEPTH;
    for (int c = 0; c < COLUMNS; c++) {
        const int64_t n = job->first + moe_min(column + c * span, last);
        columns[c] = (const int8_t *)moe_plane_byte(&matrix->parts[MOE_PART_DATA], n, 0);
        scales[c] = scaled ? moe_scales_from(matrix, n) : (moe_plane){&one, MOE_F32, 0, 0};
        listed &= memory->listed_scales[c] == scales[c].data;
        memory->listed_scales[c] = scales[c].data;
    }
    memset(memory->totals, 0, (size_t)job->row_count * sizeof(vf[COLUMNS]));
    for (int64_t first = 0; first < matrix->k; first += DEPTH) {
        stretch *stretches = memory->stretches[(size_t)first / DEPTH % KEPT_PANELS];
        tile_source from = {
            .first = first, .count = moe_min(DEPTH, matrix->k - first), .stretches = stretches};
        for (int c = 0; c < COLUMNS; c++) {
            from.columns[c] = columns[c] + first;
            if (from.count % MOE_UNIT == 0)
                continue;
            memset(memory->edge[c], 0, sizeof memory->edge[c]);
            from.columns[c] = memcpy(memory->edge[c], from.columns[c], (size_t)from.count);
        }
        if (!listed)
            list_stretches(length, scales, (moe_range){first, first + from.count}, stretches);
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
    memset(((scratch *)job->scratch)->listed_scales, 0, sizeof(const void *[COLUMNS]));
    for (int64_t tile = 0; tile < tiles; tile++)
        multiply_columns(job, streams ? tile : tile * COLUMNS, streams ? tiles : 1);
}

void INSTALL(moe_kernels *kernels) {
    for (int precision = 0; precision < MOE_PRECISION_COUNT; precision++)
        kernels->matmul[precision][MOE_LAYOUT_FP8] = (moe_matmul){ENCODING, run};
}
