#include "ops/moe/ffn.h"

#include <stdatomic.h>

void moe_ffn_plan(moe_ffn *ffn, const moe_context *ctx, const moe_experts *experts,
                  moe_precision precision) {
    ffn->experts = experts;
    moe_projector_init(&ffn->projector, ctx, precision);
    ffn->inputs = moe_projector_admit(&ffn->projector, &experts->input_layouts, experts->hidden,
                                      MOE_OUTLIER_LIMIT_GATE_UP);
    ffn->hidden = moe_projector_admit(&ffn->projector, &experts->down_layouts, experts->max_width,
                                      MOE_OUTLIER_LIMIT_DOWN);
    ffn->inputs.rotation = moe_rotation_ahead(&experts->banks[0].projections[MOE_UP]);
    ffn->projector.schedule.cut =
        moe_max(ffn->projector.schedule.cut, experts->widest_down_rotation);
    moe_encoded_lay_out(&ffn->inputs, experts->hidden, true);
    moe_encoded_lay_out(&ffn->hidden, experts->max_width, false);
}

moe_ffn_memory moe_ffn_lay_out(const moe_ffn *ffn, int64_t inputs, int64_t rows,
                               int64_t extra_bytes) {
    moe_ffn_memory at = {.total = moe_projector_bytes(&ffn->projector, rows, ffn->experts->count)};
    at.inputs = moe_reserve(&at.total, inputs, ffn->inputs.stride);
    at.hidden = moe_reserve(&at.total, rows, ffn->hidden.stride);
    at.extra = moe_reserve(&at.total, extra_bytes, 1);
    return at;
}

void *moe_ffn_allocate(moe_ffn *ffn, moe_call *call, moe_ffn_memory at) {
    char *memory = moe_workspace(call, at.total, 1);
    if (!memory)
        return NULL;
    moe_projector_place(&ffn->projector, memory);
    ffn->inputs.rows = memory + at.inputs;
    ffn->hidden.rows = memory + at.hidden;
    return memory + at.extra;
}

void moe_ffn_add(moe_ffn *ffn, int64_t expert, int64_t rows) {
    const moe_bank *bank = moe_bank_of(ffn->experts, expert);
    moe_schedule_add(&ffn->projector.schedule, bank->projections, expert - bank->first_expert,
                     rows);
}

typedef struct activate_job {
    const moe_ffn *ffn;
    const int32_t *input_of;
    const float *row_weights;
} activate_job;

static moe_slab project_inputs(const activate_job *job, moe_role role, const moe_segment *segment,
                               moe_range columns, int32_t worker) {
    moe_product product = {(int)role, &job->ffn->inputs, job->input_of, .slab = role == MOE_UP,
                           .row_weights = job->row_weights};
    return moe_project_slab(&job->ffn->projector, product, segment, columns, worker);
}

/* The task that completes a segment's rows judges them. */
static void judge_if_whole(const moe_ffn *ffn, const moe_segment *segment, int64_t columns) {
    moe_segment *segments = ffn->projector.schedule.segments, *own = &segments[segment - segments];
    const moe_projection *down = &segment->projections[MOE_DOWN];
    if (atomic_fetch_add(&own->activated, columns) + columns < down->first.k)
        return;
    bool cleared = true;
    for (int64_t r = 0; r < segment->rows; r++) {
        moe_row_levels *levels = moe_levels_of(&ffn->hidden, segment->first_row + r);
        moe_judge_row(levels, down->first.k, ffn->hidden.outlier_limit,
                      moe_rotation_ahead(down).block);
        cleared &= !levels->has_outlier[0] && !levels->has_outlier[1];
    }
    own->cleared = cleared;
}

static void activate_columns(const void *data, const moe_segment *segment, moe_range columns,
                             int32_t worker) {
    const activate_job *job = data;
    const moe_ffn *ffn = job->ffn;
    const moe_kernels *kernels = ffn->projector.schedule.ctx->kernels;
    const moe_projection *down = &segment->projections[MOE_DOWN];
    const moe_layout layout = moe_row_layout(down);
    const moe_encoding encoding = moe_encoding_for(kernels, ffn->projector.precision, layout);
    const moe_rotation rotation = moe_rotation_ahead(down);
    while (columns.begin < columns.end) {
        bool gated = moe_is_gated(ffn->experts);
        moe_slab gate = project_inputs(job, gated ? MOE_GATE : MOE_UP, segment, columns, worker);
        moe_slab up = gated ? project_inputs(job, MOE_UP, segment, columns, worker) : gate;
        int64_t n = up.columns.end - up.columns.begin;
        for (int64_t r = 0; r < segment->rows; r++) {
            float *values = up.values + r * up.stride;
            kernels->activate(&ffn->experts->activation, gate.values + r * gate.stride, values, n);
            const int64_t row = segment->first_row + r;
            moe_measure_part(&ffn->hidden, row, columns.begin, values, n);
            moe_rotate(&rotation, columns.begin, values, n);
            moe_encode_part(&ffn->hidden, encoding, row, columns.begin, values, n);
            if (moe_is_int8(encoding))
                moe_encode_part(&ffn->hidden,
                                moe_encoding_for(kernels, MOE_PRECISION_EXACT, layout), row,
                                columns.begin, values, n);
        }
        if (ffn->hidden.outlier_limit > 0)
            judge_if_whole(ffn, segment, n);
        columns.begin = up.columns.end;
    }
}

void moe_ffn_activate(moe_ffn *ffn, const int32_t *input_of, const float *row_weights) {
    activate_job job = {ffn, input_of, row_weights};
    const int64_t encoded_together = ffn->hidden.has[MOE_ENCODING_INT8_FOR_WINT2] ? 64 : MOE_UNIT;
    moe_schedule_run(&ffn->projector.schedule,
                     (moe_stage){MOE_UP, moe_is_gated(ffn->experts) ? 2 : 1, activate_columns, &job,
                                 moe_max(encoded_together, ffn->experts->widest_down_rotation)});
}
