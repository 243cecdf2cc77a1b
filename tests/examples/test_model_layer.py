"""examples/run.sh MODEL, on tiny models that transformers saves and on each quantized layout."""

import json
import re
import subprocess
from pathlib import Path

import moeops
import pytest
import torch
from checkpoint_layouts import LAYOUTS, compressed, quantize_tensor, write
from safetensors.torch import save_file
from tiny_models import COMMON, EXPERTS, HIDDEN, ROUTED, WIDTH, error, make_config, randomize
from transformers import AutoConfig, AutoModel

WEIGHT = 0.5


def token(hidden):
    return torch.arange(hidden).float().sin()[None]


def each_expert(experts):
    x, ids = token(experts.hidden_size).repeat(EXPERTS, 1), torch.arange(EXPERTS)[:, None]
    return moeops.layer(experts, x, ids, torch.full((EXPERTS, 1), WEIGHT), precision="exact")


def routed(block, expert):
    return block.experts(token(HIDDEN), torch.tensor([[expert]]), torch.tensor([[WEIGHT]]))


def llama4(block, expert):
    return WEIGHT * block.experts(token(HIDDEN).repeat(EXPERTS, 1))[expert]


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
def test_what_transformers_saves(experts_in, report, tmp_path, family, original_names):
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
    assert error(each_expert(experts_in(tmp_path)), expected) < 1e-5
    output = report(".")
    assert f"{EXPERTS} experts, hidden size {HIDDEN}, width {WIDTH}, top 2\n" in output
    # Three projections that each err by 0.3. Zeros would give 1.
    assert 0.2 < float(re.search(r"WINT2: .* output error of (.*)", output)[1]) < 0.8


H, W = 192, 256
SIZES = {"gate": (W, H), "up": (W, H), "down": (H, W)}
PREFIX = "model.layers.0.mlp.experts."
ASYMMETRIC = compressed("pack-quantized", "int", 4, symmetric=False)
CONFIG = {"num_experts": EXPERTS, "num_experts_per_tok": 3}


def swiglu(gate, up, down):
    x = token(H)
    return WEIGHT * (torch.nn.functional.silu(x @ gate.T) * (x @ up.T)) @ down.T


def apart(layout=None):
    """The tensors of a layer whose experts are stored apart, and what each expert gives."""
    torch.manual_seed(0)
    tensors, expected = {}, []
    for expert in range(EXPERTS):
        matrices = []
        for projection, size in SIZES.items():
            name, values = f"{PREFIX}{expert}.{projection}_proj.weight", torch.randn(size) / 14
            parts, values = (
                quantize_tensor(name, values, LAYOUTS[layout])
                if layout
                else ({name: values}, values)
            )
            tensors |= parts
            matrices.append(values)
        expected.append(swiglu(*matrices))
    return tensors, torch.cat(expected)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_quantized_apart(experts_in, report, tmp_path, layout):
    tensors, expected = apart(layout)
    write(tmp_path, tensors, CONFIG, LAYOUTS[layout].config, shards=2)
    assert error(each_expert(experts_in(tmp_path)), expected) < 1e-5
    assert f"stored {LAYOUTS[layout].format.upper()}: " in report(".")


@pytest.mark.parametrize("layout", ["fp8", "compressed-fp8-tensor", "int4", "gptq", "awq"])
@pytest.mark.parametrize("label", [None, {"quant_method": "another", "version": "2"}])
def test_the_tensors_tell_the_layout(experts_in, tmp_path, layout, label):
    tensors, expected = apart(layout)
    write(tmp_path, tensors, CONFIG, label)
    assert error(each_expert(experts_in(tmp_path)), expected) < 1e-5


EIGHT_BITS = {"targets": ["re:.*self_attn.*"], "weights": {"num_bits": 8}}


@pytest.mark.parametrize(
    ("layout", "changes"),
    [
        ("int4", {"config_groups": {"a": EIGHT_BITS, **LAYOUTS["int4"].config["config_groups"]}}),
        ("gptq", {"dynamic": {"+:.*self_attn.*": {"bits": 8}}, "group_size": None}),
        (None, {"quant_method": "gptq", "bits": 8}),
    ],
)
def test_only_the_experts_layout_matters(experts_in, tmp_path, layout, changes):
    tensors, expected = apart(layout)
    tensors[f"{PREFIX}0.up_proj.input_scale"] = torch.ones(1)
    write(tmp_path, tensors, CONFIG, (LAYOUTS[layout].config if layout else {}) | changes)
    assert error(each_expert(experts_in(tmp_path)), expected) < 1e-5


@pytest.mark.parametrize(
    ("up", "down", "transposed"),
    [
        ("mixer.experts.up_proj", "mixer.experts.down_proj", False),
        ("mixer.experts.gate_and_up_projs", "mixer.experts.down_projs", True),
        ("feed_forward.up_proj", "feed_forward.down_proj", True),
    ],
)
def test_stacks_without_a_gate(experts_in, tmp_path, up, down, transposed):
    first, last = torch.randn(EXPERTS, W, H), torch.randn(EXPERTS, H, W)
    expected = WEIGHT * (token(H) @ first.mT).relu() ** 2 @ last.mT
    pairs = ((up, first), (down, last))
    write(tmp_path, {f"layers.0.{n}": t.mT if transposed else t for n, t in pairs}, {})
    assert error(each_expert(experts_in(tmp_path)), expected[:, 0]) < 1e-5


def test_settings_in_a_file_of_their_own(experts_in, tmp_path):
    tensors, expected = apart("gptq-v2-order")
    write(tmp_path, tensors, CONFIG | {"swiglu_limit": {"__float__": "Infinity"}})
    (tmp_path / "quantize_config.json").write_text('{"checkpoint_format": "gptq_v2"}')
    assert error(each_expert(experts_in(tmp_path)), expected) < 1e-5


@pytest.mark.parametrize(
    ("layout", "changes", "absent", "message"),
    [
        ("gptq-v2-order", {}, "2.up_proj.g_idx", "lacks .*2.up_proj.g_idx"),
        ("int4-zeros-order", {}, "0.down_proj.weight_zero_point", "lacks the zeros of"),
        ("gptq-v2-order", {}, "g_idx", "lacks .*g_idx"),
        ("int4-zeros-order", ASYMMETRIC, "zero_point", "lacks .*weight_zero_point"),
        ("gptq", {"rotation": "hadamard"}, "nothing", "hadamard rotation"),
        ("gptq", {"bits": 3}, "nothing", "with 3 bits"),
        ("fp8", {}, "1.up_proj.weight_scale_inv", "lacks .*1.up_proj.weight_scale_inv"),
    ],
)
def test_what_would_run_wrongly_is_refused(refuses, tmp_path, layout, changes, absent, message):
    tensors = {name: t for name, t in apart(layout)[0].items() if not name.endswith(absent)}
    write(tmp_path, tensors, CONFIG, LAYOUTS[layout].config | changes)
    refuses(message, ".")


@pytest.mark.parametrize("variant", ["plain", "transposed", "alternating"])
def test_stacked_fp8(experts_in, tmp_path, variant):
    torch.manual_seed(0)
    alternating = variant == "alternating"
    names = ("w13_weight", "w2_weight") if alternating else ("gate_up_proj", "down_proj")
    tensors, values = {}, []
    for name, size in zip(names, ((2 * W, H), (H, W)), strict=True):
        stack = torch.randn(EXPERTS, *size) / 14
        parts, decoded = quantize_tensor(PREFIX + name, stack, LAYOUTS["fp8"])
        tensors |= {key: t.mT if variant == "transposed" else t for key, t in parts.items()}
        values.append(decoded)
    write(tmp_path, tensors, CONFIG, LAYOUTS["fp8"].config)
    gate_up, down = values
    halves = (gate_up[:, ::2], gate_up[:, 1::2]) if alternating else gate_up.chunk(2, 1)
    expected = torch.cat(list(map(swiglu, *halves, down)))
    assert error(each_expert(experts_in(tmp_path)), expected) < 1e-5


@pytest.mark.parametrize("config", [{"model_type": "gpt_oss", "swiglu_limit": 7.0}, {}])
@torch.no_grad()
def test_gpt_oss_in_mxfp4(experts_in, tmp_path, config):
    torch.manual_seed(0)
    experts = AutoModel.from_config(make_config("gpt_oss", swiglu_limit=7.0)).layers[0].mlp.experts
    tensors = {}
    for name, parameter in randomize(experts).named_parameters():
        if name.endswith("bias"):
            tensors[PREFIX + name] = parameter
        else:
            parts, values = quantize_tensor(PREFIX + name, 4 * parameter.mT, LAYOUTS["mxfp4"])
            parameter.copy_(values.mT)
            tensors |= parts
    write(tmp_path, tensors, config)
    ids = torch.arange(EXPERTS)[:, None]
    expected = experts(token(HIDDEN).repeat(EXPERTS, 1), ids, torch.full((EXPERTS, 1), WEIGHT))
    assert error(each_expert(experts_in(tmp_path)), expected) < 1e-5


def test_only_the_layers_shards_are_needed(report, refuses, tmp_path):
    write(tmp_path, apart()[0], {"top_k": 50, "text_config": {"moe_topk": [3, 2]}}, shards=2)
    path = tmp_path / "model.safetensors.index.json"
    index = json.loads(path.read_text())
    index["weight_map"]["model.layers.1.mlp.experts.0.down_proj.weight"] = "absent.safetensors"
    path.write_text(json.dumps(index))
    for command in (".", path.name, "part0.safetensors part1.safetensors"):
        assert "4 experts, hidden size 192, width 256, top 3\n" in report(command)
    refuses("absent.safetensors", "--layer 1 .")
    refuses("no experts in layer 7", "--layer 7 .")
    refuses("is a shard missing", "part0.safetensors")
    refuses("has no weight_map", "config.json")
    (tmp_path / "config.json").unlink()
    assert "top 2 (a guess" in report(".")
    (tmp_path / "config.json").write_text('{"num_experts": 5}')
    refuses("has 4 experts, of 5", ".")
    (tmp_path / "config.json").write_text('{"num_experts": 3}')
    refuses("has 4 experts, of 3", ".")
    (tmp_path / "config.json").write_text('{"num_experts": ')
    refuses("config.json is not JSON", ".")


def test_other_towers_come_last(report, tmp_path):
    tensors = {}
    for prefix in ("mtp.layers.0", "thinker.language_model.blocks.3", "model.layers.0.shared"):
        tensors |= {n.replace("model.layers.0", prefix): t.clone() for n, t in apart()[0].items()}
    save_file(tensors, tmp_path / "file")
    assert "tensors thinker.language_model.blocks.3.mlp.experts.*" in report("file")


def test_an_activation_that_the_library_lacks(report, refuses, tmp_path):
    write(tmp_path, apart()[0], CONFIG | {"ffn_config": {"ffn_act_fn": {"name": "gelu"}}})
    refuses("lacks the model's activation, gelu; .* --activation", ".")
    assert "activation geglu\n" in report("--activation geglu .")


def test_run_sh(tmp_path):
    command = [
        Path(__file__).parents[2] / "examples" / "run.sh",
        write(tmp_path, apart()[0], CONFIG),
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    assert re.search("^speed T = 512 .* ms packed$", done.stdout, re.MULTILINE)
