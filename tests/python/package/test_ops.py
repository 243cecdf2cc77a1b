"""That every argument of every op reaches C, and that the outputs are allocated rightly."""

import copy
import dataclasses
import math
import pickle

import moeops
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from package_support import both_libraries, hand_made, normal, refused

# Slots 0 to 5. Sorted by id they are 1, 4 (expert 0), 3 (expert 1), 0, 5 (expert 2).
IDS = [[2, 0], [-1, 1], [0, 2]]


@both_libraries
@pytest.mark.parametrize("index", ["int32", "int64"])
def test_counts_and_positions(array, index):
    ids = array(IDS, index)
    counts, cum_count = moeops.expert_count(ids, 4)
    pos = moeops.assign_pos(ids, cum_count)
    assert counts.tolist() == [2, 1, 2, 0]
    assert cum_count.tolist() == [2, 3, 5, 5]
    assert pos.tolist() == [1, 4, 3, 0, 5]
    assert counts.dtype == cum_count.dtype == pos.dtype == ids.dtype


@pytest.mark.parametrize("total", [-1, 4, 2**62])
def test_a_wrong_total_is_not_allocated(total):
    with refused("INDEX", rf"cum_count\[2\] is {total}, but expert_ids gives 5"):
        moeops.assign_pos(np.array(IDS), np.array([2, 3, total]))


@both_libraries
def test_permute_and_back(array):
    tokens = array([[1], [2], [3]], "float32")
    rows, row_map = moeops.token_permute(tokens, array(IDS))
    assert type(rows) is type(row_map) is type(tokens)
    assert rows.tolist() == [[1], [3], [2], [1], [3], [0]]
    assert row_map.tolist() == [3, 0, -1, 2, 1, 4]
    assert moeops.token_unpermute(rows, row_map, top_k=2).tolist() == [[2], [2], [6]]
    weights = array([[1, 2], [4, 8], [16, 32]], "float32")
    assert moeops.token_unpermute(rows, row_map, weights).tolist() == [[3], [16], [144]]


@pytest.mark.parametrize(
    ("asked", "rows", "ends"),
    [(2, [1, 3], [2, 2, 2]), (-3, [1, 3, 2], [2, 3, 3]), (-9, [], [0, 0, 0])],
)
def test_permute_to_fewer_rows(asked, rows, ends):
    tokens = np.int8([1, 2, 3])
    permuted, _, cum_count = moeops.token_permute(tokens, np.array(IDS), asked, num_experts=3)
    assert (permuted.tolist(), cum_count.tolist()) == (rows, ends)


def test_unpermute_needs_a_k_that_fits():
    rows, row_map = normal(6, 2), np.arange(6)
    with refused("ARGUMENT", "top_k is required"):
        moeops.token_unpermute(rows, row_map)
    with refused("SHAPE", r"row_map has shape \[6\], but top_k is 4"):
        moeops.token_unpermute(rows, row_map, top_k=4)
    with refused("SHAPE", r"weights has shape \[3, 2\], but must be \[2, 2\]"):
        moeops.token_unpermute(rows, row_map, normal(3, 2), top_k=3)


@both_libraries
def test_limit_capacity(array):
    ids, capacity = array(IDS), array([1, 0, 2])
    kept = [[2, 0], [-1, -1], [-1, 2]]
    assert moeops.limit_capacity(ids, capacity).tolist() == kept
    assert ids.tolist() == IDS
    assert moeops.limit_capacity(ids, capacity, out=ids) is ids
    assert ids.tolist() == kept


@both_libraries
@pytest.mark.parametrize(
    ("options", "ids", "weights"),
    [
        # The softmax is (9, 1, 6, 5) / 21, and the sigmoid of log(n) is n / (n + 1).
        ({}, [0, 2], [9 / 21, 6 / 21]),
        ({"normalize": True, "scale": 5}, [0, 2], [3, 2]),
        ({"score": "SIGMOID"}, [0, 2], [9 / 10, 6 / 7]),
        ({"bias": np.float32([0, 1, 0, 0])}, [1, 0], [1 / 21, 9 / 21]),
        ({"groups": 2, "top_groups": 1}, [0, 1], [9 / 21, 1 / 21]),
        ({"groups": 2, "top_groups": 1, "group_top": 2}, [2, 3], [6 / 21, 5 / 21]),
    ],
)
def test_route(array, options, ids, weights):
    found = moeops.route(array(np.log([[9, 1, 6, 5]]), "float32"), 2, **options)
    assert found[0].tolist() == [ids]
    assert_allclose(found[1].tolist(), [weights], rtol=1e-6)


def test_route_gives_float32_unless_asked():
    logits = torch.zeros(1, 4, dtype=torch.bfloat16)
    assert [part.dtype for part in moeops.route(logits, 2)] == [torch.int64, torch.float32]
    assert moeops.route(logits, 2, dtype=torch.float16)[1].dtype == torch.float16


@both_libraries
def test_masked_scatter(array):
    x, values = array([1, 2]), array([7, 8, 9])
    assert moeops.masked_scatter(x, array([[False], [True]]), values).tolist() == [[1, 2], [7, 8]]
    assert moeops.masked_scatter(array(1), array(True), values).tolist() == 7
    assert moeops.masked_scatter(x, array([False, True]), values, out=x) is x
    assert x.tolist() == [1, 7]
    with refused("SHAPE", "must broadcast"):
        moeops.masked_scatter(x, array([True] * 3), values)


def kv_inputs(array):
    """The norm of (3, -3) is (1, -1) times gamma. A quarter turn leaves rope's b alone."""
    rows = {"kv": [[[[3, -3, 1, 2, 3, 4]]]], "gamma": [2, 4], "cos": [0] * 4, "sin": [1] * 4}
    return {name: array(row, "float32") for name, row in rows.items()} | {"epsilon": 1e-12}


@both_libraries
@pytest.mark.parametrize(
    ("style", "k"),
    [("deinterleave", [-2, -4, 1, 3]), ("half", [-3, -4, 1, 2]), ("pairs", [-2, 1, -4, 3])],
)
def test_kv_cache(array, style, k):
    k_cache, v_cache = (array(np.zeros((1, 1, 2, d)), "float32") for d in (4, 2))
    k_out, v_out = moeops.kv_rmsnorm_rope_cache(
        **kv_inputs(array), index=array([[1]]), k_cache=k_cache, v_cache=v_cache, rope_style=style
    )
    assert k_out.tolist() == [[[k]]]
    assert k_cache.tolist() == [[[[0] * 4, k]]]
    assert_allclose(v_out.tolist(), [[[[2, -4]]]], rtol=1e-6)
    assert_allclose(v_cache.tolist(), [[[[0, 0], [2, -4]]]], rtol=1e-6)


@pytest.mark.parametrize(
    ("mode", "place"),
    # Index 3 is row 1 of page 1, and its block starts at row 0. Rows are two tiles of 32 bytes,
    # and in an NZ page the first tiles of both rows come first.
    [("paged", 192), ("paged_block", 128), ("paged_nz", 160), ("paged_block_nz", 128)],
)
def test_paged_8_bit_cache_with_v(mode, place):
    ones = np.ones((1, 1, 1, 64), np.float32)
    k_cache, v_cache = np.zeros((2, 2, 2, 1, 64), np.int8)
    factors = {"k_scale": 10, "k_offset": 1, "v_scale": 20, "v_offset": 2}
    k_out, v_out = moeops.kv_rmsnorm_rope_cache(
        *(ones, ones[0, 0, 0], np.float32([1, 1]), np.float32([0, 0]), np.array([3])),
        *(k_cache, v_cache),
        epsilon=3,
        v=3 * ones,
        cache_mode=mode,
        **{name: np.float32([value]) for name, value in factors.items()},
    )
    assert_allclose(k_out, ones / math.sqrt(1 + 3))
    assert_allclose(v_out, 3 * ones)
    second = place + (64 if mode.endswith("nz") else 32)
    written = np.zeros(256)
    written[place : place + 32] = written[second : second + 32] = 1
    assert k_cache.ravel().tolist() == (written * (0.5 * 10 + 1)).tolist()
    assert v_cache.ravel().tolist() == (written * (3 * 20 + 2)).tolist()


@both_libraries
def test_layer(array):
    experts = moeops.Experts(hand_made(array))
    x, ids = array([[2, 3]], "float32"), array([[0, 1]])
    weights = array([[0.75, 0.25]], "float32")
    assert type(moeops.layer(experts, x, ids)) is type(x)
    assert_allclose(moeops.layer(experts, x, ids).tolist(), [[60, 60]])
    assert_allclose(moeops.layer(experts, x, ids, weights).tolist(), [[45, 15]])
    mapped = moeops.layer(experts, x, ids, weights, expert_map=array([1, -1]))
    assert_allclose(mapped.tolist(), [[0, 45]])
    assert moeops.layer(experts, x, ids, weights, accumulate=True, out=x) is x
    assert_allclose(x.tolist(), [[47, 18]])
    with refused("ARGUMENT", "no out to add to"):
        moeops.layer(experts, x, ids, accumulate=True)


@both_libraries
@pytest.mark.parametrize("pack", [False, True])
def test_scales_late_limit_and_weights_on_the_inputs(array, pack):
    """Expert 0 has gate 20 and up 3 at x = (2, 3), and expert 1 gate 30 and up 2."""
    x, ids = array([[2, 3]], "float32"), array([[0, 1]], "int32")
    scale = array([2, 0.5], "float32")
    bank = dataclasses.replace(hand_made(array), up_scale=scale, down_scale=scale)
    experts = moeops.Experts(bank, activation="reglu", pack=pack)
    for made in (experts, copy.deepcopy(experts), pickle.loads(pickle.dumps(experts))):
        assert moeops.layer(made, x, ids).tolist() == [[60 * 4, 60 / 4]]
    weights = array([[2, 4]], "float32")
    assert moeops.layer(experts, x, ids, weights, weigh_inputs=True).tolist() == [[960, 240]]
    scale[...] = 1
    assert moeops.layer(experts, x, ids).tolist() == [[240, 15] if pack else [60, 60]]
    # Capping the gate before would give 4 sigmoid(4) = 3.93.
    late = moeops.Experts(hand_made(array), limit=4, limit_after=True)
    assert moeops.layer(late, x, ids).tolist() == [[4 * 3, 4 * 2]]


@both_libraries
def test_expert_ffn(array):
    experts = moeops.Experts(hand_made(array))
    rows = moeops.expert_ffn(experts, array([[2, 3]] * 3, "float32"), array([1, 2]))
    assert_allclose(rows.tolist(), [[60, 0], [0, 60], [0, 0]])
    rows = moeops.expert_ffn(experts, array([[[2, 3]]] * 2, "float32"), counts=array([0, 1]))
    assert_allclose(rows.tolist(), [[[0, 0]], [[0, 60]]])


def test_precision_reaches_every_expert_op():
    gate_up = moeops.quantize(normal(1, 128, 64), "wint2")
    down = moeops.quantize(normal(1, 64, 64), "wint2")
    experts = moeops.Experts(moeops.Bank(gate_up=gate_up, down=down))
    x = 8 * normal(16, 64)
    gate, up = np.split(x.astype(float) @ moeops.dequantize(gate_up)[0].T, 2, axis=1)
    wanted = gate / (1 + np.exp(-gate)) * up @ moeops.dequantize(down)[0].T
    count = np.array([16])
    for run in (
        lambda **how: moeops.layer(experts, x, np.zeros((16, 1), int), **how),
        lambda **how: moeops.expert_ffn(experts, x, count, **how),
        lambda **how: moeops.wint2_expert_ffn(gate_up, down, x, count, **how),
        lambda **how: moeops.wint2_expert_ffn(gate_up, down, x[None], counts=count, **how),
    ):
        assert np.linalg.norm(run(precision="exact") - wanted) < 1e-5 * np.linalg.norm(wanted)
        assert np.linalg.norm(run() - wanted) < 2e-2 * np.linalg.norm(wanted)


@both_libraries
def test_no_tokens(array):
    x = array(np.zeros((0, 2)), "float32")
    ids, weights = moeops.route(x, 1)
    rows, row_map, cum_count = moeops.token_permute(x, ids, num_experts=2)
    assert cum_count.tolist() == [0, 0]
    assert moeops.assign_pos(ids, cum_count).shape == (0,)
    assert moeops.token_unpermute(rows, row_map, weights).shape == (0, 2)
    assert moeops.layer(moeops.Experts(hand_made(array)), x, ids, weights).shape == (0, 2)


@pytest.mark.parametrize("shape", [(), (2,), (2, 2, 2, 2, 2)])
def test_a_wrong_number_of_axes_is_named(shape):
    bad, ids = np.ones(shape, np.float32), np.zeros((2, 1), int)
    experts = moeops.Experts(hand_made(np.array))
    kv = kv_inputs(np.array) | {"index": ids, "k_cache": normal(2, 2), "v_cache": normal(2, 2)}
    for name, call in [
        ("logits", lambda: moeops.route(bad, 1)),
        ("permuted", lambda: moeops.token_unpermute(bad, ids[:, 0], top_k=1)),
        ("weights", lambda: moeops.token_unpermute(normal(2, 2), ids[:, 0], bad)),
        ("x", lambda: moeops.layer(experts, bad, ids)),
        ("x", lambda: moeops.expert_ffn(experts, bad, ids[:, 0])),
        ("source", lambda: moeops.quantize(bad, "q8_0")),
        ("weight.data", lambda: moeops.dequantize(bad)),
        ("kv", lambda: moeops.kv_rmsnorm_rope_cache(**kv | {"kv": bad})),
    ]:
        with refused("SHAPE", f": {name} has shape"):
            call()


@both_libraries
def test_int16_ids_give_int32_counts(array):
    ids = array(np.zeros((40000, 1)), "int16")
    counts, _ = moeops.expert_count(ids, 2)
    _, row_map = moeops.token_permute(ids, ids)
    assert (counts.tolist(), int(row_map[-1])) == ([40000, 0], 39999)
    assert moeops.limit_capacity(ids, array([1])).dtype == ids.dtype


def test_canns_row_map():
    """Sorted by id, the slots are 2, 4, 0, 3, 1, 5. Tokens 0 and 2 each lose one."""
    tokens, ids = np.float32([[1], [10], [100]]), np.array([[1, 2], [0, 1], [0, 2]])
    rows, row_map = moeops.token_permute(tokens, ids, 4, full_row_map=True)
    assert row_map.tolist() == [2, 4, 0, 3, 1, 5]
    out = moeops.token_unpermute(rows, row_map, top_k=2, full_row_map=True)
    assert out.tolist() == [[1], [20], [100]]


def test_megatrons_capacity_and_deepseek_v4s_score():
    """sqrt(log(1 + e^3)) = sqrt(3.0486), and sqrt(log 2) = sqrt(0.6931)."""
    kept = moeops.limit_capacity(
        np.array([[0], [0]]), np.array([1]), weights=np.float32([[0.1], [0.9]])
    )
    assert kept.tolist() == [[-1], [0]]
    ids, weights = moeops.route(np.float32([[0, 3, -2]]), 2, score="sqrtsoftplus")
    assert ids.tolist() == [[1, 0]]
    assert_allclose(weights, [[1.7460, 0.8326]], atol=5e-5)


def test_rope_by_position_without_a_norm():
    """Position 1 has the angles 1 and 0.01: (cos a - sin a, then cos a + sin a) for each."""
    angles = np.float32([[0, 0], [1, 0.01]])
    ones, place = np.ones((1, 1, 1, 4), np.float32), np.array([[0]])
    k, v = moeops.kv_rmsnorm_rope_cache(
        *(ones, None, np.cos(angles), np.sin(angles), place, ones.copy(), ones.copy()),
        v=2 * ones,
        positions=np.array([[1]]),
        rope_style="half",
    )
    assert_allclose(k.ravel(), [-0.301, 0.99, 1.382, 1.01], atol=5e-4)
    assert v.ravel().tolist() == [2] * 4
