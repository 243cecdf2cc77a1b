#include "reference/expert.h"

#include "reference/elements.h"
#include "reference/rotation.h"

bool moe_expert_buffers_init(moe_expert_buffers *buffers, moe_call *call,
                             const moe_experts *experts) {
    int64_t h = experts->hidden, width = experts->max_width, longest = moe_max(h, width);
    double *rows = moe_scratch(call, 3 * h + 3 * longest, sizeof(double));
    float *column = rows ? moe_scratch(call, longest, sizeof(float)) : NULL;
    if (!column)
        return false;
    *buffers = (moe_expert_buffers){rows,
                                    rows + h,
                                    rows + 2 * h,
                                    rows + 3 * h,
                                    {rows + 3 * h + longest, rows + 3 * h + 2 * longest},
                                    column};
    return true;
}

static double real_at(const moe_plane *plane, int64_t i) {
    return moe_decode_real(plane->dtype, (const char *)plane->data +
                                             i * plane->stride * moe_element_size(plane->dtype));
}

void moe_reference_rotate(const moe_projection *projection, const double *input, double *rotated) {
    const moe_rotation rotation = moe_rotation_of(&projection->first);
    for (int64_t j = 0; j < projection->first.k; j++) {
        const moe_range block = rotation.block ? moe_block_of(&rotation, j) : (moe_range){0};
        rotated[j] = rotation.block ? 0 : input[j];
        for (int64_t i = block.begin; i < block.end; i++)
            rotated[j] += input[i] * moe_rotation_entry(&rotation, j, i);
    }
}

double moe_reference_output(const moe_projection *projection, int64_t expert, int64_t output,
                            const double *input, float *column) {
    moe_matrix matrix = moe_expert_matrix(projection, expert);
    int64_t n = projection->outputs.begin + output;
    moe_decode(&matrix, (moe_range){n, n + 1}, (moe_range){0, matrix.k}, column, matrix.k);
    double sum = 0;
    for (int64_t i = 0; i < matrix.k; i++)
        sum += input[i] * column[i];
    const moe_plane *scales = &projection->scales;
    if (scales->dtype != MOE_NONE)
        sum *= real_at(scales, expert);
    const moe_plane *bias = &matrix.parts[MOE_PART_BIAS];
    if (bias->dtype != MOE_NONE)
        sum += real_at(bias, n);
    return sum;
}

static double activate_gate(const moe_activation_params *params, double g) {
    if (params->kind == MOE_ACT_SWIGLU)
        return g / (1 + exp(-params->alpha * g));
    if (params->kind == MOE_ACT_REGLU)
        return fmax(g, 0);
    double pi = acos(-1);
    return g / 2 * (1 + tanh(sqrt(2 / pi) * (g + 0.044715 * g * g * g)));
}

static double activate(const moe_activation_params *params, double gate, double up) {
    if (isnan(gate) || isnan(up))
        return NAN;
    if (params->kind == MOE_ACT_RELU2)
        return fmax(up, 0) * fmax(up, 0);
    double u = fmin(fmax(up, -params->limit), params->limit) + params->up_offset;
    if (params->limit_after)
        return fmin(activate_gate(params, gate), params->limit) * u;
    return activate_gate(params, fmin(gate, params->limit)) * u;
}

void moe_reference_expert(const moe_experts *experts, int64_t expert, const moe_tensor *x,
                          int64_t row, double weight, const moe_expert_buffers *buffers) {
    const moe_bank *bank = moe_bank_of(experts, expert);
    int64_t e = expert - bank->first_expert;
    for (int64_t h = 0; h < experts->hidden; h++)
        buffers->x[h] = weight * moe_get_real(x, row * experts->hidden + h);
    const moe_projection *weights = bank->projections;
    const bool gated = moe_is_gated(experts);
    double *const *rotated = buffers->rotated;
    for (int role = gated ? MOE_GATE : MOE_UP; role < MOE_DOWN; role++)
        moe_reference_rotate(&weights[role], buffers->x, rotated[role]);
    for (int64_t i = 0; i < weights[MOE_DOWN].first.k; i++) {
        double gate = gated ? moe_reference_output(&weights[MOE_GATE], e, i, rotated[MOE_GATE],
                                                   buffers->column)
                            : 0;
        double up = moe_reference_output(&weights[MOE_UP], e, i, rotated[MOE_UP], buffers->column);
        buffers->hidden[i] = activate(&experts->activation, gate, up);
    }
    moe_reference_rotate(&weights[MOE_DOWN], buffers->hidden, rotated[0]);
    for (int64_t h = 0; h < experts->hidden; h++)
        buffers->y[h] = moe_reference_output(&weights[MOE_DOWN], e, h, rotated[0], buffers->column);
}
