"""Attention, and the two steps of a gated delta net."""

from ._arrays import A, Array
from ._arrays._dlpack import adopting
from ._call import Call, axis

# The bytes that 32 channels take.
_BLOCKS = {"q8_0": 34, "q4_0": 18}


@adopting
def attention(
    q: A,
    k: Array,
    v: Array,
    *,
    mask: "Array | None" = None,
    causal: bool = False,
    window: int = 0,
    scale: float = 0,
    softcap: float = 0,
    sinks: "Array | None" = None,
    precision: str = "fast",
    out: A | None = None,
    token_counts: "Array | None" = None,
    key_counts: "Array | None" = None,
    page_table: "Array | None" = None,
    cache_mode: str = "contiguous",
    latent: bool = False,
    k_scale: "Array | None" = None,
    k_offset: "Array | None" = None,
    v_scale: "Array | None" = None,
    v_offset: "Array | None" = None,
    k_format: str = "dense",
    v_format: str = "dense",
) -> A:
    """Returns `out` [T, Hq, Dv], for `q` [T, Hq, Dk] and a cache of `k` and `v` [L, Hkv, d].

    `mask` [T, L] is added to the scores. With `causal`, token t sees the keys up to L - T + t, or
    the last `window` of those. A `scale` of 0 stands for 1 / sqrt(Dk).

    For B sequences the caches are [B, Hkv, L, d], or [pages, P, Hkv, d] with `page_table` [B, n]
    and a paged `cache_mode`. `token_counts` and `key_counts` [B] give their lengths.
    """
    call = Call("moe_attention")
    dtype = call.main("q", q)
    call.read("k", k)
    call.read("v", v)
    call.optional(mask=mask, sinks=sinks, page_table=page_table)
    call.optional(token_counts=token_counts, key_counts=key_counts)
    call.optional(k_scale=k_scale, k_offset=k_offset, v_scale=v_scale, v_offset=v_offset)
    size = axis(v.shape, -1) * 32 // _BLOCKS.get(str(v_format).lower(), 32)
    result: A = call.output("out", (axis(q.shape, 0), axis(q.shape, 1), size), dtype, out)
    call.fields.update(causal=causal, window=window, scale=scale, softcap=softcap, latent=latent)
    call.run(precision=precision, cache_mode=cache_mode, k_format=k_format, v_format=v_format)
    return result


@adopting
def causal_conv(
    x: A,
    weight: Array,
    state: "Array | None" = None,
    *,
    silu: bool = False,
    out: A | None = None,
    state_out: A | None = None,
) -> tuple[A, A]:
    """Convolves each channel of `x` [B, S, C] with its row of `weight` [C, W].

    `state` [B, C, W - 1] has the inputs before those, and defaults to zeros. Returns `out`, and
    `state_out` for the next call. They may be given, as `x` and `state` themselves too.
    """
    call = Call("moe_causal_conv")
    dtype = call.main("x", x)
    call.fields["weight"] = call.view("weight", weight, weight=True)
    call.optional(state=state)
    result = call.output("out", x.shape, dtype, out)
    shape = axis(x.shape, 0), axis(x.shape, 2), max(axis(weight.shape, 1) - 1, 0)
    last = call.output("state_out", shape, dtype, state_out)
    call.run(silu=silu)
    return result, last


@adopting
def delta_rule(
    q: A,
    k: Array,
    v: Array,
    gate: Array,
    beta: Array,
    state: "Array | None" = None,
    *,
    scale: float = 0,
    tiled_heads: bool = False,
    out: A | None = None,
    state_out: A | None = None,
) -> tuple[A, A]:
    """The gated delta rule, for `q` and `k` [B, S, Hk, Dk] and `v` [B, S, H, Dv].

    `gate` [B, S, H] or [B, S, H, Dk] is the logarithm of the decay, and `beta` [B, S, H] the rate.
    `state` is float32 [B, H, Dv, Dk], and defaults to zeros. Returns `out` [B, S, H, Dv], and
    `state_out` for the next call, which may be given as `state` itself.
    """
    call = Call("moe_delta_rule")
    dtype = call.main("q", q)
    for name, array in (("k", k), ("v", v), ("gate", gate), ("beta", beta)):
        call.read(name, array)
    call.optional(state=state)
    result = call.output("out", v.shape, dtype, out)
    shape = axis(v.shape, 0), axis(v.shape, 2), axis(v.shape, 3), axis(q.shape, 3)
    last = call.output("state_out", shape, call.dtype(None), state_out)
    call.run(scale=scale, tiled_heads=tiled_heads)
    return result, last
