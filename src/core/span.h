/* The bytes that a tensor lies in, and whether two tensors share any. */
#ifndef MOE_CORE_SPAN_H
#define MOE_CORE_SPAN_H

#include "core/tensor.h"

/* An axis: the offsets 0, stride, ... last * stride, in bytes. */
typedef struct moe_steps {
    int64_t stride, last;
} moe_steps;

typedef struct moe_span {
    uintptr_t begin, end;
    int32_t element_bytes, axis_count;
    moe_steps axes[MOE_MAX_DIMS]; /* those that are longer than 1 */
} moe_span;

/* Of a checked tensor that has elements. */
void moe_describe_span(const moe_tensor *t, moe_span *span);

/* The search behind both answers is hard in general. Strides that no slicing of one array would
 * give may exhaust it, and then count as an overlap. */
bool moe_span_repeats(const moe_span *span);
bool moe_spans_share_a_byte(const moe_span *a, const moe_span *b);

static inline bool moe_spans_collide(const moe_span *a, const moe_span *b) {
    return a->begin < b->end && b->begin < a->end && moe_spans_share_a_byte(a, b);
}

#endif
