#include "ops/tensor/mask.h"

#include "core/contiguous.h"
#include "kernels/kernels.h"
#include "runtime/parallel.h"

static int64_t flag_bits(const moe_mask *mask, int64_t first, int64_t n, uint64_t *bits) {
    uint8_t buffer[MOE_MASK_CHUNK];
    return mask->kernels->pack(bits, moe_read_contiguous(&mask->flags, first, n, buffer), n);
}

static int64_t count_flags(const moe_mask *mask, moe_range flags) {
    uint64_t bits[MOE_MASK_CHUNK / MOE_MASK_WORD];
    int64_t count = 0;
    for (int64_t first = flags.begin; first < flags.end; first += MOE_MASK_CHUNK)
        count += flag_bits(mask, first, moe_min(MOE_MASK_CHUNK, flags.end - first), bits);
    return count;
}

static void count_task(void *data, int64_t part, int32_t worker) {
    (void)worker;
    const moe_mask *mask = data;
    mask->before[part + 1] = count_flags(mask, moe_mask_part(mask->period, mask->parts, part));
}

/* Merging leaves at most one broadcast axis at each end. */
static void find_repeats(moe_mask *mask, const moe_tensor *t) {
    moe_tensor *flags = &mask->flags;
    *flags = moe_merge_axes(t);
    mask->row = 1;
    if (flags->strides[flags->ndim - 1] == 0) {
        mask->row = flags->shape[--flags->ndim];
        *flags = moe_merge_axes(flags);
    }
    mask->period = moe_element_count(flags) / (flags->strides[0] == 0 ? flags->shape[0] : 1);
}

bool moe_mask_open(moe_call *call, moe_mask *mask, const moe_tensor *t, int64_t parts) {
    find_repeats(mask, t);
    mask->kernels = &call->ctx->kernels->scatter;
    mask->parts = parts;
    mask->before = moe_scratch(call, parts + 1, sizeof *mask->before);
    if (!mask->before)
        return false;
    if (moe_task_count(call->ctx, mask->period, 1) > 1)
        moe_parallel_for(call->ctx, parts, count_task, mask);
    else
        for (int64_t part = 0; part < parts; part++)
            count_task(mask, part, 0);
    mask->before[0] = 0;
    for (int64_t part = 0; part < parts; part++)
        mask->before[part + 1] += mask->before[part];
    return true;
}

int64_t moe_mask_rank(const moe_mask *mask, int64_t position) {
    int64_t flag = position / mask->row, column = position % mask->row;
    int64_t phase = flag % mask->period, length = moe_mask_part_length(mask->period, mask->parts);
    int64_t rows = flag / mask->period * mask->before[mask->parts] + mask->before[phase / length] +
                   count_flags(mask, (moe_range){phase - phase % length, phase});
    bool in_true_row = column > 0 && count_flags(mask, (moe_range){flag, flag + 1}) > 0;
    return rows * mask->row + (in_true_row ? column : 0);
}

int64_t moe_mask_bits(const moe_mask *mask, int64_t first, int64_t n, uint64_t *bits) {
    int64_t row = mask->row;
    if (row == 1)
        return flag_bits(mask, first, n, bits);
    /* Each flag is one store of a fixed size, whose excess the next overwrites. */
    uint8_t buffer[MOE_MASK_CHUNK], repeated[MOE_MASK_CHUNK + 2 * MOE_MASK_LONG_ROW];
    int64_t column = first % row, rows = moe_ceil_div(column + n, row);
    const uint8_t *flags = moe_read_contiguous(&mask->flags, first / row, rows, buffer);
    for (int64_t i = 0; i < rows; i++)
        memset(repeated + i * row, flags[i], MOE_MASK_LONG_ROW);
    return mask->kernels->pack(bits, repeated + column, n);
}
