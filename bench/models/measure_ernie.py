"""Runs a true-size layer of each kind in ERNIE-4.5-300B's 2-bit layout, and sums up the model.

The weights are random. It needs 6 GB of disk, and as much memory.
"""

import json
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from measure_whole import seconds
from moeops.transformers import load_model
from safetensors.torch import save_file

HIDDEN, WIDTH, DENSE_WIDTH, EXPERTS, PROMPT = 8192, 3584, 28672, 64, 128
# How many of each the whole model has. The head and the embedding are cut to a sixteenth.
COUNTS = {"dense": 3, "WINT4": 4, "WINT2": 47, "head": 16, "embedding": 16}
VOCABULARY = 103424 // 16
CONFIG = {
    "model_type": "ernie4_5_moe",
    "dtype": "bfloat16",
    "vocab_size": VOCABULARY,
    "hidden_size": HIDDEN,
    "intermediate_size": DENSE_WIDTH,
    "moe_intermediate_size": WIDTH,
    "moe_num_experts": EXPERTS,
    "moe_k": 8,
    "moe_layer_start_index": 1,
    "num_hidden_layers": 3,
    "num_attention_heads": 64,
    "num_key_value_heads": 8,
    "quantization_config": {
        "dense_quant_type": "wint8",
        "moe_quant_type": "w4w2",
        "moe_quant_config": {"moe_w4_quant_config": {"quant_end_layer": 1}},
    },
}
Tensors = dict[str, torch.Tensor]


def random_bytes(rows: int, columns: int) -> torch.Tensor:
    return torch.randint(-(2**63), 2**63 - 1, (rows, columns // 8)).view(torch.uint8)


def matrix(name: str, bits: int, n: int, k: int) -> Tensors:
    scale = torch.full((n,), 2 ** (2 - bits) / k**0.5).bfloat16()
    parts = {"quant_weight": random_bytes(n * bits // 8, k), "weight_scale": scale}
    if bits == 2:
        parts = {"quant_weight": random_bytes(k // 4, n), "weight_scale": random_bytes(k // 128, n)}
        parts |= {"code_scale": 110 + 10 * torch.rand(n), "code_zp": 1000 + 500 * torch.rand(n)}
        parts["super_scales"] = scale / 150
    return {f"{name}.{key}": tensor for key, tensor in parts.items()}


def mlp(name: str, bits: int, width: int) -> Tensors:
    first = matrix(f"{name}.up_gate_proj", bits, 2 * width, HIDDEN)
    return first | matrix(f"{name}.down_proj", bits, HIDDEN, width)


def layer(index: int, bits: int) -> Tensors:
    own = matrix("self_attn.qkv_proj", 8, HIDDEN + 2048, HIDDEN)
    own |= matrix("self_attn.o_proj", 8, HIDDEN, HIDDEN)
    own |= {f"{at}_layernorm.weight": torch.ones(HIDDEN) for at in ("input", "post_attention")}
    if bits == 8:
        own |= mlp("mlp", bits, DENSE_WIDTH)
    else:
        own["mlp.gate.weight"] = torch.randn(HIDDEN, EXPERTS) / HIDDEN**0.5
        for expert in range(EXPERTS):
            own |= mlp(f"mlp.experts.{expert}", bits, WIDTH)
    return {f"ernie.layers.{index}.{key}": tensor for key, tensor in own.items()}


def write(folder: Path) -> list[int]:
    """Returns the bytes of each of COUNTS."""
    table = torch.randn(VOCABULARY, HIDDEN).bfloat16()
    head = {"lm_head.weight": table.T.contiguous(), "ernie.norm.weight": torch.ones(HIDDEN)}
    places: dict[str, str] = {}
    for index, name in enumerate(COUNTS):
        outer = head if name == "head" else {"ernie.embed_tokens.weight": table}
        tensors = layer(index, 8 >> index) if index < 3 else outer
        save_file(tensors, folder / f"{name}.safetensors")
        places |= dict.fromkeys(tensors, f"{name}.safetensors")
    index_file = folder / "model.safetensors.index.json"
    index_file.write_text(json.dumps({"metadata": {}, "weight_map": places}))
    (folder / "config.json").write_text(json.dumps(CONFIG))
    return [(folder / f"{name}.safetensors").stat().st_size for name in COUNTS]


def timed(module: Any) -> list[float]:
    """Grows by the seconds of each call."""
    calls: list[float] = []
    module.register_forward_pre_hook(lambda *_: calls.append(time.perf_counter()))
    module.register_forward_hook(lambda *_: calls.append(time.perf_counter() - calls.pop()))
    return calls


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        sizes = write(Path(folder))
        model = load_model(folder, pack=True)
    seconds(model, PROMPT, 0)
    parts = [timed(m) for m in (*model.model.layers, model.lm_head, model.model.embed_tokens)]
    seconds(model, PROMPT, 32)
    whole = torch.zeros(3)
    for (name, count), size, (prompt, *tokens) in zip(COUNTS.items(), sizes, parts, strict=True):
        own = torch.tensor([size / 1e9, prompt, statistics.median(tokens)])
        print(f"{count} x {name}: {own[0]:.2f} GB, {prompt:.2f} s a prompt, {own[2]:.4f} s a token")
        whole += count * own
    print(f"Loaded, it is {model.get_memory_footprint() / sum(sizes):.3f} times the files.")
    print(
        f"The whole model has {whole[0]:.0f} GB, and runs {PROMPT / whole[1]:.1f} tokens a second"
    )
    print(f"in a prompt of {PROMPT}, and {1 / whole[2]:.2f} in decoding.")


if __name__ == "__main__":
    main()
