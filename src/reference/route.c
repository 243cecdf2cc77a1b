#include <float.h>
#include <stdlib.h>

#include "reference/elements.h"
#include "reference/reference.h"

/* An expert or a group. */
typedef struct candidate {
    int64_t index;
    float rank, score;
    bool dropped;
} candidate;

static int best_first(const void *left, const void *right) {
    const candidate *a = left, *b = right;
    if (a->dropped != b->dropped)
        return a->dropped ? 1 : -1;
    if (!isnan(a->rank) != !isnan(b->rank))
        return isnan(a->rank) ? 1 : -1;
    if (a->rank < b->rank || a->rank > b->rank)
        return a->rank < b->rank ? 1 : -1;
    return (a->index > b->index) - (a->index < b->index);
}

static void sort(candidate *candidates, int64_t count) {
    qsort(candidates, (size_t)count, sizeof *candidates, best_first);
}

static double logit_of(const moe_route_args *args, int64_t token, int64_t expert) {
    double logit = moe_get_real(&args->logits, token * args->logits.shape[1] + expert);
    return isnan(logit) ? -INFINITY : logit;
}

/* e^(logit - largest), with the infinite cases that softmax needs. */
static double mass_of(double logit, double largest) {
    if (logit == -INFINITY)
        return 0;
    return logit == largest ? 1 : exp(logit - largest);
}

static double score_of(moe_score score, double logit, double largest, double total) {
    if (score == MOE_SCORE_SIGMOID)
        return 1 / (1 + exp(-logit));
    if (score == MOE_SCORE_SQRTSOFTPLUS)
        return sqrt(fmin(fmax(logit, 0), FLT_MAX) + log1p(exp(-fabs(logit))));
    return total > 0 ? mass_of(logit, largest) / total : 0;
}

static void score_experts(const moe_route_args *args, int64_t token, candidate *experts) {
    int64_t count = args->logits.shape[1];
    double largest = -INFINITY, total = 0;
    for (int64_t e = 0; e < count; e++)
        largest = fmax(largest, logit_of(args, token, e));
    for (int64_t e = 0; e < count; e++)
        total += mass_of(logit_of(args, token, e), largest);
    for (int64_t e = 0; e < count; e++) {
        double logit = logit_of(args, token, e);
        float s = (float)score_of(args->score, logit, largest, total);
        float rank = moe_present(&args->bias) ? s + (float)moe_get_real(&args->bias, e)
                     : args->groups > 1       ? s
                                              : (float)logit;
        experts[e] = (candidate){e, rank, s, false};
    }
}

static void drop_groups(const moe_route_args *args, candidate *experts, candidate *groups) {
    int64_t size = args->logits.shape[1] / args->groups;
    for (int64_t g = 0; g < args->groups; g++) {
        sort(experts + g * size, size);
        groups[g] = (candidate){.index = g};
        for (int64_t i = 0; i < args->group_top; i++)
            groups[g].rank += experts[g * size + i].rank;
    }
    sort(groups, args->groups);
    for (int64_t g = args->top_groups; g < args->groups; g++)
        for (int64_t i = 0; i < size; i++)
            experts[groups[g].index * size + i].dropped = true;
}

bool moe_reference_route(moe_call *call, const moe_route_args *args) {
    int64_t count = args->logits.shape[1], k = args->expert_ids.shape[1];
    candidate *experts = moe_scratch(call, count + args->groups, sizeof *experts);
    if (!experts)
        return false;
    for (int64_t token = 0; token < args->logits.shape[0]; token++) {
        score_experts(args, token, experts);
        if (args->groups > 1)
            drop_groups(args, experts, experts + count);
        sort(experts, count);
        double sum = 0;
        for (int64_t j = 0; j < k; j++)
            sum += experts[j].score;
        for (int64_t j = 0; j < k; j++) {
            double weight = args->normalize && sum > 0 ? experts[j].score / sum : experts[j].score;
            moe_set_index(&args->expert_ids, token * k + j, experts[j].index);
            moe_set_real(&args->weights, token * k + j, weight * args->scale);
        }
    }
    return true;
}
