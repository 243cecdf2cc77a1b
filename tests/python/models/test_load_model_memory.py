"""The peak memory of load_model, in a process of its own."""

import json
import subprocess
import sys

import torch
from checkpoint_layouts import LAYOUTS, quantize_tensor, write
from tiny_models import make_config
from transformers import AutoModelForCausalLM

# The first folder pays for imports, threads and workspaces.
MEASURE = """
import gc, json, re, sys, torch
from moeops.transformers import load_model

def status(key):
    return 1024 * int(re.search(key + r":\\s*(\\d+)", open("/proc/self/status").read())[1])

def peak(folder, pack):
    gc.collect()
    with open("/proc/self/clear_refs", "w") as file:
        file.write("5")
    before = status("VmRSS")
    with torch.no_grad():
        assert load_model(folder, pack=pack)(torch.arange(1)[None]).logits.isfinite().all()
    return status("VmHWM") - before

print(json.dumps([peak(folder, pack) for folder in sys.argv[1:] for pack in (False, True)][2:]))
"""


def generate(folder, family, layout, experts, width, **changes):
    """Two layers, whose experts are all alike and all used. Returns their bytes, and the rest's."""
    config = make_config(
        family, hidden_size=512, num_local_experts=experts, num_experts_per_tok=experts, **changes
    )
    with torch.device("meta"):
        shapes = AutoModelForCausalLM.from_config(config).state_dict()
    rest = {k: torch.randn(t.shape) / 50 for k, t in shapes.items() if "_proj" not in k[-5:]}
    stored = {}
    for layer in range(2):
        module = f"model.layers.{layer}.mlp.experts"
        for part, shape in (("gate_up", (2 * width, 512)), ("down", (512, width))):
            name = f"{part}_proj" if family == "gpt_oss" else f"{part}_proj.weight"
            for key, tensor in quantize_tensor(name, torch.randn(shape) / 50, layout)[0].items():
                if family == "gpt_oss":
                    stored[f"{module}.{key}"] = tensor.expand(experts, *tensor.shape)
                else:
                    stored |= {f"{module}.{e}.{key}": tensor for e in range(experts)}
    write(folder, rest | stored, config.to_dict(), layout.config, shards=2)
    return [sum(tensor.nbytes for tensor in part.values()) for part in (stored, rest)]


def test_the_peak_is_the_stored_size_and_the_rest(tmp_path):
    stacked, apart = tmp_path / "stacked", tmp_path / "apart"
    generate(tmp_path, "qwen3_moe", LAYOUTS["awq"], 2, 1024, moe_intermediate_size=1024)
    sizes = [
        generate(stacked, "gpt_oss", LAYOUTS["mxfp4"], 64, 1024, intermediate_size=1024),
        generate(apart, "qwen3_moe", LAYOUTS["awq"], 64, 1024, moe_intermediate_size=1024),
    ]
    command = [sys.executable, "-c", MEASURE, tmp_path, stacked, apart]
    output = subprocess.check_output(command, timeout=300)
    for i, peak in enumerate(json.loads(output)):
        experts, rest = sizes[i // 2]
        assert 0.9 * experts < peak < 1.15 * experts + rest, (i, peak, experts, rest)
