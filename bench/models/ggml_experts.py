"""Quantizes a model's experts with ggml, under importance, to a file that load_experts opens."""

import argparse
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import moeops.storage
import moeops.transformers
import numpy as np
import torch
from ggml_quantizer import Ggml
from transformers import AutoModelForCausalLM, AutoTokenizer

TOKENS = 12288


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("ggml", help="the path of libggml-base.so")
    add("model", help="a name or a folder; its experts must be [E, N, K], without biases")
    add("calibration", type=Path)
    add("formats", nargs="+", help="such as iq2_xxs, which is written to iq2_xxs.safetensors")
    arguments = parser.parse_args()
    model: Any = AutoModelForCausalLM.from_pretrained(
        arguments.model, dtype=torch.float32, experts_implementation="moeops"
    )
    tokenizer, text = (
        AutoTokenizer.from_pretrained(arguments.model),
        arguments.calibration.read_text(),
    )
    importances = moeops.transformers.gather_importance(model, tokenizer, text, max_tokens=TOKENS)
    for format in arguments.formats:
        ggml, weights = Ggml(arguments.ggml, format), {}
        with ThreadPoolExecutor(torch.get_num_threads()) as pool:
            for name, importance in importances.items():
                matrices = model.get_parameter(f"{name}_proj").detach().numpy()
                blocks = np.stack(list(pool.map(ggml.quantize, matrices, importance.numpy())))
                weights[name] = moeops.Weight(format, blocks)
        moeops.storage.save(f"{format}.safetensors", weights)


if __name__ == "__main__":
    main()
