#include "ops/ffn.h"

void moe_ffn_plan(moe_ffn *ffn, const moe_context *ctx, const moe_experts *experts,
                  moe_precision precision) {
    ffn->experts = experts;
    moe_projector_init(&ffn->projector, ctx, precision);
    ffn->inputs = moe_projector_admit(&ffn->projector, &experts->input_layouts, experts->hidden);
    ffn->hidden = moe_projector_admit(&ffn->projector, &experts->down_layouts, experts->max_width);
    ffn->inputs.rotation = moe_rotation_ahead(&experts->banks[0].projections[MOE_UP]);
    ffn->projector.schedule.cut =
        moe_max(ffn->projector.schedule.cut, experts->widest_down_rotation);
    moe_encoded_lay_out(&ffn->inputs, experts->hidden, true);
    moe_encoded_lay_out(&ffn->hidden, experts->max_width, false);
}

void *moe_ffn_allocate(moe_ffn *ffn, moe_call *call, int64_t inputs, int64_t rows,
                       int64_t extra_bytes) {
    int64_t total = moe_projector_bytes(&ffn->projector, rows, ffn->experts->count);
    int64_t encoded = moe_reserve(&total, inputs, ffn->inputs.stride);
    int64_t hidden = moe_reserve(&total, rows, ffn->hidden.stride);
    int64_t extra = moe_reserve(&total, extra_bytes, 1);
    char *memory = moe_workspace(call, total, 1);
    if (!memory)
        return NULL;
    moe_projector_place(&ffn->projector, memory);
    ffn->inputs.rows = memory + encoded;
    ffn->hidden.rows = memory + hidden;
    return memory + extra;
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

static void activate_columns(const void *data, const moe_segment *segment, moe_range columns,
                             int32_t worker) {
    const activate_job *job = data;
    const moe_ffn *ffn = job->ffn;
    const moe_kernels *kernels = ffn->projector.schedule.ctx->kernels;
    const moe_projection *down = &segment->projections[MOE_DOWN];
    const moe_encoding encoding = moe_encoding_for(&ffn->projector, moe_row_layout(down));
    const moe_rotation rotation = moe_rotation_ahead(down);
    while (columns.begin < columns.end) {
        bool gated = moe_is_gated(ffn->experts);
        moe_slab gate = project_inputs(job, gated ? MOE_GATE : MOE_UP, segment, columns, worker);
        moe_slab up = gated ? project_inputs(job, MOE_UP, segment, columns, worker) : gate;
        int64_t n = up.columns.end - up.columns.begin;
        for (int64_t r = 0; r < segment->rows; r++) {
            float *values = up.values + r * up.stride;
            kernels->activate(&ffn->experts->activation, gate.values + r * gate.stride, values, n);
            moe_rotate(&rotation, columns.begin, values, n);
            moe_encode_part(&ffn->hidden, encoding, segment->first_row + r, columns.begin, values,
                            n);
        }
        columns.begin = up.columns.end;
    }
}

void moe_ffn_activate(moe_ffn *ffn, const int32_t *input_of, const float *row_weights) {
    activate_job job = {ffn, input_of, row_weights};
    moe_schedule_run(
        &ffn->projector.schedule,
        (moe_stage){MOE_UP, moe_is_gated(ffn->experts) ? 2 : 1, activate_columns, &job});
}
