"""Checkpoints' tensors as their authors' packages write them, through load_model's reader."""

import sys
from pathlib import Path

import moeops
import pytest
import torch
from moeops.transformers import load_model, set_precision
from moeops.transformers.load.layouts import take_quantized
from moeops.transformers.load.scheme import read_scheme
from torch.testing import assert_close

sys.path.append(str(Path(__file__).parents[1] / "python"))
from checkpoint_layouts import LAYOUTS, compressed
from paddle_checkpoint import make_ernie, write_paddle
from tiny_models import error, logits

N, K = 96, 384


def assert_reads(stored, config, wanted):
    tensors = {f"w.{key}": tensor.contiguous() for key, tensor in stored.items()}
    weight = take_quantized(tensors, read_scheme(config))["w.weight"]
    assert not tensors
    assert_close(moeops.dequantize(weight), wanted, rtol=1e-6, atol=0)


def eight_bit_weights(group_of, symmetric):
    shape = (N, int(group_of.max()) + 1)
    scales = torch.randint(4, 8, shape) / 1024
    zeros = torch.full(shape, 128) if symmetric else torch.randint(1, 256, shape)
    return (torch.randint(256, (N, K)) - zeros[:, group_of]) * scales[:, group_of], scales, zeros


def test_ernie_from_paddles_quantizer(tmp_path):
    import paddle
    from paddle.nn.quant import weight_quantize

    def arrange(levels, bits):
        source = paddle.to_tensor(levels.T.numpy().copy()).astype("float16")
        data, _ = weight_quantize(source, algo=f"weight_only_int{bits}", arch=80)
        return torch.from_numpy(data.numpy())

    model = load_model(write_paddle(tmp_path, stock := make_ernie(), arrange), dtype="float32")
    set_precision(model, "exact")
    assert error(logits(model), logits(stock)) < 2e-5


@pytest.mark.parametrize("reordered", [False, True])
@pytest.mark.parametrize("symmetric", [True, False])
def test_gptq_in_eight_bits(symmetric, reordered):
    from gptqmodel import QuantizeConfig
    from gptqmodel.nn_modules.qlinear.torch import TorchLinear
    from gptqmodel.utils.model import convert_gptq_v2_to_v1_format_module

    group_of = (torch.randperm if reordered else torch.arange)(K) // 32
    wanted, scales, zeros = eight_bit_weights(group_of, symmetric)
    linear = torch.nn.Linear(K, N, bias=False)
    linear.weight.data = wanted.clone()
    settings = {"bits": 8, "group_size": 32, "sym": symmetric, "desc_act": reordered}
    module = TorchLinear(**settings, in_features=K, out_features=N)
    module.pack_original(linear, scales, zeros, group_of.int())
    convert_gptq_v2_to_v1_format_module(module, QuantizeConfig(**settings))
    stored = {key: getattr(module, key) for key in ("qweight", "qzeros", "scales", "g_idx")}
    assert_reads(stored, {"quant_method": "gptq", **settings}, wanted)


@pytest.mark.parametrize("format", ["pack-quantized", "int-quantized"])
@pytest.mark.parametrize("symmetric", [True, False])
def test_int8_of_compressed_tensors(symmetric, format):
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme

    wanted, scales, zeros = eight_bit_weights(torch.arange(K) // 32, symmetric)
    settings = {"symmetric": symmetric, "group_size": 32}
    stored = BaseCompressor.get_value_from_registry(format).compress(
        {"weight": wanted, "weight_scale": scales, "weight_zero_point": (zeros - 128).char()},
        QuantizationScheme(targets=["Linear"], weights=QuantizationArgs(num_bits=8, **settings)),
    )
    assert_reads(stored, compressed(format, "int", 8, **settings), wanted)


def test_nvfp4_of_compressed_tensors():
    from compressed_tensors.compressors import BaseCompressor
    from compressed_tensors.quantization import preset_name_to_scheme

    layout = LAYOUTS["compressed-nvfp4"]
    ours, wanted = layout.quantize(torch.randn(N, K))
    stored = BaseCompressor.get_value_from_registry("nvfp4-pack-quantized").compress(
        {
            "weight": wanted,
            "weight_scale": ours["weight_scale"].float(),
            "weight_global_scale": ours["weight_global_scale"],
        },
        preset_name_to_scheme("NVFP4A16", ["Linear"]),
    )
    assert_reads(stored, layout.config, wanted)
