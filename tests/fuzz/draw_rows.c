/* Valid calls of the ops that take neither weights nor a cache. */
#include "fuzz/trial.h"

DEFINE_OP(count_op, moe_expert_count);
DEFINE_OP(assign_op, moe_assign_pos);
DEFINE_OP(limit_op, moe_limit_capacity);
DEFINE_OP(permute_op, moe_token_permute);
DEFINE_OP(unpermute_op, moe_token_unpermute);
DEFINE_OP(route_op, moe_route);
DEFINE_OP(scatter_op, masked_scatter);
DEFINE_OP(convert_op, moe_convert);

static moe_tensor any_shape(moe_dtype dtype) {
    int64_t shape[MOE_MAX_DIMS];
    int ndim = pick_shape(shape);
    return new_strided_tensor(dtype, ndim, shape);
}

static moe_tensor shaped_like(moe_tensor t, moe_dtype dtype) {
    return new_strided_tensor(dtype, t.ndim, t.shape);
}

static moe_tensor ids_below(moe_tensor ids, int64_t experts) {
    return experts ? random_ids(ids, experts) : integers(ids, -1, -1);
}

/* Adds ids of any shape, and returns the number of experts. */
static int64_t put_ids(trial *t, moe_tensor *ids) {
    int64_t experts = pick_length(255);
    put(t, ids, READ, ids_below(any_shape(random_index_dtype()), experts));
    return experts;
}

void draw_expert_count(trial *t) {
    moe_expert_count_args *a = begin_trial(t, &count_op, sizeof *a);
    int64_t experts = put_ids(t, &a->expert_ids);
    put(t, &a->counts, MOVED, INDEX_TENSOR(experts));
    put(t, &a->cum_count, MOVED, PERHAPS(INDEX_TENSOR(experts)));
}

void draw_assign_pos(trial *t) {
    moe_assign_pos_args *a = begin_trial(t, &assign_op, sizeof *a);
    int64_t experts = put_ids(t, &a->expert_ids);
    put(t, &a->cum_count, READ, integers(INDEX_TENSOR(experts), 0, 0));
    moe_expert_count(reference_backend(),
                     &(moe_expert_count_args){a->expert_ids, INDEX_TENSOR(experts), a->cum_count});
    int64_t length = pick(0, 3) + (experts ? (int64_t)get(&a->cum_count, experts - 1) : 0);
    put(t, &a->pos, MOVED, INDEX_TENSOR(length));
}

void draw_limit_capacity(trial *t) {
    moe_limit_capacity_args *a = begin_trial(t, &limit_op, sizeof *a);
    int64_t experts = put_ids(t, &a->expert_ids);
    put(t, &a->capacity, READ, integers(INDEX_TENSOR(experts), 0, pick_length(255)));
    put(t, &a->out, MOVED,
        pick_flag() ? a->expert_ids : shaped_like(a->expert_ids, random_index_dtype()));
}

void draw_permute(trial *t) {
    moe_token_permute_args *a = begin_trial(t, &permute_op, sizeof *a);
    int64_t tokens = pick_length(40), k = pick_length(8), experts = pick_length(255);
    int64_t shape[] = {tokens, pick_length(70), pick_length(3)};
    int ndim = pick(1, 3);
    put(t, &a->tokens, READ, random_bytes(new_strided_tensor(pick_dtype(), ndim, shape)));
    put(t, &a->cum_count, MOVED, PERHAPS(INDEX_TENSOR(experts)));
    moe_tensor ids = k == 1 && pick_flag() ? INDEX_TENSOR(tokens) : INDEX_TENSOR(tokens, k);
    int shift = moe_present(&a->cum_count) ? 0 : pick(0, ids.dtype == MOE_I64 ? 54 : 23);
    put(t, &a->expert_ids, READ, ids_below(ids, experts << shift));
    int64_t n = a->num_out_tokens = pick_flag() ? pick_odd_integer() : 0, slots = tokens * k;
    shape[0] = n > 0 ? moe_min(n, slots) : moe_max(0, slots + n);
    put(t, &a->permuted, MOVED, new_strided_tensor(a->tokens.dtype, ndim, shape));
    put(t, &a->row_map, MOVED, INDEX_TENSOR(slots));
}

void draw_unpermute(trial *t) {
    moe_token_unpermute_args *a = begin_trial(t, &unpermute_op, sizeof *a);
    int64_t tokens = pick_length(20), k = pick_length(20), rows = pick_length(20);
    int64_t hidden = pick_length(200);
    put(t, &a->permuted, READ, GAUSSIAN_TENSOR(rows, hidden));
    put(t, &a->row_map, READ, ids_below(INDEX_TENSOR(tokens * k), rows));
    put(t, &a->weights, READ, PERHAPS(GAUSSIAN_TENSOR(tokens, k)));
    put(t, &a->out, COMPUTED, FLOAT_TENSOR(tokens, hidden));
    t->bound = 1e-5;
}

void draw_route(trial *t) {
    moe_route_args *a = begin_trial(t, &route_op, sizeof *a);
    int64_t tokens = pick_length(12);
    int groups = pick_flag() ? pick(1, 8) : 1, size = pick(1, 256 / groups), kept = pick(1, groups);
    if (groups > 1) {
        a->groups = groups;
        a->top_groups = kept;
        a->group_top = pick(0, size - 1) + pick_flag();
    }
    int64_t experts = (int64_t)groups * size, k = pick_length(kept * size);
    a->score = (moe_score)pick_flag();
    a->normalize = pick_flag();
    a->scale = (float)pick(0, 5) / 2;
    put(t, &a->logits, READ, GAUSSIAN_TENSOR(tokens, experts));
    put(t, &a->bias, READ, PERHAPS(gaussian(FLOAT_TENSOR(experts), 0.1)));
    put(t, &a->expert_ids, RANKED, INDEX_TENSOR(tokens, k));
    put(t, &a->weights, COMPUTED, FLOAT_TENSOR(tokens, k));
    add_integer(t, &a->score);
    add_integer(t, &a->groups);
    add_integer(t, &a->top_groups);
    add_integer(t, &a->group_top);
    add_float(t, &a->scale);
    t->bound = 1e-5;
}

void draw_masked_scatter(trial *t) {
    masked_scatter_args *a = begin_trial(t, &scatter_op, sizeof *a);
    moe_dtype dtype = pick_dtype();
    put(t, &a->out, MOVED, random_bytes(any_shape(dtype)));
    bool in_place = pick_flag();
    moe_tensor x = a->out, mask = a->out;
    for (int axis = 0; axis < x.ndim; axis++) {
        int shortened = pick(0, 5);
        mask.shape[axis] = shortened == 5 ? 1 : mask.shape[axis];
        x.shape[axis] = shortened == 4 && !in_place ? 1 : x.shape[axis];
    }
    int skipped = mask.ndim > 0 && mask.shape[0] == 1 && pick_flag();
    mask = new_strided_tensor(pick_flag() ? MOE_U8 : MOE_BOOL, mask.ndim - skipped,
                              mask.shape + skipped);
    int64_t density = pick(0, 16), taken = 0, count = moe_element_count(&mask);
    for (int64_t i = 0; i < count; i++) {
        bool on = random_int(1, 16) <= density;
        *(uint8_t *)moe_address(&mask, moe_offset(&mask, i)) = (uint8_t)(on * random_int(1, 255));
        taken += on * moe_element_count(&a->out) / count;
    }
    put(t, &a->mask, READ, mask);
    put(t, &a->x, READ, in_place ? x : random_bytes(shaped_like(x, dtype)));
    int64_t rows = pick(1, 3), columns = moe_ceil_div(taken, rows);
    put(t, &a->values, READ, random_bytes(STRIDED(dtype, rows, columns)));
}

void draw_convert(trial *t) {
    moe_convert_args *a = begin_trial(t, &convert_op, sizeof *a);
    put(t, &a->in, READ, random_bytes(any_shape((moe_dtype)pick(MOE_F32, MOE_F8_E5M2))));
    put(t, &a->out, MOVED, shaped_like(a->in, (moe_dtype)pick(MOE_F32, MOE_F8_E5M2)));
}
