#include "api/weight/experts.h"

#include <stdio.h>

static bool check_fused(moe_call *call, const moe_expert_bank *weights, const moe_bank_names *names,
                        moe_projection *gate, moe_projection *up) {
    if (!moe_check_weight(call, names->gate_up, &weights->gate_up, MOE_WEIGHT_APPLIED, up))
        return false;
    *gate = *up;
    gate->outputs.end = up->outputs.begin = up->first.n / 2;
    return up->first.n % 2 == 0 ||
           MOE_FAIL(call, MOE_ERR_SHAPE,
                    "%sdata has %" PRId64 " outputs, but gate and up need an even number",
                    names->gate_up, up->first.n);
}

/* `gate` is NULL if there is none. */
static bool check_apart(moe_call *call, const moe_expert_bank *weights, const moe_bank_names *names,
                        moe_projection *gate, moe_projection *up) {
    if (!moe_check_weight(call, names->up, &weights->up, MOE_WEIGHT_APPLIED, up))
        return false;
    const int64_t like_up[] = {up->experts, up->first.n, up->first.k};
    return !gate ||
           (moe_check_weight(call, names->gate, &weights->gate, MOE_WEIGHT_APPLIED, gate) &&
            moe_check_fit(call, names->gate, gate, like_up, names->up));
}

/* That the bank sets the projections that its activation reads, and no others. */
static bool check_choice(moe_call *call, const moe_expert_bank *weights,
                         const moe_bank_names *names, bool gated) {
    bool fused = moe_weight_present(&weights->gate_up);
    bool gate = moe_weight_present(&weights->gate), up = moe_weight_present(&weights->up);
    if (fused && (gate || up))
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "%sdata is set, but so is %sdata",
                        gate ? names->gate : names->up, names->gate_up);
    if (!gated && (fused || gate))
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "%sdata is set, but MOE_ACT_RELU2 takes up alone",
                        fused ? names->gate_up : names->gate);
    if (gated && up && !gate)
        return MOE_FAIL(call, MOE_ERR_ARGUMENT,
                        "%sdata is required; only MOE_ACT_RELU2 takes up alone", names->gate);
    return true;
}

static bool check_scales(moe_call *call, const moe_expert_bank *weights, const char *scope,
                         moe_bank *bank, bool gated) {
    static const char *const names[MOE_ROLE_COUNT] = {"gate_scale", "up_scale", "down_scale"};
    const moe_tensor *const given[] = {&weights->gate_scale, &weights->up_scale,
                                       &weights->down_scale};
    if (!gated && moe_present(given[MOE_GATE]))
        return MOE_FAIL(call, MOE_ERR_ARGUMENT,
                        "%sgate_scale is set, but MOE_ACT_RELU2 takes up alone", scope);
    bool valid = true;
    call->scope = scope;
    for (int role = 0; valid && role < MOE_ROLE_COUNT; role++) {
        const moe_tensor *t = given[role];
        valid = moe_check_input(call, names[role], t, MOE_FLOATS | MOE_OPTIONAL) &&
                moe_check_vector(call, names[role], t, bank->projections[MOE_UP].experts);
        if (valid && moe_present(t) && moe_element_count(t) > 0)
            bank->projections[role].scales =
                (moe_plane){t->data, t->dtype, 0, moe_merge_axes(t).strides[0]};
    }
    call->scope = "";
    return valid;
}

bool moe_add_bank(moe_call *call, const moe_expert_bank *weights, const moe_bank_names *names,
                  moe_bank *bank, moe_experts *experts) {
    bool gated = moe_is_gated(experts);
    bool fused = gated && !moe_weight_present(&weights->gate) && !moe_weight_present(&weights->up);
    *bank = (moe_bank){.fused = fused, .first_expert = experts->count};
    moe_projection *gate = gated ? &bank->projections[MOE_GATE] : NULL;
    moe_projection *up = &bank->projections[MOE_UP], *down = &bank->projections[MOE_DOWN];
    const char *input_name = fused ? names->gate_up : names->up;
    if (!check_choice(call, weights, names, gated) ||
        !(fused ? check_fused : check_apart)(call, weights, names, gate, up) ||
        !moe_check_weight(call, names->down, &weights->down, MOE_WEIGHT_APPLIED, down))
        return false;
    int64_t hidden = up->first.k, width = up->outputs.end - up->outputs.begin;
    if (!moe_check_fit(call, names->down, down, (const int64_t[]){up->experts, hidden, width},
                       input_name))
        return false;
    if (experts->bank_count > 0 && hidden != experts->hidden)
        return MOE_FAIL(call, MOE_ERR_SHAPE,
                        "%sdata has %" PRId64 " inputs, but banks[0] has hidden size %" PRId64,
                        input_name, hidden, experts->hidden);
    experts->bank_count++;
    experts->count += up->experts;
    experts->hidden = hidden;
    experts->max_width = moe_max(experts->max_width, width);
    return moe_check_limit(call, "banks", experts->count, MOE_MAX_EXPERTS, "experts");
}

static bool check_scalar(moe_call *call, const char *name, float value, bool used) {
    if (!isfinite(value))
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "%s is %g, but must be finite", name, value);
    return used || value == 0 ||
           MOE_FAIL(call, MOE_ERR_ARGUMENT, "%s is %g, but this activation has none: leave it 0",
                    name, value);
}

static bool check_desc(moe_call *call, const moe_experts_desc *desc) {
    bool gated = desc->activation != MOE_ACT_RELU2;
    if (!desc->banks)
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "banks is required");
    if (desc->bank_count < 1)
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "bank_count is %d, but must be at least 1",
                        desc->bank_count);
    if (!(desc->limit >= 0))
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "limit is %g, but must be positive, or 0 for none",
                        desc->limit);
    if (desc->limit_after && !gated)
        return MOE_FAIL(call, MOE_ERR_ARGUMENT,
                        "limit_after is set, but this activation has no limit");
    return moe_check_limit(call, "banks", desc->bank_count, MOE_MAX_EXPERTS, "banks") &&
           moe_check_enum(call, "activation", (int)desc->activation, MOE_ACT_REGLU + 1,
                          "moe_activation") &&
           check_scalar(call, "alpha", desc->alpha == 1 ? 0 : desc->alpha,
                        desc->activation == MOE_ACT_SWIGLU) &&
           check_scalar(call, "limit", isinf(desc->limit) ? 0 : desc->limit, gated) &&
           check_scalar(call, "up_offset", desc->up_offset, gated);
}

static bool add_banks(moe_call *call, const moe_experts_desc *desc, moe_experts *experts,
                      moe_bank *banks, moe_span *spans) {
    static const char *const fields[MOE_PROJECTIONS_PER_BANK] = {"gate_up", "gate", "up", "down"};
    for (int32_t b = 0; b < desc->bank_count; b++) {
        char text[MOE_PROJECTIONS_PER_BANK][32];
        for (int i = 0; i < MOE_PROJECTIONS_PER_BANK; i++)
            snprintf(text[i], sizeof text[i], "banks[%d].%s.", b, fields[i]);
        moe_bank_names names = {text[0], text[1], text[2], text[3]};
        char scope[32];
        snprintf(scope, sizeof scope, "banks[%d].", b);
        call->operand_count = 0;
        if (!moe_add_bank(call, &desc->banks[b], &names, &banks[b], experts) ||
            !check_scales(call, &desc->banks[b], scope, &banks[b], moe_is_gated(experts)))
            return false;
        for (int i = 0; i < call->operand_count; i++)
            spans[experts->span_count++] = call->operands[i].span;
    }
    moe_plan_rows(experts, banks);
    return true;
}

static moe_experts *create(moe_call *call, const moe_experts_desc *desc) {
    int64_t total = 0;
    moe_reserve(&total, 1, sizeof(moe_experts));
    int64_t banks = moe_reserve(&total, desc->bank_count, sizeof(moe_bank));
    int64_t spans =
        moe_reserve(&total, desc->bank_count, sizeof(moe_span[MOE_ROLE_COUNT][MOE_PART_COUNT + 1]));
    char *memory = moe_allocate(&call->ctx->allocator, total);
    if (!memory) {
        moe_record(call, MOE_ERR_MEMORY, "cannot allocate %" PRId64 " bytes", total);
        return NULL;
    }
    moe_experts *experts = (moe_experts *)memory;
    *experts = (moe_experts){
        .banks = (moe_bank *)(memory + banks),
        .activation = {desc->activation, desc->alpha != 0 ? desc->alpha : 1,
                       desc->limit != 0 ? desc->limit : INFINITY, desc->up_offset,
                       desc->limit_after},
        .spans = (moe_span *)(memory + spans),
        .allocator = call->ctx->allocator,
    };
    moe_bank *own_banks = (moe_bank *)(memory + banks);
    if (add_banks(call, desc, experts, own_banks, (moe_span *)(memory + spans)) &&
        (!desc->pack || moe_pack_banks(call, experts, own_banks)))
        return experts;
    moe_experts_destroy(experts);
    return NULL;
}

moe_status moe_experts_create(moe_context *ctx, const moe_experts_desc *desc,
                              moe_experts **experts) {
    moe_call call;
    if (experts)
        *experts = NULL;
    if (moe_call_begin(&call, ctx, __func__, ctx)) {
        if (!desc || !experts)
            moe_record(&call, MOE_ERR_ARGUMENT, "%s is NULL", desc ? "experts" : "desc");
        else if (check_desc(&call, desc))
            *experts = create(&call, desc);
    }
    return moe_call_end(&call);
}

void moe_experts_destroy(moe_experts *experts) {
    if (experts) {
        moe_allocator allocator = experts->allocator;
        moe_release(&allocator, experts->packed);
        moe_release(&allocator, experts);
    }
}

bool moe_check_expert_call(moe_call *call, const moe_experts *experts, moe_precision precision,
                           const moe_tensor *x, int ndim, const char *axes, const moe_tensor *out) {
    if (!experts)
        return MOE_FAIL(call, MOE_ERR_ARGUMENT, "experts is required");
    if (!moe_check_precision(call, precision) || !moe_check_input(call, "x", x, MOE_FLOATS) ||
        !moe_check_ndim(call, "x", x, ndim, ndim, axes))
        return false;
    if (x->shape[ndim - 1] != experts->hidden)
        return MOE_FAIL(call, MOE_ERR_SHAPE,
                        "x has shape %s, but the experts have hidden size %" PRId64,
                        moe_shape_text(x).chars, experts->hidden);
    return moe_check_output(call, "out", out, MOE_FLOATS) &&
           moe_check_shape(call, "out", out, ndim, x->shape);
}

bool moe_check_weights_apart(moe_call *call, const moe_experts *experts) {
    for (const moe_operand *out = call->operands; out < call->operands + call->operand_count; out++)
        for (int64_t i = 0; out->written && i < experts->span_count; i++)
            if (moe_spans_collide(&out->span, &experts->spans[i]))
                return MOE_FAIL(call, MOE_ERR_ALIAS, "out overlaps the experts' weights");
    return true;
}
