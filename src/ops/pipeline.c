#include "ops/pipeline.h"

#include "core/parallel.h"
#include "ops/floats.h"

/* A worker's scratch is two slabs of results, the kernels' scratch, and a decoded panel. */
#define SLAB_FLOATS ((int64_t)32 << 10)
#define SLAB_BYTES (SLAB_FLOATS * (int64_t)sizeof(float))
#define PANEL_COLUMNS 16

/* Added to row lengths, so that the rows of a tile do not compete for one cache set. */
#define ROW_PADDING 16

/* Reading and decoding an expert's weights costs about as much as multiplying this many rows. */
#define DECODE_ROWS 3

static const moe_matmul *matmul_for(const moe_pipeline *p, moe_layout layout) {
    return &p->matmuls[p->matmuls[layout].run ? layout : MOE_LAYOUT_F32];
}

static int64_t encoded_bytes(const moe_matmul *matmul, int64_t n) {
    return moe_ceil_div(n, MOE_UNIT) * matmul->unit_bytes;
}

/* An odd number of cache lines, which spreads any set of rows over the cache. */
static int64_t row_stride(int64_t bytes) {
    return (moe_ceil_div(bytes, MOE_CACHE_LINE) | 1) * MOE_CACHE_LINE;
}

static int64_t panel_stride(int64_t k) {
    return moe_round_up(k, MOE_UNIT) + ROW_PADDING;
}

static moe_layout lowest_layout(uint32_t layouts) {
    return (moe_layout)__builtin_ctz(layouts);
}

static void plan_inputs(moe_pipeline *p) {
    int64_t bytes = 0;
    for (uint32_t left = p->experts->input_layouts; left; left &= left - 1) {
        moe_layout layout = lowest_layout(left);
        const moe_matmul *matmul = matmul_for(p, layout);
        uint32_t earlier = p->distinct_inputs;
        while (earlier && matmul_for(p, lowest_layout(earlier))->encode != matmul->encode)
            earlier &= earlier - 1;
        if (earlier) {
            p->input_offsets[layout] = p->input_offsets[lowest_layout(earlier)];
        } else {
            p->distinct_inputs |= 1U << layout;
            p->input_offsets[layout] =
                moe_reserve(&bytes, encoded_bytes(matmul, p->experts->hidden), 1);
        }
    }
    p->input_stride = row_stride(bytes);
}

void moe_pipeline_plan(moe_pipeline *p, const moe_context *ctx, const moe_experts *experts,
                       moe_precision precision) {
    *p = (moe_pipeline){.ctx = ctx, .experts = experts, .matmuls = ctx->kernels->matmul[precision]};
    plan_inputs(p);
    for (uint32_t left = experts->down_layouts; left; left &= left - 1) {
        int64_t bytes = encoded_bytes(matmul_for(p, lowest_layout(left)), experts->max_width);
        p->hidden_stride = moe_max(p->hidden_stride, row_stride(bytes));
    }
    bool decodes = false;
    for (uint32_t left = experts->input_layouts | experts->down_layouts; left; left &= left - 1)
        decodes |= !p->matmuls[lowest_layout(left)].run;
    p->worker_stride = 2 * SLAB_BYTES + MOE_MATMUL_SCRATCH_BYTES;
    if (decodes)
        moe_reserve(&p->worker_stride,
                    PANEL_COLUMNS * panel_stride(moe_max(experts->hidden, experts->max_width)),
                    sizeof(float));
}

void *moe_pipeline_allocate(moe_pipeline *p, moe_call *call, int64_t inputs, int64_t rows,
                            int64_t extra_bytes) {
    int64_t most_segments = moe_min(rows, p->experts->count) + rows / MOE_MATMUL_MAX_ROWS + 1;
    int64_t total = 0;
    int64_t workers = moe_reserve(&total, p->ctx->threads, p->worker_stride);
    int64_t segments = moe_reserve(&total, most_segments, sizeof(moe_segment));
    int64_t encoded = moe_reserve(&total, inputs, p->input_stride);
    int64_t hidden = moe_reserve(&total, rows, p->hidden_stride);
    int64_t extra = moe_reserve(&total, extra_bytes, 1);
    char *memory = moe_workspace(call, total, 1);
    if (!memory)
        return NULL;
    p->workers = memory + workers;
    p->segments = (moe_segment *)(memory + segments);
    p->inputs = memory + encoded;
    p->hidden = memory + hidden;
    return memory + extra;
}

void moe_pipeline_add(moe_pipeline *p, int64_t expert, int64_t rows) {
    const moe_bank *bank = moe_bank_of(p->experts, expert);
    int64_t parts = moe_ceil_div(rows, MOE_MATMUL_MAX_ROWS);
    for (int64_t part = 0; part < parts; part++) {
        moe_range range = moe_split(rows, parts, part);
        p->segments[p->segment_count++] = (moe_segment){
            .bank = bank,
            .expert = (int32_t)(expert - bank->first_expert),
            .first_row = (int32_t)(p->row_count + range.begin),
            .rows = (int32_t)(range.end - range.begin),
        };
    }
    p->row_count += rows;
}

static float *slab_of(const moe_pipeline *p, int32_t worker, int slab) {
    return (float *)(p->workers + worker * p->worker_stride + slab * SLAB_BYTES);
}

static int64_t position_of(const moe_pipeline *p, const moe_row_list *list, int64_t row) {
    return (list->first + (list->index ? list->index[row] : row)) * p->experts->hidden;
}

/* Encodes n values that start at `first` in their row. There is room to pad them. */
static void encode(const moe_matmul *matmul, char *row, int64_t first, float *values, int64_t n) {
    int64_t padded = moe_round_up(n, MOE_UNIT);
    for (int64_t i = n; i < padded; i++)
        values[i] = 0;
    matmul->encode(row + encoded_bytes(matmul, first), values, padded);
}

/* Stage one: the inputs */

typedef struct encode_job {
    const moe_pipeline *pipeline;
    moe_row_list x;
    int64_t inputs, tasks;
} encode_job;

static void encode_task(void *data, int64_t task, int32_t worker) {
    const encode_job *job = data;
    const moe_pipeline *p = job->pipeline;
    float *values = slab_of(p, worker, 0);
    moe_range inputs = moe_split(job->inputs, job->tasks, task);
    for (int64_t input = inputs.begin; input < inputs.end; input++)
        for (int64_t first = 0; first < p->experts->hidden; first += MOE_MATMUL_MAX_COLUMNS) {
            int64_t n = moe_min(MOE_MATMUL_MAX_COLUMNS, p->experts->hidden - first);
            moe_load_floats(p->ctx->kernels, job->x.tensor, position_of(p, &job->x, input) + first,
                            n, values);
            for (uint32_t left = p->distinct_inputs; left; left &= left - 1) {
                moe_layout layout = lowest_layout(left);
                encode(matmul_for(p, layout),
                       p->inputs + input * p->input_stride + p->input_offsets[layout], first,
                       values, n);
            }
        }
}

void moe_pipeline_encode(const moe_pipeline *p, moe_row_list x, int64_t inputs) {
    encode_job job = {p, x, inputs, moe_task_count(p->ctx, inputs, p->experts->hidden * 8)};
    moe_parallel_for(p->ctx, job.tasks, encode_task, &job);
}

/* One projection of one block */

/* For a layout without a kernel: decodes a few columns at a time, and multiplies them as F32. */
static void run_decoded(const moe_pipeline *p, const moe_matmul_job *job) {
    const moe_matrix *matrix = job->matrix;
    float *panel = (float *)((char *)job->scratch + MOE_MATMUL_SCRATCH_BYTES);
    int64_t stride = panel_stride(matrix->k);
    moe_matrix decoded = {.n = PANEL_COLUMNS, .k = matrix->k};
    decoded.parts[MOE_PART_DATA] = (moe_plane){panel, MOE_F32, stride, 1};
    moe_matmul_job part = *job;
    part.matrix = &decoded;
    part.first = 0;
    for (int64_t done = 0; done < job->columns; done += PANEL_COLUMNS) {
        part.columns = moe_min(PANEL_COLUMNS, job->columns - done);
        part.out = job->out + done;
        moe_range columns = {job->first + done, job->first + done + part.columns};
        matrix->format->decode(matrix, columns, (moe_range){0, matrix->k}, panel, stride);
        p->matmuls[MOE_LAYOUT_F32].run(&part);
    }
}

/* The first of `columns` that fit in a slab, in parts of about equal width. */
static moe_block first_block(float *slab, const moe_segment *segment, moe_range columns) {
    int64_t most = moe_min(SLAB_FLOATS / segment->rows - ROW_PADDING, MOE_MATMUL_MAX_COLUMNS);
    int64_t count = columns.end - columns.begin;
    int64_t parts = moe_ceil_div(count, most - most % MOE_STRIP);
    int64_t width = moe_split_units(count, MOE_STRIP, parts, 0).end;
    return (moe_block){
        slab, moe_round_up(width, MOE_STRIP) + ROW_PADDING, {columns.begin, columns.begin + width}};
}

/* Fills the block from the matrix's columns that lie `shift` further on, bias included. */
static void project(const moe_pipeline *p, const moe_projection *projection,
                    const moe_segment *segment, const void *const *rows, moe_block block,
                    int64_t shift, int32_t worker) {
    moe_matrix matrix = moe_expert_matrix(projection, segment->expert);
    moe_matmul_job job = {
        .matrix = &matrix,
        .first = block.columns.begin + shift,
        .columns = block.columns.end - block.columns.begin,
        .rows = rows,
        .row_count = segment->rows,
        .out = block.values,
        .out_stride = block.stride,
        .scratch = slab_of(p, worker, 2),
    };
    if (p->matmuls[projection->layout].run)
        p->matmuls[projection->layout].run(&job);
    else
        run_decoded(p, &job);

    const moe_plane *bias = &matrix.parts[MOE_PART_BIAS];
    if (bias->dtype == MOE_NONE)
        return;
    moe_tensor vector = {bias->data, bias->dtype, 1, {matrix.n}, {bias->stride}};
    for (int64_t r = 0; r < segment->rows; r++)
        moe_add_floats(p->ctx->kernels, &vector, job.first, job.columns, 1,
                       block.values + r * block.stride);
}

/* Cutting a stage into tasks */

typedef struct stage_job {
    const moe_pipeline *pipeline;
    bool down;
    const int32_t *input_of;
    moe_row_list out;
} stage_job;

static int64_t stage_columns(const stage_job *job, const moe_segment *segment) {
    return job->down ? job->pipeline->experts->hidden : segment->bank->width;
}

/* In the units of the context's grain: a row against 16 weights takes about as long as a byte. */
static double segment_cost(const stage_job *job, const moe_segment *segment) {
    double weights = (double)job->pipeline->experts->hidden * (double)segment->bank->width;
    return weights * (job->down ? 1 : 2) * (DECODE_ROWS + segment->rows) / 16;
}

/* A task is a share of what is left, so the first are wide, which streams weights best, and the
 * last are narrow, so that the threads finish together. Returns the number of tasks. */
static int64_t cut_stage(moe_pipeline *p, const stage_job *job) {
    double left = 0;
    for (int64_t s = 0; s < p->segment_count; s++)
        left += segment_cost(job, &p->segments[s]);
    int64_t tasks = 0;
    for (int64_t s = 0; s < p->segment_count; s++) {
        moe_segment *segment = &p->segments[s];
        double cost = segment_cost(job, segment);
        double share = fmax(left / (2 * p->ctx->threads), (double)p->ctx->grain / 16);
        int64_t strips = moe_ceil_div(stage_columns(job, segment), MOE_STRIP);
        int64_t wanted = p->ctx->threads > 1 ? moe_max((int64_t)ceil(cost / share), 1) : 1;
        segment->first_task = tasks;
        if (strips > 0) /* equal parts, or as near as the strips allow */
            tasks += moe_ceil_div(strips, moe_max(strips / wanted, 1));
        left -= cost;
    }
    p->segments[p->segment_count].first_task = tasks;
    return tasks;
}

static const moe_segment *find_task(const stage_job *job, int64_t task, moe_range *columns) {
    const moe_segment *segments = job->pipeline->segments;
    int64_t low = 0, high = job->pipeline->segment_count - 1;
    while (low < high) {
        int64_t middle = (low + high + 1) / 2;
        if (segments[middle].first_task <= task)
            low = middle;
        else
            high = middle - 1;
    }
    const moe_segment *segment = &segments[low];
    *columns =
        moe_split_units(stage_columns(job, segment), MOE_STRIP,
                        segment[1].first_task - segment->first_task, task - segment->first_task);
    return segment;
}

/* Stage two: gate, up and activation */

static void project_inputs(const stage_job *job, const moe_projection *projection,
                           const moe_segment *segment, moe_block block, int64_t shift,
                           int32_t worker) {
    const moe_pipeline *p = job->pipeline;
    const void *rows[MOE_MATMUL_MAX_ROWS];
    for (int64_t r = 0; r < segment->rows; r++) {
        int64_t row = segment->first_row + r, input = job->input_of ? job->input_of[row] : row;
        rows[r] = p->inputs + input * p->input_stride + p->input_offsets[projection->layout];
    }
    project(p, projection, segment, rows, block, shift, worker);
}

static void activate_task(void *data, int64_t task, int32_t worker) {
    const stage_job *job = data;
    const moe_pipeline *p = job->pipeline;
    moe_range columns;
    const moe_segment *segment = find_task(job, task, &columns);
    const moe_bank *bank = segment->bank;
    while (columns.begin < columns.end) {
        moe_block gate = first_block(slab_of(p, worker, 0), segment, columns), up = gate;
        up.values = slab_of(p, worker, 1);
        if (bank->gated)
            project_inputs(job, &bank->gate, segment, gate, 0, worker);
        project_inputs(job, &bank->up, segment, up, bank->up_column, worker);
        int64_t n = up.columns.end - up.columns.begin;
        for (int64_t r = 0; r < segment->rows; r++) {
            float *values = up.values + r * up.stride;
            p->ctx->kernels->activate(&p->experts->activation, gate.values + r * gate.stride,
                                      values, n);
            encode(matmul_for(p, bank->down.layout),
                   p->hidden + (segment->first_row + r) * p->hidden_stride, columns.begin, values,
                   n);
        }
        columns.begin = up.columns.end;
    }
}

void moe_pipeline_activate(moe_pipeline *p, const int32_t *input_of) {
    stage_job job = {.pipeline = p, .input_of = input_of};
    moe_parallel_for(p->ctx, cut_stage(p, &job), activate_task, &job);
}

/* Stage three: down */

moe_block moe_pipeline_down_block(const moe_pipeline *p, const moe_segment *segment,
                                  moe_range columns, int32_t worker) {
    const void *rows[MOE_MATMUL_MAX_ROWS];
    for (int64_t r = 0; r < segment->rows; r++)
        rows[r] = p->hidden + (segment->first_row + r) * p->hidden_stride;
    moe_block block = first_block(slab_of(p, worker, 0), segment, columns);
    project(p, &segment->bank->down, segment, rows, block, 0, worker);
    return block;
}

static void down_task(void *data, int64_t task, int32_t worker) {
    const stage_job *job = data;
    const moe_pipeline *p = job->pipeline;
    moe_range columns;
    const moe_segment *segment = find_task(job, task, &columns);
    while (columns.begin < columns.end) {
        moe_block block = moe_pipeline_down_block(p, segment, columns, worker);
        for (int64_t r = 0; r < segment->rows; r++)
            moe_store_floats(p->ctx->kernels, job->out.tensor,
                             position_of(p, &job->out, segment->first_row + r) + columns.begin,
                             block.columns.end - columns.begin, block.values + r * block.stride);
        columns.begin = block.columns.end;
    }
}

void moe_pipeline_down(moe_pipeline *p, moe_row_list out) {
    stage_job job = {.pipeline = p, .down = true, .out = out};
    moe_parallel_for(p->ctx, cut_stage(p, &job), down_task, &job);
}
