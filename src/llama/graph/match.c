/* A layer is matched backwards from its result:
 *
 *   result     = slot 0 + slot 1 + ..., each a view of `slots`, or CONT(slot 0)
 *   slots      = MUL(projection(inner), weights), or projection(inner) if the input is weighed
 *   inner      = GLU(gate, up), MUL(CLAMP(SILU(gate)), CLAMP(up)) or SQR(RELU(up))
 *   gate, up   = projection(input), or the two halves of one
 *   input      = x, or MUL(REPEAT(x), weights)
 *   projection = MUL_MAT_ID, then perhaps MUL(GET_ROWS(REPEAT(scale))), then perhaps ADD_ID */
#include "llama/graph/match.h"

#include <math.h>
#include <string.h>

#include "llama/weights/weights.h"

bool is_member(const layer *l, const gg_tensor *t) {
    for (int i = l->member_count - 1; i >= 0; i--)
        if (l->members[i] == t)
            return true;
    return false;
}

/* Counts a read of `t` by a member. It is an obstacle unless it has that op. */
static bool enter(host *h, layer *l, const gg_tensor *t, op wanted) {
    l->obstacle = t;
    if (op_of(h, t) != wanted || t->type != GG_F32 || t->ne[3] != 1)
        return false;
    l->inner_reads++;
    if (!is_member(l, t))
        l->members[l->member_count++] = t;
    return true;
}

bool match_projection(host *h, const gg_tensor *node) {
    op kind = op_of(h, node);
    if (kind != OP_MUL_MAT && kind != OP_MUL_MAT_ID)
        return false;
    const gg_tensor *weight = node->src[0], *x = node->src[1], *ids = node->src[2];
    if (!is_plain_result(h, node) || !is_float(h, x) ||
        node->ne[1] * node->ne[2] * node->ne[3] > INT32_MAX)
        return false;
    if (kind == OP_MUL_MAT)
        return !h->experts_only && !ids &&
               (weight->ne[2] == 1 || (x->ne[2] == weight->ne[2] && x->ne[3] == 1));
    return ids->type == GG_I32 && has_plain_strides(ids, sizeof(int32_t)) && !node->src[3] &&
           (x->ne[1] == 1 || x->ne[1] == ids->ne[0]);
}

static bool is_table(host *h, const gg_tensor *t, int64_t width, int64_t experts) {
    return t->type == GG_F32 && has_shape(t, width, experts, 1) && is_on_host(h, t) &&
           h->gg.is_contiguous(t);
}

static bool is_scaling(host *h, const gg_tensor *t) {
    return op_of(h, t) == OP_MUL && op_of(h, t->src[1]) == OP_GET_ROWS &&
           op_of(h, t->src[1]->src[0]) == OP_REPEAT;
}

/* All of a layer's nodes must go by the same ids. */
static bool routes_alike(layer *l, const gg_tensor *ids) {
    if (!l->inputs.ids)
        l->inputs.ids = ids;
    return l->inputs.ids == ids;
}

/* Returns the projection's input, or NULL. */
static const gg_tensor *enter_projection(host *h, layer *l, const gg_tensor *t, projection *p) {
    *p = (projection){0};
    if (op_of(h, t) == OP_ADD_ID) {
        if (!enter(h, l, t, OP_ADD_ID) || !routes_alike(l, t->src[2]))
            return NULL;
        p->bias = t->src[1];
        t = t->src[0];
    }
    if (is_scaling(h, t)) {
        const gg_tensor *rows = t->src[1], *repeated = rows->src[0];
        if (!enter(h, l, t, OP_MUL) || !enter(h, l, rows, OP_GET_ROWS) ||
            !enter(h, l, repeated, OP_REPEAT) || !routes_alike(l, rows->src[1]) || rows->ne[0] != 1)
            return NULL;
        p->scale = repeated->src[0];
        t = t->src[0];
    }
    if (!enter(h, l, t, OP_MUL_MAT_ID) || !match_projection(h, t) || !routes_alike(l, t->src[2]))
        return NULL;
    p->product = t;
    p->weight = t->src[0];
    int64_t experts = p->weight->ne[2];
    bool fits = (!p->bias || is_table(h, p->bias, t->ne[0], experts)) &&
                (!p->scale || is_table(h, p->scale, 1, experts));
    return fits ? t->src[1] : NULL;
}

static bool enter_glu(host *h, layer *l, const gg_tensor *t) {
    enum {
        SWAPPED = 1,
        ALPHA = 2,
        LIMIT = 3
    };
    activation *a = &l->activation;
    if (!enter(h, l, t, OP_GLU) || !t->src[1] || t->params[SWAPPED])
        return false;
    if (is_called(h, t, "SWIGLU_OAI")) {
        *a = (activation){MOE_ACT_SWIGLU, float_param(t, ALPHA), float_param(t, LIMIT), 1, false};
        return a->alpha != 0 && a->limit > 0;
    }
    if (is_called(h, t, "SWIGLU_CLAMP")) {
        a->limit = float_param(t, LIMIT);
        return a->limit > 0;
    }
    if (is_called(h, t, "GEGLU"))
        a->kind = MOE_ACT_GEGLU;
    if (is_called(h, t, "REGLU"))
        a->kind = MOE_ACT_REGLU;
    return a->kind != MOE_ACT_SWIGLU || is_called(h, t, "SWIGLU");
}

static bool enter_unary(host *h, layer *l, const gg_tensor *t, const char *name) {
    return enter(h, l, t, OP_UNARY) && is_called(h, t, name);
}

static bool enter_late_limit(host *h, layer *l, const gg_tensor *t) {
    enum {
        LOW = 0,
        HIGH = 1
    };
    const gg_tensor *gate = t->src[0], *up = t->src[1];
    if (!enter(h, l, t, OP_MUL) || !enter(h, l, gate, OP_CLAMP) || !enter(h, l, up, OP_CLAMP))
        return false;
    float limit = float_param(gate, HIGH);
    l->activation = (activation){.limit = limit, .limit_after = true};
    return limit > 0 && float_param(gate, LOW) == -INFINITY && float_param(up, LOW) == -limit &&
           float_param(up, HIGH) == limit && enter_unary(h, l, gate->src[0], "SILU");
}

static bool is_half(const gg_tensor *t, const gg_tensor *whole, size_t which) {
    return t->src[0] == whole && has_shape(whole, 2 * t->ne[0], t->ne[1], t->ne[2]) &&
           memcmp(t->nb, whole->nb, 3 * sizeof *t->nb) == 0 &&
           t->view_offset == whole->view_offset + which * (size_t)t->ne[0] * sizeof(float);
}

/* These two return the input of gate and up, or NULL. */
static const gg_tensor *enter_pair(host *h, layer *l, const gg_tensor *gate, const gg_tensor *up) {
    l->merged = op_of(h, gate) == OP_VIEW;
    if (!l->merged) {
        const gg_tensor *input = enter_projection(h, l, gate, &l->gate);
        return input && input == enter_projection(h, l, up, &l->up) ? input : NULL;
    }
    const gg_tensor *whole = gate->src[0];
    if (!enter(h, l, gate, OP_VIEW) || !enter(h, l, up, OP_VIEW) || !is_half(gate, whole, 0) ||
        !is_half(up, whole, 1))
        return NULL;
    l->inner_reads++; /* by the second half */
    const gg_tensor *input = enter_projection(h, l, whole, &l->up);
    l->gate = l->up;
    return input;
}

static const gg_tensor *enter_inner(host *h, layer *l, const gg_tensor *t) {
    if (op_of(h, t) == OP_SQR) {
        l->activation.kind = MOE_ACT_RELU2;
        return enter(h, l, t, OP_SQR) && enter_unary(h, l, t->src[0], "RELU")
                   ? enter_projection(h, l, t->src[0]->src[0], &l->up)
                   : NULL;
    }
    if (op_of(h, t) == OP_MUL)
        return enter_late_limit(h, l, t)
                   ? enter_pair(h, l, t->src[0]->src[0]->src[0], t->src[1]->src[0])
                   : NULL;
    return enter_glu(h, l, t) ? enter_pair(h, l, t->src[0], t->src[1]) : NULL;
}

static bool enter_slots(host *h, layer *l, const gg_tensor *slots) {
    layer_inputs *in = &l->inputs;
    const gg_tensor *t = slots;
    in->weigh_inputs = op_of(h, t) != OP_MUL || is_scaling(h, t);
    if (!in->weigh_inputs) {
        if (!enter(h, l, t, OP_MUL))
            return false;
        in->weights = t->src[1];
        t = t->src[0];
    }
    t = enter_projection(h, l, t, &l->down);
    t = t ? enter_inner(h, l, t) : NULL;
    if (t && in->weigh_inputs) {
        if (!enter(h, l, t, OP_MUL) || !enter(h, l, t->src[0], OP_REPEAT))
            return false;
        l->inner_reads += l->gate.weight && !l->merged; /* by both gate and up */
        in->weights = t->src[1];
        t = t->src[0]->src[0];
    }
    in->x = t;
    return t && t->type == GG_F32 && is_float(h, t) &&
           has_shape(t, slots->ne[0], 1, slots->ne[2]) && in->weights->type == GG_F32 &&
           is_float(h, in->weights) && has_shape(in->weights, 1, slots->ne[1], slots->ne[2]);
}

static bool enter_slot(host *h, layer *l, const gg_tensor *t, const gg_tensor *slots,
                       int64_t slot) {
    return enter(h, l, t, OP_VIEW) && t->src[0] == slots && slot < slots->ne[1] &&
           has_shape(t, slots->ne[0], slots->ne[2], 1) && t->nb[1] == slots->nb[2] &&
           t->view_offset == slots->view_offset + (size_t)slot * slots->nb[1];
}

/* Returns `slots`, or NULL. */
static const gg_tensor *enter_sum(host *h, layer *l, const gg_tensor *t) {
    bool single = op_of(h, t) == OP_CONT;
    const gg_tensor *last = t->src[single ? 0 : 1], *slots = last->src[0];
    if (op_of(h, last) != OP_VIEW || !has_shape(t, slots->ne[0], slots->ne[2], 1))
        return NULL;
    int64_t count = 1;
    for (const gg_tensor *sum = t; count <= MAX_SLOTS && op_of(h, sum) == OP_ADD; sum = sum->src[0])
        count++;
    if (count > MAX_SLOTS || (single && !enter(h, l, t, OP_CONT)))
        return NULL;
    l->inputs.slots = count;
    for (int64_t slot = count - 1; slot > 0; slot--, t = t->src[0])
        if (!enter(h, l, t, OP_ADD) || !enter_slot(h, l, t->src[1], slots, slot))
            return NULL;
    /* Nothing here reads the result, and every view reads `slots`, which is entered once. */
    l->inner_reads += (int)count - 2;
    return enter_slot(h, l, single ? last : t, slots, 0) ? slots : NULL;
}

bool match_layer(host *h, const gg_tensor *result, layer *found) {
    found->obstacle = NULL;
    if ((op_of(h, result) != OP_ADD && op_of(h, result) != OP_CONT) || !h->gg.is_contiguous(result))
        return false;
    memset(found, 0, offsetof(layer, members));
    found->member_count = found->inner_reads = 0;
    const gg_tensor *slots = enter_sum(h, found, result);
    found->obstacle = NULL;
    return slots && enter_slots(h, found, slots);
}

bool is_self_contained(const gg_graph *graph, const layer *l) {
    int reads = 0;
    for (int i = 1; i < l->member_count; i++) {
        const int own = reads_of(graph, l->members[i]);
        if (own < 0)
            return false;
        reads += own;
    }
    return reads == l->inner_reads;
}
