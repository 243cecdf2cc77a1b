"""Attention and the delta net, against PyTorch and transformers."""

import gguf
import moeops
import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from package_support import both_libraries, normal, refused
from torch.nn.functional import conv1d, scaled_dot_product_attention, silu
from transformers.models.qwen3_next import modeling_qwen3_next


def randn(*shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(sum(shape)))


def by_torch(q, k, v, mask=None, scale=None):
    q, k, v = (torch.as_tensor(t).double().transpose(0, 1) for t in (q, k, v))
    mask = None if mask is None else mask.double()
    return scaled_dot_product_attention(q, k, v, mask, scale=scale, enable_gqa=True).transpose(0, 1)


def error(found, wanted):
    return float((torch.as_tensor(found).double() - wanted).norm() / wanted.norm())


@pytest.mark.parametrize("tokens", [1, 50])
@pytest.mark.parametrize(("precision", "bound"), [("exact", 1e-5), ("fast", 5e-3)])
def test_a_masked_window(tokens, precision, bound):
    q, k, v = 3 * randn(tokens, 8, 80), randn(700, 2, 80).half(), randn(700, 2, 48).bfloat16()
    mask = randn(tokens, 700)
    age = torch.arange(700 - tokens, 700)[:, None] - torch.arange(700)
    wanted = by_torch(q, k, v, mask.masked_fill((age < 0) | (age >= 400), -torch.inf), 0.1)
    options = {"mask": mask, "causal": True, "window": 400, "scale": 0.1, "precision": precision}
    assert error(moeops.attention(q, k, v, **options), wanted) < bound


@both_libraries
def test_a_sink_and_a_cap(array):
    """The score is capped to 1, which the sink equals."""
    q, k, v = (array([[[value]]], "float32") for value in (100, 1, 6))
    out = moeops.attention(q, k, v, softcap=1, sinks=array([1], "float32"))
    assert type(out) is type(q)
    assert_allclose(out.tolist(), [[[3]]], rtol=1e-6)


def test_latent_pages_of_eight_bits():
    q, stored = randn(5, 4, 12), (20 * randn(4, 3, 1, 12)).to(torch.int8)
    factors = {"k_scale": 20.0, "k_offset": 1.0, "v_scale": 10.0, "v_offset": -2.0}
    out = torch.empty(5, 4, 8)
    moeops.attention(
        *(q, stored[..., 8:], stored[..., :8]),
        latent=True,
        cache_mode="paged",
        page_table=torch.tensor([[3, 0], [2, -1]]),
        token_counts=torch.tensor([4, 1]),
        key_counts=torch.tensor([5, 2]),
        out=out,
        **{name: torch.tensor([value]) for name, value in factors.items()},
    )
    rows = torch.cat([(stored[..., :8] + 2) / 10, (stored[..., 8:] - 1) / 20], -1).flatten(0, 1)
    for tokens, keys in ((slice(4), rows[[9, 10, 11, 0, 1]]), (slice(4, 5), rows[6:8])):
        assert error(out[tokens], by_torch(q[tokens], keys, keys[..., :8])) < 1e-5


def test_ggmls_rows():
    kinds = gguf.GGMLQuantizationType.Q8_0, gguf.GGMLQuantizationType.Q4_0
    q, stored = randn(2, 4, 64).numpy(), [gguf.quantize(8 * normal(90, 2, 64), t) for t in kinds]
    wanted = by_torch(q, *map(gguf.dequantize, stored, kinds))
    assert error(moeops.attention(q, *stored, k_format="q8_0", v_format="Q4_0"), wanted) < 1e-5
    with refused("ARGUMENT", "k_format is required, because k is U8"):
        moeops.attention(q, *stored)


def test_the_kv_op_serves_for_queries():
    q, quarter_turn = np.float32([[[[1, 2, 3]]]]), (np.float32([0, 0]), np.float32([1, 1]))
    rotated, nothing = moeops.kv_rmsnorm_rope_cache(q, None, *quarter_turn)
    assert (rotated.tolist(), nothing.shape) == ([[[[-2, 1, 3]]]], (1, 1, 1, 0))


@both_libraries
def test_project_each(array):
    weights = [
        array([[1, 2]], "float32"),
        moeops.Weight("dense", array([[0, 1], [1, 0]], "float16")),
    ]
    x = array([[3, 4]], "float32")
    assert [out.tolist() for out in moeops.project_each(weights, x)] == [[[11]], [[4, 3]]]
    with refused("ARGUMENT", r"len\(weights\) is 10, but must be from 1 to 8"):
        moeops.project_each(weights * 5, x)


def test_a_convolution_in_two_calls():
    x, weight = randn(2, 9, 70), torch.nn.Parameter(randn(70, 4))
    wanted = silu(conv1d(x.mT, weight.detach()[:, None], padding=3, groups=70)[..., :9]).mT
    first, state = moeops.causal_conv(x[:, :2], weight, silu=True)
    rest, same = moeops.causal_conv(x[:, 2:], weight, state, silu=True, state_out=state)
    assert error(torch.cat([first, rest], 1), wanted) < 1e-6
    assert same is state
    assert torch.equal(state, x[:, -3:].mT)


@pytest.mark.parametrize("tiled", [False, True])
def test_the_delta_rule(tiled):
    q, k, v = randn(2, 9, 2, 32), randn(2, 9, 2, 32).flip(1) / 6, randn(2, 9, 4, 24)
    gate, beta, state = -randn(2, 9, 4).abs(), randn(2, 9, 4).sigmoid(), randn(2, 4, 24, 32)
    heads = [0, 1, 0, 1] if tiled else [0, 0, 1, 1]
    wanted, last = modeling_qwen3_next.torch_recurrent_gated_delta_rule(
        q[:, :, heads],
        k[:, :, heads],
        v,
        gate,
        beta,
        initial_state=state.mT,
        output_final_state=True,
    )
    out, state = moeops.delta_rule(q, k, v, gate, beta, state, tiled_heads=tiled)
    assert error(out, wanted) < 1e-5
    assert error(state, last.mT) < 1e-5
