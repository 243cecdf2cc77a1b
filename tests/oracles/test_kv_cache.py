"""The norm and the RoPE styles of `kv_rmsnorm_rope_cache` against transformers' model code."""

import moeops
import pytest
import torch
from transformers import DeepseekV3Config, DynamicCache, Glm4MoeConfig, LlamaConfig
from transformers.models.deepseek_v3 import modeling_deepseek_v3 as deepseek
from transformers.models.glm4_moe import modeling_glm4_moe as glm
from transformers.models.gptj import modeling_gptj as gptj
from transformers.models.llama import modeling_llama as llama

BATCH, HEADS, TOKENS, MAX_POSITION = 2, 3, 19, 4096

pytestmark = pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)


@pytest.fixture(autouse=True)
def seeded_inference():
    torch.manual_seed(1)
    with torch.no_grad():
        yield


def activations(dtype, *shape):
    """F32 values that dtype holds. Rows range from far below epsilon's size to far above it."""
    size = 10 ** torch.empty(*shape[:-1], 1).uniform_(-4, 2)
    return (torch.randn(shape) * size).to(dtype).float()


def positions():
    return torch.randint(MAX_POSITION, (BATCH, TOKENS))


def check(dtype, wanted_k, wanted_v, *, kv, norm, cos, sin, rope_style, v=None):
    """The oracles run in f32: in bf16 they round after every step, and we round once."""
    k_cache = torch.full(wanted_k.shape, torch.nan, dtype=dtype)
    v_cache = torch.full(wanted_v.shape, torch.nan, dtype=dtype)
    moeops.kv_rmsnorm_rope_cache(
        kv=kv.to(dtype),
        v=None if v is None else v.to(dtype),
        gamma=norm.weight.detach(),
        epsilon=norm.variance_epsilon,
        cos=cos[:, None],
        sin=sin[:, None],
        rope_style=rope_style,
        index=torch.arange(TOKENS).repeat(BATCH, 1),
        k_cache=k_cache,
        v_cache=v_cache,
    )
    for got, wanted in (k_cache, wanted_k), (v_cache, wanted_v):
        # RoPE's two terms can cancel, so the error of f32 is relative to the row.
        size = wanted.abs().amax(-1, keepdim=True)
        half_ulp = torch.finfo(dtype).eps / 2
        torch.testing.assert_close(got.float() / size, wanted / size, rtol=half_ulp, atol=1e-6)


def llama_norm(width):
    norm = llama.LlamaRMSNorm(width, eps=1e-5)
    norm.weight.normal_()
    return norm


@pytest.mark.parametrize(("rank", "rotary"), [(512, 64), (37, 22)])
@pytest.mark.parametrize("rope_style", ["deinterleave", "half"])
def test_caches_what_deepseek_v3_attention_caches(dtype, rope_style, rank, rotary):
    config = DeepseekV3Config(
        hidden_size=rank + rotary,
        num_attention_heads=1,
        num_key_value_heads=1,
        q_lora_rank=None,
        kv_lora_rank=rank,
        qk_rope_head_dim=rotary,
        rope_interleave=rope_style == "deinterleave",
        attn_implementation="eager",
    )
    attention = deepseek.DeepseekV3Attention(config, layer_idx=0)
    attention.kv_a_proj_with_mqa = torch.nn.Identity()
    norm = attention.kv_a_layernorm
    norm.weight.normal_()
    kv = activations(dtype, BATCH, TOKENS, rank + rotary)
    cos, sin = deepseek.DeepseekV3RotaryEmbedding(config)(kv, positions())
    cache = DynamicCache()
    attention(kv, (cos, sin), attention_mask=None, cache=cache)
    # It keeps the normed latent as the keys, and the rotated part as the values.
    k, v = cache.layers[0].values, cache.layers[0].keys
    check(dtype, k, v, kv=kv[:, None], norm=norm, cos=cos, sin=sin, rope_style=rope_style)


@pytest.mark.parametrize("width", [128, 44])
@pytest.mark.parametrize(
    ("model", "config", "embedding"),
    [
        pytest.param(llama, LlamaConfig, llama.LlamaRotaryEmbedding, id="Llama"),
        pytest.param(glm, Glm4MoeConfig, glm.Glm4MoeRotaryEmbedding, id="GLM-4 MoE, half a head"),
    ],
)
def test_half_style(dtype, model, config, embedding, width):
    kv, v = activations(dtype, 2, BATCH, HEADS, TOKENS, width)
    norm = llama_norm(width)
    cos, sin = embedding(config(head_dim=width))(kv, positions())
    _, k = model.apply_rotary_pos_emb(kv, norm(kv), cos, sin)
    check(dtype, k, v, kv=kv, v=v, norm=norm, cos=cos, sin=sin, rope_style="half")


@pytest.mark.parametrize(("width", "rotary"), [(256, 64), (22, 22)])
def test_pairs_style_is_that_of_gptj(dtype, width, rotary):
    kv, v = activations(dtype, 2, BATCH, HEADS, TOKENS, width)
    norm = llama_norm(width)
    sin, cos = gptj.create_sinusoidal_positions(MAX_POSITION, rotary)[positions()].chunk(2, -1)
    k = norm(kv)
    rotated = k[..., :rotary].transpose(1, 2)  # GPT-J has tokens before heads
    rotated.copy_(gptj.apply_rotary_pos_emb(rotated, sin, cos))
    cos, sin = cos.repeat_interleave(2, -1), sin.repeat_interleave(2, -1)
    check(dtype, k, v, kv=kv, v=v, norm=norm, cos=cos, sin=sin, rope_style="pairs")
