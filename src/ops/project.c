#include "ops/project.h"

#include "core/scratch.h"
#include "ops/floats.h"
#include "ops/indirect.h"

/* A worker's scratch is two slabs, the kernels' scratch, and perhaps that of ops/indirect.h. A slab
 * has a strip to spare for each row, in case its first column is not the first of a band. */
#define SLAB_FLOATS ((int64_t)32 << 10)
#define SLAB_BYTES                                                                                 \
    ((SLAB_FLOATS + (int64_t)MOE_MATMUL_MAX_ROWS * MOE_STRIP) * (int64_t)sizeof(float))

/* Added to row lengths, so that the rows of a tile do not compete for one cache set. */
#define ROW_PADDING 16

void moe_projector_init(moe_projector *projector, const moe_context *ctx, moe_precision precision) {
    *projector = (moe_projector){.schedule = {.ctx = ctx, .cut = MOE_STRIP},
                                 .matmuls = ctx->kernels->matmul[precision]};
}

moe_encoding moe_encoding_for(const moe_projector *projector, moe_layout layout) {
    return projector->matmuls[projector->matmuls[layout].run ? layout : MOE_LAYOUT_F32].encoding;
}

moe_encoded moe_projector_admit(moe_projector *projector, const moe_layout_set *layouts,
                                int64_t k) {
    moe_encoded encoded = {.encoders = projector->schedule.ctx->kernels->encoders};
    int64_t indirect = 0, bytes = 2 * SLAB_BYTES + MOE_MATMUL_SCRATCH_BYTES;
    for (int layout = 0; layout < MOE_LAYOUT_COUNT; layout++)
        if (layouts->has[layout]) {
            encoded.has[moe_encoding_for(projector, (moe_layout)layout)] = true;
            if (!projector->matmuls[layout].run)
                indirect = moe_max(indirect, moe_indirect_floats((moe_layout)layout, k));
        }
    moe_reserve(&bytes, indirect, sizeof(float));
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

moe_slab moe_project_slab(const moe_projector *projector, moe_product product,
                          const moe_segment *segment, moe_range columns, int32_t worker) {
    const moe_projection *projection = &segment->projections[product.projection];
    const moe_layout layout = moe_row_layout(projection);
    moe_encoding encoding = moe_encoding_for(projector, layout);
    const void *rows[MOE_MATMUL_MAX_ROWS];
    for (int64_t r = 0; r < segment->rows; r++) {
        int64_t row = segment->first_row + r;
        rows[r] = moe_encoded_row(product.inputs, encoding,
                                  product.input_of ? product.input_of[row] : row);
    }

    int64_t width = slab_width(&projector->schedule, segment->rows, columns.end - columns.begin);
    int64_t first = projection->outputs.begin + columns.begin, skipped = first % MOE_BAND;
    char *memory = projector->workers + worker * projector->worker_stride;
    moe_matrix matrix = moe_expert_matrix(projection, segment->expert);
    moe_matmul_job job = {
        .matrix = &matrix,
        .first = first - skipped,
        .columns = skipped + width,
        .rows = rows,
        .row_count = segment->rows,
        .out = (float *)(memory + product.slab * SLAB_BYTES),
        .out_stride = moe_round_up(skipped + width, MOE_STRIP) + ROW_PADDING,
        .scratch = memory + 2 * SLAB_BYTES,
    };
    if (projector->matmuls[layout].run)
        projector->matmuls[layout].run(&job);
    else
        moe_multiply_indirectly(projector->schedule.ctx->kernels, projector->matmuls, projection,
                                &job);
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
    moe_row_list out;
} store_job;

static void store_columns(const void *data, const moe_segment *segment, moe_range columns,
                          int32_t worker) {
    const store_job *job = data;
    while (columns.begin < columns.end) {
        moe_slab slab = moe_project_slab(job->projector, job->product, segment, columns, worker);
        for (int64_t r = 0; r < segment->rows; r++)
            moe_store_floats(job->projector->schedule.ctx->kernels, job->out.tensor,
                             moe_position_of(&job->out, segment->first_row + r) + columns.begin,
                             slab.columns.end - columns.begin, slab.values + r * slab.stride);
        columns.begin = slab.columns.end;
    }
}

void moe_project_rows(moe_projector *projector, moe_product product, moe_row_list out) {
    store_job job = {projector, product, out};
    moe_schedule_run(&projector->schedule, (moe_stage){product.projection, 1, store_columns, &job});
}
