/* Both questions ask whether some offset is a sum of one step along each of several axes. */
#include "core/span.h"

#define MOST_AXES (2 * MOE_MAX_DIMS + 1)

/* A fraction of a second. Two views with unlike steps along one axis take a try for each row. */
#define MOST_TRIES (1 << 24)

typedef struct search {
    int count;
    moe_steps axes[MOST_AXES]; /* by rising stride */
    /* Of the axes below each: their largest sum, and what divides all their sums. */
    int64_t reach[MOST_AXES + 1], divisor[MOST_AXES + 1];
    int64_t tries;
} search;

void moe_describe_span(const moe_tensor *t, moe_span *span) {
    const int64_t size = moe_element_size(t->dtype);
    span->begin = (uintptr_t)t->data;
    span->end = span->begin + (uintptr_t)size;
    span->element_bytes = (int32_t)size;
    span->axis_count = 0;
    for (int axis = t->ndim - 1; axis >= 0; axis--)
        if (t->shape[axis] > 1) {
            const moe_steps steps = {t->strides[axis] * size, t->shape[axis] - 1};
            span->axes[span->axis_count++] = steps;
            span->end += (uintptr_t)(steps.stride * steps.last);
        }
}

static void insert(moe_steps *sorted, int *count, moe_steps axis) {
    int place = (*count)++;
    for (; place > 0 && sorted[place - 1].stride > axis.stride; place--)
        sorted[place] = sorted[place - 1];
    sorted[place] = axis;
}

static int64_t common_divisor(int64_t a, int64_t b) {
    while (b != 0) {
        const int64_t rest = a % b;
        a = b;
        b = rest;
    }
    return a;
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than the axes are many */
static bool reaches(search *s, int count, int64_t offset) {
    if (count == 0 || offset == 0)
        return offset == 0;
    if (offset % s->divisor[count] != 0)
        return false;
    const moe_steps axis = s->axes[count - 1];
    const int64_t first = moe_ceil_div(moe_max(offset - s->reach[count - 1], 0), axis.stride);
    for (int64_t i = moe_min(axis.last, offset / axis.stride); i >= first; i--)
        if (++s->tries > MOST_TRIES || reaches(s, count - 1, offset - i * axis.stride))
            return true;
    return false;
}

/* An axis joins a finer one that fills its gaps, so that slices of one array leave few choices. */
static bool is_a_sum(int64_t offset, const moe_steps *sorted, int count) {
    search s = {0};
    for (const moe_steps *axis = sorted; axis < sorted + count; axis++) {
        if (axis->stride == 0 || axis->last == 0)
            continue;
        moe_steps *finer = s.axes;
        while (finer < s.axes + s.count && (axis->stride % finer->stride != 0 ||
                                            axis->stride / finer->stride - 1 > finer->last))
            finer++;
        if (finer < s.axes + s.count)
            finer->last += axis->stride / finer->stride * axis->last;
        else
            s.axes[s.count++] = *axis;
    }
    for (int i = 0; i < s.count; i++) {
        s.reach[i + 1] = s.reach[i] + s.axes[i].stride * s.axes[i].last;
        s.divisor[i + 1] = common_divisor(s.axes[i].stride, s.divisor[i]);
    }
    return reaches(&s, s.count, offset);
}

/* Two positions differ last along some axis. There one is ahead, and the finer axes, along which it
 * may be ahead or behind, must make up for that. */
bool moe_span_repeats(const moe_span *span) {
    moe_steps axes[MOE_MAX_DIMS];
    int count = 0;
    for (int i = 0; i < span->axis_count; i++)
        insert(axes, &count, span->axes[i]);
    int64_t finer_reach = 0;
    for (int i = 0; i < count; i++) {
        const moe_steps axis = axes[i];
        axes[i].last = axis.last - 1;
        if (finer_reach >= axis.stride && is_a_sum(finer_reach - axis.stride, axes, i + 1))
            return true;
        axes[i].last = 2 * axis.last;
        finer_reach += axis.stride * axis.last;
    }
    return false;
}

/* A way forward from the first byte of a must meet a way back from the last byte of b. */
bool moe_spans_share_a_byte(const moe_span *a, const moe_span *b) {
    moe_steps axes[MOST_AXES] = {{1, a->element_bytes - 1 + b->element_bytes - 1}};
    int count = 1;
    for (int i = 0; i < a->axis_count; i++)
        insert(axes, &count, a->axes[i]);
    for (int i = 0; i < b->axis_count; i++)
        insert(axes, &count, b->axes[i]);
    return is_a_sum((int64_t)(b->end - 1 - a->begin), axes, count);
}
