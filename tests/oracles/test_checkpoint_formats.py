"""FP8, FP4, INT4, GPTQ and AWQ, written or read by the packages of their authors."""

import moeops
import pytest
import torch
from torch.testing import assert_close

N, K = 96, 384


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


def assert_reads(weight, wanted):
    """It decodes to `wanted` [N, K], and the kernels give its products with one row and many."""
    assert wanted.std() > 0
    assert_close(moeops.dequantize(weight), wanted, rtol=0, atol=0)
    for rows in (1, 24):
        x = torch.randn(rows, wanted.shape[1])
        products = x.double() @ wanted.double().T
        for precision, bound in (("exact", 1e-5), ("fast", 2e-2)):
            found = moeops.project(weight, x, precision=precision)
            assert (found - products).norm() < bound * products.norm()


def random_bytes(*shape):
    return torch.randint(256, shape, dtype=torch.uint8)


def exponents(*shape):
    return torch.randint(120, 130, shape, dtype=torch.uint8)


def random_fp8(n, k):
    """Every code but the two NaNs."""
    codes = random_bytes(n, k)
    return codes.masked_fill(codes % 128 == 127, 0).view(torch.float8_e4m3fn)


def dequantized_by_transformers(data, scales):
    from transformers.integrations.finegrained_fp8 import Fp8Dequantize

    return Fp8Dequantize(None)._dequantize_one(data, scales, torch.float32)


@pytest.mark.parametrize("grid", [(3, 3), (N, 1), (1, 1), (N, K // 32)], ids=str)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.uint8], ids=str)
def test_fp8(dtype, grid, prepare):
    data = random_fp8(N, K)
    scales = exponents(*grid) if dtype == torch.uint8 else torch.rand(grid).to(dtype)
    weight = prepare(moeops.Weight("fp8", data, scales=scales))
    assert_reads(weight, dequantized_by_transformers(data, scales))


def test_fp8_with_blocks_cut_short(prepare):
    from transformers.integrations.finegrained_fp8 import _dequantize_fp8_weight

    data, scales = random_fp8(192, 320), torch.rand(2, 3)
    weight = moeops.Weight("fp8", data, scales=scales, group_inputs=128, group_outputs=128)
    assert_reads(prepare(weight), _dequantize_fp8_weight(data, scales, [128, 128], torch.float32))


def test_fp4_of_gpt_oss(prepare):
    from transformers.integrations.mxfp4 import convert_moe_packed_tensors

    blocks, scales = random_bytes(1, N, K // 32, 16), exponents(1, N, K // 32)
    wanted = convert_moe_packed_tensors(blocks, scales, dtype=torch.float32)[0].T
    up = moeops.Weight("fp4", blocks[0, 1::2].flatten(1), scales=scales[0, 1::2])
    assert_reads(prepare(up), wanted[1::2])


@pytest.mark.parametrize("dtype", [torch.int8, torch.float4_e2m1fn_x2], ids=str)
def test_fp4_of_deepseek(dtype, prepare):
    data = random_bytes(N, K // 2).view(dtype)
    scales = exponents(N, K // 32).view(torch.float8_e8m0fnu)
    weight = prepare(moeops.Weight("fp4", data, scales=scales))
    assert_reads(weight, dequantized_by_transformers(data, scales))


def exact_weights(groups, group_of, symmetric=False):
    """Weights that four bits hold exactly, with their scales and zeros, both [N, groups]."""
    scales = torch.randint(8, 16, (N, groups)) / 1024
    zeros = torch.full((N, groups), 8) if symmetric else torch.randint(16, (N, groups))
    return (torch.randint(16, (N, K)) - zeros[:, group_of]) * scales[:, group_of], scales, zeros


@pytest.mark.parametrize("group", [16, 32, 128, K])
@pytest.mark.parametrize("symmetric", [True, False])
def test_int4(symmetric, group, prepare):
    from compressed_tensors.compressors import PackedQuantizationCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme

    wanted, scales, zeros = exact_weights(K // group, torch.arange(K) // group, symmetric)
    strategy = {"strategy": "channel"} if group == K else {"group_size": group}
    arguments = QuantizationArgs(num_bits=4, symmetric=symmetric, **strategy)
    stored = PackedQuantizationCompressor.compress(
        {"weight": wanted, "weight_scale": scales, "weight_zero_point": (zeros - 8).to(torch.int8)},
        QuantizationScheme(targets=["Linear"], weights=arguments),
    )
    weight = moeops.Weight(
        "int4",
        stored["weight_packed"],
        scales=stored["weight_scale"].bfloat16(),
        zeros=stored.get("weight_zero_point"),
    )
    assert_reads(prepare(weight), wanted)


def packed_by_gptqmodel(kind, method, group, group_of):
    wanted, scales, zeros = exact_weights(K // group, group_of)
    linear = torch.nn.Linear(K, N, bias=False)
    linear.weight.data = wanted.clone()
    module = kind(
        bits=4, group_size=group, sym=False, desc_act=False, in_features=K, out_features=N
    )
    getattr(module, method)(linear, scales, zeros, group_of.int())
    return module, wanted


@pytest.mark.parametrize("group", [32, 128])
@pytest.mark.parametrize("reordered", [False, True])
def test_gptq(reordered, group, prepare):
    from gptqmodel import QuantizeConfig
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

    group_of = (torch.randperm if reordered else torch.arange)(K) // group
    # Its `pack` would first compile an extension.
    module, wanted = packed_by_gptqmodel(TorchLinear, "pack_original", group, group_of)
    convert_gptq_v2_to_v1_format_module(module, QuantizeConfig(bits=4, group_size=group))
    weight = moeops.Weight(
        "gptq", module.qweight, scales=module.scales, zeros=module.qzeros, input_groups=module.g_idx
    )
    assert_reads(prepare(weight), wanted)


@pytest.mark.parametrize("group", [32, 128])
def test_awq(group, prepare):
    from gptqmodel.nn_modules.qlinear.torch_awq import AwqTorchLinear

    module, wanted = packed_by_gptqmodel(AwqTorchLinear, "pack", group, torch.arange(K) // group)
    weight = moeops.Weight("awq", module.qweight, scales=module.scales, zeros=module.qzeros)
    assert_reads(prepare(weight), wanted)
