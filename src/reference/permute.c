#include <stdlib.h>

#include "reference/elements.h"
#include "reference/reference.h"

typedef struct entry {
    int64_t id, slot;
} entry;

static int by_id_then_slot(const void *left, const void *right) {
    const entry *a = left, *b = right;
    if (a->id != b->id)
        return a->id < b->id ? -1 : 1;
    return (a->slot > b->slot) - (a->slot < b->slot);
}

bool moe_reference_permute(moe_call *call, const moe_token_permute_args *args,
                           const moe_slots *slots) {
    entry *sorted = moe_scratch(call, slots->count, sizeof *sorted);
    if (!sorted)
        return false;
    int64_t kept = 0, rows = args->permuted.shape[0];
    for (int64_t slot = 0; slot < slots->count; slot++)
        if (slots->ids[slot] != -1)
            sorted[kept++] = (entry){moe_get_index(&args->expert_ids, slot), slot};
    qsort(sorted, (size_t)kept, sizeof *sorted, by_id_then_slot);
    int64_t mapped = args->full_row_map ? kept : moe_min(kept, rows);
    kept = moe_min(kept, rows);

    for (int64_t slot = 0; slot < slots->count; slot++)
        moe_set_index(&args->row_map, slot, -1);
    for (int64_t rank = 0; rank < mapped; rank++)
        moe_set_index(&args->row_map, sorted[rank].slot, rank);

    size_t size = moe_dtype_size(args->tokens.dtype);
    for (int64_t i = 0; i < moe_element_count(&args->permuted); i++) {
        int64_t length = moe_element_count(&args->permuted) / rows, rank = i / length;
        if (rank < kept)
            memmove(
                moe_element(&args->permuted, i),
                moe_element(&args->tokens, sorted[rank].slot / slots->top_k * length + i % length),
                size);
        else
            memset(moe_element(&args->permuted, i), 0, size);
    }

    int64_t experts = moe_present(&args->cum_count) ? args->cum_count.shape[0] : 0;
    for (int64_t expert = 0, rank = 0; expert < experts; expert++) {
        while (rank < kept && sorted[rank].id <= expert)
            rank++;
        moe_set_index(&args->cum_count, expert, rank);
    }
    return true;
}
