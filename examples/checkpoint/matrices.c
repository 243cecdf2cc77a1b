#include "checkpoint/matrices.h"

#include <inttypes.h>

#include "checkpoint/views.h"

#define USUAL_GROUP 128

bool matrix_select(stored_weight *stored, int32_t expert, int32_t experts, problem *why) {
    moe_weight *w = &stored->weight;
    const struct {
        moe_tensor *tensor;
        const char *name;
    } parts[] = {{&w->data, "data"},
                 {&w->scales, "scales"},
                 {&w->zeros, "zeros"},
                 {&w->input_groups, "g_idx"},
                 {&w->bias, "bias"}};
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++) {
        moe_tensor *t = parts[i].tensor;
        if (t->dtype == MOE_NONE || (t == &w->scales && element_count(t) == 1 && t->ndim < 2))
            continue;
        if (t->ndim == 0 || t->shape[0] != experts)
            return FAIL(why, "%s has %s for %" PRId64 " experts, but the layer has %d",
                        stored->name, parts[i].name, t->shape[0], experts);
        *t = view_at(*t, expert);
    }
    return true;
}

/* How many of `length` share each of `count` scales. The shapes alone cannot show a last group that
 * is short. 0 leaves it to the library. */
static int32_t group_size(int64_t length, int64_t count, int32_t configured) {
    if (count == 1 || count == length)
        return 0;
    if (configured && count == (length + configured - 1) / configured)
        return configured;
    return count == (length + USUAL_GROUP - 1) / USUAL_GROUP ? USUAL_GROUP : 0;
}

static void set_groups(moe_weight *w, const quantization *config) {
    const int64_t *data = w->data.shape, *scales = w->scales.shape;
    if (w->format == MOE_FORMAT_FP8) {
        w->group_outputs = group_size(data[0], scales[0], config->group_outputs);
        w->group_inputs = group_size(data[1], scales[1], config->group_inputs);
        /* A fused gate and up that are smaller than a block still have a scale each. */
        if (scales[0] == 2 && w->group_outputs >= data[0])
            w->group_outputs = (int32_t)(data[0] / 2);
    } else if (w->format == MOE_FORMAT_INT4) {
        w->group_inputs = group_size(8 * data[1], scales[1], config->group_inputs);
    } else if (w->format == MOE_FORMAT_GPTQ) {
        w->group_inputs = group_size(8 * data[0], scales[0], config->group_inputs);
    } else if (w->format == MOE_FORMAT_AWQ) {
        w->group_inputs = group_size(data[0], scales[0], config->group_inputs);
    }
}

bool matrix_finish(stored_weight *stored, const quantization *config, bool transposed,
                   int64_t shape[3], problem *why) {
    moe_weight *w = &stored->weight;
    if (w->format == MOE_FORMAT_FP4 && w->data.ndim == 3) /* GPT-OSS's [N, K/32, 16] */
        w->data = view_matrix(w->data, w->data.shape[0], w->data.shape[1] * w->data.shape[2]);
    if (w->data.ndim != 2)
        return FAIL(why, "%s has %d axes for each expert, but must have 2", stored->name,
                    w->data.ndim);
    if (element_count(&w->data) == 0)
        return FAIL(why, "%s is empty", stored->name);
    /* GPTQ v2 stores its zeros as they are, which makes it the transpose of INT4. */
    if (stored->gptq_v2)
        w->format = MOE_FORMAT_INT4;
    if (transposed || stored->gptq_v2) {
        w->data = view_transposed(w->data);
        w->scales = view_transposed(w->scales);
        w->zeros = view_transposed(w->zeros);
    }
    if (w->format == MOE_FORMAT_FP8 && w->scales.ndim < 2) /* for the tensor, or for each row */
        w->scales = view_matrix(w->scales, element_count(&w->scales), 1);
    set_groups(w, config);

    if (moe_weight_shape(NULL, w, shape) != MOE_OK)
        return FAIL(why, "%s is not valid %s: %s", stored->name, stored->layout,
                    moe_last_error(NULL));
    return true;
}

bool matrix_split(const stored_weight *fused, bool alternating, moe_weight *gate, moe_weight *up,
                  problem *why) {
    const moe_weight *w = &fused->weight;
    int64_t rows = w->data.shape[0] / 2, step = alternating ? 2 : 1;
    bool scale_per_row = w->scales.shape[0] == 2 * rows;
    int64_t block = w->group_outputs;
    if (!block && w->scales.shape[0])
        block = 2 * rows / w->scales.shape[0];
    if (w->zeros.dtype != MOE_NONE || (!scale_per_row && block % 2))
        return FAIL(why, "%s has gate and up in alternate rows, which cannot be parted in this %s",
                    fused->name, fused->layout);
    moe_weight *halves[] = {gate, up};
    for (int half = 0; half < 2; half++) {
        moe_weight *out = halves[half];
        int64_t first = alternating ? half : half * rows;
        *out = *w;
        out->data = view_rows(w->data, first, rows, step);
        out->bias = view_rows(w->bias, first, rows, step);
        if (scale_per_row)
            out->scales = view_rows(w->scales, first, rows, step);
        out->group_outputs = scale_per_row ? 0 : w->group_outputs / 2;
    }
    return true;
}
