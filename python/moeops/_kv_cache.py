"""RMS norm, rotary position embedding and the write to a KV cache."""

from ._arrays import A, Array
from ._call import Call, axis


def kv_rmsnorm_rope_cache(
    kv: A,
    gamma: Array,
    cos: Array,
    sin: Array,
    index: Array,
    k_cache: Array,
    v_cache: Array,
    *,
    epsilon: float,
    v: "Array | None" = None,
    cache_mode: str = "contiguous",
    rope_style: str = "deinterleave",
    k_scale: "Array | None" = None,
    k_offset: "Array | None" = None,
    v_scale: "Array | None" = None,
    v_offset: "Array | None" = None,
) -> tuple[A, A]:
    """Writes each token's K and V rows into the caches, in place, at the places that `index` names.

    Returns `k_out` and `v_out` [B, N, S, d]: those rows, unquantized, in the dtype of `kv`.
    `cache_mode` is "contiguous", "paged", "paged_block", "paged_nz" or "paged_block_nz", and
    `rope_style` is "deinterleave", "half" or "pairs".
    """
    call = Call("kv_rmsnorm_rope_cache")
    dtype = call.main("kv", kv)
    call.read("gamma", gamma)
    call.read("cos", cos)
    call.read("sin", sin)
    call.read("index", index)
    call.optional(v=v, k_scale=k_scale, k_offset=k_offset, v_scale=v_scale, v_offset=v_offset)
    call.write("k_cache", k_cache)
    call.write("v_cache", v_cache)
    k_like, v_like = (cos, gamma) if v is None else (gamma, v)
    k_out = call.output("k_out", (*kv.shape[:3], axis(k_like.shape, -1)), dtype)
    v_out = call.output("v_out", (*kv.shape[:3], axis(v_like.shape, -1)), dtype)
    call.run(epsilon=epsilon, cache_mode=cache_mode, rope_style=rope_style)
    return k_out, v_out
