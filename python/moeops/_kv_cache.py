"""RMS norm, rotary position embedding and the write to a KV cache."""

from ._arrays import A, Array
from ._call import Call, axis
from ._dlpack import adopting


@adopting
def kv_rmsnorm_rope_cache(
    kv: A,
    gamma: "Array | None",
    cos: Array,
    sin: Array,
    index: Array,
    k_cache: Array,
    v_cache: Array,
    *,
    epsilon: float = 0,
    positions: "Array | None" = None,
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
    `positions` [B, S] names each token's row of `cos` and `sin`, which are [rows, Dr/2]. `gamma`
    needs `epsilon`; if it is None, there is no norm.

    `cache_mode` is "contiguous", "paged", "paged_block", "paged_nz" or "paged_block_nz", and
    `rope_style` is "deinterleave", "half" or "pairs".
    """
    call = Call("kv_rmsnorm_rope_cache")
    dtype = call.main("kv", kv)
    call.optional(gamma=gamma, positions=positions)
    call.read("cos", cos)
    call.read("sin", sin)
    call.read("index", index)
    call.optional(v=v, k_scale=k_scale, k_offset=k_offset, v_scale=v_scale, v_offset=v_offset)
    call.write("k_cache", k_cache)
    call.write("v_cache", v_cache)
    width, rope = axis(kv.shape, -1), axis(cos.shape, -1) * (1 if positions is None else 2)
    k_length, v_length = (rope, max(width - rope, 0)) if v is None else (width, axis(v.shape, -1))
    k_out = call.output("k_out", (*kv.shape[:3], min(k_length, width)), dtype)
    v_out = call.output("v_out", (*kv.shape[:3], v_length), dtype)
    call.run(epsilon=epsilon, cache_mode=cache_mode, rope_style=rope_style)
    return k_out, v_out
