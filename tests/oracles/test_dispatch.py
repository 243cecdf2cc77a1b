"""Counting, placing and capping slots, against a stable argsort and a router with a capacity."""

import moeops
import numpy as np
import paddle
import pytest
import torch
from numpy.testing import assert_array_equal
from paddle.distributed.models.moe import utils as paddle_moe
from transformers import SwitchTransformersConfig, SwitchTransformersTop1Router

# Tokens, choices and experts. The last is large enough for threads.
SIZES = [(1, 1, 1), (1, 8, 256), (37, 3, 5), (300, 2, 2049), (40_000, 8, 64)]


@pytest.fixture(params=SIZES, ids=str)
def size(request):
    return request.param


@pytest.fixture
def experts(size):
    return size[2]


@pytest.fixture(params=["int32", "int64"])
def ids(request, size):
    """Uneven loads, repeats within a token, and a tenth of the slots dropped."""
    tokens, k, experts = size
    rng = np.random.default_rng(1)
    ids = rng.choice(experts, (tokens, k), p=rng.dirichlet(np.full(experts, 0.5)))
    return np.where(rng.random(ids.shape) < 0.1, -1, ids).astype(request.param)


def counts_of(ids, experts):
    return np.bincount(ids[ids >= 0], minlength=experts)


def sorted_slots(ids):
    return np.argsort(ids, axis=None, kind="stable")[(ids < 0).sum() :]


def test_expert_count(ids, experts):
    counts, cum_count = moeops.expert_count(ids, experts)
    assert_array_equal(counts, counts_of(ids, experts))
    assert_array_equal(cum_count, counts_of(ids, experts).cumsum())


def test_assign_pos(ids, experts):
    pos = moeops.assign_pos(ids, counts_of(ids, experts).cumsum())
    assert_array_equal(pos, sorted_slots(ids))


def test_token_permute(ids):
    tokens = np.random.default_rng(2).standard_normal((len(ids), 5), np.float32)
    slots = sorted_slots(ids)
    rows, row_map = moeops.token_permute(tokens, ids)
    assert_array_equal(rows[: len(slots)], tokens[slots // ids.shape[1]])
    assert_array_equal(row_map[slots], np.arange(len(slots)))
    assert_array_equal(row_map == -1, ids.ravel() == -1)


def test_limit_capacity(ids, experts):
    counts = counts_of(ids, experts)
    capacity = np.random.default_rng(3).integers(0, 2 * counts + 1)
    wanted = ids.copy()
    by_expert = np.split(sorted_slots(ids), counts.cumsum()[:-1])
    for slots, room in zip(by_expert, capacity, strict=True):
        wanted.flat[slots[room:]] = -1
    assert_array_equal(moeops.limit_capacity(ids, capacity), wanted)


def test_limit_capacity_drops_what_switch_transformers_drops():
    torch.manual_seed(4)
    config = SwitchTransformersConfig(d_model=16, num_experts=8, expert_capacity=60)
    router = SwitchTransformersTop1Router(config).eval()
    one_hot, _, logits = router(torch.randn(500, 16))
    wanted = torch.where(one_hot.any(1), one_hot.argmax(1), -1)
    assert 0 < (wanted == -1).sum() < 250
    capped = moeops.limit_capacity(logits.argmax(1), torch.full((8,), 60))
    assert capped.tolist() == wanted.tolist()


@pytest.mark.parametrize(
    "op",
    [
        lambda ones: paddle_moe._number_count(ones, 2),
        lambda ones: paddle_moe._assign_pos(ones, ones.cumsum()),
        lambda ones: paddle_moe._limit_by_capacity(ones, ones, 1),
        lambda ones: paddle_moe._prune_gate_by_capacity(ones, ones, 2, 1),
    ],
    ids=["number_count", "assign_pos", "limit_by_capacity", "prune_gate_by_capacity"],
)
def test_paddle_has_no_cpu_kernel(op):
    """Once a release of Paddle fails this, its op is the better oracle."""
    with pytest.raises(RuntimeError, match=r"(?i)not support.* cpu"):
        op(paddle.ones([2], "int64"))
