#include "formats/wint2.h"
#include "ops/matmul/homes.h"
#include "ops/ops.h"
#include "runtime/parallel.h"

/* Columns a step. A k-major format then has one reader or writer for most cache lines. */
#define COLUMNS 64

typedef struct repack_job {
    const moe_projection *from, *to;
    int64_t steps_per_expert, tasks;
    int32_t homes; /* among which the new pages are placed */
} repack_job;

static void *element_of(const moe_plane *plane, int64_t row, int64_t i) {
    return (char *)plane->data +
           (row * plane->row_stride + i * plane->stride) * moe_element_size(plane->dtype);
}

/* Copies a tile along the shorter stride of `along`, which is one of the two. */
static void copy_tile(const moe_plane *to, const moe_plane *from, const moe_plane *along,
                      int64_t rows, int64_t length) {
    int64_t size = moe_element_size(to->dtype);
    if (along->stride <= along->row_stride) {
        for (int64_t row = 0; row < rows; row++)
            moe_copy_strided(element_of(to, row, 0), to->stride, element_of(from, row, 0),
                             from->stride, length, size);
    } else {
        for (int64_t i = 0; i < length; i++) {
            for (int64_t byte = 0; byte < rows * size; byte += MOE_CACHE_LINE) /* the next tile */
                moe_prefetch(moe_hint_address(element_of(along, 0, i), byte),
                             moe_saturating_mul(length * size, along->stride));
            moe_copy_strided(element_of(to, 0, i), to->row_stride, element_of(from, 0, i),
                             from->row_stride, rows, size);
        }
    }
}

static moe_plane data_from(const moe_matrix *matrix, int64_t column, int64_t input) {
    moe_plane plane = matrix->parts[MOE_PART_DATA];
    plane.data = element_of(&plane, column, input);
    return plane;
}

/* A transposed tile goes through a buffer, so that each side is walked in the order of memory. */
static void copy_rows(const moe_matrix *from, const moe_matrix *to, moe_range columns) {
    float buffer[COLUMNS * COLUMNS];
    moe_plane tile = {buffer, to->parts[MOE_PART_DATA].dtype, COLUMNS, 1};
    bool rows_alike =
        from->parts[MOE_PART_DATA].stride == 1 && to->parts[MOE_PART_DATA].stride == 1;
    int64_t rows = columns.end - columns.begin, whole = moe_length_of(from->format, from->k);
    for (int64_t first = 0, step = rows_alike ? whole : COLUMNS; first < whole; first += step) {
        moe_plane source = data_from(from, columns.begin, first);
        moe_plane target = data_from(to, columns.begin, first);
        int64_t length = moe_min(step, whole - first);
        copy_tile(rows_alike ? &target : &tile, &source, &source, rows, length);
        if (!rows_alike)
            copy_tile(&target, &tile, &target, rows, length);
    }
}

static void copy_pieces(const moe_matrix *from, const moe_matrix *to, moe_range columns) {
    moe_unpacked pieces[COLUMNS];
    if (from->k % MOE_CHUNK != 0) /* for the padding of the last unit, and an odd multiplier's */
        memset(pieces, 0, sizeof pieces);
    for (int64_t first = 0; first < from->k; first += MOE_CHUNK) {
        moe_range inputs = moe_first_of(first, MOE_CHUNK, from->k);
        from->format->map(MOE_UNPACK, from, columns, inputs, pieces);
        to->format->map(MOE_WRITE, to, columns, inputs, pieces);
    }
}

static void write_lines(const moe_matrix *to, moe_range columns) {
    const moe_plane *scales = &to->parts[MOE_PART_CODE_SCALE], *zps = &to->parts[MOE_PART_CODE_ZP];
    for (int64_t n = columns.begin; n < columns.end; n++) {
        const moe_code_line line =
            moe_wint2_line(moe_plane_float(scales, n), moe_plane_float(zps, n));
        memcpy(element_of(scales, 1, n), &line.slope, sizeof line.slope);
        memcpy(element_of(zps, 1, n), &line.start, sizeof line.start);
    }
}

static void repack_columns(const repack_job *job, int64_t expert, moe_range columns) {
    moe_matrix from = moe_expert_matrix(job->from, expert), to = moe_expert_matrix(job->to, expert);
    (moe_packs_to_bands(from.format) ? copy_pieces : copy_rows)(&from, &to, columns);
    for (int part = MOE_PART_DATA + 1; part < MOE_PART_COUNT; part++) {
        const moe_plane *source = &from.parts[part], *target = &to.parts[part];
        if (moe_is_by_column(moe_format_at(job->to->plain_format), part) &&
            target->dtype != MOE_NONE)
            moe_copy_strided(element_of(target, 0, columns.begin), target->stride,
                             element_of(source, 0, columns.begin), source->stride,
                             columns.end - columns.begin, moe_element_size(target->dtype));
    }
    if (job->to->layout == MOE_PACKED_LAYOUT(MOE_PACKING_WINT2))
        write_lines(&to, columns);
    if (moe_scales_apart(&from))
        moe_copy_groups(&from, &to, columns);
}

static void input_groups_task(void *data, int64_t task, int32_t worker) {
    (void)worker;
    const repack_job *job = data;
    moe_range experts = moe_split(job->from->experts, job->tasks, task);
    for (int64_t e = experts.begin; e < experts.end; e++) {
        moe_matrix from = moe_expert_matrix(job->from, e), to = moe_expert_matrix(job->to, e);
        moe_copy_input_groups(&from, &to);
    }
}

static void repack_task(void *data, int64_t task, int32_t worker) {
    (void)worker;
    const repack_job *job = data;
    moe_range steps = moe_split(job->from->experts * job->steps_per_expert, job->tasks, task);
    const int64_t n = job->from->first.n;
    /* A thread with a policy of its own keeps it. */
    const bool places = job->homes > 1 && moe_may_place();
    for (int64_t step = steps.begin; step < steps.end; step++) {
        const moe_range columns = moe_first_of(step % job->steps_per_expert * COLUMNS, COLUMNS, n);
        if (places)
            moe_prefer_home(moe_home_of_column(job->homes, n, columns.begin));
        repack_columns(job, step / job->steps_per_expert, columns);
    }
    if (places)
        moe_prefer_home(-1);
}

void moe_run_repack(const moe_context *ctx, const moe_projection *from, const moe_projection *to,
                    int32_t homes) {
    repack_job job = {from, to, moe_ceil_div(from->first.n, COLUMNS), 0, homes};
    const moe_plane *signs = &from->first.parts[MOE_PART_INPUT_SIGNS];
    const moe_plane *copy = &to->first.parts[MOE_PART_INPUT_SIGNS];
    if (signs->dtype != MOE_NONE)
        moe_copy_strided(copy->data, copy->stride, signs->data, signs->stride, from->first.k, 1);
    if (to->plain_dtypes[MOE_PART_INPUT_GROUPS] != MOE_NONE) { /* first: they place the codes */
        job.tasks = moe_task_count(ctx, from->experts, from->first.k * 16);
        moe_parallel_for(ctx, job.tasks, input_groups_task, &job);
    }
    job.tasks = moe_task_count(ctx, from->experts * job.steps_per_expert, from->first.k * COLUMNS);
    moe_parallel_for(ctx, job.tasks, repack_task, &job);
}
