/* Attention over a cache of keys and values. docs/ops.md has a worked example.
 *
 * T tokens have Hq heads each, and the cache has Hkv. Head h reads the cache's head h / (Hq / Hkv).
 * Keys have Dk elements and values Dv, each from 1 to MOE_MAX_HEAD_SIZE. */
#ifndef MOEOPS_ATTENTION_H
#define MOEOPS_ATTENTION_H

#include <moeops/experts.h>
#include <moeops/kv_cache.h>

#define MOE_MAX_HEAD_SIZE 1024

/* out[t, h] = the sum over the keys j that t sees of softmax(score)[j] * v[j], where
 *
 *   score[j] = softcap * tanh(scale * q[t, h] . k[j] / softcap) + mask[t, j]
 *
 * A token that sees no key gets zeros. A key that a token does not see may hold anything, NaN too.
 * One that it sees, and that holds NaN or an infinity, makes that head's result unspecified.
 *
 * The relative L2 error is at most 5e-3 under MOE_PRECISION_FAST, which may multiply in int16.
 * Under MOE_PRECISION_EXACT it is 1e-5, for scores of up to 30 or so: they are f32.
 *
 * The bits depend neither on the threads nor on the other sequences. They do depend on how many
 * tokens a sequence brings, and on how many keys those share: few and many have their own kernels.
 */
typedef struct moe_attention_args {
    moe_tensor q; /* float [T, Hq, Dk] */
    /* [L, Hkv, d] for one sequence; [>= B, Hkv, L, d] for B; or [pages, P, Hkv, d] with page_table.
     * d is Dk in k, and Dv in v, which may be a view of k. Each is float, or 8-bit with its scale,
     * or U8 with its format. */
    moe_tensor k, v;
    /* Optional: float [T, L], by each key's place in the token's sequence. -inf hides a key. With
     * key_counts, L need only reach the largest. */
    moe_tensor mask;
    bool causal;      /* of a sequence's S tokens and L keys, token s sees those up to L - S + s */
    int64_t window;   /* with causal: only the last so many of those; 0: all */
    float scale;      /* 0: 1 / sqrt(Dk) */
    float softcap;    /* 0: no cap */
    moe_tensor sinks; /* optional: F32 [Hq], one more score for each head, which has no value */
    moe_precision precision;
    moe_tensor out; /* out: float [T, Hq, Dv] */

    /* Optional: index [B], with a sum of T. Each sequence's tokens follow those of the one before.
     * Absent: each has T / B. The first of these three that is set gives B, or else the cache. */
    moe_tensor token_counts;
    moe_tensor key_counts; /* optional: index [B]; absent: all that a sequence has room for */
    /* index [B, n], for the paged modes: key j is row j % P of page page_table[b, j / P]. Page -1
     * hides its keys. */
    moe_tensor page_table;
    moe_cache_mode cache_mode; /* that which kv_rmsnorm_rope_cache was given */
    /* For the two caches that it writes without `v`: a key is the row of v, and then that of k. */
    bool latent;
    /* The same as it was given, for I8 and fp8. A row is (what is stored - offset) / scale. */
    moe_tensor k_scale, k_offset, v_scale, v_offset;
    /* MOE_FORMAT_Q8_0 or MOE_FORMAT_Q4_0 for ggml's caches. d is then the bytes of a row, which are
     * contiguous, and the mode is not NZ. */
    moe_format k_format, v_format;
} moe_attention_args;

MOE_API moe_status moe_attention(moe_context *ctx, const moe_attention_args *args);
MOE_CXX_OVERLOAD(moe_attention)

#endif
