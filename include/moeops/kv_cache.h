/* RMS norm, rotary position embedding and the write to a KV cache, in one pass over each token.
 *
 * B sequences of S tokens have N heads each. docs/ops.md has a worked example. */
#ifndef MOEOPS_KV_CACHE_H
#define MOEOPS_KV_CACHE_H

#include <moeops/context.h>
#include <moeops/tensor.h>

/* Where token (b, s) goes. P is the page size, and d the length of a row. */
typedef enum moe_cache_mode {
    /* Caches [>= B, N, L, d] and index [B, S]: to [b, n, index[b, s]]. */
    MOE_CACHE_CONTIGUOUS = 0,
    /* Caches [pages, P, N, d] and index [B*S]: to page i / P, row i % P, for i = index[b*S + s]. */
    MOE_CACHE_PAGED = 1,
    /* The same caches, and index [B * ceil(S/P)] with one entry for every P tokens of a sequence:
     * to page index[b*ceil(S/P) + s/P] / P, row s % P. */
    MOE_CACHE_PAGED_BLOCK = 2,
    /* As the two above, but the caches are contiguous and their memory is read as
     * [pages, N, d/d0, P, d0]. d0 elements are 32 bytes, and d0 must divide d. */
    MOE_CACHE_PAGED_NZ = 3,
    MOE_CACHE_PAGED_BLOCK_NZ = 4,
} moe_cache_mode;

/* rope(x) = a * cos + b * sin. For x = (x0, x1, x2, x3): */
typedef enum moe_rope_style {
    MOE_ROPE_DEINTERLEAVE = 0, /* a = (x0, x2, x1, x3), b = (-x1, -x3, x0, x2); CANN, DeepSeek */
    MOE_ROPE_HALF = 1,         /* a = x, b = (-x2, -x3, x0, x1); NeoX */
    MOE_ROPE_PAIRS = 2,        /* a = x, b = (-x1, x0, -x3, x2); GPT-J */
} moe_rope_style;

/* With norm(x) = x / sqrt(mean(x^2) + epsilon) * gamma, each head of each token gives two rows:
 *
 *   without v, D = G + Dr:   K = rope(kv[G:])                               V = norm(kv[:G])
 *   with v, D = G >= Dr:     K = norm(kv), with rope on its first Dr        V = v
 *
 * Without gamma there is no norm, and G follows from D. Without the caches and `index`, only k_out
 * and v_out are written. A call with k_out alone takes the second form, and so serves for Q.
 * With Dr = 0 it is a plain RMS norm.
 *
 * With `positions`, cos and sin are tables that hold each angle once. Without, they hold each
 * twice: half a row apart, or side by side under MOE_ROPE_PAIRS. In the second form that is checked
 * for a table narrower than the head. When B = N > 1, a table of three axes could be meant for
 * either, so its first axis must be 1.
 *
 * Index -1 skips the write to the caches, and any other index outside them is MOE_ERR_INDEX. Where
 * two tokens name one place, the one with the larger b*S + s wins. A block that fills part of a
 * page replaces only those rows. The two caches agree in pages and P, or in L, and outside the NZ
 * modes they may be views of one buffer.
 *
 * A cache is float, I8, F8_E4M3 or F8_E5M2. An 8-bit one requires its scale, and gets
 * row * scale + offset, rounded to nearest even and saturated; NaN stays NaN in fp8, and is 0 in
 * I8. A float one takes neither scale nor offset. */
typedef struct kv_rmsnorm_rope_cache_args {
    moe_tensor kv;    /* float [B, N, S, D] */
    moe_tensor gamma; /* optional: float [G], G >= 1 */
    /* With positions: float [rows, Dr/2]. Without: float [..., Dr], broadcast to [B, N, S, Dr]. */
    moe_tensor cos, sin;
    moe_tensor index; /* index, with the caches; see moe_cache_mode */
    float epsilon;    /* required with gamma: finite, above 0; CANN has 1e-5 */
    moe_tensor v;     /* optional: float [B, N, S, Dv] */
    moe_cache_mode cache_mode;
    moe_rope_style rope_style;
    moe_tensor k_scale, k_offset; /* for an 8-bit k_cache: F32 [1], [Dk] or [N, Dk] */
    moe_tensor v_scale, v_offset; /* for an 8-bit v_cache: F32 [1], [Dv] or [N, Dv] */
    moe_tensor k_cache, v_cache;  /* both or neither; updated in place, with rows of Dk and Dv */
    moe_tensor k_out; /* out, optional: float [B, N, S, Dk]; K unquantized, skipped tokens too */
    moe_tensor v_out; /* out, optional: float [B, N, S, Dv]; the same for V */
    moe_tensor positions; /* optional: index [B, S], each token's row of cos and sin */
} kv_rmsnorm_rope_cache_args;

MOE_API moe_status kv_rmsnorm_rope_cache(moe_context *ctx, const kv_rmsnorm_rope_cache_args *args);
MOE_CXX_OVERLOAD(kv_rmsnorm_rope_cache)

#endif
