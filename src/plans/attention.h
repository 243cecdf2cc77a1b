/* A checked call of moe_attention. */
#ifndef MOE_PLANS_ATTENTION_H
#define MOE_PLANS_ATTENTION_H

#include <moeops/attention.h>

#include "core/tensor.h"

/* k or v. A cache that is not paged has a page for each sequence. */
typedef struct moe_cache_side {
    moe_tensor rows; /* [pages, P, Hkv, d]; in the NZ modes, only its shape holds */
    moe_format format;
    int64_t length;           /* of a row, in channels */
    moe_tensor scale, offset; /* absent, or broadcast to [Hkv, length] */
} moe_cache_side;

typedef struct moe_sequence {
    int64_t first_token, tokens, keys;
    const int32_t *pages; /* checked; NULL: its page is its own number */
} moe_sequence;

typedef struct moe_attention_plan {
    const moe_attention_args *args;
    int64_t heads, group; /* Hkv, and Hq / Hkv */
    double scale;
    bool tiled; /* an NZ mode */
    moe_cache_side k, v;
    int64_t sequence_count;
    const moe_sequence *sequences;
} moe_attention_plan;

/* The keys that `causal` and `window` leave to a sequence's token. They may be none. */
static inline moe_range moe_keys_in_reach(const moe_attention_args *args, const moe_sequence *s,
                                          int64_t token) {
    const int64_t end = args->causal ? moe_max(s->keys - s->tokens + token + 1, 0) : s->keys;
    return (moe_range){args->window > 0 ? moe_max(end - args->window, 0) : 0, end};
}

#endif
