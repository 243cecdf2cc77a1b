#include "ops/matmul/projector.h"

#include "ops/matmul/fallback.h"
#include "ops/tensor/floats.h"
#include "runtime/scratch.h"

/* A worker's scratch is two slabs, the kernels' scratch, and perhaps that of ops/matmul/fallback.h.
 * A slab has a strip to spare for each row, in case its first column is not the first of a band. */
#define SLAB_FLOATS ((int64_t)32 << 10)
#define SLAB_BYTES                                                                                 \
    ((SLAB_FLOATS + (int64_t)MOE_MATMUL_MAX_ROWS * MOE_STRIP) * (int64_t)sizeof(float))

/* Added to row lengths, so that the rows of a tile do not compete for one cache set. */
#define ROW_PADDING 16

void moe_projector_init(moe_projector *projector, const moe_context *ctx, moe_precision precision) {
    *projector = (moe_projector){{.ctx = ctx, .cut = MOE_STRIP}, .precision = precision};
}

moe_encoding moe_encoding_for(const moe_kernels *kernels, moe_precision precision,
                              moe_layout layout) {
    const moe_matmul *matmuls = kernels->matmul[precision];
    return matmuls[matmuls[layout].run ? layout : MOE_LAYOUT_F32].encoding;
}

moe_encoded moe_projector_admit(moe_projector *projector, const moe_layout_set *layouts, int64_t k,
                                float outlier_limit) {
    const moe_kernels *kernels = projector->schedule.ctx->kernels;
    const moe_precision precision = projector->precision;
    const bool may_round = precision == MOE_PRECISION_FAST && kernels->measure_units;
    moe_encoded encoded = {.kernels = kernels};
    int64_t fallback = 0, bytes = 2 * SLAB_BYTES + MOE_MATMUL_SCRATCH_BYTES;
    for (moe_layout layout = 0; layout < MOE_LAYOUT_COUNT; layout++) {
        if (!layouts->has[layout])
            continue;
        const moe_encoding encoding = moe_encoding_for(kernels, precision, layout);
        const bool rounds = may_round && (moe_is_int8(encoding) || layout == MOE_LAYOUT_ADAPTED);
        encoded.has[encoding] = true;
        if (rounds) {
            encoded.has[moe_encoding_for(kernels, MOE_PRECISION_EXACT, layout)] = true;
            encoded.outlier_limit = outlier_limit;
        }
        if (!kernels->matmul[precision][layout].run ||
            (rounds && !kernels->matmul[MOE_PRECISION_EXACT][layout].run))
            fallback = moe_max(fallback, moe_fallback_floats(layout, k));
    }
    moe_reserve(&bytes, fallback, sizeof(float));
    projector->worker_stride = moe_max(projector->worker_stride, bytes);
    return encoded;
}

int64_t moe_projector_bytes(const moe_projector *projector, int64_t rows, int64_t experts) {
    int64_t total = 0;
    moe_reserve(&total, projector->schedule.ctx->threads, projector->worker_stride);
    moe_reserve(&total, moe_most_segments(rows, experts), sizeof(moe_segment));
    return total;
}

void moe_projector_place(moe_projector *projector, char *memory) {
    projector->workers = memory;
    projector->schedule.segments =
        (moe_segment *)(memory + projector->schedule.ctx->threads * projector->worker_stride);
}

/* How many of `count` columns to take first, so that all are done in parts of about equal width. */
static int64_t slab_width(const moe_schedule *schedule, int64_t rows, int64_t count) {
    int64_t most = moe_min(SLAB_FLOATS / rows - ROW_PADDING, MOE_MATMUL_MAX_COLUMNS - MOE_STRIP);
    int64_t parts = moe_ceil_div(count, most - most % schedule->cut);
    return moe_split_units(count, schedule->cut, parts, 0).end;
}

/* A projection is linear, so a row's weight may as well multiply its results. */
static void scale_rows(const moe_matmul_job *job, float scale, const float *row_weights) {
    for (int64_t r = 0; r < job->row_count; r++) {
        float factor = row_weights ? scale * row_weights[r] : scale;
        float *out = job->out + r * job->out_stride;
        for (int64_t c = 0; c < job->columns; c++)
            out[c] *= factor;
    }
}

static void add_bias(const moe_kernels *kernels, const moe_matmul_job *job) {
    const moe_plane *bias = &job->matrix->parts[MOE_PART_BIAS];
    moe_tensor vector = {bias->data, bias->dtype, 1, {job->matrix->n}, {bias->stride}};
    for (int64_t r = 0; r < job->row_count; r++)
        moe_add_floats(kernels, &vector, job->first, job->columns, 1,
                       job->out + r * job->out_stride);
}

/* Row r of the job reads input inputs[r]. This does only `some` of them. */
static void multiply(const moe_encoded *encoded, moe_precision precision,
                     const moe_projection *projection, const int64_t *inputs, moe_range some,
                     moe_matmul_job job) {
    const moe_layout layout = moe_row_layout(projection);
    const moe_encoding encoding = moe_encoding_for(encoded->kernels, precision, layout);
    const moe_matmul *matmuls = encoded->kernels->matmul[precision];
    const void *rows[MOE_MATMUL_MAX_ROWS];
    job.rows = rows;
    job.row_count = some.end - some.begin;
    job.out += some.begin * job.out_stride;
    for (int64_t r = 0; r < job.row_count; r++)
        rows[r] = moe_encoded_row(encoded, encoding, inputs[some.begin + r]);
    if (matmuls[layout].run)
        matmuls[layout].run(&job);
    else
        moe_multiply_by_fallback(encoded->kernels, matmuls, projection, &job);
}

static void swap_results(const moe_matmul_job *job, int64_t a, int64_t b) {
    const size_t bytes = (size_t)job->columns * sizeof(float);
    memcpy(job->scratch, job->out + a * job->out_stride, bytes);
    memmove(job->out + a * job->out_stride, job->out + b * job->out_stride, bytes);
    memcpy(job->out + b * job->out_stride, job->scratch, bytes);
}

/* The rows with outliers are swapped to the end, to be multiplied exactly, and their results back.
 */
static void multiply_segment(const moe_projector *projector, moe_product product,
                             const moe_segment *segment, const moe_matmul_job *job) {
    const moe_projection *projection = &segment->projections[product.projection];
    const moe_encoded *encoded = product.inputs;
    const moe_encoding encoding =
        moe_encoding_for(encoded->kernels, projector->precision, projection->layout);
    /* No task completes a row of no inputs, so none has judged it. */
    const bool doubtful = encoded->outlier_limit > 0 && !segment->cleared && job->matrix->k > 0;
    int64_t inputs[MOE_MATMUL_MAX_ROWS], places[MOE_MATMUL_MAX_ROWS], usual = segment->rows;
    for (int64_t r = segment->rows - 1; r >= 0; r--) {
        const int64_t row = segment->first_row + r,
                      input = product.input_of ? product.input_of[row] : row;
        inputs[r] = input;
        if (doubtful && moe_needs_exact(moe_levels_of(encoded, input), encoding)) {
            places[--usual] = r;
            inputs[r] = inputs[usual];
            inputs[usual] = input;
        }
    }
    if (usual > 0)
        multiply(encoded, projector->precision, projection, inputs, (moe_range){0, usual}, *job);
    if (usual < segment->rows)
        multiply(encoded, MOE_PRECISION_EXACT, projection, inputs,
                 (moe_range){usual, segment->rows}, *job);
    for (int64_t r = usual; r < segment->rows; r++)
        swap_results(job, r, places[r]);
}

moe_slab moe_project_slab(const moe_projector *projector, moe_product product,
                          const moe_segment *segment, moe_range columns, int32_t worker) {
    const moe_projection *projection = &segment->projections[product.projection];
    int64_t width = slab_width(&projector->schedule, segment->rows, columns.end - columns.begin);
    int64_t first = projection->outputs.begin + columns.begin, skipped = first % MOE_BAND;
    char *memory = projector->workers + worker * projector->worker_stride;
    moe_matrix matrix = moe_expert_matrix(projection, segment->expert);
    moe_matmul_job job = {
        .matrix = &matrix,
        .first = first - skipped,
        .columns = skipped + width,
        .row_count = segment->rows,
        .out = (float *)(memory + product.slab * SLAB_BYTES),
        .out_stride = moe_round_up(skipped + width, MOE_STRIP) + ROW_PADDING,
        .scratch = memory + 2 * SLAB_BYTES,
        .multiply_panel = projector->schedule.ctx->kernels->multiply_panel,
        .one_stream = projector->schedule.ctx->one_stream,
    };
    multiply_segment(projector, product, segment, &job);
    const bool scaled = projection->scales.dtype != MOE_NONE;
    if (scaled || product.row_weights)
        scale_rows(&job, scaled ? moe_plane_float(&projection->scales, segment->expert) : 1,
                   product.row_weights ? product.row_weights + segment->first_row : NULL);
    if (matrix.parts[MOE_PART_BIAS].dtype != MOE_NONE)
        add_bias(projector->schedule.ctx->kernels, &job);
    return (moe_slab){job.out + skipped, job.out_stride, {columns.begin, columns.begin + width}};
}

typedef struct store_job {
    const moe_projector *projector;
    moe_product product;
    const moe_row_list *outs;
    const moe_projection *owners; /* NULL: there is one list for all the segments */
} store_job;

static void store_columns(const void *data, const moe_segment *segment, moe_range columns,
                          int32_t worker) {
    const store_job *job = data;
    const moe_row_list *out = &job->outs[job->owners ? segment->projections - job->owners : 0];
    while (columns.begin < columns.end) {
        moe_slab slab = moe_project_slab(job->projector, job->product, segment, columns, worker);
        for (int64_t r = 0; r < segment->rows; r++)
            moe_store_floats(job->projector->schedule.ctx->kernels, out->tensor,
                             moe_position_of(out, segment->first_row + r) + columns.begin,
                             slab.columns.end - columns.begin, slab.values + r * slab.stride);
        columns.begin = slab.columns.end;
    }
}

static void store_all(moe_projector *projector, store_job job) {
    moe_schedule_run(&projector->schedule,
                     (moe_stage){job.product.projection, 1, store_columns, &job, MOE_BAND});
}

void moe_project_rows(moe_projector *projector, moe_product product, moe_row_list out) {
    store_all(projector, (store_job){projector, product, &out, NULL});
}

void moe_project_rows_apart(moe_projector *projector, moe_product product,
                            const moe_projection *projections, const moe_row_list *outs) {
    store_all(projector, (store_job){projector, product, outs, projections});
}
