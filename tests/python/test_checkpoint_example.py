"""moeops-checkpoint, on tiny models that transformers saves and on each quantized layout.

Its errors compare the library with itself, so they would not show a tensor that it misreads. The
outputs of expert-outputs, which shares its reader, are compared with PyTorch's for that.
"""

import json
import os
import re
import subprocess
from functools import partial
from pathlib import Path

import pytest
import torch
from safetensors.torch import save_file
from tiny_models import COMMON, EXPERTS, HIDDEN, ROUTED, WIDTH, error, make_config, randomize
from transformers import AutoConfig, AutoModel
from transformers.integrations.mxfp4 import convert_moe_packed_tensors

EXAMPLES = Path(__file__).parents[2] / "examples"
WEIGHT = 0.5  # of expert-outputs' routing


def run(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def programs():
    """Unless they are built already, they share the library that the GGUF example's test builds."""
    if "MOEOPS_EXAMPLES_BIN" in os.environ:
        return Path(os.environ["MOEOPS_EXAMPLES_BIN"])
    build = re.search("Building in (.*)", run(EXAMPLES / "run.sh", "--help"))[1]
    run("cmake", "--build", build, "--target", "expert-outputs")
    return Path(build, "bin")


def token(hidden):
    return torch.arange(hidden).float().sin()[None]


def check(programs, folder, expected, *patterns):
    lines = run(programs / "expert-outputs", folder).splitlines()
    actual = torch.tensor([[float(value) for value in line.split()] for line in lines])
    assert actual.shape == expected.shape
    assert error(actual, expected) < 1e-4
    report = run(programs / "moeops-checkpoint", folder)
    for pattern in patterns:
        assert re.search(pattern, report, re.MULTILINE), report


def routed(block, expert):
    return block.experts(token(HIDDEN), torch.tensor([[expert]]), torch.tensor([[WEIGHT]]))


def llama4(block, expert):
    return block.experts(WEIGHT * token(HIDDEN).repeat(EXPERTS, 1))[expert]


def jetmoe(block, expert):
    gate, up = (token(HIDDEN) @ block.input_linear.weight[expert].T).chunk(2, dim=-1)
    return WEIGHT * (block.activation(gate) * up) @ block.output_linear.weight[expert].T


NARROW = {**ROUTED, "moe_intermediate_size": WIDTH}
OTHER_CONFIGS = {
    "aria_text": {"moe_num_experts": EXPERTS, "moe_topk": 2},
    "nemotron_h": {**NARROW, "layers_block_type": ["moe", "moe"]},
    "openai_privacy_filter": {**ROUTED, "head_dim": 32, "swiglu_limit": 1.5},
    "qwen3_vl_moe_text": {**NARROW, "head_dim": 32},
}
FAMILIES = ["mixtral", "qwen3_moe", "ernie4_5_moe", "granitemoe", "gpt_oss", "llama4_text", "dbrx"]


@pytest.mark.parametrize(
    ("family", "original_names"),
    [(family, True) for family in [*FAMILIES, "jetmoe", *OTHER_CONFIGS]] + [("mixtral", False)],
)
@torch.no_grad()
def test_what_transformers_saves(programs, tmp_path, family, original_names):
    torch.manual_seed(0)
    if family in OTHER_CONFIGS:
        config = AutoConfig.for_model(family, **COMMON, **OTHER_CONFIGS[family])
    else:
        config = make_config(family)
    model = AutoModel.from_config(config)
    randomize(model).save_pretrained(
        tmp_path, max_shard_size="100KB", save_original_format=original_names
    )
    block = next(
        module
        for name, module in model.named_modules()
        if "attention" not in name
        and {"experts", "input_linear"} & dict(module.named_children()).keys()
    )
    forward = {"llama4_text": llama4, "jetmoe": jetmoe}.get(family, routed)
    expected = torch.stack([forward(block, expert).flatten() for expert in range(EXPERTS)])
    check(
        programs,
        tmp_path,
        expected,
        rf"{EXPERTS} experts .* hidden size {HIDDEN}, width {WIDTH}, top 2$",
        r"^weight error +0\.[23]",
    )


# With groups of 128, the last of H is short, and yet the shapes divide.
H, W = 192, 256


def spread(scales, n, k, rows, columns):
    return scales.float().repeat_interleave(rows, 0).repeat_interleave(columns, 1)[:n, :k]


def random_scales(*shape, dtype=torch.float16):
    return (0.01 + 0.02 * torch.rand(shape)).to(dtype)


def nibbles(values, order=range(8)):
    """Packs the last axis, eight to a word."""
    words = values.unflatten(-1, (-1, 8))[..., list(order)] << 4 * torch.arange(8)
    return words.sum(-1).to(torch.int32).contiguous()


def fp8(n, k, block=(128, 128), name="weight_scale_inv", stored=lambda scales: scales):
    data = (4 * torch.randn(n, k)).to(torch.float8_e4m3fn)
    scales = random_scales(-(-n // block[0]), -(-k // block[1]), dtype=torch.bfloat16)
    return {"weight": data, name: stored(scales)}, data.float() * spread(scales, n, k, *block)


def mxfp4(n, k):
    blocks = torch.randint(256, (n, k // 32, 16), dtype=torch.uint8)
    scales = torch.randint(120, 124, (n, k // 32), dtype=torch.uint8)
    weight = convert_moe_packed_tensors(blocks[None], scales[None], dtype=torch.float32)[0].T
    return {"blocks": blocks, "scales": scales}, weight


def deepseek_v4(n, k):
    parts, weight = mxfp4(n, k)
    data, scales = parts["blocks"].flatten(1), parts["scales"]
    return {"weight": data.view(torch.int8), "scale": scales.view(torch.float8_e8m0fnu)}, weight


def integers(n, k, group, lowest_zero=0, shuffle=False):
    count = -(-k // group)
    q, zeros = torch.randint(16, (n, k)), torch.randint(lowest_zero, 16, (n, count))
    scales = random_scales(n, count)
    groups = (torch.randperm(k) if shuffle else torch.arange(k)) // group
    return q, zeros, scales, groups.int(), (q - zeros[:, groups]) * scales.float()[:, groups]


def int4(n, k):
    q, zeros, scales, _, weight = integers(n, k, 32)
    parts = {"weight_packed": nibbles(q), "weight_shape": torch.tensor([n, k])}
    return {**parts, "weight_scale": scales, "weight_zero_point": nibbles(zeros.T).T}, weight


def gptq(n, k, less=1):
    q, zeros, scales, groups, weight = integers(n, k, 128, lowest_zero=less, shuffle=True)
    parts = {"qweight": nibbles(q).T, "qzeros": nibbles(zeros.T - less), "scales": scales.T}
    return {**parts, "g_idx": groups}, weight


def symmetric(n, k, stored):
    q, zeros, scales, groups, _ = integers(n, k, 128)
    parts = {"qweight": nibbles(q).T, "qzeros": nibbles(0 * zeros.T + stored), "scales": scales.T}
    return parts, (q - 8) * scales.float()[:, groups]


def awq(n, k):
    q, zeros, scales, _, weight = integers(n, k, 128)
    order = (0, 2, 4, 6, 1, 3, 5, 7)
    parts = {"qweight": nibbles(q.T, order), "qzeros": nibbles(zeros.T, order)}
    return {**parts, "scales": scales.T}, weight


def save(folder, tensors, **config):
    tensors = {f"model.layers.0.mlp.experts.{k}": v.contiguous() for k, v in tensors.items()}
    save_file(tensors, folder / "model.safetensors")
    config = {"num_experts": EXPERTS, "num_experts_per_tok": 3, **config}
    (folder / "config.json").write_text(json.dumps(config))


def swiglu(gate, up, down):
    x = token(H)
    return WEIGHT * (torch.nn.functional.silu(x @ gate.T) * (x @ up.T)) @ down.T


def report_of(layout, bits):
    return (
        rf"{EXPERTS} experts \(.*, {layout}\), hidden size {H}, width {W}, top 3$",
        rf"^size .* as stored, {bits}\.\d\d bits a weight$",
        rf"^kernel error .* unpacked {layout}$",
        r"^speed T = 64 .* packed; in place",
    )


def scheme(**weights):
    group = {"targets": ["Linear"], "weights": weights}
    return {"quant_method": "compressed-tensors", "config_groups": {"group_0": group}}


FP8 = {"quant_method": "fp8", "weight_block_size": [128, 128]}
GPTQ = {"quant_method": "gptq", "bits": 4, "group_size": 128}
# Each with its name in the report, its quantization_config, and what makes a matrix.
LAYOUTS = {
    "fp8": ("FP8", FP8, fp8),
    "fp8_unconfigured": ("FP8", None, fp8),
    "fp8_160": ("FP8", {"weight_block_size": [64, 160]}, lambda n, k: fp8(n, k, (64, 160))),
    "fp8_u16": ("FP8", FP8, lambda n, k: fp8(n, k, stored=lambda s: s.view(torch.uint16))),
    "fp8_rows": ("FP8", scheme(num_bits=8), lambda n, k: fp8(n, k, (1, k), "weight_scale")),
    "fp8_tensor": ("FP8", FP8, lambda n, k: fp8(n, k, (n, k), stored=torch.squeeze)),
    "deepseek_v4": ("FP4", FP8, deepseek_v4),
    "int4": ("INT4", scheme(num_bits=4, group_size=32), int4),
    "gptq": ("GPTQ", GPTQ, gptq),
    "gptq_v2": ("GPTQ v2", {**GPTQ, "checkpoint_format": "gptq_v2"}, lambda n, k: gptq(n, k, 0)),
    **{
        f"symmetric_as_{zero}": ("GPTQ", {**GPTQ, "sym": True}, partial(symmetric, stored=zero))
        for zero in (0, 7, 8)
    },
    "gptq_v2_twice_named": (
        "GPTQ v2",
        {**GPTQ, "checkpoint_format": "gptq", "format": "gptq_v2", "version": "1"},
        lambda n, k: gptq(n, k, 0),
    ),
    "int4_of_another_group": ("INT4", scheme(num_bits=4, group_size=128), int4),
    "awq": ("AWQ", {"quant_method": "awq", "version": "GEMM", "group_size": 128}, awq),
}


@pytest.mark.parametrize("case", LAYOUTS)
def test_quantized_apart(programs, tmp_path, case):
    torch.manual_seed(0)
    layout, config, make = LAYOUTS[case]
    tensors, expected = {}, []
    for expert in range(EXPERTS):
        made = {"gate": make(W, H), "up": make(W, H), "down": make(H, W)}
        for projection, (parts, _) in made.items():
            tensors |= {f"{expert}.{projection}_proj.{k}": v for k, v in parts.items()}
        expected.append(swiglu(*(weight for _, weight in made.values())))
    save(tmp_path, tensors, quantization_config=config)
    check(programs, tmp_path, torch.cat(expected), *report_of(layout, 8 if layout == "FP8" else 4))


def apart(make):
    sizes = {"gate": (W, H), "up": (W, H), "down": (H, W)}
    return {
        f"{expert}.{projection}_proj.{part}": tensor
        for expert in range(EXPERTS)
        for projection, size in sizes.items()
        for part, tensor in make(*size)[0].items()
    }


@pytest.mark.parametrize(
    ("make", "config", "absent", "message"),
    [
        (gptq, GPTQ, "2.up_proj.g_idx", "only one of .*2.up_proj.qweight and .* has g_idx"),
        (gptq, {**GPTQ, "desc_act": True}, "g_idx", "g_idx is missing"),
        (int4, scheme(), "0.down_proj.weight_zero_point", "has zero points"),
        (int4, scheme(symmetric=False), "zero_point", "weight_zero_point is missing"),
        (gptq, {**GPTQ, "rotation": "hadamard"}, "nothing", "is in a rotated basis"),
    ],
)
def test_what_would_run_wrongly_is_refused(programs, tmp_path, make, config, absent, message):
    tensors = {name: t for name, t in apart(make).items() if not name.endswith(absent)}
    save(tmp_path, tensors, quantization_config=config)
    with pytest.raises(AssertionError, match=message):
        run(programs / "moeops-checkpoint", tmp_path)


def test_settings_in_a_file_of_their_own(programs, tmp_path):
    save(tmp_path, apart(gptq), swiglu_limit={"__float__": "Infinity"})
    (tmp_path / "quantize_config.json").write_text('{"checkpoint_format": "gptq_v2"}')
    assert "GPTQ v2" in run(programs / "moeops-checkpoint", tmp_path)


def stack(make, n, k):
    made = [make(n, k) for _ in range(EXPERTS)]
    parts = {name: torch.stack([parts[name] for parts, _ in made]) for name in made[0][0]}
    return parts, torch.stack([weight for _, weight in made])


@pytest.mark.parametrize("variant", ["plain", "transposed", "alternating"])
def test_stacked_fp8(programs, tmp_path, variant):
    torch.manual_seed(0)
    (fused, gate_up), (last, down) = stack(fp8, 2 * W, H), stack(fp8, H, W)
    names = (
        ("w13_weight", "w2_weight") if variant == "alternating" else ("gate_up_proj", "down_proj")
    )
    tensors = {}
    for name, parts in zip(names, (fused, last), strict=True):
        scales = "_scale" if variant == "alternating" else "_scale_inv"
        tensors |= {name: parts["weight"], name + scales: parts["weight_scale_inv"]}
    if variant == "transposed":
        tensors = {name: tensor.mT for name, tensor in tensors.items()}
    save(tmp_path, tensors, quantization_config=FP8)
    halves = (
        (gate_up[:, ::2], gate_up[:, 1::2]) if variant == "alternating" else gate_up.chunk(2, 1)
    )
    expected = torch.cat(list(map(swiglu, *halves, down)))
    check(programs, tmp_path, expected, *report_of("FP8", 8))


@pytest.mark.parametrize("config", [{"model_type": "gpt_oss", "swiglu_limit": 7.0}, {}])
@torch.no_grad()
def test_gpt_oss_in_mxfp4(programs, tmp_path, config):
    torch.manual_seed(0)
    model = AutoModel.from_config(
        make_config("gpt_oss", hidden_size=H, intermediate_size=W, swiglu_limit=7.0)
    )
    experts = randomize(model.layers[0].mlp.experts)
    tensors = {}
    for name, shape in {"gate_up_proj": (2 * W, H), "down_proj": (H, W)}.items():
        parts, weight = stack(mxfp4, *shape)
        getattr(experts, name).copy_(weight.mT)
        parts["bias"] = getattr(experts, f"{name}_bias").data
        tensors |= {f"{name}_{part}": tensor for part, tensor in parts.items()}
    save(tmp_path, tensors, **config)
    expected = experts(
        token(H).repeat(EXPERTS, 1),
        torch.arange(EXPERTS)[:, None],
        torch.full((EXPERTS, 1), WEIGHT),
    )
    check(programs, tmp_path, expected, *report_of("FP4", 4), r"alpha 1.702, limit 7, up \+ 1$")
