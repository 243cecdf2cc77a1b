"""Writes a Mixtral of random f32 weights, a layer at a time: make_large_model.py FOLDER LAYERS

A layer takes 218 MB.
"""

import json
import sys
from pathlib import Path

import torch
from safetensors.torch import save_file
from transformers import MixtralConfig, MixtralForCausalLM


def main(folder: Path, layers: int) -> None:
    config = MixtralConfig(
        hidden_size=1024,
        intermediate_size=512,
        num_hidden_layers=layers,
        num_local_experts=32,
        num_attention_heads=8,
    )
    config.save_pretrained(folder)
    with torch.device("meta"):
        shapes = MixtralForCausalLM(config).state_dict()
    index = {name: f"{name}.safetensors" for name in shapes}
    for name, shape in shapes.items():
        tensor = torch.ones(shape.shape) if shape.ndim == 1 else torch.randn(shape.shape) / 32
        save_file({name: tensor}, folder / index[name], {"format": "pt"})
    text = json.dumps({"metadata": {}, "weight_map": index})
    (folder / "model.safetensors.index.json").write_text(text)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
