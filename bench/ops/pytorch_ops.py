"""The workloads of workloads.c in eager PyTorch.

Each function takes that workload's tensors and returns several ways to compute its outputs. Views,
buffers and constants are made beforehand; whatever depends on the data is part of the way. A way
may return indices of any integer type, and need not check them or handle dropped slots.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

Outputs = tuple[Tensor, ...]
Way = Callable[[], Outputs]

EPSILON = 1e-5
GROUPS, TOP_GROUPS, ROUTE_SCALE = 8, 4, 2.5


def wide(rows: Tensor) -> Tensor:
    """The same bytes as 16-byte elements, since indexing kernels copy one element at a time."""
    return rows.view(torch.complex128)


def byte_argsort(ids: Tensor) -> Callable[[], Tensor]:
    """A stable argsort of ids below 256, which takes the radix sort a single pass."""
    keys = torch.empty_like(ids, dtype=torch.uint8)
    out = torch.empty_like(keys), torch.empty_like(ids, dtype=torch.int64)
    return lambda: torch.sort(keys.copy_(ids), stable=True, out=out)[1]


def permute(tokens: Tensor, expert_ids: Tensor, permuted: Tensor, row_map: Tensor) -> list[Way]:
    ids = expert_ids.view(-1)
    ranks = torch.arange(len(ids), dtype=row_map.dtype)
    token_of_slot = torch.arange(len(ids)) // expert_ids.shape[1]
    argsort = byte_argsort(ids)

    def select(order: Tensor) -> Outputs:
        torch.index_select(tokens, 0, token_of_slot.index_select(0, order), out=permuted)
        return permuted, row_map.scatter_(0, order, ranks)

    def sort_select() -> Outputs:
        return select(ids.argsort(stable=True))

    def byte_sort_select() -> Outputs:
        return select(argsort())

    return [sort_select, byte_sort_select]


def unpermute(permuted: Tensor, row_map: Tensor, weights: Tensor, out: Tensor) -> list[Way]:
    offsets = torch.arange(0, len(row_map), weights.shape[1])
    flat_weights, row_weights = weights.view(-1), weights[:, None]
    gathered = torch.empty_like(permuted)
    by_token, out_rows = gathered.view(*weights.shape, -1), out[:, None]

    def embedding_bag() -> Outputs:
        return (torch.embedding_bag(permuted, row_map, offsets, False, 0, False, flat_weights)[0],)

    def select_bmm() -> Outputs:
        torch.index_select(permuted, 0, row_map, out=gathered)
        return (torch.bmm(row_weights, by_token, out=out_rows),)

    return [embedding_bag, select_bmm]


def count_assign(expert_ids: Tensor, counts: Tensor, _cum_count: Tensor, _pos: Tensor) -> list[Way]:
    ids, experts = expert_ids.view(-1), len(counts)

    def bincount_sort() -> Outputs:
        found = ids.bincount(minlength=experts)
        return found, found.cumsum(0), ids.argsort(stable=True)

    every_id, zero = torch.arange(experts).to(torch.uint8), torch.zeros(1, dtype=torch.int64)

    def byte_sort_search() -> Outputs:
        keys, order = ids.to(torch.uint8).sort(stable=True)
        ends = torch.searchsorted(keys, every_id, right=True)
        return ends.diff(prepend=zero), ends, order

    return [bincount_sort, byte_sort_search]


def scatter_elements(mask: Tensor, values: Tensor, x: Tensor) -> list[Way]:
    flat_mask, flat_x = mask.view(-1), x.view(-1)
    places = torch.empty(len(values), 1, dtype=torch.int64)
    flat_places = places.view(-1)

    def masked_scatter() -> Outputs:
        return (x.masked_scatter_(mask, values),)

    def nonzero_index_copy() -> Outputs:
        torch.nonzero(flat_mask, out=places)
        return (flat_x.index_copy_(0, flat_places, values),)

    def nonzero_scatter() -> Outputs:
        torch.nonzero(flat_mask, out=places)
        return (flat_x.scatter_(0, flat_places, values),)

    ranks, spread = torch.empty_like(flat_x, dtype=torch.int32), torch.empty_like(flat_x)

    def cumsum_where() -> Outputs:
        ranks.copy_(flat_mask).cumsum_(0).sub_(1).clamp_(min=0)
        torch.index_select(values, 0, ranks, out=spread)
        return (torch.where(flat_mask, spread, flat_x, out=flat_x),)

    return [masked_scatter, nonzero_index_copy, nonzero_scatter, cumsum_where]


def scatter_rows(mask: Tensor, values: Tensor, x: Tensor) -> list[Way]:
    flat_mask, rows = mask.view(-1), values.view(-1, x.shape[1])
    wide_x, wide_rows = wide(x), wide(rows)

    def masked_scatter() -> Outputs:
        wide_x.masked_scatter_(mask, wide_rows)
        return (x,)

    def index_put() -> Outputs:
        wide_x.index_put_((flat_mask,), wide_rows)
        return (x,)

    def index_copy() -> Outputs:
        wide_x.index_copy_(0, flat_mask.nonzero().view(-1), wide_rows)
        return (x,)

    return [masked_scatter, index_put, index_copy]


def kv_cache(
    kv: Tensor,
    gamma: Tensor,
    cos: Tensor,
    sin: Tensor,
    index: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
) -> list[Way]:
    latent, rotary = kv[0, 0].split([len(gamma), cos.shape[-1]], dim=1)
    cos, sin = cos[0, 0], sin[0, 0]
    k, v = torch.empty_like(cos), torch.empty(latent.shape, dtype=kv.dtype)
    k_rows, v_rows = wide(k_cache.flatten(0, 2)), wide(v_cache.flatten(0, 2))
    wide_k, wide_v = wide(k), wide(v)
    pairs, halves = rotary.unflatten(1, (-1, 2)).mT, torch.empty_like(k).unflatten(1, (2, -1))
    flat_halves, (even, odd) = halves.flatten(1), halves.unbind(1)
    (k_low, k_high), (sin_low, sin_high) = k.chunk(2, dim=1), sin.chunk(2, dim=1)

    def rotate_and_store(normed: Tensor) -> Outputs:
        halves.copy_(pairs)
        torch.mul(flat_halves, cos, out=k)
        k_low.addcmul_(odd, sin_low, value=-1)
        k_high.addcmul_(even, sin_high)
        k_rows.index_copy_(0, index, wide_k)
        v_rows.index_copy_(0, index, normed)
        return k_cache, v_cache

    def rms_norm() -> Outputs:
        return rotate_and_store(wide(torch.rms_norm(latent, gamma.shape, gamma, EPSILON)))

    epsilon = torch.tensor(EPSILON)

    def vector_norm() -> Outputs:
        norms = torch.linalg.vector_norm(latent, dim=1, keepdim=True).float()
        factors = torch.addcmul(epsilon, norms, norms, value=1 / len(gamma)).rsqrt_()
        torch.mul(latent, factors.bfloat16(), out=v).mul_(gamma)
        return rotate_and_store(wide_v)

    return [rms_norm, vector_norm]


def route_softmax(logits: Tensor, _bias: Tensor, expert_ids: Tensor, _weights: Tensor) -> list[Way]:
    """Normalized weights are the softmax of the chosen logits alone."""
    k = expert_ids.shape[1]

    def topk() -> Outputs:
        best, ids = logits.topk(k)
        return ids, best.softmax(1)

    depth = 4
    stacked = logits.unflatten(1, (depth, -1))
    starts = torch.arange(0, logits.shape[1], stacked.shape[2])[:, None]

    def two_level_topk() -> Outputs:
        """The k largest all lie in the k columns with the largest maxima."""
        columns = stacked.amax(1).topk(k, sorted=False)[1]
        candidates = (columns[:, None] + starts).flatten(1)
        best, places = logits.gather(1, candidates).topk(k)
        return candidates.gather(1, places), best.softmax(1)

    return [topk, two_level_topk]


def route_grouped(logits: Tensor, bias: Tensor, expert_ids: Tensor, _weights: Tensor) -> list[Way]:
    k, size = expert_ids.shape[1], logits.shape[1] // GROUPS
    scores, biased = torch.empty_like(logits), torch.empty_like(logits)
    grouped = biased.unflatten(1, (GROUPS, size))

    def score() -> None:
        torch.add(torch.sigmoid(logits, out=scores), bias, out=biased)

    def weigh(ids: Tensor) -> Outputs:
        chosen = scores.gather(1, ids)
        return ids, chosen.div_(chosen.sum(1, keepdim=True)).mul_(ROUTE_SCALE)

    def topk_mask() -> Outputs:
        score()
        losers = grouped.topk(2)[0].sum(2, keepdim=True).topk(GROUPS - TOP_GROUPS, 1, False)[1]
        grouped.scatter_(1, losers.expand(-1, -1, size), -math.inf)
        return weigh(biased.topk(k)[1])

    others = torch.empty_like(grouped)

    def amax_gather() -> Outputs:
        """A shortcut: it takes a group's two best to be positive and distinct."""
        score()
        best = grouped.amax(2, keepdim=True)
        torch.lt(grouped, best, out=others).mul_(grouped)
        kept = (best.squeeze(2) + others.amax(2)).topk(TOP_GROUPS, sorted=False)[1]
        places = grouped.gather(1, kept[:, :, None].expand(-1, -1, size)).flatten(1).topk(k)[1]
        return weigh(kept.gather(1, places // size) * size + places % size)

    return [topk_mask, amax_gather]


def limit_capacity(expert_ids: Tensor, capacity: Tensor, out: Tensor) -> list[Way]:
    ids, flat_out = expert_ids.view(-1), out.view(-1)
    slots = torch.arange(len(ids), dtype=ids.dtype)
    argsort = byte_argsort(ids)

    def byte_sort_cutoff() -> Outputs:
        """Finds each expert's first slot beyond its capacity."""
        counts = ids.bincount(minlength=len(capacity))
        beyond = (counts.cumsum(0) - counts + capacity).clamp_(max=len(ids) - 1)
        cutoff = torch.where(counts > capacity, argsort()[beyond], len(ids)).int()
        return (flat_out.copy_(ids).masked_fill_(slots >= cutoff.index_select(0, ids), -1),)

    column = ids[:, None]

    def all_pairs() -> Outputs:
        dropped = (column == ids).tril_(-1).sum(1) >= capacity.index_select(0, ids)
        return (ids.masked_fill(dropped, -1),)

    return [byte_sort_cutoff, all_pairs] if len(ids) <= len(capacity) else [byte_sort_cutoff]


def layer_bf16(
    x: Tensor, expert_ids: Tensor, weights: Tensor, gate_up: Tensor, down: Tensor, out: Tensor
) -> list[Way]:
    ids = expert_ids.view(-1)
    wide_gate_up, wide_down = gate_up[0].float(), down[0].float()

    def run(tokens: Tensor, matrices: Callable[[int], tuple[Tensor, Tensor]]) -> Outputs:
        out.zero_()
        for expert, slots in enumerate(ids.argsort().split(ids.bincount().tolist())):
            if len(slots):
                first, second = matrices(expert)
                rows = slots // expert_ids.shape[1]
                gate, up = (tokens[rows] @ first.T).chunk(2, dim=1)
                results = (torch.nn.functional.silu(gate) * up) @ second.T
                out.index_add_(0, rows, results * weights.view(-1, 1)[slots])
        return (out,)

    def in_bf16() -> Outputs:
        return run(x.bfloat16(), lambda e: (gate_up[e], down[e]))

    def widened() -> Outputs:
        return run(x, lambda e: (wide_gate_up.copy_(gate_up[e]), wide_down.copy_(down[e])))

    return [in_bf16, widened]
