#include "kernels/simd/gguf/walk.h"

#define PREFETCH_BYTES 512

typedef struct scratch {
    int8_panel panel;
    uint8_t edge[LANES][MOST_CHUNK_BYTES];
} scratch;

_Static_assert(sizeof(scratch) <= MOE_MATMUL_SCRATCH_BYTES, "the kernel's scratch is too small");

/* Whether those LANES columns can be read where they lie, and not from a copy. */
MOE_INLINE bool in_place(const block_kernels *kernels, const moe_matmul_job *job, int64_t column) {
    return column + LANES <= job->columns &&
           job->matrix->parts[MOE_PART_DATA].row_stride >= kernels->block_bytes;
}

static const uint8_t *copy_edge(const moe_matmul_job *job, int64_t column, int64_t skipped,
                                int64_t bytes) {
    scratch *memory = job->scratch;
    memset(memory->edge, 0, sizeof memory->edge);
    for (int64_t c = 0; c < moe_min(job->columns - column, LANES); c++)
        memcpy(memory->edge[c],
               moe_plane_byte(&job->matrix->parts[MOE_PART_DATA], job->first + column + c, skipped),
               (size_t)bytes);
    return (const uint8_t *)memory->edge;
}

/* Those inputs of LANES columns, `span` apart, from `column` on. If they are not in place, they are
 * neighbours, and the inputs are one chunk. */
MOE_INLINE block_run run_at(const block_kernels *kernels, const moe_matmul_job *job, int64_t column,
                            int64_t span, moe_range inputs) {
    const moe_plane *data = &job->matrix->parts[MOE_PART_DATA];
    int64_t skipped = inputs.begin / MOE_CHUNK * kernels->chunk_bytes;
    int64_t start = (job->first + column) * data->row_stride, count = inputs.end - inputs.begin;
    if (in_place(kernels, job, column))
        return (block_run){.first = (const uint8_t *)data->data + start + skipped,
                           .stride = data->row_stride * span,
                           .inputs = count};
    return (block_run){
        .first = copy_edge(job, column, skipped, count * kernels->chunk_bytes / MOE_CHUNK),
        .stride = MOST_CHUNK_BYTES,
        .inputs = count};
}

MOE_INLINE void store_apart(float *out, int64_t span, const vf *sums) {
    if (span == 1)
        vf_store(out, *sums);
    for (int64_t lane = 0; span > 1 && lane < LANES; lane++)
        out[lane * span] = (*sums)[lane];
}

/* Memory serves several long streams much faster than one. So the lanes take columns that lie far
 * apart, and the units take turns to prefetch for them. Neighbours prefetch the next ones, in the
 * order of memory. */
static void run_fused(const block_kernels *kernels, const moe_matmul_job *job) {
    const moe_plane *data = &job->matrix->parts[MOE_PART_DATA];
    const int64_t k = job->matrix->k, piece = kernels->chunk_bytes * LANES / 8;
    /* Odd, so that the streams do not share a cache set. Columns left over are neighbours. */
    int64_t stream_length = 0;
    if (!job->one_stream && in_place(kernels, job, 0))
        stream_length = (job->columns / LANES - 1) | 1;
    int64_t hops[2][MOST_HOPS];
    for (int64_t i = 0; i < MOST_HOPS; i++) {
        const int64_t lane = i % LANES;
        hops[0][i] = piece;
        hops[1][i] = lane < LANES - 1 ? stream_length * data->row_stride
                                      : piece - lane * stream_length * data->row_stride;
    }
    for (int64_t v = 0; v * LANES < job->columns; v++) {
        int64_t column = v < stream_length ? v : v * LANES;
        int64_t span = v < stream_length ? stream_length : 1;
        int64_t length = in_place(kernels, job, column) ? k : MOE_CHUNK;
        vf sums[FUSED_ROWS];
        UNROLL
        for (int r = 0; r < FUSED_ROWS; r++)
            sums[r] = (vf){0};
        for (int64_t first = 0; first < k; first += length) {
            block_run run = run_at(kernels, job, column, span, moe_first_of(first, length, k));
            run.upcoming =
                moe_hint_address(run.first, span > 1 ? PREFETCH_BYTES : LANES * run.stride);
            memcpy(run.hops, hops[span > 1], sizeof run.hops);
            kernels->multiply(job, &run, first, sums);
        }
        for (int64_t r = 0; r < job->row_count; r++)
            store_apart(job->out + r * job->out_stride + column, span, &sums[r]);
    }
}

static void run_panels(const block_kernels *kernels, moe_panel_multiplier *multiply,
                       const moe_matmul_job *job) {
    int8_panel *panel = &((scratch *)job->scratch)->panel;
    const int64_t k = job->matrix->k;
    const int8_format f = format_of(&moe_packings[job->matrix->packing]);
    const moe_plane *data = &job->matrix->parts[MOE_PART_DATA];
    moe_clear_results(job);
    for (int64_t column = 0; column < job->columns; column += PANEL_COLUMNS) {
        /* The next panel's rows are prefetched, in the order of memory. */
        int64_t next = moe_saturating_mul(job->first + column + PANEL_COLUMNS, data->row_stride);
        panel_place place = {.column = column,
                             .upcoming = moe_hint_address(data->data, next),
                             .upcoming_bytes = kernels->chunk_bytes * PANEL_COLUMNS};
        for (int64_t first = 0; first < k; first += MOE_CHUNK) {
            place.inputs = moe_first_of(first, MOE_CHUNK, k);
            for (int64_t v = 0; v < PANEL_VECTORS; v++) {
                block_run run = run_at(kernels, job, moe_min(column + v * LANES, job->columns), 1,
                                       place.inputs);
                kernels->decode(&run, panel->units, v);
            }
            multiply(f, job, panel, &place);
            place.upcoming = moe_hint_address(place.upcoming, place.upcoming_bytes);
        }
    }
}

void ISA_NAME(run_blocks)(const block_kernels *kernels, moe_precision precision,
                          const moe_matmul_job *job) {
    if (precision == MOE_PRECISION_EXACT)
        run_panels(kernels, ISA_NAME(multiply_panel_exactly), job);
    else if (job->row_count > kernels->fused_rows)
        run_panels(kernels, job->multiply_panel, job);
    else
        run_fused(kernels, job);
}
