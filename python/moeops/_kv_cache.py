"""RMS norm, rotary position embedding and the write to a KV cache."""

from ._arrays import A, Array
from ._arrays._dlpack import adopting
from ._call import Call, axis


@adopting
def kv_rmsnorm_rope_cache(
    kv: A,
    gamma: "Array | None",
    cos: Array,
    sin: Array,
    index: "Array | None" = None,
    k_cache: "Array | None" = None,
    v_cache: "Array | None" = None,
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

    Without the caches and `v`, it serves for Q: `k_out` is the whole row, and `v_out` is empty.

    `cache_mode` is "contiguous", "paged", "paged_block", "paged_nz" or "paged_block_nz", and
    `rope_style` is "deinterleave", "half" or "pairs".
    """
    call = Call("kv_rmsnorm_rope_cache")
    dtype = call.main("kv", kv)
    call.optional(gamma=gamma, positions=positions, index=index)
    call.read("cos", cos)
    call.read("sin", sin)
    call.optional(v=v, k_scale=k_scale, k_offset=k_offset, v_scale=v_scale, v_offset=v_offset)
    for name, cache in (("k_cache", k_cache), ("v_cache", v_cache)):
        if cache is not None:
            call.write(name, cache)
    width, rope = axis(kv.shape, -1), axis(cos.shape, -1) * (1 if positions is None else 2)
    latent = v is None and k_cache is not None
    k_length, v_length = (rope, max(width - rope, 0)) if latent else (width, 0)
    v_length = v_length if v is None else axis(v.shape, -1)
    k_out = call.output("k_out", (*kv.shape[:3], min(k_length, width)), dtype)
    v_out = call.output("v_out", (*kv.shape[:3], v_length), dtype)
    if v is None and not latent:
        del call.fields["v_out"]
    call.run(epsilon=epsilon, cache_mode=cache_mode, rope_style=rope_style)
    return k_out, v_out
