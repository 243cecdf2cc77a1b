"""Choosing each token's experts, and sending tokens to them and back."""

import math
from typing import overload

from . import _native
from ._arrays import A, Array, DType
from ._arrays._dlpack import adopting
from ._call import Call, axis


def _wide(index: int) -> int:
    """The dtype for counts and places, which int16 could not hold."""
    return _native.I32 if index == _native.I16 else index


@adopting
def route(
    logits: A,
    top_k: int,
    *,
    score: str = "softmax",
    bias: "Array | None" = None,
    groups: int = 1,
    top_groups: int = 0,
    group_top: int = 1,
    normalize: bool = False,
    scale: float = 1,
    dtype: "DType | None" = None,
) -> tuple[A, A]:
    """Returns `expert_ids` (int64) and `weights` (`dtype`, or float32), both [T, top_k].

    Takes the experts of largest `score(logits) + bias`, largest first. With `groups`, only from the
    `top_groups` groups whose `group_top` best experts sum highest. The weights are the scores
    without bias, divided by their sum if `normalize`, times `scale`. `score` is "softmax",
    "sigmoid" or "sqrtsoftplus".
    """
    call = Call("moe_route")
    call.main("logits", logits)
    call.optional(bias=bias)
    shape = axis(logits.shape, 0), call.length("top_k", top_k)
    expert_ids = call.output("expert_ids", shape, _native.I64)
    weights = call.output("weights", shape, call.dtype(dtype))
    call.run(
        score=score,
        groups=groups,
        top_groups=top_groups,
        group_top=group_top,
        normalize=normalize,
        scale=scale,
    )
    return expert_ids, weights


@adopting
def limit_capacity(
    expert_ids: A, capacity: Array, *, weights: "Array | None" = None, out: A | None = None
) -> A:
    """Expert e keeps `capacity[e]` slots: its first, or those of most `weights`. Others become -1.

    `out` may be `expert_ids` itself.
    """
    call = Call("moe_limit_capacity")
    index = call.main("expert_ids", expert_ids)
    call.read("capacity", capacity)
    call.optional(weights=weights)
    result: A = call.output("out", expert_ids.shape, index, out)
    call.run()
    return result


@adopting
def expert_count(expert_ids: A, num_experts: int) -> tuple[A, A]:
    """Returns `counts`, the number of slots of each expert, and `cum_count`, their running sum."""
    call = Call("moe_expert_count")
    index = _wide(call.main("expert_ids", expert_ids))
    shape = [call.length("num_experts", num_experts)]
    outputs = call.output("counts", shape, index), call.output("cum_count", shape, index)
    call.run()
    return outputs


@adopting
def assign_pos(expert_ids: A, cum_count: Array) -> A:
    """Returns `pos` [cum_count[-1]]: the slots of expert 0, then of expert 1, and so on."""
    call = Call("moe_assign_pos")
    index = _wide(call.main("expert_ids", expert_ids))
    sound = call.read("cum_count", cum_count) in (_native.I32, _native.I64) and cum_count.ndim == 1
    # A total that is out of range disagrees with the ids, which C reports.
    total = int(cum_count[-1]) if sound and len(cum_count) else 0
    pos: A = call.output("pos", [max(0, min(total, math.prod(expert_ids.shape)))], index)
    call.run()
    return pos


@overload
def token_permute(
    tokens: A,
    expert_ids: Array,
    num_out_tokens: int = 0,
    *,
    num_experts: None = None,
    full_row_map: bool = False,
) -> tuple[A, A]: ...
@overload
def token_permute(
    tokens: A,
    expert_ids: Array,
    num_out_tokens: int = 0,
    *,
    num_experts: int,
    full_row_map: bool = False,
) -> tuple[A, A, A]: ...
@adopting
def token_permute(
    tokens: A,
    expert_ids: Array,
    num_out_tokens: int = 0,
    *,
    num_experts: int | None = None,
    full_row_map: bool = False,
) -> tuple[A, ...]:
    """Returns `permuted` [R, ...] and `row_map` [T*k]; with `num_experts`, `cum_count` too.

    Sorts the slots stably by id: `permuted[row_map[slot]] = tokens[slot // k]`. R is T*k, or at
    most `num_out_tokens` if that is positive, or so many fewer if it is negative. A slot that is
    dropped (id -1) or does not fit gets `row_map` -1, and rows that no slot fills are zero. With
    `full_row_map`, one that does not fit keeps its rank there, as in CANN.
    """
    call = Call("moe_token_permute")
    dtype = call.main("tokens", tokens)
    index = _wide(call.read("expert_ids", expert_ids))
    slots = math.prod(expert_ids.shape)
    asked = call.integer("num_out_tokens", num_out_tokens)
    rows = min(asked, slots) if asked > 0 else max(0, slots + asked)
    outputs = [
        call.output("permuted", (rows, *tokens.shape[1:]), dtype),
        call.output("row_map", [slots], index),
    ]
    if num_experts is not None:
        outputs.append(call.output("cum_count", [call.length("num_experts", num_experts)], index))
    call.run(num_out_tokens=asked, full_row_map=full_row_map)
    return tuple(outputs)


@adopting
def token_unpermute(
    permuted: A,
    row_map: Array,
    weights: "Array | None" = None,
    *,
    top_k: int | None = None,
    full_row_map: bool = False,
) -> A:
    """Returns `out` [T, H]: `out[t]` sums `weights[t, j] * permuted[row_map[t*k + j]]` over j.

    Entries of -1 are skipped, and with `full_row_map` those past the last row too. Without
    `weights`, which are then ones, `top_k` must give k.
    """
    call = Call("moe_token_unpermute")
    dtype = call.main("permuted", permuted)
    call.read("row_map", row_map)
    call.optional(weights=weights)
    if top_k is not None:
        top_k = call.length("top_k", top_k, 1, _native.MAX_SLOTS)
        tokens, spare = divmod(math.prod(row_map.shape), top_k)
        if spare:
            message = f"row_map has shape {list(row_map.shape)}, but top_k is {top_k}"
            raise call.error(message, "MOE_ERR_SHAPE")
    elif weights is not None:
        tokens = axis(weights.shape, 0)
    else:
        raise call.error("top_k is required, because there are no weights")
    out: A = call.output("out", (tokens, axis(permuted.shape, 1)), dtype)
    call.run(full_row_map=full_row_map)
    return out
